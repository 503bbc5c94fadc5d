"""A pool of worker processes that die with their parent.

The standard library's pool either forks, which is unsafe beside Arrow's and DuckDB's threads, or
imports the caller's script again, which breaks any script without a `__main__` guard.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from subprocess import PIPE
from typing import Any, TypeVar

from mixlake.errors import WorkerDied, detached
from mixlake.workers.startup import import_arrow_alone, tune_process

T = TypeVar("T")

_SERVE = "import sys; sys.path[:] = sys.argv[3:]; from mixlake.workers.processes import serve; serve(*sys.argv[1:3])"


_spares: list[subprocess.Popen[bytes]] = []


def _start_child(preload: str = "") -> subprocess.Popen[bytes]:
    # A session of its own keeps the terminal's Ctrl-C from it: the parent ends it.
    command = [sys.executable, "-c", _SERVE, str(os.getpid()), preload, *sys.path]
    environment = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", **os.environ}  # huge pages for the tokenizer's tables
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment, start_new_session=True)


def _end(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        with suppress(BrokenPipeError), child:
            child.kill()


def _death(code: int) -> WorkerDied:
    cause = str(signal.strsignal(-code)) if code < 0 else f"exit code {code}"
    lines: tuple[str, ...]
    if code == -signal.SIGKILL:  # which is how the kernel ends a process when the memory runs out
        lines = (
            f"a worker process died ({cause}), perhaps for lack of memory",
            "run the same command again, if need be with fewer --workers; finished work is kept",
        )
    else:
        lines = (
            f"a worker process died ({cause})",
            "run the same command again; finished work is kept",
            "if nothing outside ended it and it dies again, that is a fault in mixlake or in a library: report it",
        )
    error = WorkerDied(*lines)
    error.cause, error.signal = cause, max(0, -code)
    return error


def sendable(error: Exception) -> Exception:
    """A task's error in a form that can be pickled, with its traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(detached(error)))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(trace)
    return error


@contextmanager
def spare_children(count: int, preload: str) -> Iterator[None]:
    """Start children for the next pool to take over. They import `preload` while this process does its own imports."""
    _spares.extend(_start_child(preload) for _ in range(count))
    try:
        yield
    finally:
        _end(_spares)
        _spares.clear()


class ProcessPool(ThreadPoolExecutor):
    """Each thread hands its task to an idle child process and waits for the answer."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._children = [_spares.pop() if _spares else _start_child() for _ in range(size)]
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        for child in self._children:
            self._idle.put(child)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(self._call, pickle.dumps((fn, args, kwargs)))

    def _call(self, request: bytes) -> Any:
        child = self._idle.get()
        assert child.stdin and child.stdout
        try:
            child.stdin.write(request)
            child.stdin.flush()
            succeeded, answer = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                child.wait(5)
            child.kill()  # one that garbled its answer is still alive, and could not be understood again
            code = child.wait()
            raise _death(code) from None
        finally:
            self._idle.put(child)
        if not succeeded:
            raise answer
        return answer

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the children at once. A task's output appears atomically, so none is left half done."""
        super().shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill()
        super().shutdown(wait=True)
        _end(self._children)


def serve(parent: str, preload: str) -> None:
    """A child's life: answer requests from standard input until the parent is gone."""

    def watch() -> None:
        while os.getppid() == int(parent):
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the answers
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # nor may a user's function wait for input there
    tune_process()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the pool already fills the cores
    import_arrow_alone()
    if preload:
        import_module(preload)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, args, kwargs = pickle.load(requests)
            try:
                answer = pickle.dumps((True, function(*args, **kwargs)))
            except Exception as error:
                answer = pickle.dumps((False, sendable(error)))
            answers.write(answer)
            answers.flush()
    os._exit(0)
