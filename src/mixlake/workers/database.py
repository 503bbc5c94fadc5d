"""DuckDB, set up to stay within memory and off the network, and the SQL files that it runs."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from mixlake.errors import DiskFull, MachineError, first_line
from mixlake.workers.resources import Resources
from mixlake.workers.signals import on_signal

Connection = duckdb.DuckDBPyConnection
Settings = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
SQL_FOLDER = _PACKAGE / "sql" if (_PACKAGE / "sql" / "views.sql").exists() else _PACKAGE.parent.parent / "sql"

_MEMORY_PER_THREAD = 200 * 10**6  # with less, a thread's sort or join buffers cannot spill
OFFLINE: Settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_BRIEF_SECONDS = 0.5
_idle: list[Connection] = []
_parsed: dict[str, list[duckdb.Statement]] = {}


@cache
def script(name: str) -> str:
    """The text of `sql/<name>.sql`."""
    return (SQL_FOLDER / f"{name}.sql").read_text(encoding="utf-8")


def _opened(settings: Settings) -> Connection:
    return duckdb.connect(config=OFFLINE | settings)


@contextmanager
def _reused(settings: Settings) -> Iterator[Connection]:
    """An empty database, which is one that an earlier block has left if there is any.

    Opening one takes 20 ms, which is more than most steps of a small build do. One that has worked for long is
    closed, since that is what gives its memory back.
    """
    try:
        database = _idle.pop()
    except IndexError:
        database = _opened(settings)
    with ExitStack() as closing:
        closing.enter_context(database)
        with database.cursor() as connection:
            connection.execute("RESET async_threads")
            for name, value in settings.items():
                connection.execute(f"SET {name} = ?", [value])
            started = time.monotonic()
            yield connection
        if time.monotonic() - started < _BRIEF_SECONDS and _emptied(database):
            closing.pop_all()
            _idle.append(database)


def _emptied(database: Connection) -> bool:
    """Undo what the steps' SQL does. A database that has spilled cannot leave its folder."""
    with suppress(duckdb.NotImplementedException), database.cursor() as db:
        attached = db.execute("SELECT database_name FROM duckdb_databases() WHERE NOT internal").fetchall()
        db.execute("RESET temp_directory; RESET disabled_optimizers; RESET preserve_insertion_order")
        db.execute("ATTACH ':memory:' AS interim; USE interim")
        db.execute("".join(f'DETACH "{name}";' for (name,) in attached))
        db.execute("ATTACH ':memory:' AS memory; USE memory; DETACH interim")
        return True
    return False


def _end_idle_threads() -> None:
    """A forked child has none of its parent's threads, and would wait for them for ever."""
    for database in list(_idle):
        database.execute("SET threads = 1; SET async_threads = 0")


os.register_at_fork(before=_end_idle_threads)


@contextmanager
def connect(resources: Resources, scratch: Path | None = None, *, private: bool = False) -> Iterator[Connection]:
    """An empty in-memory database that spills below `scratch`, or else below the system's temporary folder.

    A `private` one serves no other block, so it may run a user's SQL, change any setting, or be locked.
    """
    spill = tempfile.mkdtemp(prefix="mixlake-", dir=scratch)
    settings: Settings = {
        "memory_limit": f"{resources.working_memory}B",
        "threads": max(1, min(resources.workers, resources.working_memory // _MEMORY_PER_THREAD)),
        "temp_directory": spill,
    }
    try:
        with _opened(settings) if private else _reused(settings) as connection, on_signal(connection.interrupt):
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.OutOfMemoryException as error:
        raise MachineError(f"DuckDB needs more room: {first_line(error)}", "raise --memory, or free disk") from None
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        if interrupted(error):  # closing a connection fails when a signal has left a result unread
            raise KeyboardInterrupt from None
        if any(words in str(error) for words in ("No space left", "File too large", "quota exceeded")):
            raise DiskFull(
                f"the disk is full{f' at {scratch.parent}' if scratch else ''}",
                "free some space and run the same command again; finished work is kept",
            ) from None
        raise
    except RuntimeError as error:
        if interrupted(error):
            raise KeyboardInterrupt from None
        raise
    finally:
        shutil.rmtree(spill, ignore_errors=True)


def interrupted(error: BaseException | None) -> bool:
    """Whether a signal lies behind an error. DuckDB raises a RuntimeError for one that comes in mid-query."""
    while error:
        is_from_duckdb = isinstance(error, RuntimeError) and "interrupted" in str(error).lower()
        if is_from_duckdb or not isinstance(error, Exception):
            return True
        error = error.__cause__ or error.__context__
    return False


def run(connection: Connection, name: str, **values: Any) -> Connection:
    """Run the statements of `sql/<name>.sql`, binding each `$value`. The last one's result can be fetched."""
    if name not in _parsed:
        _parsed[name] = connection.extract_statements(script(name))
    for statement in _parsed[name]:
        parameters = {key: values[key] for key in statement.named_parameters}
        try:
            connection.execute(statement, parameters)
        except duckdb.OutOfMemoryException:  # one thread needs the fewest buffers; a failed statement changed nothing
            connection.execute("SET threads = 1")
            connection.execute(statement, parameters)
    return connection


def records(result: Connection) -> list[dict[str, Any]]:
    """The remaining rows of a result, as dicts by column."""
    names = [column[0] for column in result.description or []]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def literal_path(path: Path) -> str:
    """`path` for `read_parquet`, which would take `*`, `?` and `[` in a folder's name for a pattern."""
    text = str(path.absolute())
    if "\\" in text:  # DuckDB splits a pattern at backslashes too, finds nothing, and then takes the text literally
        return text
    return "".join(f"[{char}]" if char in "*?[" else char for char in text)
