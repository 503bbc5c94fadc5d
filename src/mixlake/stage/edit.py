"""The step that edits texts. A new edit is a function, a line in `_BUILT_IN`, and its name in recipe/clean.py."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mixlake.extensions.functions import FunctionFailed, UserFunction
from mixlake.inputs.rows import PREVIEW_CHARS
from mixlake.stage.batch import RowFailed
from mixlake.stage.chats.batch import Chats
from mixlake.stage.chats.messages import Chat
from mixlake.stage.documents import Documents
from mixlake.text.addresses import emails, ips
from mixlake.text.lines import Edited, c4_lines, c4_punctuation
from mixlake.text.whitespace import collapse

Edit = Callable[[pa.Array], Edited]

_PERSONAL: dict[str, Edit] = {"emails": emails, "ips": ips}  # these also apply to previews and `meta`
_BUILT_IN: dict[str, Edit] = {"c4_lines": c4_lines, "c4_punctuation": c4_punctuation, **_PERSONAL}
_SAID = ("content", "reasoning_content")  # a message's `thinking` is a copy of the second
_LAST_WORD = re.compile(r"[\w.%+'@:-]+\Z")


class _Texts:
    """What the edits apply to: here the documents' own texts."""

    def __init__(self, documents: Documents) -> None:
        self._documents, self.texts = documents, documents.texts
        self.rows: Sequence[int] = range(documents.count)  # for each text, the row that it belongs to

    def array(self) -> pa.Array:
        return self._documents.array

    def rewrite(self, texts: Mapping[int, str]) -> None:
        self._documents.rewrite(texts.items())


class _Messages(_Texts):
    """Each message's content and reasoning."""

    def __init__(self, chats: Chats, rows: list[int]) -> None:
        found = [(row, each, key) for row in rows for each in chats.chats[row].messages for key in _SAID if key in each]
        self.rows, self._places = [row for row, _, _ in found], [(message, key) for _, message, key in found]
        self.texts = [message[key] for message, key in self._places]

    def array(self) -> pa.Array:
        return pa.array(self.texts, pa.string())

    def rewrite(self, texts: Mapping[int, str]) -> None:
        for index, text in texts.items():
            message, key = self._places[index]
            message[key] = text
            if key == "reasoning_content":
                message["thinking"] = text


class _Details(_Messages):
    """Every other string that a template may write: those in calls, in tools, and in fields such as `name`."""

    def __init__(self, chats: Chats, rows: list[int]) -> None:
        self._chats, known = chats.chats, ("role", "thinking", *_SAID)
        found = []
        for row in rows:
            messages, tools = self._chats[row]
            fields = [value for each in messages for key, value in each.items() if key not in known]
            found += [(row, text) for text in _strings_in([fields, tools])]
        self.rows, self.texts = [row for row, _ in found], [text for _, text in found]

    def rewrite(self, texts: Mapping[int, str]) -> None:
        replacements = {self.texts[index]: text for index, text in texts.items()}
        for row in {self.rows[index] for index in texts}:
            self._chats[row] = Chat(*_replaced(list(self._chats[row]), replacements))


def _subjects(documents: Documents, is_personal: bool) -> list[_Texts]:
    if not documents.chats:
        return [_Texts(documents)]
    rows = np.flatnonzero(documents.passing).tolist()
    return [_Messages(documents.chats, rows), *([_Details(documents.chats, rows)] if is_personal else [])]


def collapse_messages(documents: Documents) -> None:
    """`whitespace = "collapse"` for chats, whose templates need their own line ends."""
    if documents.chats and documents.source.clean.whitespace == "collapse":
        [subject] = _subjects(documents, is_personal=False)
        subject.rewrite(dict(enumerate(collapse(subject.array()).strings().to_pylist())))
        documents.take(documents.chats.render(dict.fromkeys(subject.rows)))


def edit(documents: Documents) -> None:
    """Apply the source's edits in order, and add the columns that say what they did."""
    if not documents.tools.edits:
        return
    unedited = documents.hashes
    changes: dict[int, Counter[str]] = defaultdict(Counter)
    chars: dict[int, Counter[str]] = defaultdict(Counter)
    for name, function in documents.tools.edits:
        for subject in (each for each in _subjects(documents, name in _PERSONAL) if each.texts):
            edited = _by_function(function, documents, subject) if function else _BUILT_IN[name](subject.array())
            for at in edited.texts:
                changes[subject.rows[at]][name] += int(edited.changes[at])
                chars[subject.rows[at]][name] += int(edited.chars[at])
            if edited.texts:
                subject.rewrite(edited.texts)
    if documents.chats:
        documents.take(documents.chats.render(sorted(changes)))
    rows = range(documents.count)
    documents.columns |= {
        "edits": [json.dumps(changes[row]) if row in changes else None for row in rows],
        "edited_chars": [json.dumps(chars[row]) if row in chars else None for row in rows],
        "unedited_hash": pa.array(unedited, mask=unedited == documents.hashes),
    }
    if personal := [_PERSONAL[name] for name, _ in documents.tools.edits if name in _PERSONAL]:
        _hide_beside_text(documents, personal)


def _hide_beside_text(documents: Documents, edits: Sequence[Edit]) -> None:
    """Take the addresses out of `meta`, and out of the previews of rows that have no text."""
    previews = {row: bad_row.preview for row, bad_row in documents.bad_rows.items() if bad_row.preview}
    # An address that the preview's end cuts in two would not be recognised.
    whole = [_LAST_WORD.sub("", each) if len(each) >= PREVIEW_CHARS else each for each in previews.values()]
    for row, preview in zip(previews, _applied(edits, whole), strict=True):
        documents.bad_rows[row] = documents.bad_rows[row]._replace(preview=preview)
    if documents.source.keep_columns:
        metas = list(map(json.loads, documents.columns["meta"]))
        found = list(_strings_in(metas))
        hidden = dict(zip(found, _applied(edits, found), strict=True))
        documents.columns["meta"] = [json.dumps(_replaced(each, hidden), ensure_ascii=False) for each in metas]


def _applied(edits: Sequence[Edit], texts: list[str]) -> list[str]:
    for each in edits:
        changed = each(pa.array(texts, pa.string())).texts
        texts = [changed.get(index, text) for index, text in enumerate(texts)]
    return texts


def _strings_in(value: Any) -> Iterator[str]:
    """Each string of a JSON value, the keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings_in(inner)


def _replaced(value: Any, replacements: Mapping[str, str]) -> Any:
    """A copy of a JSON value, with some of its strings replaced."""
    if isinstance(value, dict):
        return {replacements.get(key, key): _replaced(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, replacements) for item in value]
    return replacements.get(value, value) if isinstance(value, str) else value


def _by_function(function: UserFunction, documents: Documents, subject: _Texts) -> Edited:
    edited = Edited({}, np.zeros(len(subject.texts), np.int64), np.zeros(len(subject.texts), np.int64))
    chosen = np.flatnonzero(documents.passing[subject.rows]).tolist()
    call = partial(_call, function, documents, subject)
    try:
        texts = call(chosen) if chosen else []
    except FunctionFailed as error:
        at, narrowest = _first_failure(call, chosen, error)
        raise RowFailed(subject.rows[at], narrowest) from None
    for at, new in zip(chosen, texts, strict=True):
        if new != (old := subject.texts[at]):
            lost_lines = Counter(old.split("\n")) - Counter(new.split("\n"))
            lost_words = Counter(old.split()) - Counter(new.split())
            edited.texts[at], edited.changes[at] = new, max(1, lost_lines.total())
            edited.chars[at] = max(len(old) - len(new), sum(map(len, lost_words.elements())))
    return edited


def _call(function: UserFunction, documents: Documents, subject: _Texts, chosen: list[int]) -> list[str]:
    described = " to ".join(dict.fromkeys(documents.batch.place(subject.rows[at]) for at in (chosen[0], chosen[-1])))
    texts = function.call([[subject.texts[at] for at in chosen]], described)
    for text in texts:
        try:
            str.encode(text)
        except (TypeError, UnicodeEncodeError):
            raise FunctionFailed(
                f"{function.spec} returned {text!r:.60}, which is not valid text, on {described}",
                'an edit returns a string for each text; "" drops one',
            ) from None
    return texts


def _first_failure(
    call: Callable[[list[int]], object], chosen: list[int], error: FunctionFailed
) -> tuple[int, FunctionFailed]:
    """Narrow a failure down by halves: to one text, or to the first of some that fail only together."""
    for half in (chosen[: len(chosen) // 2], chosen[len(chosen) // 2 :]) if len(chosen) > 1 else ():
        try:
            call(half)
        except FunctionFailed as narrower:
            return _first_failure(call, half, narrower)
    return chosen[0], error
