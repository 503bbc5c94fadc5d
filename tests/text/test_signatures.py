"""Signatures estimate the similarity of word 5-grams, and their index finds the pairs that a plain search does."""

import hashlib
import random

import numpy as np
import plain
import pyarrow as pa
from making import WORDS, prose

from mixlake.text.signatures import SignatureIndex, as_matrix, signatures_of


def matrix(texts):
    return as_matrix(signatures_of(pa.array(texts)))


def changed(text, rng, share):
    return " ".join(rng.choice(WORDS) if rng.random() < share else word for word in text.split())


def test_the_bytes_that_lakes_store_stay_the_same():
    assert (
        hashlib.sha256(matrix(["One two, three FOUR five six Straße 中文", "a"])).hexdigest()[:16] == "724521ff7515e593"
    )


def test_agreement_estimates_the_similarity():
    rng, errors = random.Random(0), []
    for _ in range(300):
        first = prose(rng, rng.choice([1, 3, 20, 100, 2000]))
        second = changed(first, rng, rng.choice([0, 0.02, 0.1, 1]))
        one, other = matrix([first, second])
        errors.append((one == other).mean() - plain.jaccard(plain.shingles(first), plain.shingles(second)))
    assert abs(np.mean(errors)) < 0.01 and np.abs(errors).max() < 0.2


def test_only_the_words_count():
    texts = ["ＴＨＥ ﬁne — Straße, and 中文 so\u00ad on " * 40, "the fine strasse and 中 文 so on " * 40]
    whole = matrix(texts)
    assert (whole[0] == whole[1]).all()
    assert signatures_of(pa.array(["", "+ -", "a"])).is_null().to_pylist() == [True, True, False]


def test_the_index_finds_what_comparing_every_pair_does(tmp_path):
    rng = random.Random(1)
    texts = [prose(rng, 80) for _ in range(60)]
    indexed, queries = (matrix([changed(rng.choice(texts), rng, 0.02) for _ in range(size)]) for size in (150, 400))
    SignatureIndex.write(tmp_path, [indexed[:70], indexed[70:]])
    agreement = (queries[:, None] == indexed[None]).sum(axis=2)
    found = np.concatenate(list(SignatureIndex(tmp_path).alike(queries, np.full(150, 95, np.uint8))))
    expected = [(row, other, agreement[row, other]) for row, other in np.argwhere(agreement > 95)]
    assert len(expected) > 100 and sorted(map(tuple, found)) == expected
