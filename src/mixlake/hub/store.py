"""What a mirror needs of the place that keeps it. `Repo` gives that for the Hub, and `BucketStore` for a URL."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from mixlake.catalog.model import Tombstones
from mixlake.errors import DamageError
from mixlake.messages.progress import Meter
from mixlake.storage.digests import sha256_of

ERASURE = re.compile(r" \(after erasure \w+\)$")  # how `commit_title` ends


@dataclass(frozen=True)
class Upload:
    """A file or some bytes that the store should hold."""

    content: Path | bytes
    size: int
    sha256: str

    @classmethod
    def of(cls, data: bytes) -> "Upload":
        return cls(data, len(data), hashlib.sha256(data).hexdigest())

    @cached_property
    def git_id(self) -> str | None:
        """The id that git gives this content, or None if the file is damaged."""
        if not self.is_intact():
            return None
        data = self.content if isinstance(self.content, bytes) else self.content.read_bytes()
        return hashlib.sha1(b"blob %d\0" % self.size + data, usedforsecurity=False).hexdigest()

    def is_intact(self) -> bool:
        if isinstance(self.content, bytes):
            return True
        try:
            return sha256_of(self.content) == self.sha256
        except FileNotFoundError:
            return False

    def require_intact(self) -> None:
        if not self.is_intact():
            raise DamageError(f"{self.content!s} is damaged or missing", "run `mixlake build`, which makes it again")


@dataclass(frozen=True)
class StoreFile:
    """A file in the store. Its `id` is its sha256, except that the Hub gives git's own id of a small file."""

    size: int
    id: str


@dataclass
class State:
    """The store at its head. `private` is None if the store cannot tell."""

    private: bool | None
    files: dict[str, StoreFile]

    def holds(self, path: str, upload: Upload) -> bool:
        """Whether the store already has this content at `path`."""
        entry = self.files.get(path)
        if entry is None or entry.size != upload.size:
            return False
        return entry.id == (upload.sha256 if len(entry.id) == len(upload.sha256) else upload.git_id)


@dataclass
class Changes:
    """The files that were sent or fetched, their size, and the files that were removed."""

    files: int = 0
    bytes: int = 0
    removed: int = 0


class Store(Protocol):
    """A folder elsewhere that goes from one whole state to the next. Every call to it is retried."""

    name: str  # as a command takes it
    label: str  # as a message gives it
    key: str  # under which a lake remembers it
    has_card: bool  # whether it shows a README.md to visitors

    def read_state(self) -> State:
        """List the store at its head."""

    def open_for_writing(self) -> State:
        """Like `read_state`, but find out at once whether the store can be written, and may be."""

    def sync(
        self,
        wanted: Mapping[str, Upload],
        obsolete: Callable[[str], object],
        check: Callable[[State], None],
        title: str,
        meter: Meter | None = None,
    ) -> Changes:
        """Upload what differs, the last of `wanted` last, and then remove the other files that are `obsolete`.

        `check` may refuse the store's state. The change lands only on a state that was checked.
        """

    def download(self, state: Any, path: str, file: BinaryIO, check: Callable[[], object]) -> None:
        """Write a file of one of this store's states into `file`, and start again if `check` raises ValueError."""

    def settle_history(self, title: str, command: str, squash: bool) -> None:
        """Drop the earlier states with `squash`. Otherwise raise StaleError while some predate the latest erasure."""

    def cancel(self) -> None:
        """End the calls and the pauses of every thread."""


def commit_title(action: str, tombstones: Tombstones | None) -> str:
    """A commit's title. After an erasure it says so, by which the commits from before can be recognised."""
    return f"{action} (after erasure {tombstones.tag})" if tombstones and tombstones.tag else action
