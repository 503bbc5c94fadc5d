"""Words and n-grams as 64-bit hashes, for a whole batch with no Python object per word."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from mixlake.text.sections import sections
from mixlake.text.strings import buffers, compact, from_buffers, offsets_of

_ODD = np.uint64(0x9E3779B97F4A7C15)
_BASE = 0xD6E8FEB86659FD93  # odd, so it has an inverse modulo 2⁶⁴
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_LONG_WORD = 32
_PADDING = np.zeros(8, np.uint8)
# Han with its marks and numerals, kana, and Thai: scripts written without spaces.
_UNSPACED = (
    *((0x3005, 0x3007), (0x3021, 0x3029), (0x3038, 0x303B), (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF)),
    *((0x20000, 0x3FFFF), (0x3040, 0x30FF), (0x31F0, 0x31FF), (0x1AFF0, 0x1B16F), (0x0E00, 0x0E7F)),
)

# Unicode's default-ignorable code points: soft hyphens, joiners, direction marks, fillers, variation selectors, tags.
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)

# In UTF-8, characters that neither join the one before them nor go on with its word: ASCII spaces and punctuation,
# the commonest Han, hiragana, and Thai consonants.
_WORD_BOUNDARY = re.compile(rb"[^0-9A-Za-z\x80-\xff]|[\xe5-\xe9]|\xe3\x81[\x81-\xbf]|\xe0\xb8[\x81-\xae]")
SHINGLE_WORDS = 5

_UNKNOWN, _BETWEEN, _IN_WORD, _ALONE = range(4)
_kinds = np.zeros(0x110000, np.uint8)  # of each code point, filled as they are met


def _kind(code: int) -> int:
    if unicodedata.category(chr(code))[0] not in "LMN":
        return _BETWEEN
    return _ALONE if any(low <= code <= high for low, high in _UNSPACED) else _IN_WORD


def _word_forms(runs: list[str]) -> pa.Array:
    """Each run normalised, with a space for each character that is in no word, and around each that is one."""
    folded = [unicodedata.normalize("NFKC", _INVISIBLE.sub("", run)).casefold() for run in runs]
    codes = np.frombuffer("".join(folded).encode("utf-32-le"), "<u4")
    for code in np.unique(codes[_kinds.take(codes) == _UNKNOWN]).tolist():
        _kinds[code] = _kind(code)
    kinds = _kinds.take(codes)
    codes, alone = np.where(kinds == _BETWEEN, np.uint32(32), codes), kinds == _ALONE
    widths = 1 + 2 * alone
    places = offsets_of(widths)
    spread = np.full(places[-1], 32, "<u4")
    spread[places[:-1] + alone] = codes
    data = np.frombuffer(spread.tobytes().decode("utf-32-le").encode(), np.uint8)
    sizes = widths + (codes >= 0x80) + (codes >= 0x800) + (codes >= 0x10000)
    return from_buffers(data, offsets_of(sizes)[offsets_of(np.fromiter(map(len, folded), np.int64, len(folded)))])


def scramble(values: np.ndarray) -> np.ndarray:
    """Spread the bits of 64-bit values, in place."""
    values *= _ODD
    values ^= values >> np.uint64(32)
    values *= _ODD
    values ^= values >> np.uint64(29)
    return values


class _Powers:
    def __init__(self, base: int) -> None:
        self._base, self._table = base, np.ones(1, np.uint64)

    def first(self, count: int) -> np.ndarray:
        table = self._table
        if count > len(table):
            table = np.full(max(count, 1 << 19), self._base, np.uint64)
            table[0] = 1
            self._table = table = np.cumprod(table)
        return table[:count]


_POWERS, _INVERSES = _Powers(_BASE), _Powers(pow(_BASE, -1, 2**64))


def _running_sums(hashes: np.ndarray) -> np.ndarray:
    """An n-gram's hash is a polynomial in its words' hashes, so any of them is a difference of these sums."""
    sums = np.zeros(len(hashes) + 1, np.uint64)
    np.cumsum(hashes * _POWERS.first(len(hashes)), out=sums[1:])
    return sums


def _all_grams(sums: np.ndarray, size: int) -> np.ndarray:
    grams = sums[size:] - sums[: max(len(sums) - size, 0)]
    grams *= _INVERSES.first(len(grams))
    return grams


def grams_of(hashes: np.ndarray, size: int) -> np.ndarray:
    """The hash of every run of `size` words, from the words' hashes."""
    return _all_grams(_running_sums(hashes), size)


@dataclass(frozen=True)
class Words:
    """The words of a batch of documents, end to end."""

    data: np.ndarray  # the text that they lie in, with 8 bytes of padding
    starts: np.ndarray
    ends: np.ndarray
    offsets: np.ndarray  # document i has the words offsets[i]:offsets[i + 1]

    @classmethod
    def of(cls, data: np.ndarray, inside: np.ndarray, text_offsets: np.ndarray) -> "Words":
        """The runs of bytes that are `inside` a word. No document's first byte may be."""
        changes = np.zeros(len(inside) + 1, bool)
        np.not_equal(inside[1:], inside[:-1], out=changes[1:-1])
        changes[-1] = inside[-1:].any()
        edges = np.flatnonzero(changes)
        starts = edges[0::2].copy()
        return cls(np.concatenate([data, _PADDING]), starts, edges[1::2], np.searchsorted(starts, text_offsets))

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    @cached_property
    def first_bytes(self) -> np.ndarray:
        """Each word's first 8 bytes as a number, with zeros after a shorter word."""
        return self._load(self.starts, self.lengths)

    def _load(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        # As raw bytes, because numpy indexes misaligned numbers through a slow buffer.
        loaded = np.ndarray(len(self.data) - 7, "V8", self.data, strides=(1,))[starts].view("<u8")
        loaded &= _MASKS.take(lengths, mode="clip")
        return loaded

    @cached_property
    def hashes(self) -> np.ndarray:
        lengths = self.lengths
        hashes = lengths.view(np.uint64) * _ODD
        hashes += self.first_bytes
        scramble(hashes)
        longer = np.flatnonzero(lengths > 8)
        for done in range(8, _LONG_WORD, 8):
            hashes[longer] = scramble(hashes[longer] ^ self._load(self.starts[longer] + done, lengths[longer] - done))
            longer = longer[lengths[longer] > done + 8]
        bounds = zip(self.starts[longer].tolist(), self.ends[longer].tolist(), strict=True)
        hashes[longer] = np.array([xxh3_64_intdigest(self.data.data[start:end]) for start, end in bounds], np.uint64)
        return hashes

    @cached_property
    def _sums(self) -> np.ndarray:
        return _running_sums(self.hashes)

    def all_grams(self, size: int) -> np.ndarray:
        """The hash of the `size` words from each word on. Some run over a document's end: see `fits`."""
        return _all_grams(self._sums, size)

    @cached_property
    def _rough_hashes(self) -> np.ndarray:
        marks = np.zeros(len(self.starts) + 8, np.uint8)
        np.multiply(self.lengths, 37, out=marks[:-8], casting="unsafe")
        marks[:-8] += self.data.take(self.starts)
        return np.ndarray(len(self.starts), "V8", marks, strides=(1,)).copy().view("<u8")

    def rough_hashes(self, size: int) -> np.ndarray:
        """A rough hash of the `size` words (at most 8 count) from each word on, from their lengths and first bytes.

        Equal words give equal values, at a fraction of the cost of hashing the words.
        """
        return (self._rough_hashes if size >= 8 else self._rough_hashes & _MASKS[size]) * _ODD

    def windows(self, first: np.ndarray, size: int) -> tuple["Words", np.ndarray]:
        """Words that hold the `size` words from each of `first`, and where each run starts among them."""
        if len(first) * size >= len(self.starts):
            return self, first
        chosen = np.minimum(first[:, None] + np.arange(size), len(self.starts) - 1).ravel()
        offsets = np.arange(len(first) + 1) * size
        return Words(self.data, self.starts[chosen], self.ends[chosen], offsets), offsets[:-1]

    def grams(self, first: np.ndarray, size: np.ndarray | int) -> np.ndarray:
        """The hashes of the `size` words from each of the words `first`."""
        return (self._sums[first + size] - self._sums[first]) * _INVERSES.first(len(self._sums))[first]

    def fits(self, size: int) -> np.ndarray:
        """Which of `all_grams(size)` lie within one document."""
        fits = np.ones(max(len(self.starts) - size + 1, 0), bool)
        crossing = (self.offsets[1:, None] - np.arange(1, size)).ravel()
        fits[crossing[(crossing >= 0) & (crossing < len(fits))]] = False
        return fits

    def document_of(self, words: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, words, "right") - 1

    def phrase(self, first: int, size: int) -> str:
        return b" ".join(self.data[self.starts[at] : self.ends[at]].data for at in range(first, first + size)).decode()


def spaced(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The texts' bytes and offsets, with a space before each text."""
    texts = compact(texts)
    blank = pa.scalar("", texts.type)
    return buffers(pc.binary_join_element_wise(blank, texts, pa.scalar(" ", texts.type)))


def normalised(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The texts' bytes and offsets, rewritten so that every byte outside ASCII belongs to a word."""
    data, offsets = spaced(texts)
    return _normalised(data, offsets) if len(data) and data.max() >= 0x80 else (data, offsets)


def normalised_in_sections(text: np.ndarray) -> np.ndarray:
    """Like `normalised`, for the bytes of one huge text."""
    parts = (text[section] for section in sections(text.data, _WORD_BOUNDARY))
    return np.concatenate([normalised(from_buffers(part, np.array([0, len(part)])))[0] for part in parts])


def words_of(texts: pa.Array) -> Words:
    """NFKC, case-folded runs of letters, marks and digits; each Han, kana or Thai character is a word.

    Invisible characters are deleted first, so they neither part a word nor make one.
    """
    data, offsets = normalised(texts)
    # Unsigned subtraction wraps, which makes each range one comparison.
    letter = (data | np.uint8(32)) - np.uint8(ord("a")) < 26
    inside = letter | (data - np.uint8(ord("0")) < 10) | (data >= 0x80)
    return Words.of(data | letter.view(np.uint8) * np.uint8(32), inside, offsets)


def word_sections(text: pa.Array, overlap: int) -> Iterator[tuple[Words, int]]:
    """The words of one huge text in sections, each with the number that it does not pass on to the next.

    A section starts with the last `overlap` words of the one before, so it has that many unless the text has fewer.
    """
    data, carried = buffers(text)[0], np.empty(0, np.uint8)
    for section in sections(data.data, _WORD_BOUNDARY):
        new = words_of(from_buffers(data[section], np.array([0, section.stop - section.start])))
        old = Words.of(carried, carried != 32, np.array([0, len(carried)]))
        starts, ends = np.append(old.starts, new.starts + len(carried)), np.append(old.ends, new.ends + len(carried))
        words = Words(np.append(carried, new.data), starts, ends, np.array([0, len(starts)]))
        if section.stop == len(data):
            yield words, len(starts)
            return
        if own := max(len(starts) - overlap, 0):
            yield words, own
        carried = np.frombuffer(f" {words.phrase(own, len(starts) - own)}".encode(), np.uint8)


def _normalised(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rewrite the runs of non-ASCII bytes, so that all such bytes belong to words.

    Normalisation never joins a character to an ASCII one after it, so each run can be treated alone,
    with the character before it, and each distinct run only once.
    """
    wide = data >= 0x80
    wide[:-1] |= wide[1:].copy()
    boundaries = np.zeros(len(data) + 1, bool)
    np.not_equal(wide[1:], wide[:-1], out=boundaries[1:-1])
    boundaries[offsets] = True
    bounds = np.flatnonzero(boundaries)
    segments = from_buffers(data, bounds)
    runs = np.flatnonzero(wide[bounds[:-1]])
    distinct = segments.take(runs).dictionary_encode()
    forms = _word_forms(distinct.dictionary.to_pylist())
    choice = np.arange(len(segments))
    choice[runs] = len(segments) + distinct.indices.to_numpy()
    data, new_bounds = buffers(pa.concat_arrays([segments, forms]).take(choice))
    return data, new_bounds[np.searchsorted(bounds, offsets)]


def shingles_of(words: Words, size: int = SHINGLE_WORDS) -> tuple[np.ndarray, np.ndarray]:
    """Each document's word 5-grams, repeats included, and their offsets. A shorter document is one shingle."""
    counts = np.diff(words.offsets)
    shingles = words.all_grams(size)[words.fits(size)]
    short = np.flatnonzero(counts < size)
    if len(short):
        places = offsets_of(np.maximum(counts - size + 1, 0))[short]
        shingles = np.insert(shingles, places, words.grams(words.offsets[short], counts[short]))
    return shingles, offsets_of(np.maximum(counts - size + 1, 1))
