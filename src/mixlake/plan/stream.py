"""Put the pools' documents in order, as the view `stream`.

DuckDB's sorts slow down once they spill. So the rows are partitioned into slices that fit in memory, each a stretch
of the order, and every slice is sorted alone into a file.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from mixlake.catalog.views import quoted
from mixlake.plan.quotas import PhaseQuota
from mixlake.recipe.mixing import Mix
from mixlake.workers.database import Connection, literal_path, run

_BYTES_PER_SORTED_ROW = 400  # of DuckDB's memory, with room for slices that come out uneven


def make_stream(db: Connection, mix: Mix, phases: Sequence[PhaseQuota], folder: Path, memory: int) -> None:
    """The stream's files are written into `folder`, which must last as long as the view is read."""
    slice_rows = memory // _BYTES_PER_SORTED_ROW
    [(turns,)] = run(db, "plan/order", seed=mix.seed).fetchall()
    queue: list[Path] = []
    for _ in _slices(db, "turn", turns, slice_rows, folder):
        queue.append(folder / f"queue-{len(queue)}")
        run(db, "plan/queue", path=str(queue[-1]))
    _view_over(db, "queue", queue)

    run(db, "plan/stream")
    stream: list[Path] = []
    for number, phase in enumerate(phases):
        [(offered,)] = run(db, "plan/phase", phase=number).fetchall()
        for _ in _slices(db, "offered", offered, slice_rows, folder):
            stream.append(path := folder / f"stream-{len(stream)}")
            sizes = {"tokens": phase.tokens, "shard_tokens": mix.shard_tokens}
            run(db, "plan/place", phase=number, path=str(path), written=literal_path(path), **sizes)
        _view_over(db, "stream", stream)
    for path in queue:
        path.unlink()

    stream.append(folder / "held-out")
    run(db, "plan/held_out", val_tokens=mix.val_tokens, val_shard_tokens=mix.val_shard_tokens, path=str(stream[-1]))
    _view_over(db, "stream", stream)


def _slices(db: Connection, view: str, rows: int, slice_rows: int, folder: Path) -> Iterator[None]:
    """Make the view `slice` each slice of `view` in turn: a stretch of `progress`, which runs from 0 to about 1."""
    if rows <= slice_rows:
        db.execute(f"CREATE OR REPLACE TEMPORARY VIEW slice AS FROM {view}")
        yield
        return
    db.execute("DROP VIEW IF EXISTS slice")
    count = rows // slice_rows + 1
    paths = [folder / f"slice-{number}" for number in range(count)]
    number = f"least(floor(progress * {count}), {count - 1})::INTEGER"
    numbered = f"SELECT *, {number} AS slice FROM {view}"
    db.execute("SET preserve_insertion_order = false")
    _partition(db.sql(numbered).to_arrow_reader(slice_rows // 4 + 1), paths)
    db.execute("SET preserve_insertion_order = true")
    for path in paths:
        with pa.memory_map(str(path)) as file:
            db.register("slice", pa.ipc.open_stream(file).read_all())
            yield
            db.unregister("slice")
        path.unlink()


def _partition(batches: pa.RecordBatchReader, paths: Sequence[Path]) -> None:
    """Append each row to the Arrow stream that its last column numbers. DuckDB's own PARTITION_BY sorts, and spills."""
    for path in paths:
        path.write_bytes(batches.schema.remove(len(batches.schema) - 1).serialize())
    for batch in batches:
        numbers = batch["slice"].to_numpy().astype(np.min_scalar_type(len(paths)))  # small ones sort in linear time
        rows, start = batch.drop_columns("slice").take(np.argsort(numbers, kind="stable")), 0
        for path, count in zip(paths, np.bincount(numbers).tolist(), strict=False):
            with open(path, "ab") as file:
                file.write(rows.slice(start, count).serialize())
            start += count


def _view_over(db: Connection, name: str, files: Sequence[Path]) -> None:
    paths = ", ".join(quoted(literal_path(path)) for path in files)
    db.execute(f"CREATE OR REPLACE VIEW {name} AS FROM read_parquet([{paths}], hive_partitioning = false)")
