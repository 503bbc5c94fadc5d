"""What `verify` finds, and the check of sizes and checksums that it makes on every kind of folder."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from mixlake.errors import first_line
from mixlake.messages.progress import Meter

_READ_BYTES = 1 << 20


class Fault(TypedDict):
    """One thing that is wrong. `problem` completes a sentence that starts with the file's name."""

    file: str
    problem: str


@dataclass
class Audit:
    """What `verify` found: the faults, and figures for all that it read."""

    dataset: str  # the folder's name, or the name that it gives itself
    faults: list[Fault] = field(default_factory=list)
    samples: int = 0
    shards: int = 0
    tokens: int | None = None
    vocab_size: int | None = None
    bytes: int = 0
    shards_sha256: str | None = None  # upper-case hex, over the shards' bytes in listed order
    extras: dict[str, Any] = field(default_factory=dict)  # figures that only some kinds have

    nouns: tuple[str, str] = ("shard", "sample")  # what its shards and samples are called

    @property
    def ok(self) -> bool:
        return not self.faults

    def fault(self, file: str, problem: str) -> None:
        """Record a fault, unless it repeats a recent one."""
        entry = Fault(file=file, problem=problem)
        if entry not in self.faults[-20:]:
            self.faults.append(entry)

    def to_dict(self) -> dict[str, Any]:
        """The audit as `verify --json` prints it."""
        figures = {key: value for key, value in vars(self).items() if key not in ("extras", "nouns")}
        return {"ok": self.ok} | figures | self.extras


class Checksums:
    """Checks the files of one folder against its `record`, such as the manifest."""

    def __init__(self, folder: Path, record: str, audit: Audit, meter: Meter) -> None:
        self._folder, self._record, self._audit, self._meter = folder, record, audit, meter
        self._shards = hashlib.sha256()

    @property
    def shards_sha256(self) -> str:
        return self._shards.hexdigest().upper()

    def check(self, name: str, size: int | None, sha256: str | None, is_shard: bool = False) -> bool | None:
        """Hash a file, and record any fault. Gives whether its sha256 is as stated, or None if it cannot be read."""
        if not os.path.isfile(self._folder / name):
            self._audit.fault(name, "is missing")
            return None
        digest, found = hashlib.sha256(), 0
        try:
            with open(self._folder / name, "rb") as file:
                while chunk := file.read(_READ_BYTES):
                    digest.update(chunk)
                    if is_shard:
                        self._shards.update(chunk)
                    found += len(chunk)
                    self._meter.advance(len(chunk))
        except OSError as error:
            self._audit.fault(name, f"cannot be read: {first_line(error)}")
            return None
        self._audit.bytes += found
        if size is not None and found != size:
            self._audit.fault(name, f"has {found:,} bytes, and {self._record} gives {size:,}")
        if sha256 is not None and digest.hexdigest() != sha256.lower():
            self._audit.fault(name, f"does not have the sha256 that {self._record} gives")
            return False
        return True
