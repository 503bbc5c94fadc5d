"""No kernel's value depends on a row's place in its batch, or on how Arrow holds the batch."""

import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from making import WORDS

from mixlake.text.addresses import emails, ips
from mixlake.text.lines import c4_lines, c4_punctuation
from mixlake.text.quality import measures
from mixlake.text.signatures import signatures_of
from mixlake.text.whitespace import collapse
from mixlake.text.words import words_of

ODD = ["Lorem IPSUM", "\n", "\n\n", ".", "...", "…", "#", "{", "• ", "Straße", "中文", "\u2003", "[1]", "JavaScript"]
ADDRESSES = ["ann@mail.example.org", "93.184.216.34"]


def by_row(edit):
    def values(texts):
        edited = edit(texts)
        return [(edited.texts.get(row), edited.changes[row], edited.chars[row]) for row in range(len(texts))]

    return values


def shingles(texts):
    found, offsets = words_of(texts).spans.grams()
    return [found[start:end].tolist() for start, end in pairwise(offsets)]


KERNELS = {
    "quality": lambda texts: np.stack(list(measures(texts).values()), axis=1).tolist(),
    "collapse": lambda texts: list(zip(collapse(texts).strings().to_pylist(), collapse(texts).lengths, strict=True)),
    "shingles": shingles,
    "signatures": lambda texts: signatures_of(texts).to_pylist(),
    **{edit.__name__: by_row(edit) for edit in (c4_lines, c4_punctuation, emails, ips)},
}


def layouts(texts, rng):
    padded = ["lorem ipsum. " * 50] * rng.randint(1, 9)
    for kind, other in ((pa.string(), pa.large_string()), (pa.large_string(), pa.string())):
        sliced = pa.array([*padded, *texts, *padded], kind).slice(len(padded), len(texts))
        cut = rng.randint(0, len(texts))
        yield from (sliced, sliced.cast(other), pa.chunked_array([sliced[:cut], sliced[cut:]]))


@pytest.mark.parametrize("name", KERNELS)
def test_a_value_is_that_of_its_row_alone(name):
    kernel, rng = KERNELS[name], random.Random(7)
    for _ in range(4):
        pieces = [*WORDS[:20], *ODD, *ADDRESSES]
        texts = [" ".join(rng.choices(pieces, k=rng.choice([0, 1, 4, 60]))) for _ in range(12)]
        alone = [kernel(pa.array([text]))[0] for text in texts]
        for layout in layouts(texts, rng):
            assert kernel(layout) == alone
