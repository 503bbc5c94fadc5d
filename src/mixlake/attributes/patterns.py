"""A benchmark as n-gram hashes, and the search for them in documents."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mixlake.recipe.model import Contamination
from mixlake.text.strings import offsets_of, owners
from mixlake.text.words import Words, mix, words_of


class _Sieve:
    """Two bitmaps over a set of hashes. All but about one other hash in 200 fails one of them."""

    def __init__(self, hashes: np.ndarray) -> None:
        bits = min(26, max(18, (8 * len(hashes)).bit_length()))
        self._shift = np.uint64(64 - bits)
        self._bitmaps = np.zeros((2, 1 << bits), bool)
        self._bitmaps[0, self._slots(hashes)] = self._bitmaps[1, self._slots(mix(hashes.copy()))] = True

    def _slots(self, hashes: np.ndarray) -> np.ndarray:
        return (hashes >> self._shift).view(np.int64)

    def passing(self, hashes: np.ndarray) -> np.ndarray:
        """The indices of those that may be in the set."""
        likely = np.flatnonzero(self._bitmaps[0].take(self._slots(hashes)))
        return likely[self._bitmaps[1].take(self._slots(mix(hashes[likely])))]


@dataclass(frozen=True)
class Patterns:
    hashes: np.ndarray  # sorted; one entry for each item that a pattern belongs to
    items: np.ndarray
    texts: np.ndarray  # for each, which of the benchmark's texts it is from
    counts: np.ndarray  # the patterns that each text has
    sizes: list[int]  # the lengths, in words, that patterns have
    openings: _Sieve  # the outlines of their first `sizes[0]` words
    protected: np.ndarray  # whether each text can be recognised

    @classmethod
    def of(cls, table: pa.Table, settings: Contamination) -> "Patterns":
        words = words_of(table["text"].combine_chunks())
        counts = np.diff(words.offsets)
        # Items with the same words are one item, so a question asked many times is no template.
        _, original, copy_of = np.unique(words.grams(words.offsets[:-1], counts), True, True)
        per_item = np.where(counts >= settings.ngram, counts - settings.ngram + 1, counts >= settings.min_words)
        per_item[np.setdiff1d(np.arange(len(counts)), original)] = 0
        offsets = offsets_of(per_item)
        owner = owners(offsets)
        first = words.offsets[owner] + np.arange(len(owner)) - offsets[owner]
        sizes = np.minimum(counts[owner], settings.ngram)
        hashes = words.grams(first, sizes)

        order = np.lexsort((owner, hashes))
        order = order[(np.diff(hashes[order], prepend=np.uint64(0)) != 0) | (np.diff(owner[order], prepend=-1) != 0)]
        _, group, holders = np.unique(hashes[order], return_inverse=True, return_counts=True)
        order = order[(holders[group] <= settings.template_items) & ~np.isin(hashes[order], _ignored(settings))]

        lengths = np.unique(sizes[order]).tolist()
        openings = _Sieve(words.outlines(lengths[0] if lengths else 0)[first[order]])
        counts = np.bincount(owner[order], minlength=len(counts))
        items = table["item"].to_numpy()[owner[order]]
        return cls(hashes[order], items, owner[order], counts, lengths, openings, counts[original[copy_of]] > 0)

    def find(self, words: Words, min_matches: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
        """For each document and item that match: the document, the item, how often, and the first matched words."""
        likely = self.openings.passing(words.outlines(self.sizes[0]))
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
        hits = np.concatenate(found, axis=1)
        if min_matches > 1:
            hits = hits[:, self._has_enough(hits[0], hits[1], min_matches)]
        hits[1] = self.items[hits[1]]
        documents, items, firsts, sizes = hits[:, np.lexsort(hits[::-1])]
        heads = np.flatnonzero((np.diff(documents, prepend=-1) != 0) | (np.diff(items, prepend=-1) != 0))
        evidence = [words.phrase(firsts[head], sizes[head]) for head in heads]
        return documents[heads], items[heads], np.diff(heads, append=len(documents)), evidence

    def _has_enough(self, documents: np.ndarray, patterns: np.ndarray, least: int) -> np.ndarray:
        """For each hit, whether its document has `least` different patterns of its text, or all that there are."""
        _, distinct = np.unique(documents * len(self.hashes) + patterns, return_index=True)
        _, pair = np.unique(documents * len(self.counts) + self.texts[patterns], return_inverse=True)
        return np.bincount(pair[distinct])[pair] >= np.minimum(least, self.counts[self.texts[patterns]])


def _ignored(settings: Contamination) -> np.ndarray:
    words = words_of(pa.array(settings.ignore, pa.string()))
    sizes = range(min(settings.min_words, settings.ngram), settings.ngram + 1)
    return np.concatenate([words.all_grams(size)[words.fits(size)] for size in sizes])
