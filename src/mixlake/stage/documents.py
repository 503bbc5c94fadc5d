"""A batch of rows on its way through the steps of staging, and the first step: reading each row's text."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mixlake.inputs.expressions import evaluate
from mixlake.inputs.files import MAX_ROW_BYTES
from mixlake.inputs.rows import PREVIEW_CHARS, BadRow, too_large
from mixlake.recipe.model import Source
from mixlake.stage.batch import Batch
from mixlake.stage.chats.batch import Chats
from mixlake.stage.chats.messages import dialogue_of
from mixlake.stage.columns import row_metas, row_scores
from mixlake.stage.tools import Tools
from mixlake.text.whitespace import collapse
from mixlake.text.words import Words, words_of

_HUGE_BATCH_BYTES = 16 << 20


class Documents:
    """The rows' texts and fates so far. Each step changes these, or adds to `columns`."""

    def __init__(self, batch: Batch, source: Source, tools: Tools) -> None:
        self.batch, self.source, self.tools, self.count = batch, source, tools, len(batch)
        self.columns: dict[str, Any] = {"meta": row_metas(source, batch.columns, self.count)}
        self.scores = row_scores(source, batch.columns, self.count)
        self.passing = np.ones(self.count, bool)  # the rows that no gate has dropped
        self.gates: list[str | None] = [None] * self.count
        self.details: list[str | None] = [None] * self.count
        self.bad_rows: dict[int, BadRow] = {}  # the rows that have no text; theirs is empty in `texts`
        self.words: Words | None = None  # of `texts`, from when they are found until a text changes
        self.chats = Chats(batch, source, tools.chat_template) if source.messages else None
        if self.chats:
            self.texts = [""] * self.count
            self.take(self.chats.read())
        else:
            self.texts, bad_rows = _texts(batch, source)
            self.take(bad_rows)

    @cached_property
    def array(self) -> pa.Array:
        """`texts` as Arrow strings."""
        if self.batch.size > _HUGE_BATCH_BYTES:  # Arrow would leave a copy in UTF-8 attached to each text
            return pa.array([text.encode() for text in self.texts], pa.string())
        return pa.array(self.texts, pa.string())

    @cached_property
    def prose(self) -> pa.Array:
        """What is judged for its language, quality and likeness to others: the texts, or the chats' dialogues."""
        if not self.chats:
            return self.array
        chats, rows = self.chats.chats, range(self.count)
        return pa.array(["" if row in self.bad_rows else dialogue_of(chats[row].messages) for row in rows], pa.string())

    @cached_property
    def _measured(self) -> tuple[np.ndarray, np.ndarray]:
        """For each text with its whitespace collapsed: the first 8 bytes of its sha256, and its length."""
        collapsed = collapse(self.array)
        view, ranges = collapsed.data.data, pairwise(collapsed.offsets.tolist())
        digests = b"".join([sha256(view[start:end]).digest() for start, end in ranges])
        return np.frombuffer(digests, "<u8")[::4].copy(), collapsed.lengths

    @property
    def hashes(self) -> np.ndarray:
        return self._measured[0]

    @property
    def n_chars(self) -> np.ndarray:
        return self._measured[1]

    def find_words(self) -> Words:
        """The words of `prose`. They are kept for the attributes, unless tokenising a huge document needs the room."""
        words = words_of(self.prose)
        self.words = None if self.chats or self.batch.size > _HUGE_BATCH_BYTES else words
        return words

    def textless(self) -> np.ndarray:
        return np.isin(np.arange(self.count), list(self.bad_rows))

    def rewrite(self, texts: Iterable[tuple[int, str]]) -> None:
        """Give some rows new texts. Hashes and lengths will be those of the new ones."""
        for row, text in texts:
            self.texts[row] = text
        self.words = None
        for derived in ("array", "prose", "_measured"):
            vars(self).pop(derived, None)

    def take(self, found: Mapping[int, str | BadRow]) -> None:
        """Give some rows their texts, or the reasons why they have none."""
        self.rewrite((row, text) for row, text in found.items() if isinstance(text, str))
        for row, bad_row in found.items():
            if not isinstance(bad_row, str):
                self.fail(row, bad_row)

    def drop(self, row: int, gate: str, detail: str) -> None:
        self.gates[row], self.details[row], self.passing[row] = gate, detail, False

    def fail(self, row: int, bad_row: BadRow) -> None:
        """Drop a row as one that has no text."""
        self.bad_rows[row] = bad_row
        self.drop(row, bad_row.gate, bad_row.detail)
        self.rewrite([(row, "")])


def _texts(batch: Batch, source: Source) -> tuple[list[str], dict[int, BadRow]]:
    """Each row's text, which is empty for the rows that are bad."""
    if source.text_sql:
        values, _ = evaluate(source.text_sql, "text_sql", batch.columns, len(batch))
    else:
        values = list(batch.columns.get(source.text) or [None] * len(batch))
    bad_rows = dict(batch.bad_rows)
    # A character takes at most 4 bytes, so a shorter string cannot be too large.
    for row in [row for row, value in enumerate(values) if type(value) is not str or len(value) > MAX_ROW_BYTES // 4]:
        if row not in bad_rows:
            values[row] = _text(values[row])
            if isinstance(values[row], BadRow):
                bad_rows[row] = values[row]
    for row in bad_rows:
        values[row] = ""
    return values, bad_rows


def _text(value: Any) -> str | BadRow:
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            return BadRow("unreadable", "not UTF-8", value[:PREVIEW_CHARS].decode(errors="replace"))
    if not isinstance(value, str):
        return BadRow("no_text", "missing or null" if value is None else f"{type(value).__name__}, not a string")
    size = len(value) if value.isascii() or len(value) > MAX_ROW_BYTES else len(value.encode())
    return too_large(value[:PREVIEW_CHARS]) if size > MAX_ROW_BYTES else value
