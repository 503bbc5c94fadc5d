"""Read a benchmark's items from its files."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from mixlake.catalog import schemas
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.reading import find_columns, missing_column
from mixlake.inputs.rows import Rows, strings_by_path, values_below
from mixlake.inputs.tables import whole_rows
from mixlake.recipe.model import Benchmark


def read_items(benchmark: Benchmark, files: list[InputFile], options: ReadOptions) -> pa.Table:
    """A row's strings are one item, which has the row's number. Each string reached through a list is one more."""
    # A column that runs through lists is found by reading the column above it, so each has a choice of paths.
    paths = {name: _paths_to(name) for name in benchmark.columns}
    options = replace(options, needs=tuple((choice, "columns") for choice in paths.values()))
    wanted = list(dict.fromkeys(path for choice in paths.values() for path in choice))
    for file in files:
        unmet, names = find_columns(file, options, list(paths.values()))
        if unmet:
            raise missing_column(file, unmet[0][:1], names or [], "columns")
    tables = [schemas.ITEMS.empty_table()]
    added = 0  # how far the strings of lists have pushed the numbers on
    for (before, file), batches in groupby(whole_rows(files, options, wanted), itemgetter(0, 1)):
        found: set[str] = set()
        for _, _, rows in batches:
            items: list[dict[str, Any]] = []
            for index, number in enumerate(rows.numbers):
                row_items = _items_in(rows, index, paths)
                for place, strings in enumerate(row_items):
                    item = before + number + added + place
                    items += [{"item": item, "column": name, "text": text} for name, text in strings]
                    found.update(name for name, _ in strings)
                added += max(0, len(row_items) - 1)
            found.update(rows.columns)
            tables.append(pa.Table.from_pylist(items, schemas.ITEMS))
        if missing := next((name for name in paths if name not in found), None):
            raise missing_column(file, [missing], _paths_in(rows, paths[missing]), "columns")
    return pa.concat_tables(tables)


def _paths_to(name: str) -> tuple[str, ...]:
    """`a.b.c`, `a.b` and `a`."""
    steps = name.split(".")
    return tuple(".".join(steps[:count]) for count in range(len(steps), 0, -1))


def _items_in(rows: Rows, index: int, paths: dict[str, tuple[str, ...]]) -> list[list[tuple[str, str]]]:
    """A row's items, each as its strings with their columns."""
    own, listed = [], []
    for name, choice in paths.items():
        values = ((path, rows.columns[path][index]) for path in choice if path in rows.columns)
        path, value = next(((path, value) for path, value in values if value is not None), (name, None))
        if path == name:
            own += [(name, text) for text in _strings(value)]
        else:
            below = values_below(value, name[len(path) + 1 :].split("."))
            listed += [[(name, text)] for each in below for text in _strings(each)]
    return [own, *listed] if own else listed


def _paths_in(rows: Rows, choice: tuple[str, ...]) -> list[str]:
    """The paths to the strings below the outermost of `choice`, to show what could be named instead."""
    top = next((path for path in reversed(choice) if path in rows.columns), None)
    return (
        list(dict.fromkeys(path for value in rows.column(top)[:20] for path, _ in strings_by_path(value, top)))
        if top
        else rows.names
    )


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and value.strip():
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(item)
