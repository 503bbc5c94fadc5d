"""`" ".join(text.split())` for a whole batch, on its UTF-8 bytes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mixlake.kernels import lines
from mixlake.text.characters import classes
from mixlake.text.strings import buffers, from_buffers


class Collapsed(NamedTuple):
    """Text i is `data[offsets[i] : offsets[i + 1]]`."""

    data: np.ndarray
    offsets: np.ndarray
    lengths: np.ndarray  # in characters

    def strings(self) -> pa.Array:
        return from_buffers(self.data, self.offsets)


def collapse(texts: pa.Array) -> Collapsed:
    """Each text with its runs of whitespace made one space, and none at its ends. No text may be null."""
    return Collapsed(*lines.collapse(*buffers(texts), classes()))
