"""Any bytes, UTF-8 or not, give each kernel the same result in a batch as in a buffer of just their size.

MIXLAKE_FUZZ multiplies the rounds. `.ci/sanitize` runs this under AddressSanitizer.
"""

import os
import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mixlake.attributes.pattern_files import write_patterns
from mixlake.attributes.patterns import Patterns
from mixlake.kernels import language, linear, lines, matching, quality
from mixlake.recipe.model import Contamination
from mixlake.text.characters import classes
from mixlake.text.minhash import bands_of
from mixlake.text.strings import from_buffers, offsets_of
from mixlake.text.words import Words, words_of

ROUNDS = 60 * int(os.environ.get("MIXLAKE_FUZZ", "1"))
PARTS = [
    *(
        b" ",
        b" ",
        b"\n",
        b"\n\n",
        b"a",
        b"the",
        b"7",
        b"...",
        b"[",
        b"[edit",
        b"[12]",
        b".",
        b"lorem ipsu",
        b"m",
        b"\0",
    ),
    *(each.encode() for each in "é語😀\u3000\u0301\u1161…•ﬁ٣\xad"),
    *(b"\xc3", b"\xe8\xaa", b"\xf0\x9f\x98", b"\x80", b"\xff", b"\xf7\xbf\xbf\xbf", b"\xed\xa0\x80", b"w" * 70),
]
PHRASES = lines.Phrases(["lorem ipsum", "the a"])
_rng = np.random.default_rng(0)
MODEL = (
    _rng.integers(0, 60, 50 * 256, np.uint32),
    np.arange(50) * 260,
    _rng.integers(-1, 25, 50, np.int32),
    _rng.integers(0, 255, (20, 70), np.uint8),
    _rng.integers(0, 99, 30_000, np.uint8),
)
WEIGHTS = _rng.random((1, 1 << 6, 3), np.float32)


def ranges(values, offsets, *more):
    return list(zip((values[start:end].tobytes() for start, end in pairwise(offsets)), *more, strict=True))


def spelt(data, offsets):
    found = words_of(from_buffers(data, offsets))
    return ranges(found.data, found.offsets)


KERNELS = {
    "spell": spelt,
    "grams": lambda *texts: ranges(*Words(*texts).spans.grams(3, 2)),
    "bands": lambda *texts: [
        row.tolist() if has else None for row, has in zip(*bands_of(Words(*texts), 5), strict=True)
    ],
    "collapse": lambda *texts: ranges(*lines.collapse(*texts, classes())),
    "phrases": lambda *texts: PHRASES.counts(*texts).tolist(),
    "clean lines": lambda *texts: ranges(*lines.kept_lines(*texts, classes(), longest_word=9, boilerplate=PHRASES)),
    "line ends": lambda *texts: ranges(*lines.kept_lines(*texts, classes(), least_words=1, last_marks=b".m")),
    "quality": lambda *texts: quality.counts(*texts, classes(), ["the"], 5, True).tolist(),
    "language": lambda *texts: language.costs(*texts, *MODEL)[0].tolist(),
    "buckets": lambda *texts: ranges(*linear.buckets(*Words(*texts).hashed, 6)),
    "sums": lambda data, offsets: linear.sums(
        *Words(data, offsets).hashed, 6, WEIGHTS, np.zeros(len(offsets) - 1, np.int64)
    ).tolist(),
}


def batch(texts):
    return np.frombuffer(b"".join(texts), np.uint8).copy(), offsets_of(np.array(list(map(len, texts))))


def check(kernel, parts):
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        some = [*rng.sample(parts, rng.randint(1, len(parts))), rng.randbytes(rng.randint(0, 9))]
        texts = [b"".join(rng.choices(some, k=rng.choice([0, 1, 3, 30, 300]))) for _ in range(rng.randint(1, 20))]
        assert kernel(*batch(texts)) == [kernel(*batch([text]))[0] for text in texts], seed


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_over_bytes(name):
    check(KERNELS[name], PARTS)


def test_the_searches_for_items(tmp_path):
    rng, settings = random.Random(0), Contamination(ngram=6, min_words=3, overlap=0.3)
    items = [" ".join(rng.choices(["a", "b", "c", "7"], k=rng.randint(1, 20))) for _ in range(30)]
    pq.write_table(pa.table({"item": [at // 2 for at in range(30)], "text": items}), tmp_path / "items.parquet")
    write_patterns(tmp_path / "items.parquet", settings, tmp_path)
    patterns = Patterns.open(tmp_path, settings)

    def found(data, offsets):
        rows = patterns.ngrams.find(texts := Words(data, offsets), 1)
        rows = np.concatenate([rows, patterns.overlaps.find(texts, np.unique(rows[:, :2], axis=0))[0]])
        return [sorted(rows[rows[:, 0] == at, 1:].tolist()) for at in range(len(offsets) - 1)]

    check(found, [b"a ", b"b ", b"c ", b"7 ", b"42 ", b"\xff ", b"a b c "])
    with pytest.raises(ValueError, match="offsets"):
        matching.find(np.zeros(2, np.uint64), np.array([0, 3]), *(np.ones(2, each) for each in ("u8", "u1", "u8")))
