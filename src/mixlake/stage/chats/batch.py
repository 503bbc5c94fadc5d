"""A batch's chats, with what the source's template makes of them."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import msgspec

from mixlake.errors import UsageError
from mixlake.inputs.files import MAX_ROW_BYTES
from mixlake.inputs.find.naming import format_of
from mixlake.inputs.rows import PREVIEW_CHARS, BadRow, too_large
from mixlake.recipe.model import Source
from mixlake.stage.batch import Batch, RowFailed
from mixlake.stage.chats.messages import Chat, Malformed, chat_in, spoken
from mixlake.stage.chats.records import Template
from mixlake.stage.chats.renderer import Rendering, rendered, tried
from mixlake.stage.chats.spans import Habits

SYSTEM_COLUMN = "system"  # where ShareGPT's files have the system's turn
habits_for = lru_cache(maxsize=8)(tried)


class Chats:
    """By row: the chats that can be read, their JSON, and their renderings. Without a template, they are "plain"."""

    def __init__(self, batch: Batch, source: Source, template: Template | None) -> None:
        self._batch, self._source, self._template = batch, source, template
        self.chats: dict[int, Chat] = {}
        self.json: dict[int, bytes] = {}
        self.renderings: dict[int, Rendering] = {}

    def read(self) -> dict[int, str | BadRow]:
        """Each row's text, or why it has none."""
        batch, source, found = self._batch, self._source, dict[int, str | BadRow](self._batch.bad_rows)
        try:
            habits = habits_for(self._template, source.loss_on) if self._template else Habits(wants_json_arguments=True)
        except UsageError as error:
            raise self._failure(0, error.args) from None
        stated = None if source.format == "archive" else source.format
        pads = {name: (stated or format_of(name)) in ("parquet", "arrow") for name in set(batch.files)}
        is_edited = source.clean.edit or source.clean.whitespace == "collapse"
        names = (source.messages, source.tools, SYSTEM_COLUMN)
        columns = [batch.columns.get(name or "") or [None] * len(batch) for name in names]
        for row, (cell, tools, system, file) in enumerate(zip(*columns, batch.files, strict=True)):
            if row in found:
                continue
            if cell is None:
                found[row] = BadRow("no_text", "missing or null")
                continue
            try:
                # The edits change messages in place, and a batch is staged again after a row has failed.
                self.chats[row] = chat_in(deepcopy(cell) if is_edited else cell, tools, system, habits, pads[file])
            except (Malformed, RecursionError) as error:
                detail = str(error) if isinstance(error, Malformed) else "the messages are nested too deeply"
                found[row] = BadRow("unreadable", detail, _preview(cell))
        return found | self.render(list(self.chats))

    def render(self, rows: Iterable[int]) -> dict[int, str | BadRow]:
        """Render these rows' chats as they now are."""
        found, sound = dict[int, str | BadRow](), []
        for row in rows:
            messages = self.chats[row].messages
            if not any(each["role"] == "assistant" and spoken(each).strip() for each in messages):
                found[row] = BadRow("no_text", "no assistant turn", _preview(messages))
                continue
            try:
                self.json[row] = msgspec.json.encode(self.chats[row])
            except (TypeError, ValueError, OverflowError, RecursionError):
                found[row] = BadRow("unreadable", "a message holds a value that is not text or JSON")
                continue
            if len(self.json[row]) > MAX_ROW_BYTES:
                found[row] = too_large()
            else:
                sound.append(row)
        for row, rendering in zip(sound, self.rendered({row: self.json[row] for row in sound}), strict=True):
            self.renderings[row] = rendering
            bad = rendering.fault and BadRow("unreadable", rendering.fault, _preview(self.chats[row].messages))
            found[row] = bad or rendering.text
        return found

    def rendered(self, chats: dict[int, bytes]) -> list[Rendering]:
        """What the template makes of this JSON for each row. Raises RowFailed if it is refused."""
        if self._template is None:
            return [_plain(self.chats[row]) for row in chats]
        try:
            renderings = rendered(self._template, self._source.loss_on, list(chats.values()))
        except UsageError as error:
            raise RowFailed(0, UsageError(*self._source.labelled(error.args))) from None
        for at, row in enumerate(chats):
            if refusal := renderings[at].refusal:
                if not self._source.where or self._where[row] is True:
                    raise self._failure(row, refusal)
                renderings[at] = _plain(self.chats[row])  # `where` will drop it, so it needs only some text
        return renderings

    @cached_property
    def _where(self) -> list[Any]:
        return self._batch.where(self._source.where or "")

    def _failure(self, row: int, lines: tuple[str, ...]) -> RowFailed:
        return RowFailed(row, UsageError(f"{self._source.label}, {self._batch.place(row)}: {lines[0]}", *lines[1:]))


def _plain(chat: Chat) -> Rendering:
    """The messages with a blank line between them, and with loss on all."""
    said = list(map(spoken, chat.messages))
    text = "\n\n".join(filter(None, said))
    return Rendering(text, [0, *accumulate(len(each) + 2 if each else 0 for each in said[:-1])], [0, len(text)])


def _preview(cell: object) -> str:
    return str(cell)[:PREVIEW_CHARS].encode(errors="replace").decode()
