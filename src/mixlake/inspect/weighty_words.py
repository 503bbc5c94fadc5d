"""The words that weigh most in a classifier.

A model has only hashes. So the words are taken from the lake's own documents, and none of an erased row is among them.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.attributes.learning.linear import dense_weights
from mixlake.attributes.protocol import chunks, passed_rows
from mixlake.catalog.model import Part, Trained
from mixlake.catalog.snapshots import Tables
from mixlake.kernels import linear
from mixlake.text.words import words_of

# The sample has the first `_CHARS` characters of about `_DOCUMENTS` documents, from at most `_FILES` stage files.
_DOCUMENTS, _FILES, _CHARS = 2000, 32, 3000
# A word is shown only if this many documents have it. A rarer one's weight may be that of another word in its bucket.
_FEWEST_DOCUMENTS = 3
_SHOWN = 20
_LONGEST_WORD = 40


@dataclass(frozen=True)
class WeightyWords:
    model: Trained
    lists: list[tuple[str, list[str]]]  # each with its heading, and the heaviest word first


def weighty_words(tables: Tables, attribute: str) -> WeightyWords | None:
    """None unless the attribute is a classifier. Each label gets a list; a number gets two, up and down."""
    if (model := tables.snapshot.classifiers.get(attribute)) is None:
        return None
    counts = Counter(word for words in _sample(tables, attribute) for word in set(words))
    words = sorted(word for word, count in counts.items() if count >= _FEWEST_DOCUMENTS and len(word) <= _LONGEST_WORD)
    hashes = words_of(pa.array(words, pa.string())).hashed
    weights = dense_weights(tables.lake, model).mean(0, keepdims=True)
    found = linear.sums(*hashes, model.bits, weights, np.zeros(len(words), np.int64))
    ways = (
        zip(model.labels, found.T, strict=True)
        if model.labels
        else [("Raise it", found[:, 0]), ("Lower it", -found[:, 0])]
    )
    lists = [
        (name, [words[at] for at in np.argsort(-own, kind="stable")[:_SHOWN] if own[at] > 0]) for name, own in ways
    ]
    return WeightyWords(model, lists)


def _sample(tables: Tables, attribute: str) -> Iterator[list[str]]:
    """The words of the first documents of some stage files, from all over the attribute's sources."""
    sources = next(column.sources for column in tables.snapshot.columns if column.name == attribute)
    parts = [part for name, own in tables.parts.items() if sources is None or name in sources for part in own]
    for part in (chosen := parts[:: 1 + len(parts) // _FILES]):
        yield from islice(_words_in(tables, part), _DOCUMENTS // len(chosen))


def _words_in(tables: Tables, part: Part) -> Iterator[list[str]]:
    for rows in passed_rows(tables.lake, part, ["text"], tables.tokenizer):
        for chunk in chunks(rows):
            yield from words_of(pc.utf8_slice_codeunits(chunk.unerased.rows["text"], 0, _CHARS)).lists()
