"""MinHash bands, which propose the pairs whose true similarity is worth measuring."""

import numpy as np

from mixlake.kernels import minhash, words
from mixlake.text.words import Words, scramble

_BINS = 128
_MISS_RATE = 1e-4  # how often the bands may miss a pair whose similarity is 0.05 above the threshold
# For each bin, every bin's place in the order in which it borrows from them when no shingle fell into it.
_DRAWS = scramble(np.arange(1, _BINS**2 + 1, dtype=np.uint64)).reshape(_BINS, _BINS)
_LENDERS = _DRAWS.argsort(axis=1).argsort(axis=1).astype(np.uint8)


def band_width(threshold: float) -> int:
    """The most bins to a band, and so the fewest false candidates, at which few true pairs are missed."""
    similarity = min(threshold + 0.05, 0.98)
    widths = [width for width in range(1, 17) if (1 - similarity**width) ** (_BINS // width) <= _MISS_RATE]
    return max(widths, default=1)


def band_count(width: int) -> int:
    return _BINS // width


def bands_of(texts: Words, width: int) -> tuple[np.ndarray, np.ndarray]:
    """A row of band hashes for each text, and whether the text has any word."""
    return minhash.bands(texts.data, texts.offsets, _LENDERS, width)


def jaccard(first: np.ndarray, second: np.ndarray) -> float:
    """The similarity of two sorted sets, neither of them empty."""
    common = words.common(first, second)
    return common / (len(first) + len(second) - common)
