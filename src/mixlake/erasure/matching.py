"""The rows that a list names, and their twins. Both are attributes, so each stage file is searched once."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather as feather

from mixlake.attributes.protocol import Attribute, Chunk, Context
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.catalog.model import ListCopy, Part
from mixlake.catalog.parts import read_part, read_table
from mixlake.catalog.snapshots import Tables
from mixlake.erasure import prints
from mixlake.erasure.prints import Finder, entry_prints, fingerprints_of, scoped_prints
from mixlake.recipe.model import Exclude
from mixlake.storage.arrays import mapped
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.words import scramble

Prints = Callable[[], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Listed(Attribute):
    """The rows that some entries name, whatever their gate, each with its fingerprint."""

    list_name: str
    digest: str  # of the entries
    load: Prints | None  # gives their prints; only the coordinator has it
    takes_twins: bool
    has_domains: bool
    only_erased: bool = False  # whether the entries erase, so that a stage file with no erased row has none of theirs
    finder: Finder | None = None  # once prepared

    columns: ClassVar = prints.COLUMNS
    sees_erased_rows: ClassVar = True
    sees_gated_rows = True

    @classmethod
    def of(cls, lake: LakeFiles, exclude: Exclude, copy: ListCopy) -> "Listed":
        return cls(
            list_name=exclude.name,
            digest=copy.table.sha256,
            load=lambda: scoped_prints(prints_of(lake, copy), exclude.sources)[0],
            takes_twins=exclude.takes_twins,
            has_domains=copy.of_domains,
            sources=exclude.sources,
        )

    @cached_property
    def key(self) -> str:
        return table_key("listed", 1, {"twins": self.takes_twins, "sources": self.sources}, self.list_name, self.digest)

    def applies_to(self, source: str, part: Part) -> bool:
        return super().applies_to(source, part) and (part.erased > 0 or not self.only_erased)

    def prepared(self, context: Context) -> "Listed":
        return self.ready(context.scratch)

    def ready(self, scratch: Path) -> "Listed":
        assert self.load
        entries = np.unique(self.load())  # so a mark's number is its place among the finder's prints
        return replace(self, load=None, finder=Finder.of(pa.table({"entry": entries}), scratch, self.has_domains))

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        assert self.finder
        indexes, marks = self.finder.named(chunk.rows)
        rows, entries = chunk.rows.take(indexes), mapped(self.finder.folder / "prints", np.uint64)[marks]
        nothing = [pa.nulls(len(rows), kind) for kind in schemas.FINGERPRINT.values()]
        columns = [*chunk.identities(indexes), pa.repeat(self.list_name, len(rows)), entries]
        return pa.record_batch([*columns, *(fingerprints_of(rows) if self.takes_twins else nothing)], schemas.LISTED)


@dataclass(frozen=True, kw_only=True)
class Twins(Attribute):
    """The rows that have a listed row's hash or URL, or nearly its text."""

    list_name: str
    # Rows of `LISTED`. One that is known only from a tombstone has no source or ordinal.
    listed: pa.Table | None = field(compare=False)
    finder: Finder | None = None  # once prepared, in place of `listed`

    columns: ClassVar = prints.COLUMNS
    sees_erased_rows: ClassVar = True

    @cached_property
    def key(self) -> str:
        assert self.listed is not None
        places = pc.binary_join_element_wise(self.listed["source"], self.listed["ordinal"].cast(pa.string()), ":")
        content = hashlib.sha256(identities(self.listed).data)
        content.update(" ".join(places.fill_null("").to_pylist()).encode())
        return table_key("twins", 1, {}, self.list_name, content.hexdigest())

    def prepared(self, context: Context) -> "Twins":
        return self.ready(context.scratch)

    def ready(self, scratch: Path) -> "Twins":
        assert self.listed is not None
        finder = Finder.of(self.listed.select(list(schemas.FINGERPRINT)), scratch)
        feather.write_feather(self.listed.select(schemas.IDENTITIES.names), finder.folder / "listed", "uncompressed")
        return replace(self, listed=None, finder=finder)

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        assert self.finder
        marks = self.finder.covering(chunk.rows)
        indexes = np.flatnonzero(marks >= 0)
        listed = feather.read_table(self.finder.folder / "listed", memory_map=True).take(marks[indexes])
        columns = [*chunk.identities(indexes), pa.repeat(self.list_name, len(indexes))]
        return pa.record_batch([*columns, *(each.combine_chunks() for each in listed.columns)], schemas.TWINS)


def prints_of(lake: LakeFiles, copy: ListCopy) -> pa.Table:
    """The table `PRINTS` for a list's entries."""
    if copy.prints and lake.is_intact(copy.prints):
        return read_table(lake, copy.prints)
    return entry_prints(read_table(lake, copy.table))


def identities(fingerprints: pa.Table) -> np.ndarray:
    """For each fingerprint, a number that tells it from others. Its signature follows from its hash."""
    mixed = np.zeros(len(fingerprints), np.uint64)
    for name in ("hash", "unedited_hash", "url"):
        mixed = scramble(mixed ^ fingerprints[name].fill_null(0).to_numpy())
    return mixed


def rows_in(lake: LakeFiles, part: Part, *more: str) -> Iterator[pa.RecordBatch]:
    """A stage file's rows, with the columns that recognise them."""
    return read_part(lake, part, [*prints.COLUMNS, *more])


def found_in(lake: LakeFiles, attribute: Listed | Twins, span: tuple[Part, int]) -> pa.Table:
    """What a prepared attribute finds in a stage file up to an ordinal, for a caller that does not keep it."""
    part, last = span
    batches = (attribute.compute(lake, Chunk(rows)) for rows in rows_in(lake, part))
    found = pa.Table.from_batches(batches, schemas.LISTED if isinstance(attribute, Listed) else schemas.TWINS)
    return found.filter(pc.less_equal(found["ordinal"], last))


def judged_spans(tables: Tables) -> Iterator[tuple[str, tuple[Part, int]]]:
    """For each of a snapshot's stage files: its source, and the file with the last ordinal that has a verdict."""
    for each in tables.snapshot.verdicts:
        yield from ((each.source, (part, min(part.end, each.last_ordinal))) for part in tables.parts[each.source])


def twins_of(exclude: Exclude, listed: pa.Table, buried: pa.Table) -> Twins | None:
    """What finds the twins of the rows `listed`, and of those that the list's tombstones `buried` stand for."""
    known = pa.concat_tables([listed if exclude.takes_twins else listed[:0], buried], promote_options="default")
    known = known.take(np.sort(np.unique(identities(known), return_index=True)[1]))
    # What is erased is gone from every source.
    sources = None if exclude.erase else exclude.sources
    return Twins(list_name=exclude.name, listed=known, sources=sources) if len(known) else None
