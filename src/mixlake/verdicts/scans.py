"""Scans of a stage file: for a benchmark, for an exclusion's `where`, for MinHash bands. Each is made once."""

import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.catalog import tables
from mixlake.catalog.model import Catalog, Part, Stored
from mixlake.catalog.parts import read_part
from mixlake.catalog.store import Writer, add_file, is_intact
from mixlake.errors import UsageError, first_line
from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Contamination, Recipe
from mixlake.runtime.files import digest_of
from mixlake.runtime.progress import Progress
from mixlake.runtime.workers import Workers
from mixlake.sources.expressions import columns_in, sandbox
from mixlake.text.minhash import band_width, bands_of
from mixlake.text.strings import buffers
from mixlake.text.words import Words, shingles_of, words_of
from mixlake.verdicts.patterns import Patterns

_SLICE_BYTES = 1 << 21  # with less, threads spend their time handing over the interpreter's lock
_SLICE_ROWS = 4096


class Slice:
    """Some rows that passed the gates. The scans share their words."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows

    @cached_property
    def words(self) -> Words:
        return words_of(self.rows["text"])


@dataclass(frozen=True)
class BenchmarkScan:
    name: str
    items: Stored
    settings: Contamination
    stem: ClassVar = "contamination/scan"
    columns: ClassVar = ("text",)

    @property
    def key(self) -> str:
        return digest_of("benchmark", self.name, self.items.sha256, table_of(self.settings))[:16]

    def run(self, lake: Path, chunk: Slice) -> pa.RecordBatch:
        documents, items, matches, evidence = load_patterns(lake, self.items, self.settings).find(chunk.words)
        found = chunk.rows.select(["source", "ordinal"]).take(documents).columns
        return pa.record_batch([*found, [self.name] * len(items), items, matches, evidence], tables.CONTAMINATION)


@dataclass(frozen=True)
class WhereScan:
    name: str
    where: str
    stem: ClassVar = "verdicts/caught"

    @property
    def columns(self) -> list[str]:
        return [name for name in tables.stage_schema().names if re.search(rf"\b{name}\b", self.where, re.IGNORECASE)]

    @property
    def key(self) -> str:
        return digest_of("where", self.name, self.where)[:16]

    def run(self, lake: Path, chunk: Slice) -> pa.RecordBatch:
        caught = caught_by(self.where, chunk.rows)
        columns = [*(column.combine_chunks() for column in caught.columns), [self.name] * len(caught)]
        return pa.record_batch(columns, tables.CAUGHT)


@dataclass(frozen=True)
class SketchScan:
    width: int
    stem: ClassVar = "verdicts/sketch"
    columns: ClassVar = ("text",)

    @property
    def key(self) -> str:
        return digest_of("sketch", self.width)[:16]

    def run(self, lake: Path, chunk: Slice) -> pa.RecordBatch:
        bands = bands_of(*shingles_of(chunk.words), self.width)
        lists = pa.ListArray.from_arrays(np.arange(0, bands.size + 1, bands.shape[1], dtype=np.int32), bands.ravel())
        return pa.record_batch([chunk.rows["source"], chunk.rows["ordinal"], lists], tables.SKETCHES)


Scan = BenchmarkScan | WhereScan | SketchScan


def scans_for(recipe: Recipe, catalog: Catalog) -> list[Scan]:
    return [
        *(
            BenchmarkScan(each.name, catalog.benchmarks[each.name].table, recipe.contamination)
            for each in recipe.benchmarks
        ),
        *(WhereScan(each.name, each.where) for each in recipe.excludes if each.where),
        *([SketchScan(band_width(recipe.dedup.near))] if recipe.dedup.near else []),
    ]


_patterns: dict[tuple[str, Contamination], Patterns] = {}
_patterns_lock = threading.Lock()


def load_patterns(lake: Path, items: Stored, settings: Contamination) -> Patterns:
    """A benchmark's patterns, worked out once in each process."""
    with _patterns_lock:
        if (items.sha256, settings) not in _patterns:
            _patterns[items.sha256, settings] = Patterns.of(pq.ParquetFile(lake / items.path).read(), settings)
        return _patterns[items.sha256, settings]


def caught_by(where: str, rows: pa.RecordBatch) -> pa.Table:
    """The source and ordinal of the stage rows for which `where` is true or fails, and whether it failed."""
    import duckdb

    columns_in(where, "where")
    connection = sandbox()
    connection.register("stage", rows)
    tested = f"TRY(({where}\n) IS true)"
    try:
        return connection.sql(
            f"WITH tested AS (SELECT source, ordinal, {tested} AS caught FROM stage) "
            "SELECT source, ordinal, caught IS NULL AS failed FROM tested WHERE caught IS NOT false"
        ).to_arrow_table()
    except duckdb.Error as error:
        columns = ", ".join(tables.stage_schema().names[:-2])
        raise UsageError(f"where cannot be evaluated: {first_line(error)}", where, f"columns: {columns}") from None
    finally:
        connection.unregister("stage")


def slices(rows: pa.RecordBatch) -> Iterator[Slice]:
    ends = buffers(rows["text"])[1][1:] if "text" in rows.schema.names else np.zeros(len(rows), np.int64)
    blocks = ends // _SLICE_BYTES + np.arange(len(rows)) // _SLICE_ROWS
    starts = np.flatnonzero(np.diff(blocks, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
        yield Slice(rows.slice(start, end - start))


def scan_part(lake: Path, task: tuple[str, Sequence[Scan]]) -> list[Stored | None]:
    """The scanning task: one stage file in, a file out for each scan that found something."""
    path, scans = task
    columns = list(dict.fromkeys(["source", "ordinal", "gate", *(name for scan in scans for name in scan.columns)]))
    found: list[list[pa.RecordBatch]] = [[] for _ in scans]
    for rows in read_part(lake, path, columns):
        passed = rows if rows["gate"].null_count == len(rows) else rows.filter(rows["gate"].is_null())
        for chunk in slices(passed):
            for scan, batches in zip(scans, found, strict=True):
                batches.append(scan.run(lake, chunk))
    return [
        add_file(lake, scan.stem, partial(pq.write_table, pa.Table.from_batches(batches), use_dictionary=["source"]))
        if any(map(len, batches))
        else None
        for scan, batches in zip(scans, found, strict=True)
    ]


def scan_parts(
    writer: Writer, parts: Sequence[Part], scans: Sequence[Scan], workers: Workers, progress: Progress
) -> None:
    """Make the scans that the parts lack."""
    keys = [scan.key for scan in scans]

    def has(part: Part, key: str) -> bool:
        return key in part.scans and ((stored := part.scans[key]) is None or is_intact(writer.lake, stored))

    lacking = {part.path: [scan for scan, key in zip(scans, keys, strict=True) if not has(part, key)] for part in parts}
    by_path = {part.path: part for part in parts if lacking[part.path]}
    if not by_path:
        return
    size = sum(part.text_bytes for part in by_path.values())
    tasks = [(path, lacking[path]) for path in by_path]
    with progress.step("scan", size, "B") as meter:
        # The kernels spend little time in the interpreter, so threads serve until there is much text or many cores.
        for (path, made), files in workers.each(partial(scan_part, writer.lake), tasks, size * workers.count // 256):
            by_path[path].scans.update({scan.key: file for scan, file in zip(made, files, strict=True)})
            meter.advance(by_path[path].text_bytes)
            writer.checkpoint()
    writer.commit()
