"""Answer a query of the SQL box. This runs in a process that `query_process.py` starts and limits."""

import csv
import re
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from mixlake.errors import UsageError
from mixlake.explore import sandbox
from mixlake.extensions.sql import bare_statement
from mixlake.inspect.cells import csv_cell, rows_of
from mixlake.messages.quantities import show_size
from mixlake.workers.database import connect
from mixlake.workers.resources import Resources

TOO_LARGE = (
    "The query needs more memory than the explorer has.",
    "Leave `text` and `tokens` out of sorts and joins, or start the explorer with a larger --memory.",
)
_CELL_CHARS = 400
_DOWNLOAD_BYTES = 200 * 10**6
_BATCH_ROWS = 16  # a row may hold a whole document
_NUMBER_TYPES = re.compile(r"u?(tiny|small|big|huge)?int(eger)?|decimal")


@dataclass(frozen=True)
class Query:
    text: str
    views: str  # the statements that make them
    paths: list[str]  # of the files that they read
    rows: int  # at most
    seconds: float
    download: Path | None = None  # where to write the result as CSV, in place of giving its rows


@dataclass(frozen=True)
class Result:
    columns: list[str]
    kinds: list[str]  # "fraction", "number" or "text"
    rows: list[tuple[str | None, ...]]
    has_more: bool
    seconds: float


def answer(query: Query, resources: Resources, scratch: Path) -> Result:
    with connect(resources, scratch, private=True) as db:
        try:
            db.execute(query.views)
            sandbox.lock(db, query.paths)
            sandbox.check(db, query.text)
            started, relation = time.monotonic(), db.sql(bare_statement(query.text)).limit(query.rows + 1)
            kinds, rows = [_kind(each.id) for each in relation.types], []
            if query.download:
                _write_csv(relation, query.download, query.rows)
            else:
                cell = "COLUMNS(*)::VARCHAR"
                shortened = f"left({cell}, {_CELL_CHARS}) || if(length({cell}) > {_CELL_CHARS}, '…', '')"
                rows = relation.project(shortened).fetchall()
            return Result(
                relation.columns, kinds, rows[: query.rows], len(rows) > query.rows, time.monotonic() - started
            )
        except duckdb.OutOfMemoryException:
            raise UsageError(*TOO_LARGE) from None
        except (duckdb.Error, pa.ArrowException, OSError) as error:  # the last two are errors in mid-stream
            raise UsageError(str(error)) from None


def _kind(type_name: str) -> str:
    return (
        "fraction" if type_name in ("float", "double") else "number" if _NUMBER_TYPES.fullmatch(type_name) else "text"
    )


def _write_csv(relation: duckdb.DuckDBPyRelation, path: Path, most: int) -> None:
    batches = relation.to_arrow_reader(_BATCH_ROWS)
    rows, kinds = (row for batch in batches for row in rows_of(batch)), batches.schema.types
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        size = writer.writerow(map(csv_cell, relation.columns))
        for count, row in enumerate(rows, 1):
            size += writer.writerow(map(csv_cell, row, kinds))
            if count > most or size > _DOWNLOAD_BYTES:
                raise UsageError(
                    f"A download may have {most:,} rows and {show_size(_DOWNLOAD_BYTES)}. This has more.",
                    "Add a LIMIT, or run the query with `mixlake sql --out FILE`.",
                )
