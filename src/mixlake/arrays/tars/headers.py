"""List a TAR's members from its headers alone.

`tarfile` reads ahead into the members' data, and takes a truncated or damaged header for the archive's end.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mixlake.errors import SourceError, first_line

# In a header, bytes 0 to 100 are the name, 124 to 136 the size, 148 to 156 the checksum, 156 the kind of member,
# 257 to 263 the mark "ustar", and 345 to 500 the name's folder.
_BLOCK = 512
_END = bytes(_BLOCK)
_MAX_EXTENSION = 2**24
_FILES = (b"0", b"\0", b"7")
_WITHOUT_DATA = (b"1", b"2", b"3", b"4", b"5", b"6")  # links, devices, folders and pipes
_EXTENSIONS = (b"L", b"K", b"x", b"X", b"g")  # they describe other members
_COMPRESSED = re.compile(rb"\x1f\x8b|\x28\xb5\x2f\xfd|BZh[1-9]|\xfd7zXZ\x00|\x04\x22\x4d\x18")
DECOMPRESS = "decompress it to a plain .tar: a member of a compressed archive has no offset to seek to"


class Entry(NamedTuple):
    name: bytes
    offset: int  # of its data
    size: int
    is_regular: bool  # False for a link or a sparse file, whose content is not those bytes


def entries(path: Path) -> Iterator[Entry]:
    """Every member but the folders, in order."""
    try:
        with open(path, "rb", buffering=0) as file:
            yield from _walk(file.fileno(), path)
    except OSError as error:
        raise SourceError(f"cannot read {path}: {first_line(error)}", "mend that and run this again") from None


def _walk(descriptor: int, path: Path) -> Iterator[Entry]:
    length, position = os.fstat(descriptor).st_size, 0
    overrides: dict[bytes, bytes] = {}
    while (header := os.pread(descriptor, _BLOCK, position)) != _END:
        try:
            kind, size = header[156:157], _size(header, overrides)
            start = position + _BLOCK
            if kind == b"S" and header[482]:  # an old sparse file's map runs on in further blocks
                start += _BLOCK
                while os.pread(descriptor, 1, start - 8).strip(b"\0"):
                    start += _BLOCK
            name = overrides.get(b"GNU.sparse.name") or overrides.get(b"path") or _name(header)
            if start + size > length:
                raise _ends_early(path, f"inside {name.decode(errors='replace')}")
            if kind in _EXTENSIONS:
                overrides |= _extension(kind, os.pread(descriptor, min(size, _MAX_EXTENSION), start))
        except ValueError:
            raise _no_header(path, header, position) from None
        if kind not in _EXTENSIONS:
            sparse = any(key.startswith(b"GNU.sparse") for key in overrides)
            if kind != b"5" and not name.endswith(b"/"):
                yield Entry(name, start, size, kind in _FILES and not sparse)
            overrides = {}
        position = start + size + -size % _BLOCK


def _size(header: bytes, overrides: dict[bytes, bytes]) -> int:
    """How much data follows. Raises ValueError unless this is a valid header."""
    checksum = header[148:156]  # summed as eight spaces; leaving out the many zeros saves most of the time
    if len(header) < _BLOCK or _number(checksum) != sum(header.translate(None, b"\0")) - sum(checksum) + 8 * 32:
        raise ValueError
    if header[156:157] in _WITHOUT_DATA:
        return 0
    stated = None if header[156:157] in _EXTENSIONS else overrides.get(b"size")
    if (size := int(stated) if stated else _number(header[124:136])) < 0:
        raise ValueError
    return size


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for 8 GiB and more
        return int.from_bytes(field[1:], "big")
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    folder = header[345:500].partition(b"\0")[0] if header[257:263] == b"ustar\0" else b""
    return folder + b"/" + name if folder else name


def _extension(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    """What a GNU long name or a pax header says of the next member."""
    if kind == b"L":
        return {b"path": data.partition(b"\0")[0]}
    values = {}
    while kind in (b"x", b"X") and data.strip(b"\0"):
        digits = data[: data.index(b" ")]
        if (length := int(digits)) <= len(digits):
            raise ValueError
        key, _, values[key] = data[len(digits) + 1 : length - 1].partition(b"=")
        data = data[length:]
    return values


def _ends_early(path: Path, where: str) -> SourceError:
    return SourceError(f"{path} is cut short: it ends {where}", "fetch or write it again")


def _no_header(path: Path, header: bytes, position: int) -> SourceError:
    if not position and _COMPRESSED.match(header):
        return SourceError(f"{path} is compressed", DECOMPRESS)
    if len(header) < _BLOCK:
        return _ends_early(path, "before the mark that closes a TAR")
    cause = f"is damaged: there is no sound header at byte {position:,}" if position else "is not a TAR archive"
    return SourceError(f"{path} {cause}", "fetch or write it again")
