"""The vectorised word, shingle and quality kernels agree with their plain twins."""

import random
from itertools import pairwise

import numpy as np
import plain
import plain_gates
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import WORDS

from mixlake.attributes.pattern_files import write_patterns
from mixlake.attributes.patterns import Patterns
from mixlake.recipe.model import Contamination
from mixlake.recipe.quality_rules import RULE_SETS
from mixlake.text import quality_huge, sections
from mixlake.text.minhash import band_width, bands_of, jaccard, minima_of
from mixlake.text.quality import failed_rules, measures
from mixlake.text.words import SHINGLE_WORDS, shingles_of, word_sections, words_of

PIECES = [
    *WORDS[:25],
    *[
        "The",
        "THE",
        "Straße",
        "e\u0301",
        "é",
        "ﬁne",
        "ＡＢ",
        "½",
        "İ",
        "\u0338",
        "=",
        "中文",
        "ひらがな",
        "ｶﾞ",
        "ไทย",
        "한글",
        "Σς",
    ],
    *["…", "...", "#", "•", "- ", "123", "_", "’", "\0", "😀", "x" * 9, "x" * 17, "x" * 33, "x" * 32 + "y", "ж" * 20],
    *[".", ". ", "?! ", '." ', "。", "。」", "।", "؟", "{", "Lorem IPSUM"],
    *[" "] * 45,
    *["\n", "\n\n", "\r\n", " \n \n", "\u00a0", "\t"],
]


def random_texts(seed, count=150):
    rng = random.Random(seed)
    texts = []
    for _ in range(count):
        phrases = ["".join(rng.choices(PIECES, k=rng.choice([0, 1, 3, 30]))) for _ in range(rng.randint(1, 5))]
        texts.append(rng.choice(["", " ", "\n", "\n\n"]).join(rng.choices(phrases, k=rng.randint(0, 7))))
    return texts


def patterns_of(items, settings, folder):
    pq.write_table(pa.table({"item": [at // 2 for at in range(len(items))], "text": items}), folder / "items.parquet")
    write_patterns(folder / "items.parquet", settings, folder)
    return Patterns.open(folder)


def at_once(texts):
    words = words_of(pa.array(texts))
    return [(words, len(words.starts))]


@pytest.mark.parametrize("seed", range(4))
def test_words_and_their_hashes(seed):
    texts = random_texts(seed)
    words = words_of(pa.array(["before", *texts]).slice(1))
    found = [words.phrase(at, 1) for at in range(len(words.starts))]
    assert [found[start:end] for start, end in pairwise(words.offsets)] == [plain.words(text) for text in texts]
    pairs = set(zip(found, words.hashes.tolist(), strict=True))
    assert len(pairs) == len(set(found)) == len(set(words.hashes.tolist()))


@pytest.mark.parametrize("seed", range(2))
def test_similarity_of_shingles(seed):
    texts = [text if plain.words(text) else "word" for text in random_texts(seed, 60)]
    texts += [text + " river" for text in texts]
    shingles, offsets = shingles_of(words_of(pa.array(texts)))
    sets = [np.unique(shingles[start:end]) for start, end in pairwise(offsets)]
    for first in range(60):
        for second in (first + 1, first + 60):
            expected = plain.jaccard(plain.shingles(texts[first]), plain.shingles(texts[second]))
            assert jaccard(sets[first], sets[second]) == expected


@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.9])
@pytest.mark.parametrize("size", [20, 100, 2000])
def test_bands_propose_the_similar_pairs_and_no_strangers(threshold, size):
    rng = np.random.default_rng(0)
    sets = rng.integers(0, 2**64, (400, size), np.uint64)
    similarity = threshold + 0.05
    changed = sets.copy()
    changed[:, : int(size * (1 - similarity) / (1 + similarity))] += np.uint64(1)
    first, second = (
        bands_of(minima_of(each.ravel(), np.arange(401) * size), band_width(threshold)) for each in (sets, changed)
    )
    assert (first == second).any(axis=1).mean() >= 0.995
    assert not (first[1:] == second[:-1]).any()


@pytest.mark.parametrize("seed", range(3))
def test_every_quality_measure(seed):
    texts = random_texts(seed)
    measured, ours = [plain_gates.measures(text) for text in texts], measures(pa.array(texts))
    for rule in (rule for rules in RULE_SETS.values() for rule in rules):
        values = sorted({each[rule] for each in measured})
        assert len(values) > 1, rule
        assert ours[rule.removeprefix("min_").removeprefix("max_")].tolist() == [each[rule] for each in measured], rule
        for limit in values[:: max(1, len(values) // 4)]:
            expected = [rule if plain_gates.fails(rule, each[rule], limit) else None for each in measured]
            assert failed_rules(texts, {rule: limit}) == expected, (rule, limit)


@pytest.mark.parametrize("texts", [[""], [" \n"], ["a"], ["", "a b", ""]])
def test_texts_with_next_to_no_words(texts):
    assert failed_rules(texts, RULE_SETS["repetition"]) == [None] * len(texts)
    assert failed_rules(texts, {"min_words_with_letter": 0, "bullet_lines": 1, "min_stop_words": 1}) == [
        "min_stop_words"
    ] * len(texts)
    assert len(shingles_of(words_of(pa.array(texts)))[0]) == len(texts)


@pytest.mark.parametrize(("ngram", "min_words"), [(13, 8), (5, 3), (20, 12), (4, 9)])
def test_the_search_for_benchmark_items(tmp_path, ngram, min_words):
    texts = random_texts(7, 400)
    items = [" ".join(plain.words(text)[2 : 2 + at]) for at, text in enumerate(texts[:30])]
    settings = Contamination(ngram=ngram, min_words=min_words)
    patterns = patterns_of(items, settings, tmp_path)
    banned = plain.patterns(items, ngram, min_words)
    for batch in (texts, items[-1:], ["", "word"]):
        expected = {
            at
            for at, text in enumerate(batch)
            if any(banned.intersection(plain_gates.grams(plain.words(text), size)) for size in set(map(len, banned)))
        }
        assert set(patterns.find(at_once(batch))[0].tolist()) == expected
        assert expected or batch is not texts


def test_quality_in_sections_is_that_of_the_whole_text(monkeypatch):
    texts = [*random_texts(5, 20), " \n" * 40, "word " * 30, "Lorem ipsum " * 9]
    whole = measures(pa.array(texts))
    failed = failed_rules(texts, RULE_SETS["repetition"])
    monkeypatch.setattr(sections, "SECTION_SIZE", 30)
    monkeypatch.setattr(quality_huge, "_BLOCK", 16)
    for name, values in measures(pa.array(texts)).items():
        assert values.tolist() == whole[name].tolist(), name
    assert failed_rules(texts, RULE_SETS["repetition"]) == failed


@pytest.mark.parametrize("min_matches", [1, 4])
def test_shingles_and_matches_in_sections_are_those_of_the_whole_text(tmp_path, monkeypatch, min_matches):
    texts = [*random_texts(6, 25), "中文ひらがなｶﾞไทยก้" * 9, " " * 70 + "two words" + " " * 70]
    items = [" ".join(plain.words(text)[at % 7 : at % 7 + at % 11]) for at, text in enumerate(texts * 2)]
    patterns = patterns_of(items, Contamination(ngram=5, min_words=3), tmp_path)
    monkeypatch.setattr(sections, "SECTION_SIZE", 30)
    matched = 0
    for text in texts:
        parts = list(word_sections(pa.array([text]), SHINGLE_WORDS))
        shingles = {each for words, _ in parts for each in shingles_of(words)[0].tolist()}
        assert shingles == set(shingles_of(words_of(pa.array([text])))[0].tolist())
        found, expected = (list(map(list, patterns.find(each, min_matches))) for each in (parts, at_once([text])))
        assert found == expected
        matched += len(parts) > 1 and len(found[0]) > 0
    assert matched > 5
