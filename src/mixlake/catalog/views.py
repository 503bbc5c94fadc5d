"""The lake's files as DuckDB views."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from mixlake.catalog import tables
from mixlake.catalog.model import Catalog, Stored
from mixlake.catalog.store import damaged, is_intact
from mixlake.runtime.database import Connection, connect, literal_path, script
from mixlake.runtime.resources import Resources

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


def view_over(name: str, lake: Path, files: Iterable[Stored | None], schema: pa.Schema) -> str:
    """The statement for a view of `files`. A view cannot take parameters, so their paths are quoted into it."""
    paths = [literal_path(lake / file.path).replace("'", "''") for file in files if file]
    if not paths:
        columns = ", ".join(f'NULL::{_sql_type(field.type)} AS "{field.name}"' for field in schema)
        return f"CREATE OR REPLACE VIEW {name} AS SELECT {columns} WHERE false;"
    listed = ",\n    ".join(f"'{path}'" for path in paths)
    return f"CREATE OR REPLACE VIEW {name} AS FROM read_parquet([\n    {listed}\n], hive_partitioning = false);"


def views_script(lake: Path, catalog: Catalog) -> str:
    """SQL that makes the views in any DuckDB client."""
    judged, plan = catalog.verdicts, catalog.plan
    files: dict[str, tuple[list[Stored | None], pa.Schema]] = {
        "stage": ([part for source in judged for part in source.parts], tables.stage_schema()),
        "loop_verdicts": ([source.table for source in judged], tables.VERDICTS),
        "contamination": ([source.contamination for source in judged], tables.CONTAMINATION),
        "masked": ([plan.masked] if plan else [], tables.MASKED),
        "plan": ([plan.table] if plan else [], tables.PLAN),
        "mix": ([plan.mix] if plan else [], tables.MIX),
    }
    bases = [view_over(f"internal.{name}_files", lake, *each) for name, each in files.items()]
    return "\n".join(["CREATE SCHEMA IF NOT EXISTS internal;", *bases, "", script("views")])


@contextmanager
def open_views(lake: Path, catalog: Catalog, resources: Resources, scratch: Path | None = None) -> Iterator[Connection]:
    """A connection with the views. Hold the catalog with `reading`, or as the writer, for as long as it is open."""
    with blaming_damage(lake, catalog), connect(resources, scratch) as connection:
        connection.execute(views_script(lake, catalog))
        yield connection


@contextmanager
def blaming_damage(lake: Path, catalog: Catalog) -> Iterator[None]:
    """When DuckDB fails in the block for what may be a bad file, hash the lake's files and name the bad one."""
    try:
        yield
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        if isinstance(error, duckdb.InvalidInputException):
            _find_damage(lake, catalog, str(error))
        raise
    except duckdb.Error as error:
        _find_damage(lake, catalog, str(error))
        raise


def _find_damage(lake: Path, catalog: Catalog, message: str) -> None:
    """A file can rot without a change of stamp, so where the message points at files their stamps are not trusted."""
    named = [stored for stored in catalog.stored() if stored.path in message]
    suspicious = re.search("parquet|thrift|protocol|compress|zstd|snappy", message, re.IGNORECASE)
    for stored in named or catalog.stored():
        if not is_intact(lake, replace(stored, stamp="") if named or suspicious else stored):
            raise damaged(lake, stored.path) from None
