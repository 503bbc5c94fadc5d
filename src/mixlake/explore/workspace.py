"""The databases behind the pages, shared so that memory is bounded however many requests are at work.

Lists, documents and thresholds take turns on one connection that stays open. Work that needs a connection of its own
(the overview, a diff, the SQL box) takes turns too, beside them.
"""

import tempfile
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import pyarrow as pa

from mixlake.explore.query_process import QueryProcess
from mixlake.explore.quoting import literal
from mixlake.inspect.held import HeldSnapshot
from mixlake.workers.database import Connection, connect
from mixlake.workers.resources import Resources

T = TypeVar("T")

_SNAPSHOTS = 3
_TABLES = 8  # for each snapshot
_RESULTS = 64
_MEMORY_SHARE = 0.45  # of a command's working memory: the part of --memory that a command leaves as slack
_MEMORY_PER_THREAD = 100 * 10**6  # these queries scan narrow columns, and seldom join


class Recent:
    """The values that were asked for last. `forget` is called with each that has to make room."""

    def __init__(self, size: int, forget: Callable[[Any], object] = lambda _: None) -> None:
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._size, self._forget, self._lock = size, forget, Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        value = make()
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._size:
                self._forget(self._values.popitem(last=False)[1])
        return value

    def discard(self, is_unwanted: Callable[[Any], bool]) -> None:
        with self._lock:
            for key in list(filter(is_unwanted, self._values)):
                self._forget(self._values.pop(key))


class Session:
    """A snapshot's views in a scratch database, with the narrow tables that have been worked out from them."""

    def __init__(self, db: Connection, held: HeldSnapshot, path: Path) -> None:
        self.db, self.name, self._path = db, path.stem, path
        self._numbers = count()
        self._tables = Recent(_TABLES, lambda name: db.execute(f"DROP TABLE {name}"))
        self.results = Recent(_RESULTS)
        db.execute(f"ATTACH {literal(str(path))} AS {self.name} (RECOVERY_MODE 'no_wal_writes'); USE {self.name}")
        db.execute(held.views())

    def table(self, key: Hashable, queries: Callable[[], list[str]]) -> str:
        """The name of a table of the queries' rows. It is made when its `key` is not among the recent ones."""

        def make() -> str:
            (first, *rest), name = queries(), f"scratch_{next(self._numbers)}"
            self.db.execute(f"CREATE TABLE {name} AS {first}")
            for query in rest:
                self.db.execute(f"INSERT INTO {name} {query}")
            return name

        return self._tables.get(key, make)

    def close(self) -> None:
        self.db.execute(f"USE memory; DETACH {self.name}")
        self._path.unlink()


class Workspace:
    def __init__(self, db: Connection, folder: Path, resources: Resources) -> None:
        self.resources = resources
        self.queries = QueryProcess(resources, folder / "queries")
        self._db, self._folder, self._numbers = db, folder, count()
        self._sessions, self._results = Recent(_SNAPSHOTS, Session.close), Recent(2 * _SNAPSHOTS)
        self._shared_turn = Lock()
        self.own_turn = Lock()  # hold it while a connection of one's own is open

    @contextmanager
    def session(self, held: HeldSnapshot) -> Iterator[Session]:
        """Wait for a turn on the shared connection."""
        key = (held.id, held.fingerprint)
        with self._shared_turn:
            # The same id with other files means that rows have been erased, so their values must go here too.
            self._sessions.discard(lambda other: other[0] == held.id and other != key)
            path = self._folder / f"snapshot_{next(self._numbers)}.duckdb"
            session = self._sessions.get(key, lambda: Session(self._db, held, path))
            self._db.execute(f"USE {session.name}")
            yield session
            pa.default_memory_pool().release_unused()  # the row groups of text that the page has read

    def result(self, key: Hashable, make: Callable[[], T]) -> T:
        """The recent result of work that opens a connection of its own."""

        def in_turn() -> T:
            with self.own_turn:  # the request whose turn it was may have made this very result
                return self._results.get(key, make)

        return self._results.get(key, in_turn)


@contextmanager
def workspace(resources: Resources) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="mixlake-") as folder, connect(resources, private=True) as db:
        memory = int(resources.working_memory * _MEMORY_SHARE)
        threads = max(1, min(resources.workers, memory // _MEMORY_PER_THREAD))
        db.execute(f"SET memory_limit = '{memory}B'; SET threads = {threads}; SET parquet_metadata_cache = true")
        with closing((made := Workspace(db, Path(folder), resources)).queries):
            yield made
