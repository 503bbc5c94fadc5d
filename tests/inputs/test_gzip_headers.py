"""Every kind of gzip header is read, wherever in it one read of the file ends."""

import gzip
import struct
import zlib

import pytest
from input_files import lines, texts

from mixlake.inputs.formats.streams import _HEAD

CHECKSUM, EXTRA, NAME, COMMENT = 2, 4, 8, 16


def member(data, flags, extra=b"ab\x02\x00cd"):
    fields = {EXTRA: struct.pack("<H", len(extra)) + extra, NAME: b"a.jsonl\0", COMMENT: b"note\0"}
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6) + b"".join(fields[flag] for flag in fields if flags & flag)
    if flags & CHECKSUM:
        header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    return header + gzip.compress(data)[10:]


@pytest.mark.parametrize("flags", [CHECKSUM, NAME | COMMENT, EXTRA | NAME, CHECKSUM | EXTRA | NAME | COMMENT])
def test_a_header_that_lies_across_two_reads(tmp_path, flags):
    data, expected = b"", []
    for before_the_edge in range(1, 36):
        expected.append(f"row {before_the_edge}")
        data += bytes(3 * _HEAD - (len(data) + before_the_edge) % _HEAD) if data else b""
        data += member(lines(expected[-1]), flags)
    assert gzip.decompress(data) == lines(*expected)
    assert texts(tmp_path, "f.jsonl.gz", data) == expected


def test_a_header_that_is_longer_than_a_read(tmp_path):
    data = member(lines("a"), CHECKSUM | EXTRA | NAME, extra=b"ab\xfb\xff" + bytes(65531))
    assert texts(tmp_path, "f.jsonl.gz", data * 3) == ["a"] * 3
