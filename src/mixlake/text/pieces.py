"""Divide a long text into pieces that each fit a limit of tokens when tokenised alone."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from mixlake.text.strings import offsets_of
from mixlake.text.tokenizer import Tokenizer

# A piece ends after one of these, the first if it can: a paragraph's end, a line's end, a space.
_BOUNDARIES = [re.compile(pattern) for pattern in (r"\n(?:[^\S\n]*+\n)++", r"\n", r"\s")]
_SHARED = 0.85  # nearly every try at a piece starts with this share of its expected length, which is tokenised once
_LIKELY_LONG = 5  # a text with more characters than this for each token of the limit is not first tokenised whole
_OVERSHOOT = 16  # half a word can take more tokens than all of it, so the search looks this many past the limit
_GUESSES = 5  # the search guesses a piece's end by proportion so many times, and then goes on by halving


class Piece(NamedTuple):
    chars: int
    ids: np.ndarray


def encode_in_pieces(
    texts: list[str], tokenizer: Tokenizer, id_type: type[np.integer], limit: int
) -> Iterator[list[Piece]]:
    """Each text's pieces. A text within `limit` (0: none) is one piece."""
    long = [bool(limit) and len(text) > _LIKELY_LONG * limit for text in texts]
    ids, sizes = tokenizer.encode(["" if skip else text for text, skip in zip(texts, long, strict=True)], id_type)
    offsets = offsets_of(sizes).tolist()
    for index, text in enumerate(texts):
        if long[index] or 0 < limit < sizes[index]:
            yield list(_pieces(text, tokenizer, id_type, limit))
        else:
            yield [Piece(len(text), ids[offsets[index] : offsets[index + 1]])]


def _pieces(text: str, tokenizer: Tokenizer, id_type: type[np.integer], limit: int) -> Iterator[Piece]:
    start, chars_per_token = 0, 4.0
    while start < len(text):
        ids_of = tokenizer.prefixes(text, start, int(_SHARED * chars_per_token * limit), id_type)
        yield (piece := _next_piece(text, start, ids_of, limit, chars_per_token))
        start, chars_per_token = start + piece.chars, piece.chars / max(len(piece.ids), 1)


def _next_piece(text: str, start: int, ids_of: Callable[[int], np.ndarray], limit: int, rate: float) -> Piece:
    """The piece that begins at `start`. `rate` is a guess at its characters for each token."""
    rest, reach = len(text) - start, 0
    while reach < rest and (not reach or len(ids_of(reach)) <= limit + _OVERSHOOT):
        reach = min(rest, int(1.15 * max(reach, rate * (limit + _OVERSHOOT))) + 1)
        rate = reach / max(len(ids_of(reach)), 1)
    if len(ids_of(reach)) <= limit:
        return Piece(reach, ids_of(reach))

    def last_fit(ends: Sequence[int]) -> int:
        """The end that fits while the next does not; 0 if none fits. Each try costs a tokenising, so they are aimed."""
        low, low_size, high, high_size = 0, 0, reach, len(ids_of(reach))
        tries = count()
        while (first := bisect_right(ends, low)) < (stop := bisect_left(ends, high)):
            share = (limit + 0.5 - low_size) / (high_size - low_size) if next(tries) < _GUESSES else 0.5
            end = ends[max(first, bisect_right(ends, low + share * (high - low), first, stop) - 1)]
            if (size := len(ids_of(end))) <= limit:
                low, low_size = end, size
            else:
                high, high_size = end, size
        return low

    for boundary in _BOUNDARIES:
        chars = last_fit([match.end() - start for match in boundary.finditer(text, start, start + reach)])
        if chars and 2 * len(ids_of(chars)) >= limit:
            return Piece(chars, ids_of(chars))
    chars = last_fit(range(reach)) or 1  # one character is never divided, whatever it takes
    return Piece(chars, ids_of(chars))
