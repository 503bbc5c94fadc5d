"""Keep a query to reading a snapshot's public views.

There are two guards. The query's syntax tree may hold only reading nodes, the public views and a few table functions.
And DuckDB, with its settings locked, may open only the snapshot's files. The second would not do alone, since it
lets a query write to any file that it may read.
"""

from pathlib import Path
from typing import Any

import duckdb

from mixlake.errors import UsageError, suggestion
from mixlake.extensions.sql import parsed
from mixlake.workers.database import Connection, literal_path

_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
# The first binds a query that is given as a string.
_REFUSED_FUNCTIONS = {"json_serialize_plan", "write_log"}
ELSEWHERE = "`mixlake sql` runs any statement, and has no limits."


def public_views(db: Connection) -> list[str]:
    query = "SELECT view_name FROM duckdb_views WHERE database_name = current_database() AND schema_name = 'main'"
    return [name for (name,) in db.execute(f"{query} ORDER BY view_oid").fetchall()]


def lock(db: Connection, paths: list[str]) -> None:
    """From now on `db` can open only these files, and its own spill folder."""
    db.execute("SET allowed_paths = ?", [paths + [literal_path(Path(each)) for each in paths]])
    db.execute("SET python_enable_replacements = false; SET enable_external_access = false")
    db.execute("SET lock_configuration = true")


def check(db: Connection, query: str) -> None:
    """Raise `UsageError` unless the query only reads the public views that `db` has."""
    if "\0" in query:  # the parser would stop there
        raise UsageError("The query holds a null character.", "Write it as chr(0).")
    statements = db.extract_statements(query)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise _not_reading()
    try:
        if (tree := parsed(query))["error"]:
            raise _not_reading()
        _check_node(tree["statements"], set(public_views(db)), set())
    except RecursionError:
        raise UsageError("The query is nested too deeply.", ELSEWHERE) from None


def _not_reading() -> UsageError:
    return UsageError(
        "Only one query that reads can run here: SELECT, FROM, WITH, DESCRIBE or SUMMARIZE.",
        f"A PIVOT must list its values with IN. {ELSEWHERE}",
    )


def _check_node(node: Any, views: set[str], named: set[str]) -> None:
    """`named` are the common table expressions that are in scope."""
    if isinstance(node, list):
        for each in node:
            _check_node(each, views, named)
    if not isinstance(node, dict):
        return
    kind = node["type"] if isinstance(node.get("type"), str) else ""
    if kind.endswith("_NODE") and kind not in _READING_NODES:  # a WITH may hold a COPY or a DELETE
        raise _not_reading()
    if kind == "BASE_TABLE":
        _check_table([step.lower() for step in node["qualified_name"]["path"]], views, named)
    if kind == "TABLE_FUNCTION" and (name := node["function"].get("function_name", "")).lower() not in _TABLE_FUNCTIONS:
        raise UsageError(f"{name}() cannot be used here, since a query may read only the snapshot.", ELSEWHERE)
    if node.get("function_name", "").lower() in _REFUSED_FUNCTIONS:
        raise UsageError(f"{node['function_name']}() cannot be used here.", ELSEWHERE)
    for entry in node.get("cte_map", {}).get("map", ()):
        _check_node(entry["value"], views, named)
        named = named | {entry["key"].lower()}
    for key, child in node.items():
        if key != "cte_map":
            is_recursive = kind == "RECURSIVE_CTE_NODE" and key == "right"
            _check_node(child, views, named | {node["cte_name"].lower()} if is_recursive else named)


def _check_table(path: list[str], views: set[str], named: set[str]) -> None:
    *schema, name = path
    if not (name in views and schema in ([], ["main"], ["before"])) and (schema or name not in named):
        hint = "Choose a snapshot to compare with." if name == "changes" else suggestion(name, sorted(views))
        raise UsageError(f'There is no view "{".".join(path)}".', hint)
