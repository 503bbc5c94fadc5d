"""Edits that drop or change lines, for a whole batch: those of C4 (Raffel et al. 2020)."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.strings import count_between, offsets_of
from mixlake.text.whitespace import SPACES

_SPACE, _WORD = f"[{SPACES}]+", f"[^{SPACES}]"
_THREE_WORDS = f"^{_WORD}+{_SPACE}{_WORD}+{_SPACE}{_WORD}"
_LONGEST_WORD = 1000
_CITATION = r"\[(\p{Nd}*|edit|citation needed)\]"
_BOILERPLATE = "javascript|terms of use|privacy policy|cookie policy|uses cookies|use of cookies|use cookies"


class Edited(NamedTuple):
    """What an edit made of some texts."""

    texts: dict[int, str]  # those that it changed, by their index
    changes: np.ndarray  # for each text, the lines or matches that it changed
    chars: np.ndarray  # and the characters that it took out or replaced


def c4_lines(texts: pa.Array) -> Edited:
    """Strip each line and delete its citation marks; drop short lines and boilerplate."""
    split = pc.split_pattern(texts, "\n")
    lines = pc.utf8_trim(split.values, SPACES)
    keep = _flags(pc.match_substring_regex(lines, _THREE_WORDS))
    for line in np.flatnonzero(pc.binary_length(lines).to_numpy() > _LONGEST_WORD).tolist():
        keep[line] &= max(map(len, lines[line].as_py().split())) <= _LONGEST_WORD
    lines = pc.replace_substring_regex(lines.filter(keep), _CITATION, "")
    wanted = ~_flags(pc.match_substring_regex(pc.ascii_lower(lines), _BOILERPLATE))
    keep[keep] = wanted
    return _rejoined(texts, split, keep, lines.filter(wanted))


def c4_punctuation(texts: pa.Array) -> Edited:
    """Drop the lines that do not end as a sentence does."""
    split = pc.split_pattern(texts, "\n")
    lines = pc.utf8_rtrim(split.values, SPACES)
    keep = np.any([_flags(pc.ends_with(lines, mark)) for mark in ".?!\"'"], axis=0) & ~_flags(
        pc.ends_with(lines, "...")
    )
    return _rejoined(texts, split, keep, split.values.filter(keep))


def _flags(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False, writable=True)


def _rejoined(texts: pa.Array, split: pa.Array, keep: np.ndarray, kept: pa.Array) -> Edited:
    """`keep` marks the lines of `split` that stay, and `kept` has them as they now are, which is never longer."""
    offsets = split.offsets.to_numpy().astype(np.int64)
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets_of(count_between(keep, offsets)), kept), "\n")
    same = keep.copy()
    same[keep] = pc.binary_length(kept).to_numpy() == pc.binary_length(split.values).to_numpy()[keep]
    chars = pc.utf8_length(texts).to_numpy() - pc.utf8_length(joined).to_numpy()
    changed = np.flatnonzero(chars)
    new = dict(zip(changed.tolist(), joined.take(changed).to_pylist(), strict=True))
    return Edited(new, count_between(~same, offsets) * (chars > 0), chars)
