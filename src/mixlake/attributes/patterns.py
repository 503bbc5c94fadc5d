"""A benchmark as n-gram hashes, and the search for them in documents."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mixlake.storage.arrays import mapped
from mixlake.text.strings import offsets_of, owners
from mixlake.text.words import Words, scramble


@dataclass(frozen=True)
class BloomFilter:
    """Two bitmaps, as two bits of each slot. There is about one false positive in 200."""

    slots: np.ndarray

    @classmethod
    def for_about(cls, count: int) -> "BloomFilter":
        return cls(np.zeros(1 << min(26, max(18, (8 * count).bit_length())), np.uint8))

    def _slots_of(self, hashes: np.ndarray) -> np.ndarray:
        return (hashes >> np.uint64(65 - len(self.slots).bit_length())).view(np.int64)

    def add(self, hashes: np.ndarray) -> None:
        self.slots[self._slots_of(hashes)] |= 1
        self.slots[self._slots_of(scramble(hashes.copy()))] |= 2

    def passing(self, hashes: np.ndarray) -> np.ndarray:
        """The indices of those that may be in the set."""
        likely = np.flatnonzero((self.slots.take(self._slots_of(hashes)) & 1).view(bool))
        return likely[self.slots.take(self._slots_of(scramble(hashes[likely]))) >= 2]


@dataclass(frozen=True)
class Patterns:
    """Its arrays are mapped files, which all the workers of a machine share."""

    hashes: np.ndarray  # sorted; one entry for each text that a pattern belongs to
    texts: np.ndarray  # for each, which of the benchmark's texts that is
    items: np.ndarray  # the item of each text
    counts: np.ndarray  # the patterns that each text has
    sizes: list[int]  # the lengths, in words, that patterns have
    openings: BloomFilter  # the rough hashes of their first `sizes[0]` words
    protected: np.ndarray  # whether each text can be recognised

    @classmethod
    def open(cls, folder: Path) -> "Patterns":
        """Those that `write_patterns` has put in `folder`."""
        return cls(
            mapped(folder / "hashes", np.uint64),
            mapped(folder / "texts", np.uint32),
            mapped(folder / "items", np.int64),
            mapped(folder / "counts", np.int64),
            mapped(folder / "sizes", np.int64).tolist(),
            BloomFilter(mapped(folder / "openings", np.uint8)),
            mapped(folder / "protected", np.bool_),
        )

    def find(
        self, sections: Iterable[tuple[Words, int]], min_matches: int = 1
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
        """For each document and item that match: the document, the item, how often, and the first matched words.

        Each of `sections` has the words that a match may start at, which it counts, and enough beyond them.
        """
        matches, phrases, distinct, done = [], [], np.empty(0, np.int64), 0
        for words, own in sections:
            documents, patterns, firsts, sizes = self._hits(words, own)
            if min_matches > 1:
                distinct = np.union1d(distinct, documents * len(self.hashes) + patterns)
            pairs = self._pairs(documents, patterns)
            order = np.lexsort((sizes, firsts, pairs))
            heads = np.flatnonzero(np.diff(pairs[order], prepend=-1))
            counts, heads = np.diff(heads, append=len(order)), order[heads]
            matches.append(np.stack([pairs[heads], done + firsts[heads], sizes[heads], counts]))
            phrases += [words.phrase(firsts[head], sizes[head]) for head in heads]
            done += own
        pairs, firsts, sizes, counts = np.concatenate(matches, axis=1)
        documents, texts = np.divmod(pairs, len(self.counts))
        items = self.items[texts]
        order = np.lexsort((sizes, firsts, items, documents))
        if min_matches > 1:  # a document needs that many different patterns of a text, or all that there are
            known, different = np.unique(self._pairs(*np.divmod(distinct, len(self.hashes))), return_counts=True)
            order = order[(different[known.searchsorted(pairs)] >= np.minimum(min_matches, self.counts[texts]))[order]]
        documents, items = documents[order], items[order]
        heads = np.flatnonzero((np.diff(documents, prepend=-1) != 0) | (np.diff(items, prepend=-1) != 0))
        totals = np.diff(offsets_of(counts[order])[np.append(heads, len(order))])
        return documents[heads], items[heads], totals, [phrases[at] for at in order[heads]]

    def _pairs(self, documents: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """One number for each document and text."""
        return documents * len(self.counts) + self.texts[patterns]

    def _hits(self, words: Words, own: int) -> np.ndarray:
        """The document, the pattern, the first word and the size of each pattern found at the first `own` words."""
        likely = self.openings.passing(words.rough_hashes(self.sizes[0])[:own])
        room = words.offsets[words.document_of(likely) + 1] - likely
        windows, starts = words.windows(likely, self.sizes[-1])
        found = []
        for size in self.sizes:
            first = likely[room >= size]
            grams = windows.grams(starts[room >= size], size)
            low = np.searchsorted(self.hashes, grams)
            hit = self.hashes.take(low, mode="clip") == grams
            first, low = first[hit], low[hit]
            offsets = offsets_of(np.searchsorted(self.hashes, grams[hit], "right") - low)
            which = owners(offsets)
            patterns = low[which] + np.arange(len(which)) - offsets[which]
            found.append(np.stack([words.document_of(first[which]), patterns, first[which], np.full(len(which), size)]))
        return np.concatenate(found, axis=1)
