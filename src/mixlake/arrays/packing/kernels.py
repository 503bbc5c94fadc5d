"""Conversions of whole buffers. None of them makes a Python object for a value."""

import numpy as np
import pyarrow as pa

from mixlake.extensions.sql import sandbox
from mixlake.text.strings import buffers, offsets_of, owners

_FEW_BITS = 256  # up to here a byte for each bit is affordable, and several times as fast as setting bits


def out_of_range(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The positions of the values that `dtype` cannot hold. A float type may round, but not overflow."""
    if not len(values) or values.dtype == dtype or values.dtype.kind == "b":
        return np.empty(0, np.int64)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.flatnonzero(np.isinf(values.astype(dtype)) & np.isfinite(values))
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if values.dtype.kind == "f":
        wide = values.astype(np.float64)  # `most + 1` is a power of two, which a float holds exactly
        return np.flatnonzero(~((wide >= least) & (wide < float(most + 1)) & (wide == np.floor(wide))))
    if least <= int(values.min()) and int(values.max()) <= most:
        return np.empty(0, np.int64)
    return np.flatnonzero((values < least) | (values > most))


def remainders(values: np.ndarray, modulus: int) -> np.ndarray:
    """Python's `value % modulus` as uint64, for any integer type and any modulus below 2⁶⁴."""
    negative = values < 0
    result = np.where(negative, ~values, values).astype(np.uint64) % np.uint64(modulus)
    return np.where(negative, np.uint64(modulus - 1) - result, result)


def padded(values: np.ndarray, lengths: np.ndarray, width: int, pad: np.generic) -> np.ndarray:
    """One row for each list, cut or padded to `width`."""
    if len(lengths) and lengths.max() > width:
        values = values[np.arange(len(values)) - np.repeat(offsets_of(lengths)[:-1], lengths) < width]
    rows = np.full((len(lengths), width), pad, values.dtype)
    rows[np.arange(width) < lengths[:, None]] = values
    return rows


def bitmasks(values: np.ndarray, lengths: np.ndarray, bits: int) -> np.ndarray:
    """One row of bytes for each list, with the bit of each of its values set, low bit first."""
    row_bytes = -(-bits // 8)
    if bits <= _FEW_BITS:
        flags = np.zeros(len(lengths) * row_bytes * 8, bool)
        flags[np.repeat(np.arange(0, len(flags), row_bytes * 8), lengths) + values] = True
        return np.packbits(flags, bitorder="little").reshape(len(lengths), row_bytes)
    masks = np.zeros(len(lengths) * row_bytes, np.uint8)
    places = owners(offsets_of(lengths)) * row_bytes + (values >> 3)
    np.bitwise_or.at(masks, places, np.uint8(1) << (values & 7).astype(np.uint8))
    return masks.reshape(len(lengths), row_bytes)


def hashes(texts: pa.Array) -> np.ndarray:
    """The first 8 bytes of each text's sha256, little-endian, and 0 for an empty one."""
    if not len(texts):
        return np.empty(0, np.uint64)
    encoded = texts.cast(pa.large_binary()).dictionary_encode()
    table = sandbox().from_arrow(pa.table({"text": encoded.dictionary}))
    digests = table.project("unhex(left(sha256(text), 16))").to_arrow_table()[0].combine_chunks()
    distinct = np.where(np.diff(buffers(encoded.dictionary)[1]), buffers(digests)[0].view("<u8"), np.uint64(0))
    return distinct[encoded.indices.to_numpy()]
