"""Time `mixlake plan` (verdicts and plan) on synthetic stage rows that have only the narrow columns."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
from harness import MIXLAKE, report, timed, workspace, write_lines, write_recipe
from msgspec.structs import asdict, replace

from mixlake import Lake
from mixlake.catalog.model import FILE_STRIDE, Part, Parts
from mixlake.catalog.transaction import transaction
from mixlake.storage.lake_files import LakeFiles
from mixlake.workers.resources import usable_cores

SOURCES = 4
PART_ROWS = 1_000_000
# One row in 20 is gated, one in 20 repeats a text (often another source's), and one in 100 repeats a key.
ROWS = """
COPY (
    SELECT
        $source AS source, n + 1 AS ordinal,
        hash(CASE WHEN n % 20 = 7 THEN hash(n, $rank) % ($each * 4) ELSE n + $rank * $each END::BIGINT) AS hash,
        'https://example.org/' || $rank || '/' || (n - (n % 100 = 99)::INTEGER) AS key,
        hash AS split_hash, hash AS text_hash, (100 + hash % 1800)::INTEGER AS n_tokens, 4000::BIGINT AS n_chars,
        false AS truncated, 0::BIGINT AS cut_chars, CASE WHEN n % 20 = 3 THEN 'too_short' END AS gate,
        NULL::VARCHAR AS gate_detail, NULL::USMALLINT[] AS tokens, NULL::VARCHAR AS text, NULL::VARCHAR AS file,
        ordinal AS row, NULL::DOUBLE AS score, NULL::VARCHAR AS meta, hash AS token_hash
    FROM range($start, $end) AS numbers(n)
) TO $path (FORMAT parquet, USE_TMP_FILE false, DICTIONARY_SIZE_LIMIT 256)
"""


def write_rows(values: dict[str, object], path: Path) -> None:
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(ROWS, values | {"path": str(path)}).fetchall()


def synthetic_part(lake: LakeFiles, rank: int, each: int, start: int) -> Part:
    end = min(start + PART_ROWS, each)
    values = {"source": f"s{rank}", "rank": rank, "each": each, "start": start, "end": end}
    stored = lake.trust(lake.add(f"parts/s{rank}/part-{start}", partial(write_rows, values)))
    return Part(**asdict(stored), end=end, rows=end - start, tokens=1, text_bytes=0, extra_columns=("token_hash",))


def synthetic_lake(folder: Path, rows: int) -> None:
    """Stage one real row for each source, then put made-up stage files in its place."""
    write_lines(folder / "one.jsonl", ["word " * 100])
    sources = [{"name": f"s{rank}", "path": "one.jsonl", "weight": 1} for rank in range(SOURCES)]
    Lake(folder / "lake", progress=lambda _: None).stage(write_recipe(folder / "recipe.toml", sources))
    each = rows // SOURCES
    with transaction(LakeFiles(folder / "lake")) as change, ThreadPoolExecutor(usable_cores()) as pool:
        [(id, snapshot)] = change.catalog.snapshots.items()
        stages = {}
        for rank, (name, stage) in enumerate(snapshot.stages.items()):
            parts = list(pool.map(partial(synthetic_part, change.lake, rank, each), range(0, each, PART_ROWS)))
            stages[name] = replace(stage, parts=Parts().extended(change.lake, parts), cursor=FILE_STRIDE)
        change.update(snapshots={id: replace(snapshot, stages=stages, verdicts=())})
        change.commit()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rows", type=int, default=100_000_000)
    options.add_argument("--memory", default="4GB")
    arguments = options.parse_args()
    runs = []
    for rows in (arguments.rows // 10, arguments.rows):
        with workspace() as folder:
            synthetic_lake(folder, rows)
            runs.append(timed(*MIXLAKE, "plan", "--memory", arguments.memory, cwd=folder))
            derived = sum(
                path.stat().st_size for name in ("verdicts", "plan") for path in (folder / "lake" / name).iterdir()
            )
    report(f"{rows:,} rows", runs[1:], [runs[0].seconds], "a tenth of them")
    print(f"{runs[1].processor / runs[0].processor:.2f} times the processor time of a tenth of them")
    print(f"verdicts and plan take {derived / rows:.0f} bytes a row on disk")


if __name__ == "__main__":
    main()
