from collections.abc import Sequence

import numpy as np

COLUMNS: tuple[str, ...]

def counts(
    data: np.ndarray,
    offsets: np.ndarray,
    classes: np.ndarray,
    stop_words: Sequence[str],
    short_line: int,
    with_grams: bool,
) -> np.ndarray: ...
