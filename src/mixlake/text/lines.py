"""Edits that drop or change lines, for a whole batch: those of C4 (Raffel et al. 2020)."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.kernels.lines import Phrases, kept_lines
from mixlake.text.characters import classes
from mixlake.text.strings import buffers, compact, from_buffers

_BOILERPLATE = Phrases(
    ["javascript", "terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies"]
)


class Edited(NamedTuple):
    """What an edit made of some texts."""

    texts: dict[int, str]  # those that it changed, by their index
    changes: np.ndarray  # for each text, the lines or matches that it changed
    chars: np.ndarray  # and the characters that it took out or replaced


def c4_lines(texts: pa.Array) -> Edited:
    """Strip each line and delete its citation marks; drop short lines and boilerplate."""
    return _edited(texts, least_words=3, longest_word=1000, boilerplate=_BOILERPLATE)


def c4_punctuation(texts: pa.Array) -> Edited:
    """Drop the lines that do not end as a sentence does."""
    return _edited(texts, last_marks=b".?!\"'")


def _edited(texts: pa.Array, **rules: Any) -> Edited:
    data, offsets, changes = kept_lines(*buffers(texts), classes(), **rules)
    joined = from_buffers(data, offsets)
    chars = pc.utf8_length(compact(texts)).to_numpy() - pc.utf8_length(joined).to_numpy()
    return Edited({row: joined[row].as_py() for row in np.flatnonzero(chars).tolist()}, changes * (chars > 0), chars)
