"""A recipe's SQL expressions, run on rows in a database that can reach no file."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import pyarrow as pa

from mixlake.errors import UsageError, first_line
from mixlake.sources.rows import number_in

_local = threading.local()


def sandbox() -> Any:
    """This thread's locked-down connection."""
    if not hasattr(_local, "connection"):
        import duckdb  # most sources have no SQL, and their workers start faster without it

        from mixlake.runtime.database import OFFLINE

        config: dict[str, Any] = OFFLINE | {"threads": 1, "memory_limit": "400MB", "temp_directory": ""}
        _local.connection = duckdb.connect(config=config)
        _local.connection.execute(
            "SET TimeZone = 'UTC'; SET python_enable_replacements = false; "
            "SET enable_external_access = false; SET lock_configuration = true"
        )
    return _local.connection


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


@cache
def columns_in(expression: str, key: str) -> tuple[str, ...]:
    """The columns that `expression` reads, as dotted paths. Refuses anything but one repeatable expression."""
    connection = sandbox()
    tree = json.loads(connection.execute("SELECT json_serialize_sql(?)", [f"SELECT {expression}\n"]).fetchall()[0][0])
    if tree.get("error"):
        raise UsageError(f"{key} is not a SQL expression: {tree.get('error_message')}", expression)
    node = tree["statements"][0]["node"]
    single = len(tree["statements"]) == 1 and len(node.get("select_list", [])) == 1
    nodes = list(_nodes(node))
    if (
        not single
        or node["from_table"]["type"] != "EMPTY"
        or any(node.get(clause) for clause in ("where_clause", "modifiers", "group_expressions", "having", "qualify"))
        or node["select_list"][0].get("alias")
        or any(each.get("class") in ("SUBQUERY", "WINDOW", "STAR", "PARAMETER") for each in nodes)
    ):
        raise UsageError(f"{key} must be one expression over a row's own columns, with no subquery", expression)
    if functions := [each["function_name"] for each in nodes if each.get("class") == "FUNCTION"]:
        unsteady = connection.execute(
            "SELECT min(function_name) FROM duckdb_functions() WHERE list_contains(?, function_name) "
            "AND (stability <> 'CONSISTENT' OR function_type = 'aggregate')",
            [[name for name in functions if name != "error"]],
        ).fetchall()[0][0]
        if unsteady or "unnest" in functions:
            raise UsageError(
                f"{key} calls {unsteady or 'unnest'}(), so a row's value would depend on more than that row",
                "leave it out; for a random fraction of the rows, set sample",
            )
    bound = {name for each in nodes if each.get("class") == "LAMBDA" for name in _references(each["lhs"])}
    return tuple(dict.fromkeys(name for name in _references(node) if name.partition(".")[0] not in bound))


def _references(tree: Any) -> list[str]:
    return [".".join(each["column_names"]) for each in _nodes(tree) if each.get("class") == "COLUMN_REF"]


def _as_is(value: Any) -> Any:
    return value


def _as_number(value: Any) -> Any:
    if value == "":
        return None
    number = number_in(value) if isinstance(value, str) else None
    return value if number is None else number


def _as_plain_number(value: Any) -> Any:
    """Like `_as_number`, but a code such as 007 stays text, as does an empty cell."""
    keep = isinstance(value, str) and (not value or (value[0] == "0" and value[1:2].isdigit()))
    return value if keep else _as_number(value)


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _shape(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((name, _shape(item)) for name, item in value.items())
    if isinstance(value, list):
        return frozenset(map(_shape, value))
    return "wide" if type(value) is int and not -(2**63) <= value < 2**63 else type(value)


def evaluate(
    expression: str, key: str, columns: Mapping[str, Sequence[Any]], count: int, numbers_first: bool = False
) -> tuple[list[Any], str | None]:
    """The expression's value for each row, and DuckDB's complaint if it could be bound for none of them.

    JSON and CSV columns have no one type, and a row's value must not depend on the rows beside it. So
    rows are grouped by their own values' types; where that gives null, numbers are tried as text and
    text as numbers.
    """
    import duckdb

    names = columns_in(expression, key)
    results: list[Any] = [None] * count
    readings: list[Callable[[Any], Any]] = [_as_plain_number if numbers_first else _as_is, _as_number, _as_text]
    complaint, bound = None, False
    tried: set[tuple[int, tuple]] = set()
    for reading in readings:
        groups: dict[tuple, list[tuple[int, list[Any]]]] = defaultdict(list)
        for index in (index for index, result in enumerate(results) if result is None):
            row = [reading(columns[name][index]) if name in columns else None for name in names]
            shape = tuple(map(_shape, row))
            if (index, shape) not in tried:
                tried.add((index, shape))
                groups[shape].append((index, row))
        for members in groups.values():
            try:
                values = _run(expression, names, [row for _, row in members])
            except (duckdb.Error, pa.ArrowException, OverflowError) as error:
                if isinstance(error, duckdb.OutOfMemoryException):
                    raise MemoryError from error
                complaint = complaint or first_line(error)
                continue
            bound = True
            for (index, _), value in zip(members, values, strict=True):
                results[index] = value
    return results, None if bound else complaint


def _run(expression: str, names: Sequence[str], rows: list[list[Any]]) -> list[Any]:
    # To DuckDB `Meta.a` and `meta.b` lie in one column; it folds the case of ASCII letters only.
    arrays = {name.encode().lower().decode(): _array([row[at] for row in rows]) for at, name in enumerate(names)}
    tree: dict[str, Any] = {} if arrays else {"nothing": pa.nulls(len(rows), pa.bool_())}
    for name in sorted(arrays, key=len):  # `a.b` is offered both as a field of `a` and under that very name
        *parents, leaf = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {}) if isinstance(branch, dict) else branch
        if isinstance(branch, dict):
            branch[leaf] = arrays[name]
        tree[name] = arrays[name]
    table = pa.table({name: _nested(branch) for name, branch in tree.items()})
    connection = sandbox()
    connection.register("source_rows", table)
    try:
        return connection.sql(f"SELECT TRY(({expression}\n)) FROM source_rows").to_arrow_table()[0].to_pylist()
    finally:
        connection.unregister("source_rows")


def _array(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except OverflowError:
        return pa.array(values, pa.decimal128(38, 0))


def _nested(branch: Any) -> pa.Array:
    if not isinstance(branch, dict):
        return branch
    return pa.StructArray.from_arrays([_nested(child) for child in branch.values()], list(branch))
