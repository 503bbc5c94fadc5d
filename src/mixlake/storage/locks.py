"""Advisory locks. The kernel drops them with their process, so a kill leaves none behind."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mixlake.errors import BusyError


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold `folder` against other writers. The lock is on the folder itself, so it adds no file to it."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(folder) from None
        except OSError:
            # NFS locks only what is open for writing, which a folder cannot be.
            stand_in = os.open(folder / ".mixlake-lock", os.O_RDWR | os.O_CREAT, 0o666)
            os.close(descriptor)
            descriptor = stand_in
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _busy(folder) from None
        yield
    finally:
        os.close(descriptor)


def _busy(folder: Path) -> BusyError:
    return BusyError(f"another process is writing {folder}", "wait for it to end, or stop it, and run this again")


@contextmanager
def shared(path: Path, create: bool = True) -> Iterator[None]:
    """Announce a reader, so that `is_shared` sees it. Without `create`, a file that is absent stays so."""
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
