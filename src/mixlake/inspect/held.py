"""What the explorer reads of a snapshot that SQL on its views cannot give, or cannot give quickly."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog.model import Part
from mixlake.catalog.parts import read_part
from mixlake.catalog.schemas import IDENTITIES
from mixlake.catalog.snapshots import Tables
from mixlake.inspect.distributions import Field, fields_of
from mixlake.inspect.excerpts import Excerpt, excerpt, phrase_patterns
from mixlake.inspect.fates import Fate, Identity, fates_of
from mixlake.inspect.query import script_for
from mixlake.inspect.report.figures import Figures, gather
from mixlake.inspect.staged_rows import RowGroup, StagedRows
from mixlake.storage.digests import digest_of
from mixlake.storage.lake_files import Stored
from mixlake.workers.database import Connection
from mixlake.workers.resources import Resources

_MOST_THREADS = 8  # each holds a row group of text


class Preview(TypedDict):
    excerpt: Excerpt
    key: str | None
    erased: bool


class Searched(NamedTuple):
    """One step of a search."""

    found: pa.Table  # sources and ordinals, read-ahead included
    files: int  # the stage files searched so far
    share: float  # of the text, searched so far


class HeldSnapshot:
    """A snapshot whose files stay in place until the block of `Snapshot._hold` ends."""

    def __init__(self, tables: Tables, resources: Resources, stale: Callable[[], list[str]]) -> None:
        self._tables, self._resources = tables, resources
        self.stale = stale  # tells why the mix is behind its recipe
        self._threads = min(resources.processes, _MOST_THREADS)
        self.id = tables.snapshot.id  # empty for a run under way
        self.mix = tables.mix
        self.recipe = tables.recipe
        self.sources = list(tables.parts)
        self.has_plan = tables.snapshot.plan is not None

    @cached_property
    def fields(self) -> list[Field]:
        return fields_of(self._tables)

    @cached_property
    def files(self) -> list[Stored]:
        """All that the views read."""
        values = [file for each in self._tables.values.values() for file, _ in each.files()]
        return [*self._tables.all_parts, *self._tables.snapshot.small_files(), *values]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the files. Unlike the id, it changes when rows are erased."""
        return digest_of([self.id, *(file.path for file in self.files)])[:16]

    def paths(self) -> list[str]:
        return [str(self._tables.lake.local(file).absolute()) for file in self.files]

    def views(self, before: "HeldSnapshot | None" = None) -> str:
        return script_for(self._tables, before._tables if before else None)

    def stretches(self, rows: int) -> Iterator[tuple[str, int, int]]:
        """The stage in runs of whole files that have about this many rows: a source, a first and a last ordinal."""
        for source, parts in self._tables.parts.items():
            first = count = 0
            for part in parts:
                count += part.rows
                if count >= rows or part is parts[-1]:
                    yield source, first, part.end
                    first, count = part.end + 1, 0

    def figures(self) -> Figures:
        return gather(self._tables, self._resources)

    def fate(self, db: Connection, identity: Identity) -> Fate | None:
        """What `why` gives for a row, or None if it has no verdict. `db` must have the views."""
        return next(iter(fates_of(self._tables, db, [identity])), None)

    def stored(self, identity: Identity) -> dict[str, Any]:
        """The `text`, `meta` and `gate` of a row that has a verdict."""
        return StagedRows(self._tables).get(*identity, ["text", "meta", "gate"]) or {}

    def previews(self, identities: Sequence[Identity], phrase: str | None = None) -> dict[Identity, Preview]:
        """The start of each row's text, or the stretch around `phrase`. Only the rows' row groups are read."""
        stage, sought = StagedRows(self._tables), phrase_patterns(phrase)[1] if phrase else None

        def preview(row: dict[str, Any]) -> Preview:
            match = sought.search(row["text"] or "") if sought else None
            shown = excerpt(row["text"] or "", [match.span()] if match else [])
            return Preview(excerpt=shown, key=row["key"] and row["key"][:200], erased=row["text_hash"] is None)

        def read(group: RowGroup) -> list[tuple[Identity, Preview]]:
            return [(identity, preview(row)) for identity, row in stage.read(group, ["text", "key", "text_hash"])]

        with ThreadPoolExecutor(self._threads) as pool:
            return dict(each for found in pool.map(read, stage.by_row_group(identities)) for each in found)

    def search(self, phrase: str, source: str | None, start: int) -> Generator[Searched, None, None]:
        """Look for a phrase in a few stage files at a time, from the file `start` on, in the order of a list."""
        pattern = phrase_patterns(phrase)[0]
        parts = [part for name in sorted(self.sources) if source in (None, name) for part in self._tables.parts[name]]
        total, done = (sum(part.text_bytes for part in some) for some in (parts, parts[:start]))

        def holding(part: Part) -> list[pa.RecordBatch]:
            return [
                rows.select(IDENTITIES.names).filter(pc.match_substring_regex(rows["text"], pattern, ignore_case=True))
                for rows in read_part(self._tables.lake, part, [*IDENTITIES.names, "text"])
            ]

        with ThreadPoolExecutor(self._threads) as pool:
            for first in range(start, len(parts), self._threads):
                step = parts[first : first + self._threads]
                found = pa.Table.from_batches([rows for each in pool.map(holding, step) for rows in each], IDENTITIES)
                done += sum(part.text_bytes for part in step)
                yield Searched(found, first + len(step), done / (total or 1))
