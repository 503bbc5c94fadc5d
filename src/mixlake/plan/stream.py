"""Put the pools' documents in order, as the view `stream`.

DuckDB's sorts slow down once they spill. So the rows are dealt into slices that fit in memory, each a stretch of the
order, and every slice is sorted alone into a file.
"""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from mixlake.catalog.views import quoted
from mixlake.database import Connection, literal_path, run
from mixlake.plan.quotas import Quota
from mixlake.recipe.mixing import Mix

_BYTES_PER_SORTED_ROW = 400  # of DuckDB's memory, with room for slices that come out uneven
_MOST_SLICES = 1000


def make_stream(db: Connection, mix: Mix, phases: Sequence[Quota], folder: Path, memory: int) -> None:
    """The stream's files are written into `folder`, which must last as long as the view is read."""
    slice_rows = memory // _BYTES_PER_SORTED_ROW
    [(turns,)] = run(db, "plan/order", seed=mix.seed).fetchall()
    queue: list[Path] = []
    for _ in _slices(db, "turn", turns // slice_rows + 1, folder):
        queue.append(folder / f"queue-{len(queue)}")
        run(db, "plan/queue", path=str(queue[-1]))
    _view_over(db, "queue", queue)

    run(db, "plan/stream")
    stream: list[Path] = []
    for number, phase in enumerate(phases):
        [(offered,)] = run(db, "plan/phase", phase=number).fetchall()
        for _ in _slices(db, "offered", offered // slice_rows + 1, folder):
            stream.append(path := folder / f"stream-{len(stream)}")
            sizes = {"tokens": phase.tokens, "shard_tokens": mix.shard_tokens}
            run(db, "plan/place", phase=number, path=str(path), written=literal_path(path), **sizes)
        _view_over(db, "stream", stream)
    for path in queue:
        path.unlink()

    stream.append(folder / "held-out")
    run(db, "plan/held_out", val_tokens=mix.val_tokens, val_shard_tokens=mix.val_shard_tokens, path=str(stream[-1]))
    _view_over(db, "stream", stream)


def _slices(db: Connection, view: str, count: int, folder: Path) -> Iterator[None]:
    """Make the view `slice` each of about `count` slices of `view` in turn, by its column `progress`."""
    if count == 1:
        db.execute(f"CREATE OR REPLACE VIEW slice AS SELECT * EXCLUDE (progress) FROM {view}")
        yield
        return
    db.execute(f"CREATE OR REPLACE VIEW unsorted AS FROM {view}")
    run(db, "plan/slices", count=min(count, _MOST_SLICES), path=str(folder / "slices"))
    for own in sorted((folder / "slices").iterdir(), key=lambda path: int(path.name.partition("=")[2])):
        _view_over(db, "slice", list(own.iterdir()))
        yield
        shutil.rmtree(own)


def _view_over(db: Connection, name: str, files: Sequence[Path]) -> None:
    paths = ", ".join(quoted(literal_path(path)) for path in files)
    db.execute(f"CREATE OR REPLACE VIEW {name} AS FROM read_parquet([{paths}], hive_partitioning = false)")
