"""What a word is, for duplicates and benchmarks: a run of letters, marks and digits, in NFKC and case-folded."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mixlake.kernels import words
from mixlake.text.characters import classes
from mixlake.text.strings import buffers, offsets_of

SHINGLE_WORDS = 5
_ODD = np.uint64(0x9E3779B97F4A7C15)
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

# What becomes of a character. kernels/words.pyx has the same numbers, and the layout of an entry of `_forms`.
_BETWEEN, _IN_WORD, _ALONE, _DELETED, _IN_CONTEXT = range(1, 6)
_forms = np.zeros(0x110000, np.uint32)  # an entry for each code point, filled in when it is first met
_JAMO = range(0x1160, 0x1200)  # Hangul's vowels and final consonants, which join what precedes them
_LONGEST_REMEMBERED = 64  # a run of more bytes than this hardly comes again, so its spelling is not cached


def _kind(char: str) -> int:
    if unicodedata.category(char)[0] not in "LMN":
        return _BETWEEN
    return _ALONE if any(low <= ord(char) <= high for low, high in _UNSPACED) else _IN_WORD


@cache
def _joining() -> set[str]:
    """The marks that NFKC may join to the character before them."""
    parts = (unicodedata.decomposition(chr(code)).split() for code in range(0x20000))
    return {chr(int(each[1], 16)) for each in parts if len(each) == 2 and not each[0].startswith("<")}


def _learn(code: int) -> None:
    """Enter what a character becomes, unless that is several characters or depends on its neighbours."""
    normal = unicodedata.normalize("NFKC", char := chr(code))
    form, order = normal.casefold(), unicodedata.combining(normal[0])
    kinds = set(map(_kind, form))
    may_join = ord(normal[0]) in _JAMO or (
        code > 0x2FF and unicodedata.category(normal[0])[0] in "ML" and normal[0] in _joining()
    )
    if _INVISIBLE.match(char):
        kind = _DELETED
    elif may_join or (len(form) > 1 and kinds != {_BETWEEN}):
        kind = _IN_CONTEXT
    else:
        kind = kinds.pop()
    _forms[code] = kind << 29 | order << 21 | ord(form[0])


class _Spacing(dict[int, str]):
    """For `str.translate`: a space for a character that is in no word, and spaces around one that is a word."""

    def __missing__(self, code: int) -> str:
        self[code] = {_BETWEEN: " ", _ALONE: f" {chr(code)} "}.get(_kind(chr(code)), chr(code))
        return self[code]


_spacing = _Spacing()


def _spelt(run: bytes) -> bytes:
    visible = _INVISIBLE.sub("", run.decode(errors="replace"))
    return unicodedata.normalize("NFKC", visible).casefold().translate(_spacing).encode()


_remembered = lru_cache(1 << 16)(_spelt)


def _in_context(run: bytes) -> bytes:
    """NFKC never joins a character to an ASCII one after it, so a run of others can be treated alone."""
    return _remembered(run) if len(run) <= _LONGEST_REMEMBERED else _spelt(run)


class Grams(NamedTuple):
    """Text i has the n-grams `hashes[offsets[i] : offsets[i + 1]]`, repeats included."""

    hashes: np.ndarray
    offsets: np.ndarray


class Spans(NamedTuple):
    """Some texts, which may overlap, as ranges of the hashes of words. A number's hash is odd, and no other is."""

    hashes: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def numbers_between(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        before = offsets_of(self.hashes & np.uint64(1))
        return before[ends] - before[starts]

    def grams(self, size: int = SHINGLE_WORDS, ending: int = 0) -> Grams:
        """A text of fewer words is one n-gram. With `ending`, a hash covers only that many words at an n-gram's end."""
        return Grams(*words.grams(*self, size, ending or size))


@dataclass(frozen=True)
class Words:
    """Some texts as their words with spaces between. Text i is `data[offsets[i] : offsets[i + 1]]`."""

    data: np.ndarray
    offsets: np.ndarray

    @cached_property
    def hashed(self) -> Grams:
        return Grams(*words.hashes(self.data, self.offsets, classes()))

    @property
    def spans(self) -> Spans:
        return Spans(self.hashed.hashes, self.hashed.offsets[:-1], self.hashed.offsets[1:])

    def phrases(self, runs: np.ndarray) -> list[str]:
        """The words of each run, given as a row of (text, first word, words). The rows are in order of text."""
        found = []
        for text, own in groupby(runs.tolist(), itemgetter(0)):
            data = self.data[self.offsets[text] : self.offsets[text + 1]]
            edges = np.flatnonzero(np.diff(data != ord(" "), prepend=False, append=False))
            found += [data[edges[2 * first] : edges[2 * (first + count) - 1]].tobytes() for _, first, count in own]
        return [b" ".join(each.split()).decode() for each in found]

    def lists(self) -> list[list[str]]:
        texts = (self.data[start:end].tobytes() for start, end in pairwise(self.offsets.tolist()))
        return [list(map(bytes.decode, text.split())) for text in texts]


def words_of(texts: pa.Array) -> Words:
    """Each Han, kana or Thai character is a word. Invisible characters neither part a word nor make one."""
    return Words(*words.spell(*buffers(texts), _forms, _learn, _in_context))


def scramble(values: np.ndarray) -> np.ndarray:
    """Spread the bits of 64-bit values, in place."""
    values *= _ODD
    values ^= values >> np.uint64(32)
    values *= _ODD
    values ^= values >> np.uint64(29)
    return values
