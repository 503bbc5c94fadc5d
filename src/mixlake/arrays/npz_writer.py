"""Write `.npz` files chunk by chunk.

`np.savez` needs each array whole, starts its values at any byte, and leaves the ZIP headers to the
Python release. Here the bytes depend on the arrays alone, and values are aligned for memory-mapping.
"""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

_ALIGNMENT = 64
_ZIP64 = 45  # every member has 64-bit sizes, so small and large files take the same path
_SEE_ZIP64 = 0xFFFFFFFF
_UTF8_NAME = 0x800
_FIRST_DAY = 0x21  # 1980-01-01, the earliest date that ZIP can state
_PADDING_FIELD = 0xD935  # the extra field that Android's zipalign uses for the same purpose


@dataclass(frozen=True)
class Member:
    """One array to write."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    chunks: Iterable[np.ndarray]  # consecutive runs along the first axis


def write_npz(path: Path, members: Iterable[Member]) -> None:
    """Write an uncompressed `.npz` file. Only one chunk of one array is in memory at a time."""
    with open(path, "wb") as file:
        entries = [_write_member(file, member) for member in members]
        start, count = file.tell(), len(entries)
        size = file.write(b"".join(entries))
        file.write(struct.pack("<4sQ2H2L4Q", b"PK\x06\x06", 44, _ZIP64, _ZIP64, 0, 0, count, count, size, start))
        file.write(struct.pack("<4sLQL", b"PK\x06\x07", 0, start + size, 1))
        file.write(struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 0xFFFF, 0xFFFF, _SEE_ZIP64, _SEE_ZIP64, 0))


def _write_member(file: BinaryIO, member: Member) -> bytes:
    """Append one array, and return its entry for the directory at the file's end."""
    name, start = f"{member.name}.npy".encode(), file.tell()
    padding = -(start + len(_local_header(name, 0, 0, 0))) % _ALIGNMENT
    file.write(_local_header(name, 0, 0, padding))
    dtype = member.dtype.newbyteorder("<")
    header = _npy_header(dtype, member.shape)
    size, checksum = file.write(header), zlib.crc32(header)
    for chunk in member.chunks:
        data = np.ascontiguousarray(chunk, dtype).reshape(-1).view(np.uint8).data
        size += file.write(data)
        checksum = zlib.crc32(data, checksum)
    end = file.tell()
    file.seek(start)
    file.write(_local_header(name, checksum, size, padding))
    file.seek(end)
    extra = struct.pack("<2H3Q", 1, 24, size, size, start)
    tail = struct.pack("<3H2L", 0, 0, 0, 0, _SEE_ZIP64)
    return struct.pack("<4sH", b"PK\x01\x02", _ZIP64) + _description(name, checksum, extra) + tail + name + extra


def _local_header(name: bytes, checksum: int, size: int, padding: int) -> bytes:
    extra = struct.pack("<2H2Q3H", 1, 16, size, size, _PADDING_FIELD, 2 + padding, _ALIGNMENT) + bytes(padding)
    return b"PK\x03\x04" + _description(name, checksum, extra) + name + extra


def _description(name: bytes, checksum: int, extra: bytes) -> bytes:
    """The fields that a member's own header and its directory entry share."""
    stored_at_midnight = (_ZIP64, _UTF8_NAME, 0, 0, _FIRST_DAY)
    return struct.pack("<5H3L2H", *stored_at_midnight, checksum, _SEE_ZIP64, _SEE_ZIP64, len(name), len(extra))


def _npy_header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    text = repr({"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}).encode()
    text += b" " * (-(10 + len(text) + 1) % _ALIGNMENT) + b"\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text
