"""Read a benchmark's items from its files."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mixlake.catalog import schemas
from mixlake.errors import SourceError
from mixlake.recipe.model import Benchmark
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.reading import read_rows, require_columns
from mixlake.sources.rows import Rows


def whole_rows(
    files: list[InputFile], options: ReadOptions, wanted: list[str]
) -> Iterator[tuple[int, InputFile, Rows]]:
    """Every row, with the count of those in earlier files. A list with a hole in it cannot be trusted."""
    before = 0
    for file in files:
        last = 0
        for rows in read_rows(file, options, wanted):
            for index, fault in rows.faults.items():
                raise SourceError(
                    f"row {rows.numbers[index]} of {file.name} is {fault.gate}: {fault.detail}", "mend it"
                )
            last = rows.numbers[-1]
            yield before, file, rows
        file.check_unchanged()
        before += last


def read_items(benchmark: Benchmark, files: list[InputFile], options: ReadOptions) -> pa.Table:
    for file in files:
        require_columns(file, options, [(name,) for name in benchmark.columns], "columns")
    items = [
        {"item": before + number, "column": name, "text": text}
        for before, _, rows in whole_rows(files, options, list(benchmark.columns))
        for name in benchmark.columns
        for number, value in zip(rows.numbers, rows.column(name), strict=True)
        for text in _strings(value)
    ]
    return pa.Table.from_pylist(sorted(items, key=lambda item: item["item"]), schemas.ITEMS)  # type: ignore[arg-type,return-value]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and value.strip():
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(item)
