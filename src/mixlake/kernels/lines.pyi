from collections.abc import Sequence

import numpy as np

class Phrases:
    def __init__(self, phrases: Sequence[str]) -> None: ...
    def counts(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray: ...

def collapse(
    data: np.ndarray, offsets: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def kept_lines(
    data: np.ndarray,
    offsets: np.ndarray,
    classes: np.ndarray,
    *,
    least_words: int = ...,
    longest_word: int = ...,
    last_marks: bytes = ...,
    boilerplate: Phrases | None = ...,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
