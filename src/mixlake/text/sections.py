"""Work through a huge text a section at a time, since a kernel's arrays take many times the text that they describe."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

SECTION_SIZE = 1 << 20  # in characters or bytes, whichever the text is made of
_TRIES = 8  # of boundaries that are refused, before the section is allowed to grow


def is_huge(size: int) -> bool:
    return size > 2 * SECTION_SIZE


def ranks_apart(sizes: np.ndarray) -> np.ndarray:
    """Numbers that never fall, and that rise just before and after each huge text, to set it apart from the others."""
    huge = sizes > 2 * SECTION_SIZE
    return 2 * np.cumsum(huge) - huge


def sections(
    text: str | memoryview, boundary: re.Pattern[Any], allowed: Callable[[int], bool] = lambda _: True
) -> Iterator[slice]:
    """Ranges that cover the text. Each ends where `boundary` next starts to match, if that place is `allowed`."""
    start, reach, refused = 0, SECTION_SIZE, 0
    while reach < len(text) and (match := boundary.search(text, reach)):
        if allowed(end := match.start()):
            yield slice(start, end)
            start, reach, refused = end, end + SECTION_SIZE, 0
        else:
            refused += 1
            reach = end + (1 if refused % _TRIES else SECTION_SIZE)
    yield slice(start, len(text))
