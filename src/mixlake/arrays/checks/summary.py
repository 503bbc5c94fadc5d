"""Read an array once, in pieces, and keep the few facts that the checks need."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from mixlake.arrays.npz import Header, read_header

PIECE_BYTES = 4 * 2**20  # far below any --memory, and larger pieces are no faster


@dataclass
class Summary:
    dtype: np.dtype
    shape: tuple[int, ...]
    least: int | None = None  # these five are for integers only
    most: int | None = None
    first: int | None = None
    last: int | None = None
    falls: bool = False  # some value is below the one before it
    not_finite: int = 0
    ones: int = 0
    not_binary: float | None = None  # the first value that is neither 0 nor 1

    def add(self, piece: np.ndarray, pad: int | None) -> None:
        if self.dtype.kind in "fc":
            self.not_finite += len(piece) - int(np.count_nonzero(np.isfinite(piece)))
        if self.dtype.kind in "biuf" and self.not_binary is None:
            ones = piece == 1
            self.ones += int(np.count_nonzero(ones))
            if (other := ~ones & (piece != 0)).any():
                self.not_binary = piece[other.argmax()].item()
        if self.dtype.kind not in "iu":
            return
        self.falls |= (self.last is not None and int(piece[0]) < self.last) or bool((piece[1:] < piece[:-1]).any())
        self.first, self.last = int(piece[0]) if self.first is None else self.first, int(piece[-1])
        if len(values := piece if pad is None else piece[piece != pad]):
            self.least = min(int(values.min()), self.least if self.least is not None else 2**64)
            self.most = max(int(values.max()), self.most if self.most is not None else -(2**64))

    def outside(self, limit: int) -> int | None:
        """An integer that is not in 0 … limit - 1, if there is one."""
        return next((value for value in (self.least, self.most) if value is not None and not 0 <= value < limit), None)


def summarise(stream: IO[bytes], pad: int | None = None) -> Summary:
    """Read a `.npy` stream to its end, which makes a ZIP member test its checksum. The range leaves `pad` out."""
    header = read_header(stream)
    summary = Summary(header.dtype, header.shape)
    for piece in _pieces(stream, header):
        summary.add(piece, pad)
    if stream.read(1):
        raise ValueError(f"it is longer than its shape {header.shape} needs")
    return summary


def _pieces(stream: IO[bytes], header: Header) -> Iterator[np.ndarray]:
    numeric = header.dtype.kind in "biufc"
    step = math.ceil(PIECE_BYTES / header.dtype.itemsize) * header.dtype.itemsize if numeric else PIECE_BYTES
    for start in range(0, header.nbytes, step):
        size = min(step, header.nbytes - start)
        if len(data := stream.read(size)) < size:
            raise ValueError(f"it is shorter than its shape {header.shape} needs")
        if numeric:
            yield np.frombuffer(data, header.dtype)
