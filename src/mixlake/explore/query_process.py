"""Run the SQL box's queries in another process, and end that at the limits on time and memory.

DuckDB's own limits would not do: it neither counts the memory of a single huge value, nor stops within a function.
"""

import mmap
import time
from collections.abc import Callable
from pathlib import Path
from shutil import rmtree

from mixlake.errors import MachineError, UsageError, WorkerDied
from mixlake.explore.query_worker import TOO_LARGE, Query, Result, answer
from mixlake.explore.sandbox import ELSEWHERE
from mixlake.workers.child import Child
from mixlake.workers.resources import Resources

_IDLE_BYTES = 150 * 10**6  # an interpreter with its libraries; a process that keeps more is not used again


class QueryProcess:
    """It is started at the first query. Only one thread may use it at a time."""

    def __init__(self, resources: Resources, scratch: Path) -> None:
        self._resources, self._scratch = resources, scratch
        self._child: Child | None = None

    def ask(self, query: Query, is_unwanted: Callable[[], bool]) -> Result:
        if self._child is None or self._child.process.poll() is not None:
            self.close()
            self._scratch.mkdir()
            self._child = Child("mixlake.explore.query_worker")
        child, deadline = self._child, time.monotonic() + query.seconds

        def watch() -> None:
            if time.monotonic() > deadline or is_unwanted():
                self.close()
                raise UsageError(f"The query was stopped at the limit of {query.seconds:g} seconds.", ELSEWHERE)
            if _resident_bytes(child.process.pid) > self._resources.working_memory + _IDLE_BYTES:
                raise UsageError(*TOO_LARGE)

        try:
            return child.call(answer, query, self._resources, self._scratch, watch=watch)
        except WorkerDied:
            raise MachineError("The process that ran the query ended before it had answered.", ELSEWHERE) from None
        finally:
            if _resident_bytes(child.process.pid) > _IDLE_BYTES:
                self.close()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()
        rmtree(self._scratch, ignore_errors=True)


def _resident_bytes(pid: int) -> int:
    """Mapped files aside. It is 0 on a system that has no /proc."""
    try:
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    except (OSError, ValueError):
        return 0
    return (resident - shared) * mmap.PAGESIZE
