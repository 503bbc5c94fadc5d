"""Choose the short part of a document that shows why it was kept or dropped."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import TypedDict

import numpy as np
import pyarrow as pa

from mixlake.attributes.patterns import OVERLAP_GRAM
from mixlake.text.strings import offsets_of
from mixlake.text.words import words_of

_LEAD_CHARS = 120  # characters shown before the first mark
_EXCERPT_CHARS = 420
WORDS_PER_BLOCK = 20_000  # searched at a time, so that a huge document costs no more memory than its text
_WORDS_COMPARED = 400  # from the first difference on

# Scripts without spaces are taken a character at a time, with the kana voicing marks that NFKC would join to it.
_ALONE = "\u0e00-\u0e7f\u3001-\u30ff\u3400-\u9fff\uff0c\uff1a\uff1b\uff1f\uff01"
_WORD = re.compile(rf"[{_ALONE}][\u3099\u309a]?|[^\s{_ALONE}]+")


Span = tuple[int, int]  # of a text's characters


class Excerpt(TypedDict):
    """A part of a text, with marks on what matters in it."""

    text: str  # with "…" where the document goes on
    marks: list[tuple[int, int]]  # the stretches of `text` that matter


def excerpt(text: str, marks: Iterable[tuple[int, int]] = ()) -> Excerpt:
    """The start of `text`, or the stretch around the first of `marks`, which are in order."""
    spans = list(marks)
    first, first_end = spans[0] if spans else (0, 0)
    start = max(first - _LEAD_CHARS, 0)
    if start and (space := re.search(r"\s+", text[start:first])):
        start += space.end()
    end = min(max(start + _EXCERPT_CHARS, min(first_end + 40, start + 2 * _EXCERPT_CHARS)), len(text))
    if end < len(text) and (space := re.search(r"\s+\S{0,30}\Z", text[start:end])):
        end = start + space.start()
    shift = start - bool(start)
    return Excerpt(
        text=f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}",
        marks=[(low - shift, min(high, end) - shift) for low, high in spans if low < min(high, end)],
    )


def stretches(shown: Excerpt) -> Iterator[tuple[str, bool]]:
    """The excerpt's text in order, and whether each part is marked."""
    done = 0
    for start, end in shown["marks"]:
        yield shown["text"][done:start], False
        yield shown["text"][start:end], True
        done = end
    yield shown["text"][done:], False


def find_words(text: str, evidence: str) -> list[tuple[int, int]]:
    """Where `text` first has the normalised words `evidence`: one span, or none."""
    size = evidence.count(" ") + 1
    remaining = _WORD.finditer(text)
    found: list[re.Match[str]] = []
    while block := list(islice(remaining, WORDS_PER_BLOCK)):
        found += block
        words = words_of(pa.array([word[0] for word in found], pa.string())).lists()
        joined, offsets = _joined(words), offsets_of(np.array(list(map(len, words))))
        if (at := joined.find(f" {evidence} ")) >= 0:
            first = joined.count(" ", 0, at)
            low, high = offsets.searchsorted([first, first + size - 1], "right") - 1
            return [(found[low].start(), found[high].end())]
        found = found[offsets.searchsorted(max(offsets[-1] - size, 0), "right") - 1 :]
    return []


def shared_marks(text: str, other: str, evidence: str) -> tuple[list[Span], list[Span]]:
    """Where `text`, near its words `evidence`, and `other` have four words in a row in common, whatever the numbers."""
    if not (spans := find_words(text, evidence)):
        return [], []
    [(start, end)] = spans
    ours = _located(text, max(0, start - min(len(other), _EXCERPT_CHARS // 2)), end + 2 * len(other))
    theirs, size = _located(other, 0, len(other)), min(OVERLAP_GRAM, evidence.count(" ") + 1)
    left, right = (
        [tuple(word for word, _ in side[at : at + size]) for at in range(len(side) - size + 1)]
        for side in (ours, theirs)
    )
    common = set(left) & set(right)

    def marks(side: list[tuple[str, Span]], grams: list[tuple[str, ...]]) -> list[Span]:
        found: list[Span] = []
        for at in (at for at, gram in enumerate(grams) if gram in common):
            low, high = side[at][1][0], side[at + size - 1][1][1]
            found.append((found.pop()[0] if found and low < found[-1][1] else low, high))
        return found

    return marks(ours, left), marks(theirs, right)


def _located(text: str, start: int, end: int) -> list[tuple[str, Span]]:
    """The normalised words of a stretch, with every number the same, and the place of each with its punctuation."""
    found = list(_WORD.finditer(text, start, end))
    words = words_of(pa.array([each[0] for each in found], pa.string())).lists()
    return [
        ("0" if word.isdecimal() else word, at.span()) for at, own in zip(found, words, strict=True) for word in own
    ]


def _joined(lists: list[list[str]]) -> str:
    """The words, each between spaces."""
    return " ".join(["", *(word for words in lists for word in words), ""])


def differences(text: str, other: str) -> tuple[Excerpt, Excerpt]:
    """Both texts from where they first differ in more than whitespace, with the differences marked."""
    starts = [0, 0]
    for left, right in zip_longest(_WORD.finditer(text), _WORD.finditer(other)):
        if not left or not right or left[0] != right[0]:
            break
        starts = [left.end(), right.end()]
    else:
        return excerpt(text), excerpt(other)
    ours, theirs = (
        list(islice(_WORD.finditer(each, start), _WORDS_COMPARED))
        for each, start in zip((text, other), starts, strict=True)
    )
    matcher = SequenceMatcher(None, [word[0] for word in ours], [word[0] for word in theirs], autojunk=False)
    changes = [change[1:] for change in matcher.get_opcodes() if change[0] != "equal"]

    def side(whole: str, start: int, found: list[re.Match[str]], runs: Iterable[tuple[int, int]]) -> Excerpt:
        # The empty first mark keeps the two sides level when one has only lost words.
        spans = [(found[low].start(), found[high - 1].end()) for low, high in runs if low < high]
        return excerpt(whole, [(start, start), *spans])

    return (
        side(text, starts[0], ours, (change[:2] for change in changes)),
        side(other, starts[1], theirs, (change[2:] for change in changes)),
    )
