"""Advisory locks. The kernel drops them with their process, so a kill leaves none behind."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mixlake.errors import BusyError, UsageError, machine_errors
from mixlake.storage.files import remove_temporaries
from mixlake.storage.folders import local_path


def lock_or_refuse(descriptor: int, path: Path | str) -> None:
    """Take the exclusive lock on an open file or folder. Raises BusyError if another process has it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BusyError(
            f"another process is writing {path}", "wait for it to end, or stop it, and run this again"
        ) from None


@contextmanager
def sole_writer(folder: Path, name: str = "") -> Iterator[None]:
    """Lock `folder` against other writers. The lock is on the folder itself, so it adds no file to it.

    `name` stands for the folder in the error.
    """
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            lock_or_refuse(descriptor, name or folder)
        except OSError:
            # NFS locks only what is open for writing, which a folder cannot be.
            lock_file = os.open(folder / ".mixlake-lock", os.O_RDWR | os.O_CREAT, 0o666)
            os.close(descriptor)
            descriptor = lock_file
            lock_or_refuse(descriptor, name or folder)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def writing_in(folder: Path, flag: str) -> Iterator[None]:
    """Be the only writer of a lake or an output folder, which the user named with `flag`.

    Drafts that lie directly in the folder are deleted before and after the block.
    """
    if os.path.lexists(local_path(folder, flag)) and not folder.is_dir():
        raise UsageError(f"{folder} is a file, not a folder", f"name another with {flag}")
    with machine_errors(folder), sole_writer(folder):
        remove_temporaries(folder)
        try:
            yield
        finally:
            with suppress(OSError):
                remove_temporaries(folder)


@contextmanager
def shared(path: Path, create: bool = True) -> Iterator[None]:
    """Hold a shared lock on `path`, which `is_shared` sees. Without `create`, an absent file stays absent."""
    try:
        descriptor = os.open(path, os.O_RDONLY | (os.O_CREAT if create else 0), 0o666)
    except OSError:  # a read-only copy, which nobody sweeps
        yield
        return
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def in_turn(folder: Path) -> Iterator[None]:
    """Wait until no other process is in such a block for `folder`. Where a folder cannot be locked, go ahead."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_shared(path: Path) -> bool:
    """Whether a reader holds `path` now. The test takes an instant, so it keeps no reader waiting."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
