"""A benchmark as n-gram hashes, and the search for them in documents. Workers share its mapped files."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mixlake.kernels import matching
from mixlake.recipe.model import Contamination
from mixlake.storage.arrays import mapped
from mixlake.text.strings import offsets_of, owners
from mixlake.text.words import Words

OVERLAP_GRAM = 4  # words
OVERLAP_WORDS = 13  # a shorter text has too few grams to be known by half of them
_NEVER = 1 << 61  # a weight that no text has
_NO_PAIRS = np.empty((0, 2), np.int64)


class Found(NamedTuple):
    """A row for each document and item that match, in their order."""

    documents: np.ndarray
    items: np.ndarray
    matches: np.ndarray  # of n-grams
    evidence: list[str]
    overlap: np.ndarray  # NaN where it is not measured


@dataclass(frozen=True)
class Ngrams:
    """The n-grams of a benchmark's texts, and its short texts whole."""

    hashes: np.ndarray  # sorted; one entry for each text that a pattern belongs to
    texts: np.ndarray  # for each, which text that is
    counts: np.ndarray  # the patterns that each text has
    sizes: list[int]  # the lengths, in words, that patterns have
    endings: np.ndarray  # a Bloom filter of their last `sizes[0]` words

    @classmethod
    def open(cls, folder: Path) -> "Ngrams":
        return cls(
            mapped(folder / "hashes", np.uint64),
            mapped(folder / "texts", np.uint32),
            mapped(folder / "totals", np.int64),
            mapped(folder / "sizes", np.int64).tolist(),
            mapped(folder / "bloom", np.uint64),
        )

    def find(self, documents: Words, min_matches: int) -> np.ndarray:
        """Rows of (document, text, occurrences, first word, words), for each pattern of a text that a document has."""
        if not self.sizes:
            return np.empty((0, 5), np.int64)
        has_size = np.isin(np.arange(self.sizes[-1] + 1), self.sizes).view(np.uint8)
        hits = matching.find(*documents.hashed, self.hashes, has_size, self.endings)
        # Each pattern of a document once, with its first hit and its count. Then once for each text that has it.
        _, first, counts = np.unique(hits[:, 0] * len(self.hashes) + hits[:, 1], return_index=True, return_counts=True)
        low = hits[first, 1]
        offsets = offsets_of(np.searchsorted(self.hashes, self.hashes[low], "right") - low)
        which = owners(offsets)
        hits, texts = hits[first[which]], self.texts[low[which] + np.arange(len(which)) - offsets[which]]
        # A document needs that many different patterns of a text, or all that there are.
        _, pair, different = np.unique(hits[:, 0] * len(self.counts) + texts, return_inverse=True, return_counts=True)
        is_enough = different[pair] >= np.minimum(min_matches, self.counts[texts])
        return np.column_stack([hits[:, 0], texts, counts[which], hits[:, 2:]])[is_enough]


@dataclass(frozen=True)
class Overlaps:
    """The weighed 4-grams of a benchmark's texts, in which every number is the same word."""

    bloom: np.ndarray
    hashes: np.ndarray  # sorted; one entry for each text that has the gram
    texts: np.ndarray
    weights: np.ndarray
    totals: np.ndarray  # each text's whole weight
    needed: np.ndarray  # and how much of it makes a match
    stretches: np.ndarray  # within this many words

    @classmethod
    def open(cls, folder: Path, share: float, least_words: int = OVERLAP_WORDS) -> "Overlaps":
        totals, lengths, numbers = (mapped(folder / name, np.int64) for name in ("totals", "lengths", "numbers"))
        # A sum with a few words around it, such as "so he has to pay 9 - 2 = 7", is in too many unrelated answers.
        is_sum = (lengths - numbers < least_words) & (2 * numbers >= lengths)
        can_match = (lengths >= least_words) & ~is_sum & (totals > 0)
        return cls(
            mapped(folder / "bloom", np.uint64),
            mapped(folder / "hashes", np.uint64),
            mapped(folder / "texts", np.uint32),
            mapped(folder / "weights", np.int64),
            totals,
            np.where(can_match, np.ceil(share * totals).astype(np.int64), _NEVER),
            2 * lengths,
        )

    def find(self, documents: Words, asked: np.ndarray = _NO_PAIRS) -> tuple[np.ndarray, np.ndarray]:
        """Rows of (document, text, weight, first word, words) with their overlaps, for matches and for pairs `asked`.

        The words are the start of the longest run that the two share.
        """
        index = (self.bloom, self.hashes, self.texts, self.weights, self.needed, self.stretches)
        rows = matching.overlaps(*documents.hashed, asked, *index).copy()
        rows[:, 4] = np.minimum(rows[:, 4], OVERLAP_WORDS)
        return rows, rows[:, 2] / self.totals[rows[:, 1]]


def count_items(items: np.ndarray, protected: np.ndarray) -> dict[str, int]:
    """How many `items` there are, and how many are `unprotected`, since none of their strings can be recognised.

    Both arrays have an entry for each string of the benchmark.
    """
    count = len(np.unique(items))
    return {"items": count, "unprotected": count - len(np.unique(items[protected]))}


@dataclass(frozen=True)
class Patterns:
    """A benchmark's n-grams and its overlaps.

    The texts are an item's strings and then, if it has several, all of them joined.
    """

    items: np.ndarray  # of each text
    is_joined: np.ndarray
    originals: np.ndarray  # of each text, the first with the same words. Only that one has patterns
    ngrams: Ngrams
    overlaps: Overlaps | None

    @classmethod
    def open(cls, folder: Path, settings: Contamination) -> "Patterns":
        """Those that `write_patterns` has put in `folder`."""
        return cls(
            mapped(folder / "items", np.int64),
            mapped(folder / "is_joined", np.bool_),
            mapped(folder / "originals", np.int64),
            Ngrams.open(folder / "ngrams"),
            Overlaps.open(folder / "overlaps", settings.overlap) if settings.overlap else None,
        )

    @property
    def protected(self) -> np.ndarray:
        """Whether each of the items' strings can be recognised, alone or with the rest of its item."""
        is_known = self.ngrams.counts > 0
        is_known = (is_known | (self.overlaps.needed < _NEVER) if self.overlaps else is_known)[self.originals]
        return (is_known | np.isin(self.items, self.items[is_known & self.is_joined]))[~self.is_joined]

    def item_counts(self) -> dict[str, int]:
        return count_items(self.items[~self.is_joined], self.protected)

    def find(self, documents: Words, min_matches: int = 1) -> Found:
        rows = self.ngrams.find(documents, min_matches)
        shares = np.full(len(rows), np.nan)
        if self.overlaps:
            more, measured = self.overlaps.find(documents, np.unique(rows[:, :2], axis=0))
            more[:, 2] = 0
            rows, shares = np.concatenate([rows, more]), np.concatenate([shares, measured])
        # An item's evidence is its first n-gram, or else comes from the text with the greatest overlap.
        items = self.items[rows[:, 1]]
        order = np.lexsort((rows[:, 4], rows[:, 3], -np.nan_to_num(shares, nan=2), items, rows[:, 0]))
        rows, items, shares = rows[order], items[order], shares[order]
        heads = np.flatnonzero((np.diff(rows[:, 0], prepend=-1) != 0) | (np.diff(items, prepend=-1) != 0))
        matches, evidence = np.add.reduceat(rows[:, 2], heads), documents.phrases(rows[heads][:, [0, 3, 4]])
        return Found(rows[heads, 0], items[heads], matches, evidence, np.fmax.reduceat(shares, heads))
