"""Run requests side by side, and cancel them all at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from mixlake.errors import SourceError
from mixlake.inputs.remote.retries import Backoff

T = TypeVar("T")

CONNECTIONS = 16

_thread = threading.local()


class Cancelled(SourceError):
    """The transfer is no longer wanted."""

    def __init__(self, cause: str = "the transfer was cancelled") -> None:
        super().__init__(cause)


def retrying(thing: str, warn: Callable[[str], None], verb: str = "read") -> Backoff:
    """For attempts at `thing`. A pause ends when the transfer is cancelled."""
    return Backoff(f"{verb} {thing}", warn, check_cancelled)


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Within the block, setting `event` ends this thread's transfers and pauses."""
    before, _thread.closed = getattr(_thread, "closed", None), event
    try:
        yield
    finally:
        _thread.closed = before


def check_cancelled(pause: float = 0) -> None:
    """Pause, and raise Cancelled as soon as this thread's transfer has been cancelled."""
    closed: threading.Event = getattr(_thread, "closed", None) or threading.Event()
    if closed.wait(pause):
        raise Cancelled


class Downloads:
    """A first-come, first-served pool.

    The standard pool is joined at exit, so one stalled socket would hold up Ctrl-C. These threads are not.
    """

    def __init__(self) -> None:
        self._waiting: deque[tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]] = deque()
        self._unfinished: set[Future[Any]] = set()
        self._threads = 0
        self._lock = threading.Lock()
        self.closed = threading.Event()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self.closed.is_set():
                raise Cancelled
            self._waiting.append((future, function, arguments))
            self._unfinished.add(future)
            if self._threads < CONNECTIONS:
                self._threads += 1
                threading.Thread(target=self._work, name="mixlake-download", daemon=True).start()
        return future

    def close(self) -> None:
        """Fail whatever is unfinished, now."""
        with self._lock:
            self.closed.set()
            self._waiting.clear()
            unfinished = list(self._unfinished)
        for future in unfinished:
            with suppress(InvalidStateError):
                future.set_exception(Cancelled())

    def _work(self) -> None:
        _thread.closed = self.closed
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                future, function, arguments = self._waiting.popleft()
            with suppress(InvalidStateError):  # cancelled, or failed by `close`
                try:
                    future.set_result(None if future.done() else function(*arguments))
                except Exception as error:
                    future.set_exception(error)
            with self._lock:
                self._unfinished.discard(future)
