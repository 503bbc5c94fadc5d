"""An input file, and the errors that reading one can raise."""

import os
from dataclasses import dataclass, field
from typing import BinaryIO, ClassVar, Literal, NamedTuple

from mixlake.errors import SourceError, first_line
from mixlake.storage.digests import sha256_of, stamp_of

Partitions = tuple[tuple[str, str | None], ...]  # columns, each with the value that it has in all of a file's rows

MAX_ROW_BYTES = 64 * 2**20
_FETCH_AGAIN = 'fetch or write the file again; for a source, damaged_files = "salvage" keeps what can be read'


class DamagedFile(SourceError):
    """The rest of a file cannot be read. `damaged_files = "salvage"` turns this into one `unreadable` row."""

    row: int | None = None  # where reading stopped, if that is not simply the row after the last one read


class Damage(NamedTuple):
    """Where a compressed file stops being trustworthy."""

    verified_bytes: int  # unpacked, in the members before the one that fails
    cause: str


class FailedChecksum(DamagedFile):
    """A compressed member has turned out to be damaged, after some of its rows were handed out.

    Discard those rows. Reading the file again with `damage` set gives the others, and then a plain `DamagedFile`.
    """

    location: str
    damage: Damage


class IsArchive(DamagedFile):
    """What was opened as a data file has turned out to be a ZIP or TAR archive."""


class NoInput(SourceError):
    """A local path leads to no file that can be read. Its last line is advice about the recipe."""


@dataclass(frozen=True)
class ReadOptions:
    """The recipe's keys that say how files are read, and what the reader's caller needs of them."""

    encoding: str | None = None
    delimiter: str | None = None
    memory: int = 4 * 10**9
    by_line: bool = False  # each line of a text file is a row, as in a benchmark
    header: bool | None = None
    escape: str | Literal[False] | None = None
    separator: str | None = None
    skip_rows: int = 0  # the rows up to this number are not needed, so a reader may leave them out to save time
    # An archive's members are opened where the caller cannot see them, so these four options are applied to each there.
    member_format: str | None = None
    salvage: bool = False
    is_training: bool = False  # whether the rows are a source's
    needs: tuple[tuple[tuple[str, ...], str], ...] = ()  # choices of columns, each with the key that asks for it
    arrow_columns: tuple[str, ...] = ()  # also handed over as Arrow arrays, by the formats that store them so


@dataclass(frozen=True)
class InputFile:
    """A local file."""

    name: str  # its path below its source's own folder
    location: str
    format: str
    size: int
    stamp: str
    damage: Damage | None = field(default=None, kw_only=True)  # as an earlier reading found it
    partitions: Partitions = field(default=(), kw_only=True)  # as its table's index gives them

    is_remote: ClassVar[bool] = False

    def open(self) -> BinaryIO:
        try:
            return open(self.location, "rb")
        except OSError as error:
            raise self._unreachable(error) from None

    def digest(self) -> str:
        """What identifies the content that was listed."""
        try:
            digest = sha256_of(self.location)
        except OSError as error:
            raise self._unreachable(error) from None
        self.check_unchanged()
        return digest

    def check_unchanged(self) -> None:
        """Refuse a file that has been written to since it was listed: its rows would be a blend of two versions."""
        try:
            stamp = stamp_of(self.location)
        except OSError as error:
            raise self._unreachable(error) from None
        if stamp.split(":")[:2] != self.stamp.split(":")[:2]:  # the size and the time of the last write
            raise SourceError(
                f"{self.location} changed while it was being read", "let its writer finish, then run this again"
            )

    def _unreachable(self, error: OSError) -> SourceError:
        if not os.path.lexists(self.location):
            return SourceError(f"{self.location} has vanished", "put it back, or run this again to go on without it")
        return SourceError(f"cannot read {self.location}: {first_line(error)}", "mend that and run this again")

    def failed_checksum(self, damage: Damage) -> FailedChecksum:
        error = FailedChecksum(*self.damaged(damage.cause).args)
        error.location, error.damage = self.location, damage
        return error

    def damaged(self, cause: str, way_out: str = _FETCH_AGAIN, kind: type[DamagedFile] = DamagedFile) -> DamagedFile:
        return kind(f"{self.name} {cause}", way_out)
