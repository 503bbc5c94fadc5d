"""The Parquet pages of the `tokens` column, written and read with numpy.

Arrow widens each id to 32 bits and gives it two 16-bit nesting levels, both ways: a fifth of a build's
time. Here the levels are runs, a few for each document. The pages are ordinary ones (version 2,
BYTE_STREAM_SPLIT, zstd, with a checksum), and everything but export reads them with Arrow or DuckDB.
The field ids are those of parquet.thrift.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from mixlake.catalog import thrift
from mixlake.catalog.thrift import I32, I64, LIST, STRUCT

_DATA_PAGE_V2, _RLE, _BYTE_STREAM_SPLIT, _ZSTD = 3, 3, 9, 6
_NULL_LIST, _EMPTY_LIST, _ID = 0, 1, 3  # definition levels
_STORED_BYTES = 4  # Parquet has no narrower integer
# An id's low bytes hardly compress. Level 1 stores 1.3 bytes a token to this one's 1.9, in three times the time.
_LEVEL = -20


def write_chunk(sink: pa.NativeFile, pages: Iterable[pa.ListArray]) -> thrift.Struct:
    """Write a column chunk with a page for each array. Gives the fields of its ColumnMetaData that depend on that."""
    codec, start = pa.Codec("zstd", _LEVEL), sink.tell()
    values = unpacked = 0
    for tokens in pages:
        offsets = tokens.offsets.to_numpy()
        ids, lengths = tokens.values.to_numpy()[offsets[0] : offsets[-1]], np.diff(offsets).astype(np.int64)
        slots = np.maximum(lengths, 1)  # a list without ids still takes one
        missing = np.where(tokens.is_null().to_numpy(zero_copy_only=False), _NULL_LIST, _EMPTY_LIST)
        repetition = _runs(np.tile([0, 1], len(slots)), np.stack([np.ones_like(slots), slots - 1], 1).ravel())
        definition = _runs(np.where(lengths > 0, _ID, missing), slots)
        streams = np.zeros((_STORED_BYTES, len(ids)), np.uint8)
        for byte in range(ids.itemsize):
            np.right_shift(ids, 8 * byte, out=streams[byte], casting="unsafe")
        levels, packed, count = repetition + definition, codec.compress(streams.ravel()), int(slots.sum())
        checksum = crc32(packed, crc32(levels))
        layout = count, count - len(ids), len(tokens), _BYTE_STREAM_SPLIT, len(definition), len(repetition)
        header = thrift.encode(
            _numbered(_DATA_PAGE_V2, len(levels) + streams.size, len(levels) + len(packed), _signed(checksum))
            | {8: (STRUCT, _numbered(*layout))}
        )
        sink.write(header + levels)
        sink.write(packed)
        values, unpacked = values + count, unpacked + len(header) + len(levels) + streams.size
    return {
        2: (LIST, (I32, [_RLE, _BYTE_STREAM_SPLIT])),
        4: (I32, _ZSTD),
        5: (I64, values),
        6: (I64, unpacked),
        7: (I64, sink.tell() - start),
        9: (I64, start),
    }


def read_chunk(chunk: bytes, out: np.ndarray) -> int:
    """Put the ids of a chunk from `write_chunk` at the start of `out`, and count them. Damage raises ValueError."""
    codec, at, done = pa.Codec("zstd"), 0, 0
    while at < len(chunk):
        header, at = thrift.decode(chunk, at)
        try:
            size, checksum, layout = header[3][1], header[4][1], header[8][1]
            count, levels = layout[1][1] - layout[2][1], layout[5][1] + layout[6][1]
            page = memoryview(chunk)[at : at + size]
        except (KeyError, TypeError):
            raise ValueError("a page's header is damaged") from None
        if _signed(crc32(page)) != checksum or not 0 <= count <= len(out) - done:
            raise ValueError("a page is damaged")
        unpacked = codec.decompress(page[levels:], _STORED_BYTES * count)
        streams, ids = np.frombuffer(unpacked, np.uint8).reshape(_STORED_BYTES, count), out[done : done + count]
        ids[:] = streams[ids.itemsize - 1]
        for byte in reversed(range(ids.itemsize - 1)):
            ids <<= 8
            ids |= streams[byte]
        at, done = at + size, done + count
    return done


def _runs(levels: np.ndarray, counts: np.ndarray) -> bytes:
    """Each level so many times, in Parquet's run-length encoding: twice the count as a varint, then the level."""
    levels, counts = levels[counts > 0], counts[counts > 0]
    starts = np.flatnonzero(np.diff(levels, prepend=-1))
    sevens = (2 * np.add.reduceat(counts, starts))[:, None] >> np.arange(0, 42, 7)
    cells, used = sevens & 127, sevens > 0
    cells[:, :-1] |= used[:, 1:] << 7
    cells[:, -1], used[:, -1] = levels[starts], True
    return cells[used].astype(np.uint8).tobytes()


def _numbered(*numbers: int) -> thrift.Struct:
    return {field: (I32, number) for field, number in enumerate(numbers, 1)}


def _signed(checksum: int) -> int:
    return checksum - (checksum >> 31 << 32)
