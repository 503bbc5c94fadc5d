"""Read users' SQL, with DuckDB's own parser, in a database that can reach no file."""

import json
import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from mixlake.errors import UsageError

_local = threading.local()
_SIGNS = {
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_EQUAL": "IN",
}


# `year` and `+` are marked unsteady for times with a zone, but the zone is fixed here; so one steady form is enough.
_NONDETERMINISTIC_FUNCTION = """
    SELECT min(name) FROM (
        SELECT function_name AS name FROM duckdb_functions() WHERE list_contains(?, function_name) GROUP BY name
        HAVING bool_and(stability <> 'CONSISTENT') OR bool_or(stability = 'VOLATILE' OR function_type = 'aggregate')
            OR name = 'age' OR bool_or(regexp_matches(macro_definition, 'current_|now\\('))
    )"""


def sandbox() -> Any:
    """This thread's locked-down connection."""
    if not hasattr(_local, "connection"):
        import duckdb  # most sources have no SQL, and their workers start faster without it

        from mixlake.workers.database import OFFLINE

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


def parsed(query: str) -> dict[str, Any]:
    """The syntax tree. For anything but queries that read, it has only `error` and `error_message`."""
    return json.loads(sandbox().execute("SELECT json_serialize_sql(?)", [query]).fetchall()[0][0])


def bare_statement(statement: str) -> str:
    """One statement without the semicolons around it, nor the comments beyond those, so that it can be a subquery."""
    import duckdb

    data = statement.encode()
    starts = [start for start, kind in duckdb.tokenize(statement) if kind.name != "comment"]  # in bytes
    words = [start for start in starts if data[start : start + 1] != b";"]
    end = next((start for start in starts if start > words[-1]), len(data))
    return data[words[0] : end].decode()


@cache
def columns_in(expression: str, key: str) -> tuple[str, ...]:
    """The columns that `expression` reads, as dotted paths. Refuses anything but one repeatable expression."""
    tree = parsed(f"SELECT {expression}\n")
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
        asked = [name for name in functions if name != "error"]  # DuckDB calls it volatile, though it only raises
        [(unsteady,)] = sandbox().execute(_NONDETERMINISTIC_FUNCTION, [asked]).fetchall()
        if unsteady or "unnest" in functions:
            raise UsageError(
                f"{key} calls {unsteady or 'unnest'}(), so a row's value would depend on more than that row",
                "leave it out; for a random fraction of the rows, set sample",
            )
    bound = {name for each in nodes if each.get("class") == "LAMBDA" for name in references(each["lhs"])}
    return tuple(dict.fromkeys(name for name in references(node) if name.partition(".")[0] not in bound))


def references(tree: Any) -> list[str]:
    """The dotted paths of the columns. In `text.lower()`, the parser takes the column for the function's schema."""
    paths = (
        each["column_names"] if each["class"] == "COLUMN_REF" else each["qualified_name"]["path"][:-1]
        for each in _nodes(tree)
        if each.get("class") in ("COLUMN_REF", "FUNCTION")
    )
    return [".".join(path) for path in paths if path not in ([], ["main"])]


def names_in(expression: str) -> set[str]:
    """Each step of the expression's column references, in lower case. Every column that it reads is among them."""
    return {step.lower() for name in references(parsed(f"SELECT {expression}\n")) for step in name.split(".")}


def names_read_by(query: str) -> set[str] | None:
    """Like `names_in`, for a whole query. None if it may read a column that it does not name, as `*` does."""
    tree = parsed(query)
    nodes, names = list(_nodes(tree)), {step.lower() for name in references(tree) for step in name.split(".")}
    sources = [source for node in nodes if "from_table" in node for source in _joined(node["from_table"])]
    tables = {source.get(key, "").lower() for source in sources for key in ("alias", "table_name")}
    is_plain = all(
        source["type"] in ("BASE_TABLE", "JOIN", "SUBQUERY", "EMPTY")
        and source.get("ref_type") != "NATURAL"
        and not source.get("column_name_alias")
        and not re.match(
            "duckdb_|information_schema|pg_|sqlite_|pragma_",
            ".".join(source.get("qualified_name", {}).get("path", ())).lower(),
        )
        for source in sources
    )
    reads_whole_rows = not tables.isdisjoint(name.rpartition(".")[2].lower() for name in references(tree))
    if (
        tree.get("error")
        or not is_plain
        or reads_whole_rows
        or any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") for node in nodes)
    ):
        return None
    return names | {name.lower() for node in nodes for name in node.get("using_columns", ())}


def _joined(source: dict[str, Any]) -> list[dict[str, Any]]:
    return [source, *(each for side in ("left", "right") if side in source for each in _joined(source[side]))]


class Comparison(NamedTuple):
    """A column that is compared with constants, as if it stood on the left."""

    column: str  # a dotted path, in lower case
    sign: str  # <, <=, >, >= or IN
    values: tuple[float | str, ...]


def conditions_in(expression: str) -> list[Comparison | None]:
    """The conditions that must all hold for `expression` to be true. None stands for one that is no such comparison."""
    tree = parsed(f"SELECT {expression}\n")
    return [None] if tree.get("error") else list(_conditions(tree["statements"][0]["node"]["select_list"][0]))


def _conditions(node: dict[str, Any]) -> Iterator[Comparison | None]:
    kind = node["type"]
    if kind == "CONJUNCTION_AND":
        yield from (each for child in node["children"] for each in _conditions(child))
    elif kind == "COMPARE_BETWEEN":
        yield from (_comparison(node["input"], sign, [node[end]]) for sign, end in ((">=", "lower"), ("<=", "upper")))
    elif kind == "COMPARE_IN":
        yield _comparison(node["children"][0], "IN", node["children"][1:])
    elif sign := _SIGNS.get(kind):
        mirrored = sign.translate(str.maketrans("<>", "><"))
        yield _comparison(node["left"], sign, [node["right"]]) or _comparison(node["right"], mirrored, [node["left"]])
    else:
        yield None


def _comparison(column: dict[str, Any], sign: str, constants: list[dict[str, Any]]) -> Comparison | None:
    literals = [each.get("literal", {}) for each in constants]
    kinds = ("INTEGER", "NUMERIC", *(("STRING", "BOOLEAN") if sign == "IN" else ()))
    if column["class"] != "COLUMN_REF" or not all(each.get("kind") in kinds for each in literals):
        return None
    values = [float(each["text"]) if each["kind"] in kinds[:2] else each["text"] for each in literals]
    is_rounded = any(isinstance(each, float) and abs(each) >= 2**53 for each in values)
    if is_rounded or any("." in step for step in column["column_names"]):  # it could not be written back as it is
        return None
    return Comparison(".".join(column["column_names"]).lower(), sign, tuple(values))
