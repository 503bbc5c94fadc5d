from collections.abc import Callable

import numpy as np

def spell(
    data: np.ndarray,
    offsets: np.ndarray,
    forms: np.ndarray,
    learn: Callable[[int], None],
    in_context: Callable[[bytes], bytes],
) -> tuple[np.ndarray, np.ndarray]: ...
def grams(
    data: np.ndarray, offsets: np.ndarray, size: int, ending: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def common(first: np.ndarray, second: np.ndarray) -> int: ...
def find(
    data: np.ndarray, offsets: np.ndarray, patterns: np.ndarray, has_size: np.ndarray, endings: np.ndarray
) -> np.ndarray: ...
