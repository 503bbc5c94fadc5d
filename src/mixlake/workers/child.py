"""A child process that calls functions for its parent, and dies with it.

The standard library's processes either fork, which is unsafe beside Arrow's and DuckDB's threads, or import the
caller's script again, which breaks any script without a `__main__` guard.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

from mixlake.errors import WorkerDied, detached
from mixlake.workers.startup import import_arrow_alone, tune_process

T = TypeVar("T")
_SERVE = "import sys; sys.path[:] = sys.argv[3:]; from mixlake.workers.child import serve; serve(*sys.argv[1:3])"
_POLL_SECONDS = 0.01


class Child:
    """One thread at a time may use it. It imports the module `preload` at once."""

    def __init__(self, preload: str = "") -> None:
        command = [sys.executable, "-c", _SERVE, str(os.getpid()), preload, *sys.path]
        # The tokenizer reads its large tables faster from huge pages.
        environment = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", **os.environ}
        # A session of its own keeps the terminal's Ctrl-C from it: the parent ends it.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )
        self.close = weakref.finalize(self, _end, self.process)

    def call(self, function: Callable[..., T], *arguments: Any, watch: Callable[[], None] | None = None) -> T:
        """Raises what the function raises, or WorkerDied. `watch` is called while it runs, and may raise to give up."""
        return self.answer(pickle.dumps((function, arguments)), watch)

    def answer(self, request: bytes, watch: Callable[[], None] | None = None) -> Any:
        """Like `call`, for a function and its arguments that are pickled already."""
        process = self.process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            while watch and not select.select([process.stdout], [], [], _POLL_SECONDS)[0]:
                watch()
            succeeded, answer = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()  # one that garbled its answer is still alive, and could not be understood again
            raise death(process.wait()) from None
        if not succeeded:
            raise answer
        return answer


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


def death(code: int) -> WorkerDied:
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
    if preload:
        import_arrow_alone()
        import_module(preload)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, arguments = pickle.load(requests)
            try:
                answer = pickle.dumps((True, function(*arguments)))
            except Exception as error:
                answer = pickle.dumps((False, sendable(error)))
            answers.write(answer)
            answers.flush()
    os._exit(0)
