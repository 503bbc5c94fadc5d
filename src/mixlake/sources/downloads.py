"""Run requests side by side, try them again when the network fails, and call them all off at once."""

import random
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from mixlake.errors import SourceError

T = TypeVar("T")

CONNECTIONS = 16
ATTEMPTS = 9  # with no byte gained between them; their pauses add up to about a minute
FIRST_PAUSE = 0.2
_ATTEMPTS_AT_A_STRANGER = 3  # a host that has never answered is more likely misspelt than busy
_LONGEST_WAIT = 900

_thread = threading.local()


class Setback(Exception):
    """A failure that may pass. Its argument completes "cannot read X: …"."""

    def __init__(self, cause: str, wait: float = 0, stranger: bool = False) -> None:
        super().__init__(cause)
        self.wait, self.stranger = wait, stranger


class Backoff:
    """The pauses between the attempts at one thing."""

    def __init__(self, thing: str, warn: Callable[[str], None]) -> None:
        self._thing, self._warn = thing, warn
        self.failures = 0

    def after(self, setback: Setback) -> None:
        """Wait until the next attempt is due, or raise SourceError if there is to be none."""
        self.failures += 1
        if setback.wait > _LONGEST_WAIT:
            raise SourceError(
                f"cannot read {self._thing}: {setback}, and asks for a pause of {setback.wait / 60:.0f} minutes",
                "run this again after that; finished work is kept",
            )
        if self.failures >= (_ATTEMPTS_AT_A_STRANGER if setback.stranger else ATTEMPTS):
            raise SourceError(
                f"cannot read {self._thing}: {setback} ({self.failures} attempts)",
                "check the address and the network, and run this again; finished work is kept",
            )
        pause = max(setback.wait, FIRST_PAUSE * 2 ** (self.failures - 1) * random.uniform(1, 1.3))
        if pause > 3:  # long enough to look like a hang
            self._warn(f"{setback}; waiting to try again")
        check_wanted(pause)

    def run(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except Setback as setback:
                self.after(setback)


def check_wanted(pause: float = 0) -> None:
    """Pause, and raise as soon as the download that this thread is running has been called off."""
    closed: threading.Event = getattr(_thread, "closed", None) or threading.Event()
    if closed.wait(pause):
        raise _called_off()


def _called_off() -> SourceError:
    return SourceError("the download was called off")


class Downloads:
    """A first-come, first-served pool.

    The standard pool is joined at exit, so one stalled socket would hold up Ctrl-C. These threads are not.
    """

    def __init__(self) -> None:
        self._waiting: deque[tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]] = deque()
        self._unfinished: set[Future[Any]] = set()
        self._threads = 0
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._closed.is_set():
                raise _called_off()
            self._waiting.append((future, function, arguments))
            self._unfinished.add(future)
            if self._threads < CONNECTIONS:
                self._threads += 1
                threading.Thread(target=self._work, name="mixlake-download", daemon=True).start()
        return future

    def close(self) -> None:
        """Fail whatever is unfinished, now."""
        with self._lock:
            self._closed.set()
            self._waiting.clear()
            unfinished = list(self._unfinished)
        for future in unfinished:
            with suppress(InvalidStateError):
                future.set_exception(_called_off())

    def _work(self) -> None:
        _thread.closed = self._closed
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
