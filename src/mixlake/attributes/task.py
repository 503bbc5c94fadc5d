"""One stage file in, and a file out for each attribute that has a value there: as a task, or while it is staged."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixlake.attributes.function import KINDS_ALLOWED
from mixlake.attributes.protocol import WORDS, Attribute, Chunk, RowsFailed, chunks, columns_read, passed_rows
from mixlake.catalog.kinds import Kind, KindsDiffer, conformed, kind_of, merged
from mixlake.catalog.model import Computed, Part, TokenizerPin
from mixlake.catalog.values import Values
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.text.strings import from_buffers
from mixlake.text.words import Words

# Staging a huge document takes all of a worker's memory, so its stage file is left to a task of its own.
_MOST_BYTES_WHILE_STAGING = 16 << 20


@dataclass(frozen=True)
class Task:
    source: str
    part: Part
    attributes: list[Attribute]
    inputs: dict[str, Values]  # of the attributes that those read, by name
    recalled: dict[str, Path]  # by an attribute's name: a file of the values that need not be worked out again


def run_task(lake: LakeFiles, tokenizer: TokenizerPin, task: Task) -> list[tuple[Computed, tuple[str, ...]]]:
    """For each attribute, its catalog entry and the lines of its error: none if it succeeded or an input failed."""
    computations = []
    for each in task.attributes:
        stops = (task.inputs[input.name].stops.get(task.part.id) for input in each.inputs)
        computations.append(
            _Computation(lake, each, task.recalled.get(each.name), min(filter(None, stops), default=None))
        )
    inputs = {name: values.read(lake, task.part.id) for name, values in task.inputs.items()}
    columns = [name for each in task.attributes for name in each.columns]
    for rows in passed_rows(lake, task.part, columns, tokenizer, with_gated=task.attributes[0].sees_gated_rows):
        for name, values in inputs.items():
            rows = rows.drop_columns([name] * (name in rows.schema.names))  # an attribute may be called `url`
            rows = rows.append_column(name, values.at(rows["ordinal"].to_numpy()))
        for chunk in chunks(rows):
            for computation in computations:
                computation.take(chunk)
    return [(computation.stored(task.part), computation.cause) for computation in computations]


class WhileStaging:
    """Works out attributes that are built in, from the rows of a stage file as they go into it."""

    def __init__(self, lake: LakeFiles, attributes: Sequence[Attribute]) -> None:
        self._computations = {each.key: _Computation(lake, each) for each in attributes}
        self._columns = columns_read([name for each in attributes for name in each.columns])

    def take(self, rows: pa.RecordBatch, words: Words | None) -> None:
        if rows["text"].nbytes > _MOST_BYTES_WHILE_STAGING:
            self._computations = {}
        if not self._computations:
            return
        rows = rows.select(self._columns)
        if words:
            rows = rows.append_column(
                WORDS, from_buffers(words.data, words.offsets[: len(rows) + 1], pa.large_binary())
            )
        for chunk in chunks(rows if rows["gate"].null_count == len(rows) else rows.filter(rows["gate"].is_null())):
            for computation in self._computations.values():
                computation.take(chunk)

    def stored(self, part: Part) -> list[tuple[str, Computed]]:
        return [(key, each.stored(part)) for key, each in self._computations.items()]


def write_values(lake: LakeFiles, table: pa.Table) -> Stored | None:
    return (
        lake.add("attributes/values", partial(pq.write_table, table, use_dictionary=["source"])) if len(table) else None
    )


class _Computation:
    """One attribute's way through a stage file. It ends at the first row that fails, or for which an input did."""

    def __init__(
        self, lake: LakeFiles, attribute: Attribute, recalled: Path | None = None, stops_at: int | None = None
    ) -> None:
        self._lake, self._attribute = lake, attribute
        self._batches: list[pa.RecordBatch] = []
        self._kind: Kind = None
        self._recalled, self._stops_at = recalled, stops_at
        self.cause: tuple[str, ...] = ()

    def take(self, chunk: Chunk) -> None:
        chunk = chunk if self._attribute.sees_erased_rows else chunk.unerased
        if self._stops_at is not None:
            chunk = Chunk(chunk.rows.slice(0, chunk.rows["ordinal"].to_numpy().searchsorted(self._stops_at)))
        if len(chunk.rows) and self._recalled:
            known = chunk.values_in(self._recalled)
            with suppress(KindsDiffer):  # working the values out names the row at which their type changes
                self._kind = merged(self._kind, kind_of(known["value"].type) if len(known) else None)
                self._batches.append(known)
                chunk = Chunk(chunk.rows.filter(pc.invert(pc.is_in(chunk.rows["ordinal"], known["ordinal"]))))
        if len(chunk.rows):
            self._compute(chunk)

    def _compute(self, chunk: Chunk) -> bool:
        """False if it fails. A chunk that does is halved, so that the row at fault is named whatever the batching."""
        kept = len(self._batches)
        try:
            batch = self._attribute.compute(self._lake, chunk)
            if self._attribute.name:
                self._kind = merged(self._kind, kind_of(batch["value"].type))
            self._batches.append(batch)
            return True
        except RowsFailed as error:
            cause = error.args
        except KindsDiffer as error:
            cause = (
                f"{self._attribute.title}: the type of its values changes {error}, on {chunk.row_range}",
                KINDS_ALLOWED,
            )
        half = len(chunk.rows) // 2
        if not half or all(self._compute(Chunk(rows)) for rows in (chunk.rows[:half], chunk.rows[half:])):
            del self._batches[kept:]
            self._stops_at, self.cause = chunk.rows["ordinal"][0].as_py(), cause
        return False

    def stored(self, part: Part) -> Computed:
        batches = self._batches
        if self._attribute.name:
            batches = [
                each.set_column(2, "value", conformed(each["value"], self._kind)) for each in batches if self._kind
            ]
        rows = pa.Table.from_batches(batches) if batches else None
        if rows is not None and self._recalled:
            rows = rows.sort_by("ordinal").filter(pc.field("ordinal") < (self._stops_at or part.end + 1))
        table = None if rows is None else write_values(self._lake, rows)
        return Computed(part.id, table, json.dumps(self._kind if table else None), self._stops_at)
