"""Run a user's query on a snapshot's views."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import VIEWS, blaming_damage, quoted, views_script
from mixlake.errors import UsageError
from mixlake.extensions.sql import names_read_by
from mixlake.workers.database import SQL_FOLDER, Connection, connect, script
from mixlake.workers.resources import Resources

Parameters = Sequence[Any] | Mapping[str, Any]

_BATCH_ROWS = 2048
_BATCH_BYTES = 16 << 20


def ready_queries() -> dict[str, Path]:
    """The files of sql/queries/, by the names that users give."""
    return {path.stem: path for path in sorted((SQL_FOLDER / "queries").glob("*.sql"))}


def script_for(tables: Tables, before: Tables | None = None, named: Container[str] | None = None) -> str:
    """SQL that makes the views. With `before`, it adds `changes`, and that snapshot's views as in `before.kept`."""
    if before is None:
        return views_script(tables, named)
    theirs = [
        "ATTACH ':memory:' AS before;",
        "USE before;",
        views_script(before, named),
        script("diff/fates"),
        "USE memory;",
    ]
    ours = [views_script(tables, named), script("diff/fates"), _moved_view(before, tables), script("diff/changes")]
    return "\n".join([*theirs, *ours])


def _moved_view(before: Tables, after: Tables) -> str:
    """The view of the input files that the two snapshots have with the same content, under other names."""

    def files(tables: Tables) -> dict[tuple[str, str], tuple[int, str]]:
        stages = (tables.snapshot.stages[source] for source in tables.parts)
        return {
            (stage.source, file.name): (at, file.content)
            for stage in stages
            for at, file in enumerate(stage.files.read(tables.lake))
        }

    def unpaired(own: dict, other: dict) -> list[tuple[tuple[str, str], tuple[int, str]]]:
        return [(name, file) for name, file in own.items() if name not in other or other[name][1] != file[1]]

    old, new = files(before), files(after)
    new_names: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, (_, content) in unpaired(new, old):
        new_names[content].append(name)
    rows = ["('', -1, '', '', '')"]
    for (source, old_name), (at, content) in unpaired(old, new):
        if new_names[content]:
            rows.append(f"({quoted(source)}, {at}, {', '.join(map(quoted, (old_name, *new_names[content].pop(0))))})")
    columns = "source, file_index, old_name, new_source, new_name"
    return f"CREATE OR REPLACE VIEW internal.moved AS FROM (VALUES {', '.join(rows)}) AS moved({columns});"


@contextmanager
def connected(
    tables: Tables,
    before: Tables | None,
    resources: Resources,
    scratch: Path | None = None,
    named: Container[str] | None = None,
) -> Iterator[Connection]:
    files = [file for each in filter(None, (tables, before)) for file in each.files]
    with blaming_damage(tables.lake, files), connect(resources, scratch, private=True) as connection:
        connection.execute(script_for(tables, before, named))
        yield connection


@contextmanager
def query_batches(
    tables: Tables,
    before: Tables | None,
    query: str,
    parameters: Parameters | None,
    named: Mapping[str, Any],
    resources: Resources,
) -> Iterator[pa.RecordBatchReader]:
    """The result as a stream. Of several statements, the last one's. `named` are the user's own tables."""
    views = (*VIEWS, "changes", "rewritten") if before else VIEWS
    try:
        with connected(tables, before, resources, named=names_read_by(query) if tables.values else None) as connection:
            connection.execute("SET python_enable_replacements = false")
            for name, table in named.items():
                if name.lower() in views:
                    raise UsageError(f'"{name}" is the name of a view', "give the table another")
                connection.register(name, table)
            try:
                result = connection.sql(query, params=parameters)
            except duckdb.BinderException:  # with every attribute there, the error suggests the right names
                connection.execute(views_script(tables))
                result = connection.sql(query, params=parameters)
            if result is None:
                yield pa.RecordBatchReader.from_batches(pa.schema([]), [])
            else:
                reader = result.to_arrow_reader(_rows_at_once(tables))
                yield pa.RecordBatchReader.from_batches(reader.schema, _batches(reader))
    except duckdb.Error as error:
        hint = f"the views are: {', '.join(views)}" + ("" if before else "; --against adds changes")
        raise UsageError(*str(error).splitlines(), hint if isinstance(error, duckdb.CatalogException) else "") from None


def _rows_at_once(tables: Tables) -> int:
    """As many as fit a batch, if they are the documents of the stage file that has the longest."""
    widest = max((part.text_bytes // part.rows for part in tables.all_parts if part.rows), default=0)
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // (1 + widest)))


def _batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """The reader's batches, joined where they are small both in rows and in bytes."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    try:
        for batch in reader:
            held.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
            if rows >= _BATCH_ROWS or 2 * size >= _BATCH_BYTES:
                yield held[0] if len(held) == 1 else pa.concat_batches(held)
                held, rows, size = [], 0, 0
        if held:
            yield pa.concat_batches(held)
    except (OSError, pa.ArrowException) as error:  # how an error in mid-stream arrives
        raise duckdb.Error(str(error)) from None
