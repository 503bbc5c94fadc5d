"""`path` or `hub`: a table that was made elsewhere. The lake keeps only the values of its own rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.attributes.function import KINDS_ALLOWED
from mixlake.attributes.protocol import Attribute, Chunk, Context
from mixlake.attributes.python_values import array_of
from mixlake.catalog.keys import LOCATION_KEYS, table_key
from mixlake.catalog.kinds import Kind, KindsDiffer, kind_of, merged
from mixlake.catalog.views import stage_view, values_view
from mixlake.errors import SourceError, UsageError
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.locate import read_options
from mixlake.inputs.reading import require_columns
from mixlake.inputs.rows import number_in
from mixlake.inputs.tables import hashes_in, whole_rows
from mixlake.recipe.attributes import ByTable
from mixlake.recipe.fields import non_default
from mixlake.stage.columns import key_text
from mixlake.storage.files import temporary
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.workers.database import connect, run

_MOST_COUNTED = 10_000  # the different values that are counted to tell whether a column holds numbers or text
_CELLS = dict.fromkeys(("", "na", "n/a", "nan", "null", "none")) | {"true": True, "false": False}


@dataclass(frozen=True)
class ExternalTable(Attribute):
    entry: ByTable
    digest: str  # of its files
    files: Sequence[InputFile] | None  # None where they are out of reach
    joined: Path | None = None  # once prepared: the values of the rows that lack them, in order

    columns = ()

    @cached_property
    def decided_by(self) -> frozenset[str]:
        return frozenset([self.entry.on])

    @cached_property
    def key(self) -> str:
        settings = non_default(self.entry, (*LOCATION_KEYS, "name", "sources")) | {"column": self._column}
        return table_key("outside", 1, settings, self.digest)

    @property
    def why_missing(self) -> str:
        return f"the table of {self.title} has no value for that row's {self.entry.on}"

    @property
    def _column(self) -> str:
        return self.entry.column or self.name

    def check(self) -> None:
        if self.files is None:
            raise SourceError(
                f"{self.title}: its table is needed, and is out of reach", "name a recipe that leads to it"
            )
        if not self.files:
            raise UsageError(f"{self.title}: its files are empty", "write them again, or correct path")
        for file in self.files:
            for key, name in (("on", self.entry.on), ("column", self._column)):
                try:
                    require_columns(file, read_options(self.entry, 1 << 30), [(name,)], key)
                except UsageError as error:
                    raise UsageError(*self.entry.labelled(error.args)) from None

    def prepared(self, context: Context) -> "ExternalTable":
        self.check()
        spool, joined = LakeFiles(temporary(context.scratch)), temporary(context.scratch)
        with context.progress.step(f"join the table of {self.name}"):
            try:
                files, kind = self._spooled(spool, context, self._is_text(context))
            except KindsDiffer as error:
                raise UsageError(f"{self.title}: the type of {self._column} changes {error}", KINDS_ALLOWED) from None
            except (SourceError, UsageError) as error:
                raise type(error)(*self.entry.labelled(error.args)) from None
            if not files:
                raise UsageError(f"{self.title}: its table has no row", "write its files again, or correct path")
            with connect(context.resources, context.scratch) as db:
                db.execute(values_view("outside", spool, files, kind))
                db.execute(stage_view("staged", context.lake, context.parts))
                if conflict := run(db, "attributes/conflicts").fetchone():
                    subject, *values = conflict
                    raise UsageError(
                        f"{self.title}: its table has conflicting entries for the {self.entry.on} {subject}: "
                        + " and ".join(f"{value!r:.80}" for value in values),
                        f"leave one entry for each {self.entry.on}",
                    )
                run(db, "attributes/joined", on=self.entry.on, path=str(joined))
            spool.remove([file.path for file, _ in files])
        return replace(self, files=None, joined=joined)

    def _is_text(self, context: Context) -> bool:
        """Whether the column is text. Raises if most of its different values are numbers and some are not."""
        numbers, texts, odd = set[float](), set[str](), None
        options = read_options(self.entry, context.resources.memory)
        for _, file, rows in whole_rows(list(self.files or ()), options, [self.entry.on, self._column]):
            cells = rows.column(self._column)
            for number, value in zip(rows.numbers, map(cell_value, cells) if rows.untyped else cells, strict=True):
                if isinstance(value, str) and len(texts) < _MOST_COUNTED:
                    texts.add(value)
                    odd = odd or f'"{value:.60}" in row {number} of {file.name}'
                elif isinstance(value, int | float) and len(numbers) < _MOST_COUNTED - 1:
                    numbers.add(value)
        if 0 < len(texts) <= len(numbers):
            raise UsageError(
                f'the column "{self._column}" holds numbers, but {odd} is none',
                "mend that cell or leave it empty; for a column of text, save the table as JSON Lines or Parquet",
            )
        return bool(texts)

    def _spooled(self, spool: LakeFiles, context: Context, as_text: bool) -> tuple[list[tuple[Stored, Kind]], Kind]:
        """The table as Parquet files, each with the kind of its values, and the kind that holds them all."""

        def write(batches: Iterator[pa.RecordBatch], path: Path) -> None:
            first = next(batches)
            with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
                for batch in chain([first], batches):
                    writer.write_batch(batch)

        files, kind = [], None
        for type, alike in groupby(self._batches(context, as_text), lambda batch: batch["value"].type):
            kind = merged(kind, kind_of(type))
            files.append((spool.add("entries", partial(write, alike)), kind_of(type)))
        return list({file.path: (file, own) for file, own in files}.values()), kind

    def _batches(self, context: Context, as_text: bool) -> Iterator[pa.RecordBatch]:
        on, options = self.entry.on, read_options(self.entry, context.resources.memory)
        for _, file, rows in whole_rows(list(self.files or ()), options, [on, self._column]):
            if on == "hash":
                subjects = pa.array(hashes_in(rows, file), pa.uint64())
            else:
                subjects = pa.array(map(key_text, rows.column(on)), pa.string(), size=len(rows))
            cells = rows.column(self._column)
            values = array_of(list(map(cell_value, cells)) if rows.untyped and not as_text else cells)
            yield pa.record_batch({"subject": subjects, "value": values})

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        assert self.joined
        return chunk.values_in(self.joined)


def cell_value(text: str | None) -> Any:
    """What a cell of a CSV file spells."""
    if text is None or (spelt := text.strip().lower()) in _CELLS:
        return None if text is None else _CELLS[spelt]
    return text if (number := number_in(text)) is None else number
