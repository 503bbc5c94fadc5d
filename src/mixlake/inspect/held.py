"""What the explorer reads of a snapshot that SQL on its views cannot give, or cannot give quickly."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog.model import FILE_STRIDE, Part
from mixlake.catalog.parts import read_part
from mixlake.catalog.recipes import recipe_file, recorded_overrides
from mixlake.catalog.schemas import IDENTITIES
from mixlake.catalog.snapshots import Tables
from mixlake.errors import UsageError
from mixlake.inspect.distributions import Field, fields_of
from mixlake.inspect.excerpts import Excerpt, excerpt
from mixlake.inspect.fates import Fate, Identity, fates_of
from mixlake.inspect.gate_rules import GATE_COLUMNS, broken_rule
from mixlake.inspect.original import Original, original_of
from mixlake.inspect.phrases import phrase_patterns
from mixlake.inspect.query import script_for
from mixlake.inspect.report.figures import Figures, gather
from mixlake.inspect.staged_rows import RowGroup, StagedRows
from mixlake.inspect.text_ends import cut_at, piece_ends
from mixlake.inspect.weighty_words import WeightyWords, weighty_words
from mixlake.recipe.overrides import Overrides
from mixlake.storage.digests import digest_of
from mixlake.storage.lake_files import Stored
from mixlake.workers.database import Connection, run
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
        return self._tables.files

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

    def weighty_words(self, attribute: str) -> WeightyWords | None:
        return weighty_words(self._tables, attribute)

    def fate(self, db: Connection, identity: Identity) -> Fate | None:
        """What `why` gives for a row, or None if it has no verdict. `db` must have the views."""
        return next(iter(fates_of(self._tables, db, [identity])), None)

    def stored(self, identity: Identity) -> dict[str, Any]:
        """Of a row that has a verdict: its `text` and `meta`, the `rule` of its gate, its `piece_ends` and `cut_at`.

        `loss` has the spans of a chat's text that have loss.
        """
        columns = [*GATE_COLUMNS, "text", "meta", "truncated", "piece_chars", "loss_chars"]
        row = StagedRows(self._tables).get(*identity, columns)
        assert row is not None
        source = next(each for each in self.recipe.sources if each.name == identity[0])
        is_stored = row["text"] and not row["gate"]
        edges = (is_stored and source.loss_on != "all" and row["loss_chars"]) or []
        return {
            "loss": list(zip(edges[::2], edges[1::2], strict=True)),
            "text": row["text"],
            "meta": row["meta"],
            "rule": broken_rule(source, row),
            "piece_ends": piece_ends(row["piece_chars"]) if is_stored else [],
            "cut_at": cut_at(self._tables, *identity, row["text"]) if is_stored and row["truncated"] else None,
        }

    def original(self, identity: Identity) -> Original:
        return original_of(self._tables, *identity, self._resources.memory)

    def _inputs(self, source: str) -> list[str]:
        """A short digest of the content of each input file."""
        files = self._tables.snapshot.stages[source].files.read(self._tables.lake)
        return [digest_of(file.content)[:16] for file in files]

    def input_of(self, identity: Identity) -> str:
        """What the row's input file is known by, in any snapshot and under any name."""
        return self._inputs(identity[0])[identity[1] // FILE_STRIDE]

    def same_row(self, db: Connection, then: Identity, content: str, hash: str | None) -> Identity | None:
        """The row that another snapshot had as `then`: that of the same input file, or else one with the same text."""
        places = [
            f"{source}:{index * FILE_STRIDE + then[1] % FILE_STRIDE}"
            for source in self.sources
            for index, each in enumerate(self._inputs(source))
            if each == content
        ]
        return run(db, "explore/same_row", places=places, source=then[0], ordinal=then[1], hash=hash).fetchone()

    def built_from(self, mix: str) -> tuple[Path | None, Overrides]:
        """The recipe's file, if that is anywhere, and the flags that edited it."""
        named = self._tables.catalog.mixes.get(mix)
        record, file = named.recipe if named else self._tables.snapshot.recipe, None
        with suppress(UsageError):  # the file is in mid-edit
            file = recipe_file(record, self._tables.lake.folder)
        return file, recorded_overrides(record)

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
