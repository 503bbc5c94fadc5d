from collections.abc import Callable

import numpy as np

def spell(
    data: np.ndarray,
    offsets: np.ndarray,
    forms: np.ndarray,
    learn: Callable[[int], None],
    in_context: Callable[[bytes], bytes],
) -> tuple[np.ndarray, np.ndarray]: ...
def hashes(data: np.ndarray, offsets: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
def grams(
    words: np.ndarray, starts: np.ndarray, ends: np.ndarray, size: int, ending: int
) -> tuple[np.ndarray, np.ndarray]: ...
def common(first: np.ndarray, second: np.ndarray) -> int: ...
