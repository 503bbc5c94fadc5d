"""A benchmark as n-gram hashes, and the search for them in documents."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mixlake.kernels import words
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


@dataclass(frozen=True)
class Patterns:
    """Its arrays are mapped files, which all the workers of a machine share."""

    hashes: np.ndarray  # sorted; one entry for each text that a pattern belongs to
    texts: np.ndarray  # for each, which of the benchmark's texts that is
    items: np.ndarray  # the item of each text
    counts: np.ndarray  # the patterns that each text has
    sizes: list[int]  # the lengths, in words, that patterns have
    endings: BloomFilter  # the hashes of their last `sizes[0]` words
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
            BloomFilter(mapped(folder / "endings", np.uint8)),
            mapped(folder / "protected", np.bool_),
        )

    def find(self, documents: Words, min_matches: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
        """For each document and item that match: the document, the item, how often, and the first matched words."""
        has_size = np.isin(np.arange(self.sizes[-1] + 1), self.sizes).view(np.uint8)
        hits = words.find(documents.data, documents.offsets, self.hashes, has_size, self.endings.slots)
        # Each pattern of a document once, with its first hit and its count. Then once for each text that has it.
        _, first, counts = np.unique(hits[:, 0] * len(self.hashes) + hits[:, 1], return_index=True, return_counts=True)
        low = hits[first, 1]
        offsets = offsets_of(np.searchsorted(self.hashes, self.hashes[low], "right") - low)
        which = owners(offsets)
        hits, counts, texts = (
            hits[first[which]],
            counts[which],
            self.texts[low[which] + np.arange(len(which)) - offsets[which]],
        )
        # A document needs that many different patterns of a text, or all that there are.
        _, pair, different = np.unique(hits[:, 0] * len(self.counts) + texts, return_inverse=True, return_counts=True)
        is_enough = different[pair] >= np.minimum(min_matches, self.counts[texts])
        hits, counts, items = hits[is_enough], counts[is_enough], self.items[texts[is_enough]]
        order = np.lexsort((hits[:, 3], hits[:, 2], items, hits[:, 0]))
        hits, items = hits[order], items[order]
        heads = np.flatnonzero((np.diff(hits[:, 0], prepend=-1) != 0) | (np.diff(items, prepend=-1) != 0))
        totals = np.diff(offsets_of(counts[order])[np.append(heads, len(order))])
        return hits[heads, 0], items[heads], totals, [documents.phrase(*bounds) for bounds in hits[heads, 4:].tolist()]
