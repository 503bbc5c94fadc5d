"""A document matches a benchmark's text when it holds most of it, whatever the numbers and names."""

import random

import numpy as np
import plain
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import build, documents, prose, rows, write_jsonl

from mixlake import UsageError
from mixlake.attributes import pattern_files
from mixlake.attributes.patterns import Patterns
from mixlake.recipe.model import Contamination
from mixlake.text.words import words_of

QUESTION = "Mara has 12 crates of 30 pears each and sells 7 crates at the market for 9 coins a crate, so how many stay?"
OTHER_NUMBERS = QUESTION.replace("12", "41").replace("30", "٨").replace(" 7", " 25").replace(" 9", " 3")


def patterns_of(folder, items, **settings):
    texts = [{"item": number, "text": text} for number, strings in enumerate(items, 1) for text in strings]
    pq.write_table(pa.Table.from_pylist(texts), folder / "items.parquet")
    pattern_files.write_patterns(folder / "items.parquet", Contamination(**settings), folder)
    return Patterns.open(folder, Contamination(**settings))


def matched(patterns, *texts):
    found = patterns.find(words_of(pa.array(texts)))
    return list(zip(found.documents.tolist(), found.items.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(6))
def test_the_plain_twin_agrees(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(pattern_files, "_BYTES_AT_ONCE", 500)
    monkeypatch.setattr(pattern_files, "_SORTED_AT_ONCE", 200)
    rng, share = random.Random(seed), [0.5, 0.3, 0.15][seed % 3]
    vocabulary = ["a", "b", "Ж", "語", "7", "42", "٣", "x1", *prose(rng, 10 * seed).split()]

    def some(count):
        return rng.choices(vocabulary, k=count)

    items = [[" ".join(some(rng.choice([2, 6, 13, 30]))) for _ in range(rng.choice([1, 2, 3]))] for _ in range(25)]
    items += [items[0], [items[1][0], " ".join(some(9))]]
    texts = ["", "7 7 7 7 7 7"]
    for strings in items:
        changed = [rng.choice([[word]] * 12 + [some(1), some(8), []]) for word in " ".join(strings).split()]
        texts.append(" ".join([*some(20), *(word for each in changed for word in each), *some(rng.choice([0, 60]))]))
    expected = {}
    for number, text, weights in plain.weighed_texts(items):
        for at, document in enumerate(texts):
            if plain.is_wordy(text) and (value := plain.overlap(document, text, weights)) >= share:
                expected[at, number] = max(value, expected.get((at, number), 0))
    found = patterns_of(tmp_path, items, overlap=share, ngram=200, min_words=200).find(words_of(pa.array(texts)))
    got = dict(zip(zip(found.documents.tolist(), found.items.tolist(), strict=True), found.overlap, strict=True))
    assert len(expected) > 3 and not found.matches.any()
    assert got == pytest.approx(expected)
    for at, evidence in zip(found.documents, found.evidence, strict=True):
        assert f" {evidence} " in f" {' '.join(plain.words(texts[at]))} " and 4 <= len(evidence.split()) <= 13


def test_a_match_of_ngrams_has_its_overlap_however_small(tmp_path):
    item = prose(random.Random(0), 103)
    found = patterns_of(tmp_path, [[item]]).find(words_of(pa.array([" ".join(item.split()[:13])])))
    assert (found.matches.tolist(), found.overlap.tolist()) == ([1], [pytest.approx(0.1)])


def test_a_passage_that_twelve_questions_share_is_no_template(tmp_path):
    rng = random.Random(0)
    passage, own, instruction = prose(rng, 120), prose(rng, 120), prose(rng, 40)
    items = [[f"{instruction} {passage} {prose(rng, 10)}"] for _ in range(12)]
    items += [[own, f"{instruction} {prose(rng, 10)}"] for _ in range(12)]
    items += [[f"{instruction} {prose(rng, 20)}"] for _ in range(60)]
    found = matched(patterns_of(tmp_path, items), passage, " ".join(own.split()[50:63]), instruction)
    assert found == [*((0, item) for item in range(1, 13)), (1, 13)]


def test_a_short_question_is_protected_with_its_answer(tmp_path):
    items = [["Who wrote it?", "Nobody knows who wrote that letter."], ["Why?", "Because."], ["Where?"]]
    patterns = patterns_of(tmp_path, items)
    assert matched(patterns, "Who wrote it?", "So who wrote it? Nobody knows who wrote that letter!") == [(1, 1)]
    assert patterns.protected.tolist() == [True, True, False, False, False]
    assert patterns.item_counts() == {"items": 3, "unprotected": 2}


def test_a_sum_with_a_few_words_matches_only_with_its_own_numbers(tmp_path):
    answer = "So he has to pay 15 - 7 = <<15-7=8>>8, which is 2 * 4 #### 8"
    assert matched(patterns_of(tmp_path, [[answer]]), answer.replace("7", "6"), answer) == [(1, 1)]


def test_ignored_phrases_weigh_nothing(tmp_path):
    assert matched(patterns_of(tmp_path, [[QUESTION]], ignore=(QUESTION,)), OTHER_NUMBERS) == []


def test_an_item_in_a_huge_document_that_repeats_one_of_its_grams(tmp_path):
    text = "crates at the market " * 200_000
    found = patterns_of(tmp_path, [[QUESTION]]).find(words_of(pa.array([text, text + OTHER_NUMBERS, "1 2 " * 50_000])))
    assert (found.documents.tolist(), found.overlap.tolist()) == ([1], [1.0])
    assert np.array_equal(found.matches, [0])


def test_in_a_build(tmp_path):
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": QUESTION, "a": "Five crates."}, {"q": "Short?", "a": "Yes."}])
    quiz = {"name": "quiz", "path": "quiz.jsonl", "columns": ["q", "a"]}
    source = {"s": {"rows": [*documents(3), {"text": f"Try this one. {OTHER_NUMBERS} Good luck."}]}}
    lake = build(tmp_path, source, benchmark=[quiz])
    evidence = " ".join(plain.words(OTHER_NUMBERS)[:13])
    assert rows(lake, "FROM contamination") == [("s", 4, "quiz", 1, 0, evidence, 1.0)]
    assert sum("1 of 2 items unprotected" in warning for warning in lake.warnings) == 1
    assert not any("unprotected" in warning for warning in build(tmp_path, source, benchmark=[quiz]).warnings)
    assert rows(build(tmp_path, source, benchmark=[quiz | {"overlap": False}]), "FROM dropped") == []
    with pytest.raises(UsageError, match="overlap"):
        build(tmp_path, source, benchmark=[quiz], contamination={"overlap": 50})
