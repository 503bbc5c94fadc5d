"""Write a query's result as a table, CSV, JSON or Parquet."""

import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from mixlake.cli.output import redirected
from mixlake.cli.terminal import show_table
from mixlake.errors import UsageError, first_line
from mixlake.inspect.cells import CAST, cell_text, csv_cell, jsonable, rows_of
from mixlake.text.controls import harmless

_TABLE_ROWS = 1000
_CELL_CHARS = 200
# JSON escapes the controls below the space by itself. These steer a terminal too, even at the far end of a pipe.
_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in range(0x7F, 0x2070) if harmless(chr(code)) != chr(code)}


def save(batches: pa.RecordBatchReader, format: str, out: Path, raw: bool) -> int:
    """Write the result to the file `out`, and give the number of rows."""
    with redirected(out):
        return print_result(batches, format, raw)


def print_result(batches: pa.RecordBatchReader, format: str, raw: bool) -> int:
    """Write to standard output, and give the number of rows."""
    if format == "table":
        return _table(batches)
    if format == "parquet":
        return _parquet(batches)
    return _csv(batches, raw) if format == "csv" else _json(batches, lines=format == "jsonl")


def json_rows(batches: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    """The result's rows as values that JSON can hold."""
    names = _distinct(batches.schema.names)
    for batch in batches:
        for row in rows_of(batch):
            yield dict(zip(names, map(jsonable, row, batch.schema.types), strict=True))


def _distinct(names: list[str]) -> list[str]:
    """The column names with repeats numbered. A join can give a name twice, which JSON and Parquet cannot take."""
    given: list[str] = []
    for name in names:
        new, count = name, 0
        while new in given or (count and new in names):
            count += 1
            new = f"{name}_{count}"
        given.append(new)
    return given


def _json(batches: pa.RecordBatchReader, lines: bool) -> int:
    count = 0
    for count, record in enumerate(json_rows(batches), 1):
        line = json.dumps(record, ensure_ascii=False)
        line = line.translate(_JSON_ESCAPES) if not line.isprintable() else line
        print(line + "\n" if lines else ("[" if count == 1 else ",\n ") + line, end="")
    if not lines:
        print("]" if count else "[]")
    return count


def _parquet(batches: pa.RecordBatchReader) -> int:
    import pyarrow.parquet as pq

    names, count = _distinct(batches.schema.names), 0
    schema = pa.schema(field.with_name(name) for field, name in zip(batches.schema, names, strict=True))
    try:
        with pq.ParquetWriter(pa.PythonFile(sys.stdout.buffer, "w"), schema, compression="zstd") as writer:
            for batch in batches:
                writer.write_batch(batch.rename_columns(names))
                count += len(batch)
    except pa.ArrowNotImplementedError as error:
        raise UsageError(f"Parquet cannot hold this result: {first_line(error)}", CAST) from None
    return count


def _csv(batches: pa.RecordBatchReader, raw: bool) -> int:
    on_terminal, count = sys.stdout.isatty(), 0

    def cell(value: Any, kind: pa.DataType | None = None) -> str:
        text = cell_text(value, kind) if raw else csv_cell(value, kind)
        return harmless(text) if on_terminal else text

    lines = csv.writer(sys.stdout, lineterminator="\r\n")
    lines.writerow(map(cell, batches.schema.names))
    for batch in batches:
        kinds = batch.schema.types
        lines.writerows(map(cell, row, kinds) for row in rows_of(batch))
        count += len(batch)
    return count


def _table(batches: pa.RecordBatchReader) -> int:
    names, kinds = batches.schema.names, batches.schema.types
    if names == ["explain_key", "explain_value"]:  # EXPLAIN draws its own picture
        drawings = [drawing for batch in batches for _, drawing in rows_of(batch)]
        print(harmless("\n".join(map(str, drawings))))
        return len(drawings)
    shown, count = [], 0
    for batch in batches:
        if count < _TABLE_ROWS:
            shown += [list(map(_table_cell, row, kinds)) for row in rows_of(batch.slice(0, _TABLE_ROWS - count))]
        count += len(batch)
    numbers = [
        at
        for at, kind in enumerate(kinds)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    ]
    if kinds:
        show_table(names, shown, right=numbers)
    if count > len(shown):
        print(f"The first {len(shown):,} of {count:,} rows; --format csv or jsonl gives them all.", file=sys.stderr)
    return count


def _table_cell(value: Any, kind: pa.DataType) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}"
    text = cell_text(value[:_CELL_CHARS] if isinstance(value, list) else value, kind)
    text = text if len(text) <= _CELL_CHARS else text[:_CELL_CHARS] + "…"
    return text.replace("\n", "\\n").replace("\t", "\\t")
