"""A snapshot's files as DuckDB views."""

import json
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import duckdb
import pyarrow as pa

from mixlake.catalog import schemas
from mixlake.catalog.kinds import Kind, concrete
from mixlake.catalog.model import ListCopy, Part
from mixlake.catalog.snapshots import Tables
from mixlake.storage.digests import digest_of, sha256_of
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.text.urls import URL_START
from mixlake.workers.database import Connection, connect, literal_path, run, script
from mixlake.workers.resources import Resources

VIEWS = (
    "documents",
    "kept",
    "dropped",
    "funnel",
    "overlap",
    "contamination",
    "plan",
    "mix",
    "pools",
    "benchmark_items",
)

_FILLED_IN = {  # for the stage files that lack them
    "url": f"CASE WHEN regexp_matches(key, '{URL_START}') THEN key END AS url",
    "n_loss_tokens": "n_tokens AS n_loss_tokens",
}
_SQL_TYPES = {
    "string": "VARCHAR",
    "binary": "BLOB",
    "fixed_size_binary[128]": "BLOB",
    "bool": "BOOLEAN",
    "double": "DOUBLE",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "uint16": "USMALLINT",
    "uint64": "UBIGINT",
}

_BYTES_OF_A_NARROW_ROW = 8
_NEW_VIEW = re.compile(r"^(CREATE OR REPLACE VIEW [\w.]+) AS", re.MULTILINE)


def _sql_type(kind: pa.DataType) -> str:
    return f"{_sql_type(kind.value_type)}[]" if pa.types.is_list(kind) else _SQL_TYPES[str(kind)]


def _nulls(fields: Iterable[pa.Field]) -> list[str]:
    return [f'NULL::{_sql_type(field.type)} AS "{field.name}"' for field in fields]


def quoted(text: str) -> str:
    """`text` as a SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def _scan(lake: LakeFiles, files: Iterable[Stored], options: str = "") -> str:
    """The call that reads these files. A view cannot take parameters, so their paths are quoted into it."""
    paths = ",\n    ".join(quoted(literal_path(lake.local(file))) for file in files)
    return f"read_parquet([\n    {paths}\n], hive_partitioning = false{options})"


def _stage_scan(lake: LakeFiles, parts: Sequence[Part]) -> str:
    """DuckDB holds a join's smaller side in memory, and would judge the stage by the rows of its first file alone.

    So it is told of as many rows as would weigh as much as the text.
    """
    rows = sum(part.rows + part.text_bytes // _BYTES_OF_A_NARROW_ROW for part in parts)
    return _scan(lake, parts, f", explicit_cardinality = {rows}")


def view_over(name: str, lake: LakeFiles, files: Iterable[Stored | None], schema: pa.Schema) -> str:
    """The statement for a view of `files`, which all have `schema`."""
    listed = list(filter(None, files))
    query = f"FROM {_scan(lake, listed)}" if listed else f"SELECT {', '.join(_nulls(schema))} WHERE false"
    return f"CREATE OR REPLACE VIEW {name} AS {query};"


def stage_view(name: str, lake: LakeFiles, parts: Sequence[Part], also: Sequence[str] = ()) -> str:
    """The statement for a view of stage files, in which a column that a file lacks is null.

    `also` are columns of text that DuckDB adds, such as `filename`.
    """
    if not parts:
        schema = schemas.stage_schema(extra_columns=schemas.EXTRA_COLUMNS)
        return view_over(name, lake, (), pa.schema([*schema, *((column, pa.string()) for column in also)]))
    queries = []
    for own, alike in groupby(sorted(parts, key=lambda part: part.extra_columns), lambda part: part.extra_columns):
        lacking = [pa.field(column, kind) for column, kind in schemas.EXTRA_COLUMNS.items() if column not in own]
        filled = [_FILLED_IN.get(field.name) or _nulls([field])[0] for field in lacking]
        queries.append(f"SELECT {', '.join(['*', *also, *filled])} FROM {_stage_scan(lake, list(alike))}")
    return f"CREATE OR REPLACE VIEW {name} AS " + "\nUNION ALL BY NAME\n".join(queries) + ";"


def values_view(
    name: str, lake: LakeFiles, files: Iterable[tuple[Stored, Kind]], kind: Kind, also: Sequence[str] = ()
) -> str:
    """The statement for a view of an attribute's files. Each file's column `value` is converted to `kind`."""
    structure = quoted(json.dumps(concrete(kind)))
    by_kind: dict[str, list[Stored]] = {}
    for file, own in files:
        by_kind.setdefault(quoted(json.dumps(own)), []).append(file)
    queries = [
        f"SELECT * {'' if own == structure else f'REPLACE (json_transform(to_json(value), {structure}) AS value)'}"
        f"{''.join(f', {column}' for column in also)} FROM {_scan(lake, alike)}"
        for own, alike in by_kind.items()
    ] or [f"SELECT {', '.join(_nulls(schemas.IDENTITIES))}, json_transform('null', {structure}) AS value WHERE false"]
    return f"CREATE OR REPLACE VIEW {name} AS " + "\nUNION ALL\n".join(queries) + ";"


def attribute_joins(names: Iterable[str]) -> tuple[str, str]:
    """What a query of judged rows adds to its columns and to its joins, to have these attributes."""
    views = {name: f'"attribute {name}"' for name in names}
    return (
        "".join(f',\n    {view}.value AS "{name}"' for name, view in views.items()),
        "".join(f"\nLEFT JOIN internal.{view} USING (source, ordinal)" for view in views.values()),
    )


def _items_view(lake: LakeFiles, benchmarks: Mapping[str, ListCopy]) -> str:
    queries = [
        f"SELECT {quoted(name)} AS benchmark, item, text, protected FROM {_scan(lake, [copy.table])} POSITIONAL JOIN "
        + (_scan(lake, [copy.protection.table]) if copy.protection else "(SELECT NULL::BOOLEAN AS protected)")
        for name, copy in benchmarks.items()
    ] or ["SELECT '' AS benchmark, 0::BIGINT AS item, '' AS text, true AS protected WHERE false"]
    return "CREATE OR REPLACE VIEW internal.item_files AS " + "\nUNION ALL\n".join(queries) + ";"


def views_script(tables: Tables, named: Container[str] | None = None) -> str:
    """SQL that makes the views in any DuckDB client.

    DuckDB joins an attribute whether a query reads it or not. So with `named`, the views have only the attributes
    whose names, in lower case, are among those.
    """
    lake, judged, plan = tables.lake, tables.snapshot.verdicts, tables.snapshot.plan
    files: dict[str, tuple[list[Stored | None], pa.Schema]] = {
        "loop_verdicts": ([source.table for source in judged], schemas.VERDICTS),
        "contamination": ([source.contamination for source in judged], schemas.CONTAMINATION),
        "masked": ([plan.masked] if plan else [], schemas.IDENTITIES),
        "plan": ([plan.table] if plan else [], schemas.PLAN),
        "mix": ([plan.mix] if plan else [], schemas.MIX),
        "pools": ([plan.pools] if plan else [], schemas.POOLS),
    }
    has_no_pools = plan is not None and plan.pools is None
    if has_no_pools:
        files["older_plan"] = files.pop("plan")
    attributes = [
        values_view(f'internal."attribute {name}"', lake, values.files(), values.kind)
        for name, values in tables.values.items()
    ]
    columns, joins = attribute_joins(name for name in tables.values if named is None or name.lower() in named)
    columns += "".join(f", stage.{name}" for name in schemas.LAST_COLUMNS if name not in map(str.lower, tables.values))
    return "\n".join(
        [
            "CREATE SCHEMA IF NOT EXISTS internal;",
            stage_view("internal.stage_files", lake, tables.all_parts),
            *(view_over(f"internal.{name}_files", lake, *each) for name, each in files.items()),
            *attributes,
            _items_view(lake, tables.snapshot.benchmarks),
            script("legacy/plan_views") if has_no_pools else "",
            script("views").replace(" /* attributes */", columns).replace(" /* their joins */", joins),
        ]
    )


@contextmanager
def open_views(
    tables: Tables, resources: Resources, scratch: Path | None = None, named: Container[str] = ()
) -> Iterator[Connection]:
    """A DuckDB connection that has the snapshot's views, with the attributes that are `named`."""
    with blaming_damage(tables.lake, tables.files), connect(resources, scratch) as connection:
        # Checking every view against its files would take 20 ms, and the callers use only a few.
        connection.execute(_NEW_VIEW.sub(r"\1 WITH (defer_binding) AS", views_script(tables, named)))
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
    """If DuckDB fails in the block because one of `files` is damaged, raise the error that names that file."""
    try:
        yield
    except duckdb.Error as error:
        is_mistake = isinstance(error, duckdb.ProgrammingError | duckdb.DataError | duckdb.InterruptException)
        if not is_mistake or isinstance(error, duckdb.InvalidInputException):
            _find_damage(lake, files, str(error))
        raise


def _find_damage(lake: LakeFiles, files: Sequence[Stored], message: str) -> None:
    """Raise DamagedTable for the first damaged file.

    Bit rot leaves a file's stamp unchanged, so the files are hashed again if DuckDB's `message` points at one.
    """
    named = [stored for stored in files if stored.path in message]
    suspicious = named or re.search("parquet|thrift|protocol|compress|zstd|snappy", message, re.IGNORECASE)
    for stored in named or files:
        if not lake.is_intact(stored) or (suspicious and sha256_of(lake.local(stored)) != stored.sha256):
            raise lake.damaged(stored) from None
