"""Arrow string arrays as numpy buffers, and the sums over their ranges that every kernel needs."""

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest


def buffers(array: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a string or binary array, and int64 offsets into them from 0."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    wide = pa.types.is_large_string(array.type) or pa.types.is_large_binary(array.type)
    _, offset_buffer, data_buffer = array.buffers()
    if not len(array):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    offsets = np.frombuffer(offset_buffer, np.int64 if wide else np.int32, array.offset + len(array) + 1)
    offsets = offsets[array.offset :].astype(np.int64)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return data, offsets - offsets[0]


def from_buffers(data: np.ndarray, offsets: np.ndarray, kind: pa.DataType | None = None) -> pa.Array:
    """A large-string (or other 64-bit-offset) array over `data`, with no copy."""
    parts = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind or pa.large_string(), len(offsets) - 1, parts)


def compact(texts: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The texts as one large-string array whose offsets start at 0. No text may be null.

    Some of Arrow's string functions read out of bounds on any other, such as a slice that has been cast.
    """
    return from_buffers(*buffers(texts))


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Running totals from 0: one more entry than `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def count_between(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """How many of `mask` are true in each range of `offsets`."""
    return np.diff(offsets_of(mask)[offsets])


def owners(offsets: np.ndarray) -> np.ndarray:
    """For each element, the index of the range that it lies in."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def range_hashes(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The XXH3 of each range of `values`."""
    view, ranges = np.ascontiguousarray(values).data, zip(starts.tolist(), ends.tolist(), strict=True)
    return np.array([xxh3_64_intdigest(view[start:end]) for start, end in ranges], np.uint64)
