"""Read an array once, in chunks, and keep the few facts that the checks need."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from mixlake.arrays.npz import Header, read_header

CHUNK_BYTES = 4 * 2**20  # far below any --memory, and larger chunks are no faster


@dataclass
class ArrayStats:
    """What one pass over an array found."""

    dtype: np.dtype
    shape: tuple[int, ...]
    least: int | None = None  # these five are for integers only
    most: int | None = None
    first: int | None = None
    last: int | None = None
    decreases: bool = False  # some value is below the one before it
    not_finite: int = 0
    ones: int = 0
    not_binary: float | None = None  # the first value that is neither 0 nor 1

    def add(self, chunk: np.ndarray, pad: int | None) -> None:
        """Take the array's next values into account."""
        if self.dtype.kind in "fc":
            self.not_finite += len(chunk) - int(np.count_nonzero(np.isfinite(chunk)))
        if self.dtype.kind in "biuf" and self.not_binary is None:
            ones = chunk == 1
            self.ones += int(np.count_nonzero(ones))
            if (other := ~ones & (chunk != 0)).any():
                self.not_binary = chunk[other.argmax()].item()
        if self.dtype.kind not in "iu":
            return
        self.decreases |= (self.last is not None and int(chunk[0]) < self.last) or bool((chunk[1:] < chunk[:-1]).any())
        self.first, self.last = int(chunk[0]) if self.first is None else self.first, int(chunk[-1])
        if len(values := chunk if pad is None else chunk[chunk != pad]):
            self.least = min(int(values.min()), self.least if self.least is not None else 2**64)
            self.most = max(int(values.max()), self.most if self.most is not None else -(2**64))

    def outside(self, limit: int) -> int | None:
        """An integer that is not in 0 … limit - 1, if there is one."""
        return next((value for value in (self.least, self.most) if value is not None and not 0 <= value < limit), None)


def read_stats(stream: IO[bytes], pad: int | None = None) -> ArrayStats:
    """Read a `.npy` stream to its end, which makes a ZIP member test its checksum.

    `least` and `most` leave the value `pad` out. Raises ValueError if the stream is not a whole array.
    """
    header = read_header(stream)
    stats = ArrayStats(header.dtype, header.shape)
    for chunk in _chunks(stream, header):
        stats.add(chunk, pad)
    if stream.read(1):
        raise ValueError(f"it is longer than its shape {header.shape} needs")
    return stats


def _chunks(stream: IO[bytes], header: Header) -> Iterator[np.ndarray]:
    numeric = header.dtype.kind in "biufc"
    step = math.ceil(CHUNK_BYTES / header.dtype.itemsize) * header.dtype.itemsize if numeric else CHUNK_BYTES
    for start in range(0, header.nbytes, step):
        size = min(step, header.nbytes - start)
        if len(data := stream.read(size)) < size:
            raise ValueError(f"it is shorter than its shape {header.shape} needs")
        if numeric:
            yield np.frombuffer(data, header.dtype)
