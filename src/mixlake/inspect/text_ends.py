"""Where in a row's stored text its pieces end, and where a limit cut it."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np

from mixlake.catalog.snapshots import Tables
from mixlake.inspect.staged_rows import StagedRows
from mixlake.text.tokenizer import Tokenizer, load_tokenizer


def tokenizer_of(tables: Tables, special_tokens: bool = False) -> Tokenizer:
    pin = tables.tokenizer
    tables.lake.require_intact(pin.file)
    return load_tokenizer(tables.lake.local(pin.file), pin.sha256, special_tokens=special_tokens)


def piece_ends(piece_chars: list[int] | None) -> list[int]:
    """The offsets in the text at which one piece ends and another begins."""
    return list(accumulate(piece_chars or []))[:-1]


def cut_at(tables: Tables, source: str, ordinal: int, text: str) -> int:
    """How many characters of the stored `text` of a cut row its tokens stand for."""
    ids = (StagedRows(tables).get(source, ordinal, ["tokens"]) or {}).get("tokens") or []
    return chars_for(tokenizer_of(tables), ids, text)


def chars_for(tokenizer: Tokenizer, ids: list[int], text: str) -> int:
    """How many characters of `text` its first tokens, `ids`, stand for."""
    decoded = tokenizer.decode(ids).rstrip("\ufffd")  # the last token may be a part of a character
    if text.startswith(decoded):
        return len(decoded)
    # Not every tokenizer decodes to the text that it was given, so the tokens of ever nearer starts are counted.
    ends = range(1, len(text) + 1)
    return bisect_right(ends, len(ids), key=lambda end: tokenizer.encode([text[:end]], np.uint32)[1][0])
