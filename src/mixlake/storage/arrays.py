"""Arrays of numbers in scratch files. They are mapped, so their size does not count against `--memory`."""

from pathlib import Path
from typing import Literal

import numpy as np

_ZEROS = 1 << 22  # bytes written at once


def mapped(path: Path, dtype: type[np.generic], mode: Literal["r", "r+"] = "r") -> np.ndarray:
    # A plain array is indexed several times as fast as numpy's subclass for maps. An empty file cannot be mapped.
    return np.asarray(np.memmap(path, dtype, mode)) if path.stat().st_size else np.empty(0, dtype)


def mapped_zeros(path: Path, dtype: type[np.generic], *shape: int) -> np.ndarray:
    """A new array to fill. The zeros are written out: storing into a sparse file's map is a SIGBUS on a full disk."""
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    with open(path, "wb") as file:
        for start in range(0, size, _ZEROS):
            file.write(bytes(min(_ZEROS, size - start)))
    return mapped(path, dtype, "r+").reshape(shape)


def flush_maps(*paths: Path) -> None:
    """Let other machines see what has been stored into these files' maps."""
    for path in paths:
        np.memmap(path, np.uint8, "r+").flush()
