"""`" ".join(text.split())` for a whole batch, on its UTF-8 bytes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.strings import bits_before, buffers, from_buffers, packed

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # those that `str.split` splits on
_THREE_BYTE_SPACES = np.zeros(3 << 12, bool)  # by code point, from U+1000
_THREE_BYTE_SPACES[[ord(space) - 0x1000 for space in SPACES if space >= "\u1000"]] = True
_SPACE = np.uint8(32)
_SPACES = np.full(1 << 18, _SPACE)  # a block that fits the cache; numpy's `maximum` is slow against a scalar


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
    plain = np.empty_like(data)
    wide = [np.empty(0, np.int64)]
    for start in range(0, len(data), len(_SPACES)):
        block, out = data[start : start + len(_SPACES)], plain[start : start + len(_SPACES)]
        # Unsigned subtraction wraps, which makes a range one comparison. Most text has no other control character.
        if block.min() >= 9 and (block - np.uint8(14)).min() >= 14:
            np.maximum(block, _SPACES[: len(block)], out=out)
        else:
            out[:] = (block ^ _SPACE) * ((block - np.uint8(9) >= 5) & (block - np.uint8(28) >= 5)) ^ _SPACE
        if block.max() >= 0xC2:
            wide.append(_wide_spaces(data, np.flatnonzero((block == 0xC2) | (block - np.uint8(0xE1) < 3)) + start))
    plain[np.concatenate(wide)] = _SPACE
    return plain


def _wide_spaces(data: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """The places of all the bytes of the spaces among the characters that start at `leads`."""
    first, second = data[leads], data[leads + 1]
    two = leads[(first == 0xC2) & ((second == 0x85) | (second == 0xA0))]
    three = leads[first != 0xC2]
    code = (data[three].astype(np.int32) - 0xE1 << 6 | data[three + 1] & 63) << 6 | data[three + 2] & 63
    three = three[_THREE_BYTE_SPACES[code]]
    return np.concatenate([two, two + 1, three, three + 1, three + 2])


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
