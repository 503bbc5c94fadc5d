"""Edits that drop or change lines, for a whole batch: those of C4 (Raffel et al. 2020)."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.sections import is_huge, sections
from mixlake.text.strings import buffers, compact, count_between, from_buffers, offsets_of
from mixlake.text.whitespace import SPACES

_SPACE, _WORD = f"[{SPACES}]+", f"[^{SPACES}]"
_THREE_WORDS = f"^{_WORD}+{_SPACE}{_WORD}+{_SPACE}{_WORD}"
_LONGEST_WORD = 1000
_CITATION = r"\[(\p{Nd}*|edit|citation needed)\]"
_BOILERPLATE = "javascript|terms of use|privacy policy|cookie policy|uses cookies|use of cookies|use cookies"
_LINE_FEED = re.compile(rb"\n")

# Marks the lines that stay, and gives them as they now are, which is never longer.
Choice = Callable[[pa.Array], tuple[np.ndarray, pa.Array]]


class Edited(NamedTuple):
    """What an edit made of some texts."""

    texts: dict[int, str]  # those that it changed, by their index
    changes: np.ndarray  # for each text, the lines or matches that it changed
    chars: np.ndarray  # and the characters that it took out or replaced


def c4_lines(texts: pa.Array) -> Edited:
    """Strip each line and delete its citation marks; drop short lines and boilerplate."""
    return _edited(texts, _prose_lines)


def c4_punctuation(texts: pa.Array) -> Edited:
    """Drop the lines that do not end as a sentence does."""
    return _edited(texts, _punctuated_lines)


def _prose_lines(lines: pa.Array) -> tuple[np.ndarray, pa.Array]:
    lines = pc.utf8_trim(lines, SPACES)
    keep = _flags(pc.match_substring_regex(lines, _THREE_WORDS))
    for line in np.flatnonzero(pc.binary_length(lines).to_numpy() > _LONGEST_WORD).tolist():
        keep[line] &= max(map(len, lines[line].as_py().split())) <= _LONGEST_WORD
    lines = pc.replace_substring_regex(lines.filter(keep), _CITATION, "")
    wanted = ~_flags(pc.match_substring_regex(pc.ascii_lower(lines), _BOILERPLATE))
    keep[keep] = wanted
    return keep, lines.filter(wanted)


def _punctuated_lines(lines: pa.Array) -> tuple[np.ndarray, pa.Array]:
    trimmed = pc.utf8_rtrim(lines, SPACES)
    keep = np.any([_flags(pc.ends_with(trimmed, mark)) for mark in ".?!\"'"], axis=0)
    keep &= ~_flags(pc.ends_with(trimmed, "..."))
    return keep, lines.filter(keep)


def _flags(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False, writable=True)


def _edited(texts: pa.Array, choose: Choice) -> Edited:
    texts = compact(texts)
    if is_huge(np.diff(buffers(texts)[1]).max(initial=0)):
        return _edited_in_sections(texts, choose)
    joined, _, changes = _rejoined(texts, choose)
    chars = pc.utf8_length(texts).to_numpy() - pc.utf8_length(joined).to_numpy()
    changed = np.flatnonzero(chars)
    return Edited(
        dict(zip(changed.tolist(), joined.take(changed).to_pylist(), strict=True)), changes * (chars > 0), chars
    )


def _edited_in_sections(texts: pa.Array, choose: Choice) -> Edited:
    edited = Edited({}, np.zeros(len(texts), np.int64), np.zeros(len(texts), np.int64))
    for row, length in enumerate(pc.utf8_length(texts).to_pylist()):
        data, parts, changes = buffers(texts.slice(row, 1))[0], list[str](), 0
        for section in sections(data.data, _LINE_FEED):
            bounds = np.array([section.start + (section.start > 0), section.stop])  # without the line feed before it
            joined, [kept], [changed] = _rejoined(compact(from_buffers(data, bounds)), choose)
            parts += joined.to_pylist() if kept else []
            changes += changed
        if lost := length - sum(map(len, parts)) - max(len(parts) - 1, 0):
            edited.texts[row], edited.changes[row], edited.chars[row] = "\n".join(parts), changes, lost
    return edited


def _rejoined(texts: pa.Array, choose: Choice) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The new texts, and for each how many lines it has kept and how many are dropped or changed."""
    split = pc.split_pattern(texts, "\n")
    keep, kept = choose(split.values)
    offsets = split.offsets.to_numpy().astype(np.int64)
    counts = count_between(keep, offsets)
    same = keep.copy()
    same[keep] = pc.binary_length(kept).to_numpy() == pc.binary_length(split.values).to_numpy()[keep]
    return (
        pc.binary_join(pa.ListArray.from_arrays(offsets_of(counts), kept), pa.scalar("\n", kept.type)),
        counts,
        count_between(~same, offsets),
    )
