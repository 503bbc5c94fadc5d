"""A snapshot's files as DuckDB views."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import duckdb
import pyarrow as pa

from mixlake.catalog import schemas
from mixlake.catalog.model import Part
from mixlake.catalog.snapshots import Tables
from mixlake.runtime.database import Connection, connect, literal_path, run, script
from mixlake.runtime.resources import Resources
from mixlake.storage.files import digest_of, sha256_of
from mixlake.storage.lake_files import LakeFiles, Stored

VIEWS = ("documents", "kept", "dropped", "funnel", "overlap", "contamination", "plan", "mix")

_SQL_TYPES = {
    "string": "VARCHAR",
    "bool": "BOOLEAN",
    "double": "DOUBLE",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "uint16": "USMALLINT",
    "uint64": "UBIGINT",
}


def _sql_type(kind: pa.DataType) -> str:
    return f"{_sql_type(kind.value_type)}[]" if pa.types.is_list(kind) else _SQL_TYPES[str(kind)]


def _nulls(fields: Iterable[pa.Field]) -> list[str]:
    return [f'NULL::{_sql_type(field.type)} AS "{field.name}"' for field in fields]


def _scan(lake: LakeFiles, files: Iterable[Stored]) -> str:
    """A view cannot take parameters, so the files' paths are quoted into it."""
    paths = ",\n    ".join("'" + literal_path(lake.local(file)).replace("'", "''") + "'" for file in files)
    return f"read_parquet([\n    {paths}\n], hive_partitioning = false)"


def view_over(name: str, lake: LakeFiles, files: Iterable[Stored | None], schema: pa.Schema) -> str:
    """The statement for a view of `files`, which all have `schema`."""
    listed = list(filter(None, files))
    query = f"FROM {_scan(lake, listed)}" if listed else f"SELECT {', '.join(_nulls(schema))} WHERE false"
    return f"CREATE OR REPLACE VIEW {name} AS {query};"


def stage_view(name: str, lake: LakeFiles, parts: Sequence[Part]) -> str:
    """The statement for a view of stage files, in which a column that a file lacks is null."""
    if not parts:
        return view_over(name, lake, (), schemas.stage_schema(extra_columns=schemas.EXTRA_COLUMNS))
    queries = []
    for own, alike in groupby(sorted(parts, key=lambda part: part.extra_columns), lambda part: part.extra_columns):
        lacking = [pa.field(column, kind) for column, kind in schemas.EXTRA_COLUMNS.items() if column not in own]
        queries.append(f"SELECT {', '.join(['*', *_nulls(lacking)])} FROM {_scan(lake, alike)}")
    return f"CREATE OR REPLACE VIEW {name} AS " + "\nUNION ALL BY NAME\n".join(queries) + ";"


def views_script(tables: Tables) -> str:
    """SQL that makes the views in any DuckDB client."""
    lake, judged, plan = tables.lake, tables.snapshot.verdicts, tables.snapshot.plan
    files: dict[str, tuple[list[Stored | None], pa.Schema]] = {
        "loop_verdicts": ([source.table for source in judged], schemas.VERDICTS),
        "contamination": ([source.contamination for source in judged], schemas.CONTAMINATION),
        "masked": ([plan.masked] if plan else [], schemas.IDENTITIES),
        "plan": ([plan.table] if plan else [], schemas.PLAN),
        "mix": ([plan.mix] if plan else [], schemas.MIX),
    }
    return "\n".join(
        [
            "CREATE SCHEMA IF NOT EXISTS internal;",
            stage_view("internal.stage_files", lake, tables.all_parts),
            *(view_over(f"internal.{name}_files", lake, *each) for name, each in files.items()),
            "",
            script("views"),
        ]
    )


@contextmanager
def open_views(tables: Tables, resources: Resources, scratch: Path | None = None) -> Iterator[Connection]:
    """A connection with the views."""
    files = [*tables.all_parts, *tables.snapshot.small_files()]
    with blaming_damage(tables.lake, files), connect(resources, scratch) as connection:
        connection.execute(views_script(tables))
        yield connection


def rows_digest(
    db: Connection, lake: LakeFiles, parts: Sequence[Part], verdicts: Stored, matches: Stored | None
) -> str:
    """A digest of what the views show of one source."""
    db.execute(stage_view("digested_stage", lake, parts))
    db.execute(view_over("digested_verdicts", lake, [verdicts], schemas.VERDICTS))
    db.execute(view_over("digested_matches", lake, [matches], schemas.CONTAMINATION))
    run(db, "macros")
    return digest_of(run(db, "verdicts/digest").fetchall())[:32]


@contextmanager
def blaming_damage(lake: LakeFiles, files: Sequence[Stored]) -> Iterator[None]:
    """When DuckDB fails in the block for what may be a bad file, hash `files` and name the bad one."""
    try:
        yield
    except duckdb.Error as error:
        is_mistake = isinstance(error, duckdb.ProgrammingError | duckdb.DataError | duckdb.InterruptException)
        if not is_mistake or isinstance(error, duckdb.InvalidInputException):
            _find_damage(lake, files, str(error))
        raise


def _find_damage(lake: LakeFiles, files: Sequence[Stored], message: str) -> None:
    """A file can rot without a change of stamp, so where the message points at files their stamps are not trusted."""
    named = [stored for stored in files if stored.path in message]
    suspicious = named or re.search("parquet|thrift|protocol|compress|zstd|snappy", message, re.IGNORECASE)
    for stored in named or files:
        if not lake.is_intact(stored) or (suspicious and sha256_of(lake.local(stored)) != stored.sha256):
            raise lake.damaged(stored) from None
