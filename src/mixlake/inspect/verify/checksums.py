"""Compare a file with the size and checksum that were recorded for it."""

import hashlib
import os
from pathlib import Path

from mixlake.errors import first_line
from mixlake.runtime.audit import Audit
from mixlake.runtime.progress import Meter

_PIECE_BYTES = 1 << 20


class Checksums:
    """Checks the files of one folder against its `record`, the manifest or the catalog."""

    def __init__(self, folder: Path, record: str, audit: Audit, meter: Meter) -> None:
        self._folder, self._record, self._audit, self._meter = folder, record, audit, meter
        self._shards = hashlib.sha256()

    @property
    def shards_sha256(self) -> str:
        return self._shards.hexdigest().upper()

    def check(self, name: str, size: int | None, sha256: str | None, is_shard: bool = False) -> bool | None:
        """Whether the file is as recorded; None if it cannot be read."""
        if not os.path.isfile(self._folder / name):
            self._audit.fault(name, "is missing")
            return None
        own, found = hashlib.sha256(), 0
        try:
            with open(self._folder / name, "rb") as file:
                while piece := file.read(_PIECE_BYTES):
                    own.update(piece)
                    if is_shard:
                        self._shards.update(piece)
                    found += len(piece)
                    self._meter.advance(len(piece))
        except OSError as error:
            self._audit.fault(name, f"cannot be read: {first_line(error)}")
            return None
        self._audit.bytes += found
        if size is not None and found != size:
            self._audit.fault(name, f"has {found:,} bytes, and {self._record} gives {size:,}")
        if sha256 is not None and own.hexdigest() != sha256.lower():
            self._audit.fault(name, f"does not have the sha256 that {self._record} gives")
            return False
        return True
