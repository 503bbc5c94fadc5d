"""Memory-map the arrays of an uncompressed `.npz` file. Trainers import this, so it needs only numpy."""

import math
import mmap
import os
import struct
import zipfile
import zlib
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO

import numpy as np

from mixlake.errors import DamageError, UsageError, first_line

FORMAT_VERSION = 1  # of everything that `pack` and `index-tars` store

# What zipfile and numpy raise for bytes that are not what they should be.
UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    TokenError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field


@dataclass(frozen=True)
class Header:
    """What a `.npy` stream says of the values that follow."""

    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(stream: IO[bytes]) -> Header:
    """Leaves `stream` at the first value. Refuses Python objects, as loading those can run code."""
    version = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read(stream)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return Header(dtype, shape, fortran_order)


def open_npz(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of an uncompressed `.npz` file by name, as read-only views of one memory map.

    Nothing is read until it is used, so checksums are not tested; `mixlake verify` does that.
    """
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot read {path}: {first_line(error)}", "give the path of one .npz file") from None
    with file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise UsageError(
                    f"{path} is compressed, so it cannot be memory-mapped",
                    "read it with np.load, or save it with np.savez instead of np.savez_compressed",
                )
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return {member.filename.removesuffix(".npy"): _view(file, mapping, member) for member in members}
        except UNREADABLE as error:
            raise DamageError(
                f"{path} is cut short, damaged or not an npz file of plain arrays: {first_line(error)}",
                "copy or write it again",
            ) from None


def _view(file: IO[bytes], mapping: mmap.mmap, member: zipfile.ZipInfo) -> np.ndarray:
    signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(mapping, member.header_offset)
    if signature != b"PK\x03\x04":
        raise ValueError(f"{member.filename} is not where the file's directory says")
    start = file.seek(member.header_offset + _LOCAL_HEADER.size + name_length + extra_length)
    header = read_header(file)
    if file.tell() + header.nbytes != start + member.file_size:
        raise ValueError(f"{member.filename} is not as long as its shape {header.shape} needs")
    return np.ndarray(header.shape, header.dtype, mapping, file.tell(), order="F" if header.fortran_order else "C")
