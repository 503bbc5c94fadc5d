"""Write files so that each is either whole or absent, whenever the machine dies.

A file is first written as a draft, under a temporary name, and is then synced and renamed.
"""

import ctypes
import errno
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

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


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def start_syncing(descriptor: int) -> None:
    """Start writing the file's data to disk in the background, so that `rename_durably` hardly has to wait."""
    if _sync_file_range:
        _sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)


def rename_durably(draft: Path, path: Path) -> None:
    """Give a finished draft its name, so that both content and name survive a power cut."""
    _rename_together({path: draft})


def _rename_together(drafts: Mapping[Path, Path]) -> None:
    for draft in drafts.values():
        sync(draft)
    for path, draft in drafts.items():
        os.replace(draft, path)
    for folder in {path.parent for path in drafts}:
        sync(folder)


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


def write_together(files: Mapping[Path, bytes]) -> None:
    """Replace each file atomically. They reach the disk in one go, where writing them in turn would wait for each."""
    with ExitStack() as stack:
        drafts = {path: stack.enter_context(drafting(path.parent)) for path in files}
        for path, data in files.items():
            with open(drafts[path], "wb") as file:
                file.write(data)
                file.flush()
                start_syncing(file.fileno())
        _rename_together(drafts)


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` atomically. A file that already holds `data` is left untouched."""
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    write_together({path: data})
