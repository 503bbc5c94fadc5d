"""Read a row again from its input file, to show what the stage does not keep. No user's function runs."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import accumulate
from typing import Any, TypedDict

from mixlake.catalog.model import FILE_STRIDE
from mixlake.catalog.snapshots import Tables
from mixlake.errors import SourceError, UsageError
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.locate import is_local, local_files, read_options
from mixlake.inputs.row_ranges import WholeFile
from mixlake.inspect.gate_rules import GATE_COLUMNS, GateRule, broken_rule
from mixlake.inspect.staged_rows import StagedRows
from mixlake.recipe.clean import EDITS
from mixlake.recipe.model import Source
from mixlake.recipe.origin import edit_name
from mixlake.stage.batch import Batch
from mixlake.stage.chats.templates import template_of
from mixlake.stage.columns import staging_options, wanted_columns
from mixlake.stage.documents import Documents
from mixlake.stage.edit import collapse_messages, edit
from mixlake.stage.extract import extract, mark_html
from mixlake.stage.identity import file_read
from mixlake.stage.tools import Tools

_CONTEXT_CHARS = 40
_MOST_COMPARED = 20_000  # lines or words; comparing is quadratic at worst, so a longer stretch counts as one change
_LINES, _WORDS = re.compile(r"[^\n]*\n|[^\n]+"), re.compile(r"\S+\s*|\s+")


class Change(TypedDict):
    """A stretch that an edit took out or replaced, with a little of the text on either side."""

    before: str
    removed: str
    added: str
    after: str


class EditMade(TypedDict):
    """What one edit did to a row. From a user's function on, the edits that are left count as one."""

    edit: str
    changes: list[Change] | None  # None if the lake does not have the whole text that a user's function gave


class Original(TypedDict):
    """A row as its input file has it."""

    text: str  # whole, after extraction and before any edit. For a page without main text, its HTML
    edits: list[EditMade]
    rule: GateRule | None  # the one that dropped it, if a gate did


def original_of(tables: Tables, name: str, ordinal: int, memory: int) -> Original:
    """Raises UsageError for an erased row, and SourceError if its file is not at hand or has changed."""
    columns = [*GATE_COLUMNS, "text", "text_hash", "unedited_hash", "edits", "truncated"]
    row = StagedRows(tables).get(name, ordinal, columns)
    assert row is not None  # it has a verdict
    if row["text_hash"] is None:
        raise UsageError(f"{name}:{ordinal} is erased, so its original is not shown", "leave --original out")
    source = next(each for each in tables.recipe.sources if each.name == name)
    file = _input_file(tables, source, ordinal)
    template = template_of(source) if source.has_template else None
    documents = Documents(_read(file, source, ordinal, memory), source, Tools(chat_template=template))
    unextracted = documents.texts[0]
    extract(documents)
    if row["hash"] is None:
        return Original(text=unextracted or row["text"] or "", edits=[], rule=None)
    text, hash_as_read = documents.texts[0], documents.hashes[0]
    edits = list(_edits_made(documents, row))
    collapse_messages(documents)
    # The stage has the hash of the text as it was read only if an edit changed that.
    is_same = hash_as_read == row["unedited_hash"] if row["unedited_hash"] else documents.hashes[0] == row["hash"]
    if not is_same:
        raise SourceError(
            f"row {ordinal % FILE_STRIDE:,} of {file.name} does not read as it did when it was staged",
            "another release has staged it; `mixlake build` stages it anew",
        )
    gated = documents.prose[0].as_py() if documents.hashes[0] == row["hash"] else None
    return Original(text=text, edits=edits, rule=broken_rule(source, row, gated))


def _input_file(tables: Tables, source: Source, ordinal: int) -> InputFile:
    """The local file that has the content which was staged, whatever it is called now."""
    then = tables.snapshot.stages[source.name].files.read(tables.lake)[ordinal // FILE_STRIDE]
    if not is_local(source):
        raise SourceError(
            f"{then.name} is not on this machine, so its rows cannot be read again",
            f"only a source with local files has originals, and {source.label} is remote",
        )
    files = local_files(source, tables.recipe.folder) or []
    alike = (each for each in files if each.name == then.name or each.size == then.size)
    for file in sorted(alike, key=lambda each: each.name != then.name):
        if file_read(tables.lake, file).content == then.content:
            return file
    fault = "has changed since it was staged" if any(each.name == then.name for each in files) else "is not at hand"
    raise SourceError(f"{then.name} of {source.label} {fault}", "put it back as it was, to read its rows again")


def _read(file: InputFile, source: Source, ordinal: int, memory: int) -> Batch:
    index, number = divmod(ordinal, FILE_STRIDE)
    options, batch = staging_options(source, read_options(source, memory)), Batch()
    for rows in WholeFile(file=file, after=number - 1, last=number).rows(options, wanted_columns(source)):
        mark_html(rows, file, source)
        batch.add(rows, file.name, index)
    if not len(batch):
        raise SourceError(f"{file.name} has no row {number:,} that can be read", "`mixlake why` gives what is stored")
    return batch


def _edits_made(documents: Documents, row: dict[str, Any]) -> Iterator[EditMade]:
    """Apply the built-in edits again. What a user's function did can only be read off the stored text."""
    changed = json.loads(row["edits"] or "{}")
    specs = [spec for spec, _ in documents.source.clean.edits if edit_name(spec) in changed]
    for at, spec in enumerate(specs):
        before = documents.texts[0]
        if spec not in EDITS:
            is_whole = not (row["gate"] or row["truncated"])
            names = ", ".join(map(edit_name, specs[at:]))
            yield EditMade(edit=names, changes=changes_between(before, row["text"]) if is_whole else None)
            return
        documents.tools = replace(documents.tools, edits=((spec, None),))
        edit(documents)
        if documents.texts[0] != before:
            yield EditMade(edit=spec, changes=changes_between(before, documents.texts[0]))


def changes_between(old: str, new: str) -> list[Change]:
    """Lines are compared first, and then the words of those that differ. Changes of spacing alone are left out."""
    changes = []
    for offset, lines, new_lines in _differing(old, new, _LINES):
        for start, removed, added in _differing(lines, new_lines, _WORDS):
            if removed.split() != added.split():
                start += offset
                end = start + len(removed)
                before, after = old[max(start - _CONTEXT_CHARS, 0) : start], old[end : end + _CONTEXT_CHARS]
                changes.append(Change(before=before, removed=removed, added=added, after=after))
    return changes


def _differing(old: str, new: str, unit: re.Pattern[str]) -> Iterator[tuple[int, str, str]]:
    """Each stretch of `old` that `new` lacks: where it starts, its text, and what stands in its place."""
    ours, theirs = unit.findall(old), unit.findall(new)
    if max(len(ours), len(theirs)) > _MOST_COMPARED:
        yield 0, old, new
        return
    starts = [0, *accumulate(map(len, ours))]
    matcher = SequenceMatcher(None, [each.strip() for each in ours], [each.strip() for each in theirs])
    for kind, low, high, new_low, new_high in matcher.get_opcodes():
        if kind != "equal":
            yield starts[low], old[starts[low] : starts[high]], "".join(theirs[new_low:new_high])
