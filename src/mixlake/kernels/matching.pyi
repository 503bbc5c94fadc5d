import numpy as np

def bloom_bits(hashes: np.ndarray) -> np.ndarray: ...
def find(
    words: np.ndarray, offsets: np.ndarray, patterns: np.ndarray, has_size: np.ndarray, endings: np.ndarray
) -> np.ndarray: ...
def overlaps(
    words: np.ndarray,
    offsets: np.ndarray,
    asked: np.ndarray,
    bloom: np.ndarray,
    grams: np.ndarray,
    texts: np.ndarray,
    weights: np.ndarray,
    needed: np.ndarray,
    stretches: np.ndarray,
) -> np.ndarray: ...
