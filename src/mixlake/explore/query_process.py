"""Run the SQL box's queries in another process, and end that at the limits on time and memory.

DuckDB's own limits would not do: it neither counts the memory of a single huge value, nor stops within a function.
"""

import mmap
import pickle
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from shutil import rmtree

from mixlake.errors import MachineError, MixlakeError, UsageError
from mixlake.explore.query_worker import TOO_LARGE, Query, Result
from mixlake.explore.sandbox import ELSEWHERE
from mixlake.workers.resources import Resources

_POLL_SECONDS = 0.01
_IDLE_BYTES = 150 * 10**6  # an interpreter with its libraries; a process that keeps more is not used again


class QueryProcess:
    """It is started at the first query. Only one thread may use it at a time."""

    def __init__(self, resources: Resources, scratch: Path) -> None:
        self._resources, self._scratch = resources, scratch
        self._child: subprocess.Popen[bytes] | None = None

    def ask(self, query: Query, is_unwanted: Callable[[], bool]) -> Result:
        if self._child is None or self._child.poll() is not None:
            self.close()
            self._scratch.mkdir()
            command = [sys.executable, "-P", "-c", "from mixlake.explore.query_worker import serve; serve()"]
            # In a session of its own it does not get the terminal's Ctrl-C, which is for the server.
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        child = self._child
        try:
            answer = self._exchange(child, query, is_unwanted)
        except BaseException:
            self.close()
            raise
        if _resident_bytes(child.pid) > _IDLE_BYTES:
            self.close()
        if isinstance(answer, MixlakeError):
            raise answer
        return answer

    def _exchange(
        self, child: subprocess.Popen[bytes], query: Query, is_unwanted: Callable[[], bool]
    ) -> Result | MixlakeError:
        assert child.stdin and child.stdout
        try:
            pickle.dump((query, self._resources, self._scratch), child.stdin)
            child.stdin.flush()
            deadline = time.monotonic() + query.seconds
            while not select.select([child.stdout], [], [], _POLL_SECONDS)[0]:
                if time.monotonic() > deadline or is_unwanted():
                    raise UsageError(f"The query was stopped at the limit of {query.seconds:g} seconds.", ELSEWHERE)
                if _resident_bytes(child.pid) > self._resources.working_memory + _IDLE_BYTES:
                    raise UsageError(*TOO_LARGE)
            return pickle.load(child.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise MachineError("The process that ran the query ended before it had answered.", ELSEWHERE) from None

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                child.kill()
        rmtree(self._scratch, ignore_errors=True)


def _resident_bytes(pid: int) -> int:
    """Mapped files aside. It is 0 on a system that has no /proc."""
    try:
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    except (OSError, ValueError):
        return 0
    return (resident - shared) * mmap.PAGESIZE
