"""Write files so that each is either whole or absent, whenever the machine dies."""

import ctypes
import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mixlake.errors import DiskFull, MachineError, first_line

TEMPORARY_NAME = re.compile(r"\.mixlake-[0-9a-f]{16}\.tmp")
_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)  # Linux alone has it
_SYNC_FILE_RANGE_WRITE = 2


def temporary(folder: Path) -> Path:
    """A fresh name that `remove_temporaries` knows as mixlake's own."""
    return folder / f".mixlake-{os.urandom(8).hex()}.tmp"


def remove_temporaries(folder: Path) -> None:
    """Delete what a killed writer left in `folder`. Call it only under that folder's lock."""
    if folder.is_dir():
        for path in folder.iterdir():
            if TEMPORARY_NAME.fullmatch(path.name):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def start_syncing(descriptor: int) -> None:
    """Have the disk take what has been written so far while the work goes on, so that `rename_durably` hardly waits."""
    if _sync_file_range:
        _sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)


def rename_durably(draft: Path, path: Path) -> None:
    """Give a finished draft its name, durably."""
    _sync(draft)
    os.replace(draft, path)
    _sync(path.parent)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A temporary path in `folder` that is gone afterwards, unless it was passed to `rename_durably`."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = temporary(folder)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to; it becomes `path` if the block succeeds."""
    with drafting(path.parent) as draft:
        yield draft
        rename_durably(draft, path)


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` atomically. A file that already holds `data` is left untouched."""
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    with atomic(path) as draft:
        draft.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def sha256_of(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(path: Path | str) -> str:
    """Size and times. While they stand, a file need not be hashed again."""
    status = os.stat(path)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def digest_of(*values: Any) -> str:
    """A stable digest of JSON values, for naming work by what went into it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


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
