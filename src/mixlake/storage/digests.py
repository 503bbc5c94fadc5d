"""Digests of files and of values, and a cache that spares hashing a file again."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mixlake.storage.files import write_bytes

Entry = tuple[str, str, str]  # a file's name, its stamp, and its digest


def sha256_of(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(path: Path | str) -> str:
    """A file's size and times. While they are unchanged, the file need not be hashed again."""
    status = os.stat(path)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def digest_of(*values: Any) -> str:
    """A stable digest of JSON values, for naming work by what went into it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class Digests:
    """A cache of files' sha256, so that a file is hashed again only when its stamp has changed.

    It is a side file of the lake, with a JSON line for each entry. Readers append to it too, and losing it costs only
    time.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved: list[Entry] = []
        self._lines = 0

    @cached_property
    def _known(self) -> dict[str, Entry]:
        known = {}
        with suppress(OSError), open(self._path, "rb") as file:
            for line in file:
                self._lines += 1
                with suppress(ValueError, TypeError):  # a line that a kill left incomplete
                    name, stamp, digest = json.loads(line)
                    known[name] = name, stamp, digest
        return known

    def of(self, name: str, stamp: str, compute: Callable[[], str]) -> str:
        """The digest of the file `name`, which now has `stamp`. `compute` is called only if the cache lacks it."""
        entry = self._known.get(name)
        if entry is None or entry[1] != stamp:
            self.remember(name, stamp, compute())
        return self._known[name][2]

    def has(self, name: str, stamp: str) -> bool:
        """Whether `of` would answer without hashing the file."""
        entry = self._known.get(name)
        return entry is not None and entry[1] == stamp

    def remember(self, name: str, stamp: str, digest: str) -> None:
        self._known[name] = name, stamp, digest
        self._unsaved.append(self._known[name])

    def forget(self, name: str) -> None:
        """Have the file hashed on its next use. Bit rot changes a file without changing its stamp."""
        self.remember(name, "", "")

    def save(self) -> None:
        """Append the new entries to the side file, if it can be written."""
        entries, self._unsaved = self._unsaved, []
        if entries:
            with suppress(OSError), open(self._path, "ab", buffering=0) as file:
                file.write(b"\n" + _encoded(entries))

    def compact(self, is_wanted: Callable[[str], bool]) -> None:
        """Rewrite the side file if most of it is obsolete. Only the lake's writer may call this."""
        self.save()
        vars(self).pop("_known", None)
        self._lines = 0
        entries = [entry for name, entry in self._known.items() if is_wanted(name)]
        if self._lines > 2 * len(entries) + 1000:
            write_bytes(self._path, _encoded(entries))


def _encoded(entries: list[Entry]) -> bytes:
    return "\n".join(map(json.dumps, entries)).encode()
