"""The compiled word, shingle and quality kernels agree with their plain twins."""

import random
import re
import unicodedata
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
from mixlake.kernels import lines
from mixlake.recipe.model import Contamination
from mixlake.recipe.quality_rules import RULE_SETS
from mixlake.text.characters import classes
from mixlake.text.lines import c4_lines, c4_punctuation
from mixlake.text.minhash import band_width, bands_of, jaccard
from mixlake.text.quality import failed_rules, measures
from mixlake.text.words import _INVISIBLE, Words, words_of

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
    pq.write_table(pa.table({"item": range(len(items)), "text": items}), folder / "items.parquet")
    write_patterns(folder / "items.parquet", settings, folder)
    return Patterns.open(folder, settings)


@pytest.mark.parametrize("seed", range(4))
def test_words_and_their_hashes(seed):
    texts = [text for text in random_texts(seed) if plain.words(text)]
    words = words_of(pa.array(["before", *texts]).slice(1))
    assert words.lists() == [plain.words(text) for text in texts]
    found, hashes = [word for own in words.lists() for word in own], words.hashed.hashes.tolist()
    assert len(set(zip(found, hashes, strict=True))) == len(set(found)) == len(set(hashes))


@pytest.mark.slow
def test_words_in_every_script():
    """Each character beside a letter, and runs of those that NFKC changes, joins or puts in order."""
    rng, characters = (
        random.Random(0),
        [chr(code) for code in range(0x20000) if unicodedata.category(chr(code)) not in ("Cs", "Cn", "Co")],
    )
    characters = [char for char in characters if not _INVISIBLE.match(char) or char in plain.INVISIBLE]
    changing = [char for char in characters if unicodedata.decomposition(char) or unicodedata.combining(char)]
    marks = [char for char in characters if unicodedata.combining(char) or "\u1100" <= char < "\u1200"]
    texts = [f"a{char}b" for char in characters] + [unicodedata.normalize("NFD", char) for char in [*changing, "각"]]
    texts += [
        "".join(rng.choice(rng.choice([changing, marks, marks, "a< \u00ad가"])) for _ in range(4))
        for _ in range(20_000)
    ]
    for text, found in zip(texts, words_of(pa.array(texts)).lists(), strict=True):
        assert found == plain.words(text) or _splits_alike(found, text), ascii(text)


def _splits_alike(found, text):
    """The plain twin knows the scripts without spaces by their characters' names, which take in a few more."""
    return "".join(found) == "".join(plain.words(text)) and any(ord(char) > 0xE00 for char in text)


def test_a_huge_text():
    rng = random.Random(0)
    text = "\n".join(" ".join(rng.choices([*WORDS, "é", "語"], k=40)) for _ in range(2000))
    assert words_of(pa.array([text])).lists() == [plain.words(text)]
    expected = plain_gates.measures(text)
    for rule, value in expected.items():
        assert measures(pa.array([text]), [name := rule.removeprefix("min_").removeprefix("max_")])[name][0] == value, (
            rule
        )


@pytest.mark.parametrize("seed", range(3))
def test_edits_of_lines(seed):
    marks = [
        "[1]",
        "[]",
        "[٣4]",
        "[edit]",
        "[citation needed]",
        "[x]",
        "[",
        "JavaScript",
        "use[2] cookies",
        "y" * 1001,
        "ж" * 600,
    ]
    rng = random.Random(seed)
    texts = [re.sub("#", lambda _: rng.choice(marks), text) for text in random_texts(seed)]
    for edit in (c4_lines, c4_punctuation):
        edited = edit(pa.array(texts))
        found = [
            (edited.texts.get(row, text), edited.changes[row], edited.chars[row]) for row, text in enumerate(texts)
        ]
        expected = map(plain_gates.EDITS[edit.__name__], texts)
        assert found == [(new, count * (chars > 0), chars) for new, count, chars in expected]


def test_a_kernel_refuses_offsets_that_leave_its_data():
    data = np.frombuffer(b"some words", np.uint8)
    for offsets in ([], [-1, 3], [0, 11], [0, 8, 4, 10]):
        for kernel in (
            lambda texts: texts.hashed,
            lambda words: bands_of(words, 4),
            lambda words: lines.collapse(words.data, words.offsets, classes()),
        ):
            with pytest.raises(ValueError, match="offsets"):
                kernel(Words(data, np.array(offsets, np.int64)))


@pytest.mark.parametrize("seed", range(2))
def test_similarity_of_shingles(seed):
    texts = [text if plain.words(text) else "word" for text in random_texts(seed, 60)]
    texts += [text + " river" for text in texts]
    shingles, offsets = words_of(pa.array(texts)).spans.grams()
    sets = [np.unique(shingles[start:end]) for start, end in pairwise(offsets)]
    for first in range(60):
        for second in (first + 1, first + 60):
            expected = plain.jaccard(plain.shingles(texts[first]), plain.shingles(texts[second]))
            assert jaccard(sets[first], sets[second]) == expected


@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.9])
@pytest.mark.parametrize("size", [20, 100, 1000])
def test_bands_propose_the_similar_pairs_and_no_strangers(threshold, size):
    numbers, similarity = np.random.default_rng(0).integers(0, 10**9, (400, size + 4)), threshold + 0.05
    changed = numbers.copy()
    changed[:, : int(size * (1 - similarity) / (1 + similarity))] += 1
    texts = (pa.array([" ".join(map(str, row)) for row in each.tolist()]) for each in (numbers, changed))
    first, second = (bands_of(words_of(each), band_width(threshold))[0] for each in texts)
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
            assert failed_rules(pa.array(texts), {rule: limit}) == expected, (rule, limit)


@pytest.mark.parametrize("texts", [[""], [" \n"], ["a"], ["", "a b", ""]])
def test_texts_with_next_to_no_words(texts):
    assert failed_rules(pa.array(texts), RULE_SETS["repetition"]) == [None] * len(texts)
    assert failed_rules(pa.array(texts), {"min_words_with_letter": 0, "bullet_lines": 1, "min_stop_words": 1}) == [
        "min_stop_words"
    ] * len(texts)
    assert len(words_of(pa.array(texts)).spans.grams().hashes) == len(texts)


@pytest.mark.parametrize(("ngram", "min_words"), [(13, 8), (5, 3), (20, 12), (4, 9)])
def test_the_search_for_benchmark_items(tmp_path, ngram, min_words):
    texts = random_texts(7, 400)
    items = [" ".join(plain.words(text)[2 : 2 + at]) for at, text in enumerate(texts[:30])]
    settings = Contamination(ngram=ngram, min_words=min_words, overlap=False)
    patterns = patterns_of(items, settings, tmp_path)
    banned = plain.patterns(items, ngram, min_words)
    for batch in (texts, items[-1:], ["", "word"]):
        expected = {
            at
            for at, text in enumerate(batch)
            if any(banned.intersection(plain_gates.grams(plain.words(text), size)) for size in set(map(len, banned)))
        }
        assert set(patterns.find(words_of(pa.array(batch)))[0].tolist()) == expected
        assert expected or batch is not texts
