"""`" ".join(text.split())` for a whole batch, on its UTF-8 bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.strings import buffers, count_between, from_buffers, offsets_of

_THREE_BYTE_SPACES = np.array(
    [int.from_bytes(chr(c).encode()) for c in (0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)]
)
_BLOCK = 1 << 20  # bounds the index arrays, for one huge document


def space_mask(data: np.ndarray) -> np.ndarray:
    """Which bytes belong to a character that `str.split` splits on."""
    mask = np.empty(len(data), bool)
    for start in range(0, len(data), _BLOCK):
        block = data[start : start + _BLOCK]
        # Unsigned subtraction wraps, which makes each range one comparison: 9 to 13, and 28 to 32.
        np.logical_or(block - np.uint8(9) < 5, block - np.uint8(28) < 5, out=mask[start : start + _BLOCK])
    for start in range(0, len(data), _BLOCK):
        block = data[start : start + _BLOCK]
        if block.max() < 0xC2:
            continue
        two = np.flatnonzero(block == 0xC2) + start
        two = two[(data[two + 1] == 0x85) | (data[two + 1] == 0xA0)]
        mask[two] = mask[two + 1] = True
        three = np.flatnonzero(block - np.uint8(0xE1) < 3) + start
        code = data[three].astype(np.int64) << 16 | data[three + 1].astype(np.int64) << 8 | data[three + 2]
        three = three[np.isin(code, _THREE_BYTE_SPACES, kind="sort" if len(code) < 256 else None)]
        mask[three] = mask[three + 1] = mask[three + 2] = True
    return mask


def collapse(texts: pa.Array) -> pa.Array:
    """Each text with its runs of whitespace made one space, and none at its ends. No text may be null."""
    data, offsets = buffers(texts)
    if not len(data):
        return texts.cast(pa.large_string())
    space = space_mask(data)
    keep = np.empty(len(data), bool)
    np.logical_and(space[1:], space[:-1], out=keep[1:])
    starts = offsets[:-1][offsets[:-1] < len(data)]
    keep[starts] = space[starts]
    np.logical_not(keep, out=keep)
    # Branch-free `where(space, 32, data)`, several times faster than `np.where`.
    plain = data ^ np.uint8(32)
    plain *= np.logical_not(space, out=space).view(np.uint8)
    plain ^= np.uint8(32)
    # Arrow's filter copies whole runs, which is twice as fast as `plain[keep]`.
    bits = pa.Array.from_buffers(pa.bool_(), len(keep), [None, pa.py_buffer(np.packbits(keep, bitorder="little"))])
    kept = pc.filter(pa.array(plain), bits).to_numpy()
    return pc.ascii_rtrim(from_buffers(kept, offsets_of(count_between(keep, offsets))), " ")
