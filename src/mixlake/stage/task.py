"""The staging task: some spans of a source in, stage files out."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog.model import FILE_STRIDE, Part, TokenizerPin
from mixlake.catalog.parts import write_part
from mixlake.catalog.schemas import stage_schema
from mixlake.errors import MixlakeError, SourceError, UsageError, detached
from mixlake.recipe.model import Source
from mixlake.sources.files import DamagedFile, FailedChecksum, ReadOptions
from mixlake.sources.reading import find_columns, missing_column, rest_of_file
from mixlake.sources.rows import BadRow, Rows
from mixlake.sources.spans import Span
from mixlake.stage.batch import Batch
from mixlake.stage.columns import needs_of_every_file, wanted_columns
from mixlake.stage.edit import EditFailed
from mixlake.stage.extract import mark_html
from mixlake.stage.steps import StageRows, extra_columns_of, stage_rows
from mixlake.stage.tools import Tools
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.tokenizer import Tokenizer, id_type, load_tokenizer

Redact = Callable[[pa.RecordBatch], pa.RecordBatch]  # takes out of stage rows what must never be stored


@dataclass(frozen=True)
class Task:
    lake: LakeFiles
    source: Source
    tokenizer: TokenizerPin
    options: ReadOptions
    start: int  # the cursor before it
    spans: tuple[tuple[int, Span], ...]  # each with its file's index
    seconds: float  # it stops after this long, which bounds what a kill can cost
    part_bytes: float = math.inf  # a stage file ends once it has this much text
    redact: Redact | None = None
    tools: Tools = field(default_factory=Tools)

    @property
    def end(self) -> int:
        return _end_of(*self.spans[-1])


@dataclass(frozen=True)
class Staged:
    parts: list[Part]
    end: int  # the cursor after it; short of the task's end after a fault or when time ran out
    fault: MixlakeError | None
    seconds: float = 0


def _end_of(index: int, span: Span) -> int:
    return (index + 1) * FILE_STRIDE if span.last is None else index * FILE_STRIDE + span.last


def stage_task(task: Task) -> Staged:
    tokenizer = load_tokenizer(
        task.lake.local(task.tokenizer.file), task.tokenizer.sha256, special_tokens=task.source.clean.special_tokens
    )
    reader, started = _TaskReader(task), time.monotonic()
    staged = _staged_batches(task, reader, tokenizer)
    parts: list[Part] = []
    for first in staged:
        start = parts[-1].end if parts else task.start
        part = _write_part(task, start, first[0].schema, chain([first], staged))
        parts.append(msgspec.structs.replace(part, end=reader.cursor))
    try:
        for file in {span.file for index, span in task.spans if index * FILE_STRIDE <= reader.cursor}:
            file.check_unchanged()
    except SourceError as error:
        return Staged([], task.start, detached(error))
    return Staged(parts, reader.cursor, reader.fault and detached(reader.fault), time.monotonic() - started)


def _staged_batches(task: Task, reader: "_TaskReader", tokenizer: Tokenizer) -> Iterator[StageRows]:
    """The task's stage rows. They end before a row on which a user's function fails, and that is the reader's fault."""
    schema = stage_schema(id_type(task.tokenizer.vocab_size), extra_columns_of(task.source.clean))
    for batch in reader.batches():
        sound = len(batch)
        while sound:
            try:
                rows, key_columns = stage_rows(batch, task.source, task.tools, tokenizer, schema)
            except EditFailed as failure:
                sound, reader.cursor, reader.fault = failure.row, batch.ordinals[failure.row] - 1, failure.error
                batch.bad_rows |= dict.fromkeys(range(sound, len(batch)), BadRow("no_text", "not reached"))
            else:
                yield rows.slice(0, sound), key_columns
                break
        if sound < len(batch):
            return


def _write_part(task: Task, start: int, schema: pa.Schema, batches: Iterator[StageRows]) -> Part:
    """Write batches into a stage file until it is full. Its `end` is left to the caller."""
    totals = {"rows": 0, "tokens": 0, "text_bytes": 0}
    key_columns: set[str] = set()

    def staged() -> Iterator[pa.RecordBatch]:
        for rows, used in batches:
            rows = task.redact(rows) if task.redact else rows
            key_columns.update(used)
            totals["rows"] += len(rows)
            totals["tokens"] += pc.sum(rows["n_tokens"].filter(rows["gate"].is_null())).as_py() or 0
            totals["text_bytes"] += rows["text"].nbytes
            yield rows
            if totals["text_bytes"] >= task.part_bytes:
                return

    stem = f"parts/{task.source.name}/part-{start:016d}"
    stored = task.lake.add(stem, lambda path: write_part(path, schema, staged()))
    fields: dict[str, Any] = {**totals, "end": start, "key_columns": tuple(sorted(key_columns))}
    return Part(**msgspec.structs.asdict(stored) | fields, extra_columns=extra_columns_of(task.source.clean))


class _TaskReader:
    """Reads a task in batches, and keeps the cursor up to which it has handed rows out."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._wanted = wanted_columns(task.source)
        self.cursor = task.start
        self.fault: MixlakeError | None = None

    def batches(self) -> Iterator[Batch]:
        deadline = time.monotonic() + self._task.seconds
        batch = Batch()
        try:
            for index, span in self._task.spans:
                if self.cursor >= (index + 1) * FILE_STRIDE:  # the rest of a salvaged file
                    continue
                for rows, cursor in self._rows(index, span):
                    if len(batch) and not batch.has_room_for(rows):
                        yield batch
                        batch = Batch()
                        if time.monotonic() > deadline:
                            return
                    batch.add(rows, span.file.name, index)
                    self.cursor = cursor
                self.cursor = max(self.cursor, _end_of(index, span))
        except (SourceError, UsageError) as error:
            self.fault = error
        if len(batch):
            yield batch

    def _rows(self, index: int, span: Span) -> Iterator[tuple[Rows, int]]:
        source, options = self._task.source, self._task.options
        needs = needs_of_every_file(source)
        last, checked = span.after, not needs
        try:
            for rows in span.rows(options, self._wanted):
                # An oversized row tells nothing of the columns, and looking for them would read it once more.
                if not checked and sum(fault.gate == "too_large" for fault in rows.bad_rows.values()) < len(rows):
                    if len(rows.bad_rows) == len(rows) or any(rows.columns.keys().isdisjoint(need) for need in needs):
                        self._require(span, needs)
                    checked = True
                last = rows.numbers[-1]
                mark_html(rows, span.file, source)
                yield rows, index * FILE_STRIDE + last
        except DamagedFile as error:
            if source.damaged_files != "salvage" or isinstance(error, FailedChecksum):
                raise
            yield Rows([error.row or last + 1], {}, [], 0, {0: rest_of_file(error)}), (index + 1) * FILE_STRIDE

    def _require(self, span: Span, needs: dict[tuple[str, ...], str]) -> None:
        try:
            unmet, names = find_columns(span.file, self._task.options, list(needs))
            if unmet:
                raise missing_column(span.file, unmet[0], names or [], needs[tuple(unmet[0])])
        except DamagedFile:
            if self._task.source.damaged_files != "salvage":
                raise
