"""The errors that users see. Each names the thing, the cause and the way out, and has an exit code."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

AnyError = TypeVar("AnyError", bound=BaseException)


class MixlakeError(Exception):
    """Base of every error that mixlake raises on purpose. Each argument is one line of the message."""

    exit_code = 1

    def __str__(self) -> str:
        return "\n  ".join(str(line) for line in self.args if line)


class MachineError(MixlakeError):
    """The machine failed: a full disk, too little memory, a dead worker."""


class DiskFull(MachineError):
    """A write failed for lack of disk space or quota."""


class WorkerDied(MachineError):
    """A worker process ended in mid-task."""

    cause = ""  # for a message: the signal's name, or the exit code
    signal = 9  # the number of the signal that ended it, by default SIGKILL; 0 if it exited


class DamageError(MixlakeError):
    """A file that mixlake wrote is no longer what it wrote."""


class UsageError(MixlakeError):
    """A bad argument, recipe or query."""

    exit_code = 2


class SourceError(MixlakeError):
    """A source, the tokenizer or the Hub could not be read or written."""

    exit_code = 3


class EmptyMixError(MixlakeError):
    """No document is left to train on."""

    exit_code = 4


class ContaminationError(MixlakeError):
    """A benchmark or a mask is unusable, so the mix cannot be checked for contamination."""

    exit_code = 5


class StaleError(MixlakeError):
    """A step depends on something that is out of date."""

    exit_code = 6


class BusyError(MixlakeError):
    """Another process is writing the same lake or export."""

    exit_code = 7


def detached(error: AnyError) -> AnyError:
    """`error`, less its traceback and the exceptions that led to it, so that it can go to another process.

    Once Dask is imported, pickle takes those along, and a library's exception may not be picklable.
    """
    error.__cause__ = error.__context__ = error.__traceback__ = None
    return error


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that is most like `name`, ignoring case, or None if none is close."""
    from difflib import get_close_matches

    by_fold = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(name.casefold(), list(by_fold), n=1)
    return by_fold[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A line for an error message: the nearest known name, or else all of them."""
    names = list(known)
    match = nearest(name, names)
    return f'did you mean "{match}"?' if match else f"choose from: {', '.join(names)}"


def first_line(error: BaseException) -> str:
    """The first line of a library's error, short enough to quote in a message."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.strip().partition("\n")[0][:300]
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


@contextmanager
def machine_errors(folder: Path) -> Iterator[None]:
    """Turn a failure of the disk or the memory, while working in `folder`, into a `MachineError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except MemoryError as error:
        raise MachineError(
            "the machine ran out of memory", "run the command again with a lower --memory or fewer --workers"
        ) from error
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise (DiskFull if full else MachineError)(
            f"{'the disk is full' if full else 'a file operation failed'} at {error.filename or folder}: "
            + first_line(error),
            f"{'free some space' if full else 'mend that'} and run the same command again; finished work is kept",
        ) from error
