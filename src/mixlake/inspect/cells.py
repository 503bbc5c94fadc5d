"""Spell the values of a query's result, in the same way for `mixlake sql` and for the explorer's download."""

import decimal
import json
import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from mixlake.errors import UsageError, first_line
from mixlake.text.controls import no_formula

CAST = "cast the column to VARCHAR in the query"
_CONVERTED_BYTES = 1 << 20  # at once, since token ids take twenty times as much as Python's numbers
_EXACT_IN_JSON = (pa.uint16(), pa.uint32(), pa.int32())


def rows_of(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    if len(batch) > 1 and batch.nbytes > _CONVERTED_BYTES:
        return chain.from_iterable(map(rows_of, (batch[: len(batch) // 2], batch[len(batch) // 2 :])))
    columns = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            columns.append(column.to_pylist())
        except (OverflowError, ValueError, pa.ArrowNotImplementedError) as error:  # such as an infinite date
            raise UsageError(f'cannot show the column "{name}": {first_line(error)}', CAST) from None
    return zip(*columns, strict=True)


def jsonable(value: Any, kind: pa.DataType | None) -> Any:
    """A value as JSON can hold it. 64-bit hashes become strings, because most JSON readers would round them."""
    if isinstance(value, list) and isinstance(kind, pa.MapType):
        return {cell_text(key, kind.key_type): jsonable(item, kind.item_type) for key, item in value}
    if isinstance(value, list) and getattr(kind, "value_type", None) in _EXACT_IN_JSON:
        return value
    if isinstance(value, list):
        return [jsonable(item, getattr(kind, "value_type", None)) for item in value]
    if isinstance(value, dict):
        fields = {field.name: field.type for field in kind} if isinstance(kind, pa.StructType) else {}
        return {name: jsonable(item, fields.get(name)) for name, item in value.items()}
    if isinstance(value, decimal.Decimal):  # DuckDB's sums of integers
        return jsonable(int(value) if value == value.to_integral_value() else float(value), None)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):
        return str(value) if kind == pa.uint64() or abs(value) > 2**53 else value
    return None if value is None else cell_text(value, kind)


def cell_text(value: Any, kind: pa.DataType | None) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(jsonable(value, kind), ensure_ascii=False)
    if isinstance(value, bytes):
        return "".join(chr(byte) if 32 <= byte < 127 and byte != ord("\\") else f"\\x{byte:02X}" for byte in value)
    if isinstance(value, pa.MonthDayNano):
        return f"P{value.months}M{value.days}DT{decimal.Decimal(value.nanoseconds) / 10**9:f}S"  # ISO 8601
    return "" if value is None else str(value)


def csv_cell(value: Any, kind: pa.DataType | None = None) -> str:
    """A value as text that no spreadsheet runs as a formula."""
    text = cell_text(value, kind)
    return no_formula(text) if isinstance(value, str | bytes) else text
