"""The step that edits texts. A new edit is a function, a line in `_BUILT_IN`, and its name in recipe/clean.py."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mixlake.catalog.model import FILE_STRIDE
from mixlake.extensions.functions import FunctionFailed, UserFunction
from mixlake.inputs.rows import PREVIEW_CHARS
from mixlake.stage.documents import Documents
from mixlake.text.addresses import emails, ips
from mixlake.text.lines import Edited, c4_lines, c4_punctuation

Edit = Callable[[pa.Array], Edited]

_PERSONAL: dict[str, Edit] = {"emails": emails, "ips": ips}  # these also apply to previews and `meta`
_BUILT_IN: dict[str, Edit] = {"c4_lines": c4_lines, "c4_punctuation": c4_punctuation, **_PERSONAL}
_LAST_WORD = re.compile(r"[\w.%+'@:-]+\Z")


class EditFailed(Exception):
    """A user's function fails from this row of the batch on. A budget may never need that row."""

    def __init__(self, row: int, error: FunctionFailed) -> None:
        self.row, self.error = row, error


def edit(documents: Documents) -> None:
    """Apply the source's edits in order, and add the columns that say what they did."""
    if not documents.tools.edits:
        return
    unedited = documents.hashes
    changes: dict[int, Counter[str]] = defaultdict(Counter)
    chars: dict[int, Counter[str]] = defaultdict(Counter)
    for name, function in documents.tools.edits:
        edited = _by_function(function, documents) if function else _BUILT_IN[name](documents.array)
        for row in edited.texts:
            changes[row][name] += int(edited.changes[row])
            chars[row][name] += int(edited.chars[row])
        if edited.texts:
            documents.rewrite(edited.texts.items())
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
        metas, found = list(map(json.loads, documents.columns["meta"])), list[str]()
        _with_strings(metas, lambda each: found.append(each) or each)  # type: ignore[func-returns-value]
        hidden = dict(zip(found, _applied(edits, found), strict=True))
        documents.columns["meta"] = [json.dumps(_with_strings(each, hidden.get), ensure_ascii=False) for each in metas]


def _applied(edits: Sequence[Edit], texts: list[str]) -> list[str]:
    for each in edits:
        changed = each(pa.array(texts, pa.string())).texts
        texts = [changed.get(index, text) for index, text in enumerate(texts)]
    return texts


def _with_strings(value: Any, change: Callable[[str], Any]) -> Any:
    """A JSON value with `change` applied to each of its strings."""
    if isinstance(value, dict):
        return {change(key): _with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _by_function(function: UserFunction, documents: Documents) -> Edited:
    edited = Edited({}, np.zeros(documents.count, np.int64), np.zeros(documents.count, np.int64))
    rows = np.flatnonzero(documents.passing).tolist()
    try:
        texts = _call(function, documents, rows) if rows else []
    except FunctionFailed as error:
        raise _first_failure(function, documents, rows, error) from None
    for row, new in zip(rows, texts, strict=True):
        if new != (old := documents.texts[row]):
            lost_lines = Counter(old.split("\n")) - Counter(new.split("\n"))
            lost_words = Counter(old.split()) - Counter(new.split())
            edited.texts[row], edited.changes[row] = new, max(1, lost_lines.total())
            edited.chars[row] = max(len(old) - len(new), sum(map(len, lost_words.elements())))
    return edited


def _call(function: UserFunction, documents: Documents, rows: list[int]) -> list[str]:
    batch = documents.batch
    ends = (f"row {batch.ordinals[row] % FILE_STRIDE} of {batch.files[row]}" for row in (rows[0], rows[-1]))
    described = " to ".join(dict.fromkeys(ends))
    texts = function.call([[documents.texts[row] for row in rows]], described)
    for text in texts:
        try:
            str.encode(text)
        except (TypeError, UnicodeEncodeError):
            raise FunctionFailed(
                f"{function.spec} returned {text!r:.60}, which is not valid text, on {described}",
                'an edit returns a string for each text; "" drops one',
            ) from None
    return texts


def _first_failure(function: UserFunction, documents: Documents, rows: list[int], error: FunctionFailed) -> EditFailed:
    """Narrow a failure down by halves: to one row, or to rows that fail only together."""
    for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 else ():
        try:
            _call(function, documents, half)
        except FunctionFailed as narrower:
            return _first_failure(function, documents, half, narrower)
    return EditFailed(rows[0], error)
