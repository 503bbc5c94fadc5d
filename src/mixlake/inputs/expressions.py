"""Evaluate a source's `where` and `text_sql` on input rows, whose columns may have no one type."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa

from mixlake.errors import first_line
from mixlake.extensions.sql import columns_in, parsed, references, sandbox
from mixlake.inputs.rows import number_in

_AS_TEXT = "__text__"  # before a column's name where the expression treats it as text
_EQUALITIES = {
    f"COMPARE_{kind}" for kind in ("EQUAL", "NOTEQUAL", "DISTINCT_FROM", "NOT_DISTINCT_FROM", "IN", "NOT_IN")
}


def _operands(node: Any) -> Iterator[dict[str, Any]]:
    """The expressions directly below `node`."""
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from [child] if isinstance(child, dict) and "class" in child else _operands(child)


def _is_quoted(node: dict[str, Any]) -> bool:
    """Whether it is a string literal, or a list of them."""
    if node.get("function_name") == "list_value":
        return any(map(_is_quoted, _operands(node)))
    return node.get("literal", {}).get("kind") == "STRING"


def _mark_text(node: dict[str, Any], names: Sequence[str], is_text: bool) -> None:
    """Rename the columns that are tested for equality with a quoted string, or passed to a function beside one."""
    operands = list(_operands(node))
    if node["class"] == "COLUMN_REF":
        if is_text and ".".join(node["column_names"]) in names:
            node["column_names"][0] = _AS_TEXT + node["column_names"][0]
    elif node["class"] == "CAST":
        is_text = node.get("type_expr", {}).get("type_name", "").upper() in ("VARCHAR", "TEXT", "STRING")
    elif node["type"] in _EQUALITIES:
        is_text = any(map(_is_quoted, operands))
    elif node["class"] == "FUNCTION":
        is_arithmetic = node["function_name"] in ("+", "-", "*", "/", "//", "%", "**", "^")
        is_text = not is_arithmetic and (is_text or any(map(_is_quoted, operands)))
    elif node["type"] != "OPERATOR_COALESCE":
        is_text = False
    for operand in operands:
        _mark_text(operand, names, is_text)


@cache
def _with_text_marked(expression: str, key: str) -> tuple[str, tuple[str, ...]]:
    """The expression and its columns, renamed so that `v = '3.10' OR v > 4` can see `v` as text and as a number."""
    names, tree = columns_in(expression, key), parsed(f"SELECT {expression}\n")
    [root] = tree["statements"][0]["node"]["select_list"]
    _mark_text(root, names, False)
    marked = tuple(name for name in dict.fromkeys(references(root)) if name.removeprefix(_AS_TEXT) in names)
    if marked == names:
        return expression, names
    statement = sandbox().execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0]
    return statement.removeprefix("SELECT "), marked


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
    expression: str,
    key: str,
    columns: Mapping[str, Sequence[Any]],
    count: int,
    numbers_first: bool = False,
    arrays: Mapping[str, Any] | None = None,
) -> tuple[list[Any], str | None]:
    """The expression's value for each row, and DuckDB's complaint if it could be bound for none of them.

    JSON and CSV columns have no one type, and a row's value must not depend on the rows beside it. So
    rows are grouped by their own values' types; where that gives null, numbers are tried as text and
    text as numbers. A column that is compared with a quoted string stays text, unless that cannot be bound.
    Columns that have one type come as Arrow `arrays` too, and then one query answers for all but the null rows.
    """
    import duckdb

    sql, names = _with_text_marked(expression, key)
    cells = [columns.get(name.removeprefix(_AS_TEXT)) or [None] * count for name in names]
    results: list[Any] = [None] * count
    is_bound = [False] * count
    open_rows: Sequence[int] = range(count)
    typed = [(arrays or {}).get(name.removeprefix(_AS_TEXT)) for name in names]
    if names and all(array is not None for array in typed):
        with suppress(duckdb.Error, pa.ArrowException):
            results, is_bound = _run(sql, names, typed, count), [True] * count
            nulls = [index for index, value in enumerate(results) if value is None] if None in results else []
            open_rows = [index for index in nulls if any(values[index] is not None for values in cells)]
    first = _as_plain_number if numbers_first else _as_is
    complaint = None
    tried: set[tuple[int, tuple]] = set()
    for reading, text_reading in ((first, _as_is), (_as_number, _as_is), (_as_text, _as_text), (_as_number,) * 2):
        readers = [(text_reading if name.startswith(_AS_TEXT) else reading) for name in names]
        groups: dict[tuple, list[tuple[int, list[Any]]]] = defaultdict(list)
        for index in open_rows:
            if results[index] is not None or (text_reading is _as_number and is_bound[index]):
                continue
            row = [read(values[index]) for read, values in zip(readers, cells, strict=True)]
            shape = tuple(map(_shape, row))
            if (index, shape) not in tried:
                tried.add((index, shape))
                groups[shape].append((index, row))
        waiting = list(groups.values())
        while waiting:
            members = waiting.pop()
            try:
                grouped = [_array([row[at] for _, row in members]) for at in range(len(names))]
                values = _run(sql, names, grouped, len(members))
            except duckdb.OutOfMemoryException as error:
                raise MemoryError from error
            except (duckdb.Error, pa.ArrowException, OverflowError) as error:
                complaint = complaint or first_line(error).replace(_AS_TEXT, "")
                # Binding fails for the types, which the group shares. Any other failure may be one row's.
                if len(members) > 1 and not isinstance(error, duckdb.BinderException | duckdb.CatalogException):
                    waiting += [members[::2], members[1::2]]
                continue
            for (index, _), value in zip(members, values, strict=True):
                results[index], is_bound[index] = value, True
    return results, None if any(is_bound) else complaint


def _run(expression: str, names: Sequence[str], columns: Sequence[Any], count: int) -> list[Any]:
    # To DuckDB `Meta.a` and `meta.b` lie in one column; it folds the case of ASCII letters only.
    arrays = {name.encode().lower().decode(): column for name, column in zip(names, columns, strict=True)}
    tree: dict[str, Any] = {} if arrays else {"nothing": pa.nulls(count, pa.bool_())}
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
    except pa.ArrowInvalid:
        if len(values) > 1:
            raise
        return pa.array([_in_floats(values[0])])  # Arrow refuses to round a large integer in a list that has floats


def _in_floats(value: Any, in_list: bool = False) -> Any:
    if isinstance(value, dict):
        return {name: _in_floats(item, in_list) for name, item in value.items()}
    if isinstance(value, list):
        return [_in_floats(item, True) for item in value]
    return float(value) if in_list and type(value) is int else value


def _nested(branch: Any) -> pa.Array:
    if not isinstance(branch, dict):
        return branch
    return pa.StructArray.from_arrays([_nested(child) for child in branch.values()], list(branch))
