"""`" ".join(text.split())` for a whole batch, on its UTF-8 bytes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.strings import bits_before, buffers, from_buffers, packed

_THREE_BYTE_SPACES = np.zeros(3 << 12, bool)  # by code point, from U+1000
_THREE_BYTE_SPACES[np.array([0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000]) - 0x1000] = True
_BLOCK = 1 << 20  # bounds the index arrays, for one huge document
_SPACE = np.uint8(32)


@dataclass(frozen=True)
class Collapsed:
    """Text i is `data[starts[i] : ends[i]]`. A space may lie between it and the next."""

    data: np.ndarray
    starts: np.ndarray  # with one more entry, for the end of `data`
    ends: np.ndarray

    def strings(self) -> pa.Array:
        return pc.ascii_rtrim(from_buffers(self.data, self.starts), " ")

    def lengths(self) -> np.ndarray:
        """In characters."""
        lengths = self.ends - self.starts[:-1]
        if len(self.data) and self.data.max() > 127:
            lengths -= np.diff(bits_before(packed(self.data.view(np.int8) < -64), self.starts))  # continuation bytes
        return lengths


def _with_plain_spaces(data: np.ndarray) -> np.ndarray:
    """A copy in which each byte of a character that `str.split` splits on is a space."""
    # Unsigned subtraction wraps, which makes a range one comparison. Most text has no control character but spaces.
    if data.min() >= 9 and (data - np.uint8(14)).min() >= 14:
        plain = np.maximum(data, np.full_like(data, _SPACE))  # against a scalar, numpy takes its slow loop
    else:
        plain = (data ^ _SPACE) * ((data - np.uint8(9) >= 5) & (data - np.uint8(28) >= 5)).view(np.uint8) ^ _SPACE
    for start in range(0, len(data), _BLOCK):
        block = data[start : start + _BLOCK]
        if block.max() < 0xC2:
            continue
        leads = np.flatnonzero((block == 0xC2) | (block - np.uint8(0xE1) < 3)) + start
        first, second = data[leads], data[leads + 1]
        two = leads[(first == 0xC2) & ((second == 0x85) | (second == 0xA0))]
        three = leads[first != 0xC2]
        code = (data[three].astype(np.int32) - 0xE1 << 6 | data[three + 1] & 63) << 6 | data[three + 2] & 63
        three = three[_THREE_BYTE_SPACES[code]]
        plain[np.concatenate([two, two + 1, three, three + 1, three + 2])] = _SPACE
    return plain


def collapse(texts: pa.Array) -> Collapsed:
    """Each text with its runs of whitespace made one space, and none at its ends. No text may be null."""
    data, offsets = buffers(texts)
    if not len(data):
        return Collapsed(data, offsets, offsets[1:])
    plain = _with_plain_spaces(data)
    # A space goes if it follows another or starts a text. With a bit for each byte, that is a shift.
    spaces = packed(plain == _SPACE)
    follows = spaces << 1
    follows[1:] |= spaces[:-1] >> 63
    np.bitwise_or.at(follows, offsets >> 6, np.uint64(1) << (offsets & 63).astype(np.uint64))
    keep = ~(spaces & follows)
    # Arrow's filter copies whole runs, which is twice as fast as numpy's.
    kept = pc.filter(pa.array(plain), pa.Array.from_buffers(pa.bool_(), len(data), [None, pa.py_buffer(keep)]))
    starts = bits_before(keep, offsets)
    trailing = (np.diff(starts) > 0) & (plain[offsets[1:] - 1] == _SPACE)
    return Collapsed(kept.to_numpy(), starts, starts[1:] - trailing)
