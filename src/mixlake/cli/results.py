"""Write a query's result as a table, CSV, JSON or Parquet."""

import csv
import decimal
import json
import math
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pyarrow as pa

from mixlake.cli.terminal import plain, show_table
from mixlake.runtime.files import atomic

_TABLE_ROWS = 1000
_CELL_CHARS = 200
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def save(batches: pa.RecordBatchReader, format: str, out: Path, raw: bool) -> int:
    with atomic(out) as draft, open(draft, "w", encoding="utf-8", newline="") as file, redirect_stdout(file):
        return print_result(batches, format, raw)


def print_result(batches: pa.RecordBatchReader, format: str, raw: bool) -> int:
    """Write to standard output, and give the number of rows."""
    count = 0
    if format == "table":
        return _table(batches)
    if format == "parquet":
        import pyarrow.parquet as pq

        with pq.ParquetWriter(pa.PythonFile(sys.stdout.buffer, "w"), batches.schema, compression="zstd") as writer:
            for batch in batches:
                writer.write_batch(batch)
                count += len(batch)
    elif format == "csv":
        lines = csv.writer(sys.stdout, lineterminator="\r\n")
        lines.writerow([_csv_cell(name, raw) for name in batches.schema.names])
        for count, row in enumerate(_rows(batches), 1):  # noqa: B007
            lines.writerow([_csv_cell(value, raw) for value in row])
    else:
        for count, record in enumerate(json_rows(batches), 1):
            line = json.dumps(record, ensure_ascii=sys.stdout.isatty())
            print(line + "\n" if format == "jsonl" else ("[" if count == 1 else ",\n ") + line, end="")
        if format == "json":
            print("]" if count else "[]")
    return count


def _rows(batches: pa.RecordBatchReader) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def json_rows(batches: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    names: list[str] = []
    for name in batches.schema.names:  # an object cannot hold a name twice
        names.append(name if name not in names else f"{name}_{len(names)}")
    for row in _rows(batches):
        yield {name: _jsonable(value, kind) for name, value, kind in zip(names, row, batches.schema.types, strict=True)}


def _jsonable(value: Any, kind: pa.DataType | None = None) -> Any:
    """64-bit hashes become strings, because most JSON readers would round them."""
    if isinstance(value, list | tuple):
        return [_jsonable(item, kind.value_type if kind and pa.types.is_list(kind) else None) for item in value]
    if isinstance(value, dict):
        return {name: _jsonable(item, kind and kind.field(name).type) for name, item in value.items()}
    if isinstance(value, decimal.Decimal):  # DuckDB's sums of integers
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str) or (isinstance(value, int) and kind != pa.uint64()):
        return value
    return str(value)


def _text(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def _csv_cell(value: Any, raw: bool) -> str:
    text = _text(value)
    if raw or not isinstance(value, str):
        return text
    text = plain(text) if sys.stdout.isatty() else text
    return f"'{text}" if text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS[:4]) else text


def _table(batches: pa.RecordBatchReader) -> int:
    shown, count = [], 0
    for batch in batches:
        head = batch.slice(0, max(_TABLE_ROWS - count, 0))
        shown += [list(map(_table_cell, row)) for row in zip(*(c.to_pylist() for c in head.columns), strict=True)]
        count += len(batch)
    kinds = batches.schema.types
    numbers = [
        at
        for at, kind in enumerate(kinds)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    ]
    if kinds:
        show_table(batches.schema.names, shown, right=numbers)
    if count > len(shown):
        print(f"The first {len(shown):,} of {count:,} rows; --format csv or jsonl gives them all.", file=sys.stderr)
    return count


def _table_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}"
    text = _text(value[:_CELL_CHARS] if isinstance(value, list) else value)
    text = text if len(text) <= _CELL_CHARS else text[:_CELL_CHARS] + "…"
    return text.replace("\n", "\\n").replace("\t", "\\t")
