"""MinHash bands, which propose the pairs whose true similarity is worth measuring."""

import numpy as np

from mixlake.text.strings import owners
from mixlake.text.words import scramble

_BINS = 128
_EMPTY = np.iinfo(np.uint64).max
_COMPARED = 1 << 20  # shingles at once, which bounds the memory for a huge document
_MISS_RATE = 1e-4  # of a pair 0.05 above the threshold
# For each bin, the order in which it borrows from the others when no shingle fell into it.
_LENDERS = np.argsort(scramble(np.arange(1, _BINS * _BINS + 1, dtype=np.uint64)).reshape(_BINS, _BINS), axis=1)


def band_width(threshold: float) -> int:
    """The most bins to a band, and so the fewest false candidates, at which few true pairs are missed."""
    similarity = min(threshold + 0.05, 0.98)
    widths = [width for width in range(1, 17) if (1 - similarity**width) ** (_BINS // width) <= _MISS_RATE]
    return max(widths, default=1)


def band_count(width: int) -> int:
    return _BINS // width


def minima_of(shingles: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each document and bin, the least hash that falls into it.

    One-permutation hashing: the top bits choose a bin, so each shingle is hashed once, not 128 times.
    """
    values = scramble(shingles.copy())
    minima = np.full((len(offsets) - 1) * _BINS, _EMPTY, np.uint64)
    np.minimum.at(minima, owners(offsets) * _BINS + (values >> np.uint64(57)).view(np.int64), values)
    return minima


def bands_of(minima: np.ndarray, width: int) -> np.ndarray:
    """One row of band hashes for each document."""
    filled = minima.copy()
    empty = np.flatnonzero(minima == _EMPTY)
    for attempt in range(_BINS):
        if not len(empty):
            break
        bins = empty & (_BINS - 1)
        filled[empty] = lent = minima[empty - bins + _LENDERS[:, attempt][bins]]
        empty = empty[lent == _EMPTY]
    count = band_count(width)
    rows = filled.reshape(-1, _BINS)[:, : count * width].reshape(-1, count, width)
    bands = np.broadcast_to(np.arange(count, dtype=np.uint64), rows.shape[:2])
    for column in range(width):
        bands = scramble(bands + rows[:, :, column])
    return bands


def jaccard(first: np.ndarray, second: np.ndarray) -> float:
    """The similarity of two sorted sets, neither of them empty."""
    common = 0
    for start in range(0, len(first), _COMPARED):
        some = first[start : start + _COMPARED]
        common += int(np.count_nonzero(second.take(second.searchsorted(some), mode="clip") == some))
    return common / (len(first) + len(second) - common)
