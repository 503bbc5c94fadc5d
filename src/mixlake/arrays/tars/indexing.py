"""Index every TAR of a spec, and write the index, the tiers' arrays and the manifest."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.arrays.npz import FORMAT_VERSION
from mixlake.arrays.output import arrays_folder
from mixlake.arrays.tars.sidecars import Sidecar, carried_schema, find_sidecars, locate, read_rows
from mixlake.arrays.tars.spec import TarSpec
from mixlake.arrays.tars.statistics import Moments, draw_validation
from mixlake.arrays.tars.tier_arrays import write_tier
from mixlake.errors import SourceError
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.workers.database import connect, literal_path, run
from mixlake.workers.resources import Resources

INDEX = "index.parquet"


class IndexManifest(TypedDict):
    """What an index's manifest.json holds. The arrays `path`, `source` and `cell` are positions in its lists."""

    format: str
    format_version: int
    data_root: str
    paths: list[str]
    tar_bytes: list[int]
    sources: list[str]
    cells: list[str]
    seed: int
    heldout: str
    stats_tier: str
    targets: list[str]
    mean: list[float]
    std: list[float]
    rows: dict[str, int]  # of each npz file


def index_tars(
    spec: TarSpec, out: Path, resources: Resources, progress: Progress, overwrite: bool = False
) -> IndexManifest:
    """Write everything below `out`, and return what `manifest.json` holds."""
    sidecars = find_sidecars(spec, out / INDEX)
    carried = carried_schema(sidecars, spec)
    # These need no TAR, so an error in them shows before the long part.
    moments = Moments(spec)
    for sidecar in (sidecar for sidecar in sidecars if sidecar.tier == spec.stats_tier):
        moments.add(read_rows(sidecar, spec, carried))
    mean, std = moments.result()
    in_val = _validation(sidecars, spec, carried, progress)

    def scan(sidecar: Sidecar) -> pa.Table:
        rows = read_rows(sidecar, spec, carried)
        places = locate(sidecar, rows["uid"].to_pylist(), spec)
        sidecar.file.check_unchanged()
        columns = {"tier": pa.repeat(sidecar.tier, len(rows)), "val": in_val.get(sidecar, np.zeros(len(rows), bool))}
        columns |= {"path": pa.repeat(sidecar.tar, len(rows)), "offset": places[:, 0], "size": places[:, 1]}
        return pa.table(columns | {name: rows[name] for name in rows.column_names})

    with arrays_folder(out, "manifest.json", overwrite) as output:
        draft = output.draft()
        with progress.step("reading headers", len(sidecars), "TARs") as meter:
            index = _write_index(draft, _in_order(scan, sidecars, resources.workers), meter.advance)
        _refuse_repeats(draft, spec, resources)
        rows = {}
        with pq.ParquetFile(draft) as parquet, progress.step("writing arrays", len(spec.tiers), "tiers") as meter:
            labels = {"path": [sidecar.tar for sidecar in sidecars], "cell": index.cells(), "source": index.sources()}
            for tier in spec.tiers:
                if tier not in index.groups:
                    raise SourceError(f'the tier "{tier}" has no row', "correct its glob, or remove it from [tiers]")
                name, arrays = "val" if tier == spec.heldout else tier, output.draft()
                rows[name] = write_tier(arrays, parquet, index.groups[tier], tier == spec.heldout, labels, spec)
                output.add(f"{name}.npz", arrays)
                meter.advance()
        output.add(INDEX, draft)
        manifest: IndexManifest = {
            "format": "mixlake-tar-index",
            "format_version": FORMAT_VERSION,
            "data_root": _data_root(spec, out),
            "paths": labels["path"],
            "tar_bytes": [sidecar.tar_bytes for sidecar in sidecars],
            "sources": labels["source"],
            "cells": labels["cell"],
            "seed": spec.seed,
            "heldout": spec.heldout,
            "stats_tier": spec.stats_tier,
            "targets": list(spec.targets),
            "mean": mean,
            "std": std,
            "rows": rows,
        }
        output.commit(manifest)
    if absent := sorted(set(index.cells()) - index.val_cells):
        progress.warn(
            f'validation lacks {counted(len(absent), "cell")} with no row in "{spec.heldout}": {", ".join(absent[:5])}'
        )
    return manifest


def _validation(
    sidecars: list[Sidecar], spec: TarSpec, carried: pa.Schema, progress: Progress
) -> dict[Sidecar, np.ndarray]:
    """For each held-out sidecar, which of its rows are in the validation set."""
    tables = {each: read_rows(each, spec, carried) for each in sidecars if each.tier == spec.heldout}
    chosen = draw_validation(pa.concat_tables(tables.values()), spec, progress)
    return dict(zip(tables, np.split(chosen, np.cumsum([len(rows) for rows in tables.values()])[:-1]), strict=True))


def _in_order(scan: Callable[[Sidecar], pa.Table], sidecars: list[Sidecar], workers: int) -> Iterator[pa.Table]:
    """Scan the sidecars on threads, since the work mostly waits for seeks. Only a few results are held at a time."""
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[pa.Table]] = deque()
    try:
        for sidecar in sidecars:
            running.append(pool.submit(scan, sidecar))
            if len(running) >= 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Contents:
    """What the index file holds, noted while it is written."""

    def __init__(self) -> None:
        self.groups: dict[str, list[int]] = {}  # each tier's row groups
        self.val_cells: set[str] = set()
        self._cells: set[str] = set()
        self._sources: set[str] = set()

    def add(self, table: pa.Table, group: int) -> None:
        self.groups.setdefault(table["tier"][0].as_py(), []).append(group)
        self.val_cells.update(table["cell"].filter(table["val"]).unique().to_pylist())
        self._cells.update(table["cell"].unique().to_pylist())
        self._sources.update(table["source"].unique().to_pylist())

    def cells(self) -> list[str]:
        return sorted(self._cells)

    def sources(self) -> list[str]:
        return sorted(self._sources)


def _write_index(path: Path, tables: Iterator[pa.Table], advance: Callable[[], None]) -> _Contents:
    contents, first, group = _Contents(), next(tables), 0
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            if len(table):
                writer.write_table(table, row_group_size=len(table))
                contents.add(table, group)
                group += 1
            advance()
    return contents


def _refuse_repeats(index: Path, spec: TarSpec, resources: Resources) -> None:
    with connect(resources) as database:
        found = run(database, "tars/first_repeat", index=literal_path(index), heldout=spec.heldout).fetchall()
    if not found:
        return
    (uid, tier, _, total), tiers = found[0], {row[1] for row in found}
    problem = "is held out and also in training" if tier == spec.heldout and len(tiers) > 1 else "is repeated"
    raise SourceError(
        f'the uid "{uid}" {problem}: in ' + " and in ".join(f'{row[2]} (tier "{row[1]}")' for row in found[:3]),
        f"it is one of {total:,} uids that occur more than once" if total > 1 else "",
        "keep each uid in one place, and each sidecar in one tier",
    )


def _data_root(spec: TarSpec, out: Path) -> str:
    """Relative to `out` unless the spec's own is absolute, so that a project's folder can be moved whole."""
    given = Path(spec.data_root).expanduser()
    return str(given) if given.is_absolute() else os.path.relpath(spec.tar_folder.resolve(), out.resolve())
