"""All access to a lake's files. The catalog says which of them matter; this module knows where they lie."""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from mixlake.errors import BusyError, DamageError, UsageError
from mixlake.storage import locks
from mixlake.storage.digests import Digests, digest_of, sha256_of, stamp_of
from mixlake.storage.files import drafting, remove_temporaries, rename_durably, temporary, write_bytes, write_together
from mixlake.storage.folders import CATALOG, CATALOG_BACKUP, is_lake

TOKENIZER = "tokenizer.json"
_FLAT_FOLDERS = ("catalog", "tokenizers", "attributes", "verdicts", "contamination", "plan", "masks")
_SOURCE_FOLDERS = ("parts", "stage")  # stage files lie in the first; the second has links, or a format 1 lake's files
# The names that mixlake gives to a lake's files. It never deletes a file with any other name.
OWN_PATH = re.compile(
    rf"(({'|'.join(_SOURCE_FOLDERS)})/[A-Za-z0-9][\w.-]*/part-\d+|({'|'.join(_FLAT_FOLDERS)})/[a-z]+)"
    r"-[0-9a-f]{16}\.(parquet|u8|json)"
)
_READERS = ".readers"
_LEASES = ".leases"
_EXPORTS = ".exports"
_UPLOAD = ".upload-"
# A reader locks `.readers` only until it has loaded the catalog and written its lease, which takes less than this.
_LEASING_SECONDS = 0.5


class Stored(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """An immutable file of the lake."""

    path: str  # relative to the lake
    size: int
    sha256: str


S = TypeVar("S", bound=Stored)


class DamagedTable(DamageError):
    """A file of the lake is not what was written."""

    path: str


def named_by_content(stem: str, data: bytes, suffix: str) -> Stored:
    sha256 = hashlib.sha256(data).hexdigest()
    return Stored(path=f"{stem}-{sha256[:16]}{suffix}", size=len(data), sha256=sha256)


class LakeFiles:
    """Reads, writes, checks and deletes the files in a lake's folder. It can be sent to a worker."""

    def __init__(self, folder: Path) -> None:
        self.name = str(folder)  # as the user gave it, for messages
        self.folder = folder.absolute()
        self.pages: dict[str, Any] = {}  # the catalog's pages that have been read, by sha256

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return LakeFiles, (self.folder,)

    def __str__(self) -> str:
        return self.name

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.folder / ".digests")

    def require(self) -> None:
        """Raise UsageError if the folder holds no lake."""
        if not is_lake(self.folder):
            raise UsageError(
                f"there is no lake at {self}",
                "name one with --lake, or make one: `mixlake build RECIPE` or `mixlake demo`",
            )

    # Tables

    def local(self, stored: Stored) -> Path:
        """Where a library can open the file."""
        return self.folder / stored.path

    def add(self, stem: str, write: Callable[[Path], object], suffix: str = ".parquet") -> Stored:
        """Write a file and name it by its content, so that no name ever stands for two things."""
        with drafting((self.folder / stem).parent) as draft:
            write(draft)
            sha256 = sha256_of(draft)
            stored = Stored(path=f"{stem}-{sha256[:16]}{suffix}", size=draft.stat().st_size, sha256=sha256)
            rename_durably(draft, self.local(stored))
        return stored

    def add_bytes(self, stem: str, data: bytes, suffix: str) -> Stored:
        self.add_together({(stored := named_by_content(stem, data, suffix)): data})
        return stored

    def add_together(self, files: Mapping[Stored, bytes]) -> None:
        """Store those of these files that the lake does not have whole. Each was `named_by_content`."""
        lacking = [stored for stored in files if not self.is_intact(stored)]
        write_together({self.local(stored): files[stored] for stored in lacking})
        for stored in lacking:
            self.trust(stored)

    def add_table(self, stem: str, table: Any) -> Stored:
        """Store an Arrow table. Its checksum is part of keys, so the file must not depend on the table's chunks."""
        import pyarrow.parquet as pq

        return self.trust(self.add(stem, lambda path: pq.write_table(table.combine_chunks(), path, compression="zstd")))

    def add_alias(self, stored: Stored, path: str) -> None:
        """Give a file a second name that outlives the first. A file that is missing stays missing."""
        with suppress(FileNotFoundError), drafting((self.folder / path).parent) as draft:
            try:
                os.link(self.local(stored).resolve(), draft)
            except OSError:  # the file system has no hard links
                shutil.copyfile(self.local(stored), draft)
            rename_durably(draft, self.folder / path)

    def trust(self, stored: S) -> S:
        """Note that the file was written or checked just now, which spares hashing it on its next use."""
        self.digests.remember(stored.path, stamp_of(self.local(stored)), stored.sha256)
        return stored

    def is_intact(self, stored: Stored) -> bool:
        """Whether the file exists and has its recorded sha256. It is hashed only if its stamp has changed."""
        path = self.local(stored)
        try:
            return self.digests.of(stored.path, stamp_of(path), partial(sha256_of, path)) == stored.sha256
        except FileNotFoundError:
            return False

    def require_intact(self, *files: Stored | None) -> None:
        """Raise DamagedTable for the first of these files that is not intact."""
        for stored in files:
            if stored and not self.is_intact(stored):
                raise self.damaged(stored)

    def read(self, stored: Stored) -> bytes:
        self.require_intact(stored)
        return self.local(stored).read_bytes()

    def damaged(self, stored: Stored) -> DamagedTable:
        """The error to raise for a file that is damaged or missing."""
        error = DamagedTable(f"{self.local(stored)} is damaged or missing", "run `mixlake build`, which makes it again")
        error.path = stored.path
        return error

    # The catalog

    def read_catalog(self) -> tuple[Path, bytes] | None:
        """The catalog's file, or else its copy, and its bytes."""
        for name in (CATALOG, CATALOG_BACKUP):
            with suppress(FileNotFoundError, NotADirectoryError):
                return Path(self.name, name), (self.folder / name).read_bytes()
        return None

    def write_catalog(self, data: bytes) -> None:
        for name in (CATALOG, CATALOG_BACKUP):
            write_bytes(self.folder / name, data)

    # Sweeping and linking, which only the writer does

    def _folders(self, source_folder: str) -> list[Path]:
        return [path for path in (self.folder / source_folder).glob("*") if path.is_dir()]

    def _own_files(self, folders: list[Path]) -> Iterator[str]:
        for folder in filter(Path.is_dir, folders):
            prefix = folder.relative_to(self.folder).as_posix()
            yield from filter(OWN_PATH.fullmatch, (f"{prefix}/{name}" for name in os.listdir(folder)))

    def tables_on_disk(self) -> list[str]:
        """The files of mixlake's own naming, whether the catalog lists them or not."""
        return list(self._own_files([*self._folders("parts"), *(self.folder / name for name in _FLAT_FOLDERS)]))

    def links_on_disk(self) -> list[str]:
        return list(self._own_files(self._folders("stage")))

    def remove(self, paths: list[str]) -> None:
        """Delete these files, and the sources' folders that this leaves empty."""
        for path in paths:
            (self.folder / path).unlink(missing_ok=True)
        for folder in {(self.folder / path).parent for path in paths if path.startswith(_SOURCE_FOLDERS)}:
            with suppress(OSError):  # it still holds something
                folder.rmdir()

    def remove_drafts(self) -> None:
        """Delete what killed tasks left half written. No task may be running."""
        flat = (self.folder / name for name in _FLAT_FOLDERS)
        for folder in (*self._folders("parts"), *self._folders("stage"), *flat):
            remove_temporaries(folder)
        self._remove_dead_uploads()

    def link(self, links: Mapping[str, Stored]) -> None:
        """Make each of these paths a symbolic link to its file."""
        for name, stored in links.items():
            path, target = self.folder / name, "../" * name.count("/") + stored.path
            if not (path.is_symlink() and os.readlink(path) == target):
                with drafting(path.parent) as draft:
                    draft.symlink_to(target)
                    draft.rename(path)

    # Readers

    def as_reader(self, create: bool) -> AbstractContextManager[None]:
        """A block during which no file is swept. Without `create`, it writes nothing in the lake."""
        return locks.shared(self.folder / _READERS, create)

    def has_unleased_reader(self) -> bool:
        """Whether a reader without a lease is at work: one that cannot write here, or that is reading format 1."""
        deadline = time.monotonic() + _LEASING_SECONDS
        while locks.is_shared(self.folder / _READERS):
            if time.monotonic() > deadline:
                return True
            time.sleep(0.02)
        return False

    @contextmanager
    def leasing(self, content: bytes) -> Iterator[None]:
        """Keep the files of the catalog `content` from being swept during the block. Enter it within `as_reader`."""
        (self.folder / _LEASES).mkdir(exist_ok=True)
        path = temporary(self.folder / _LEASES)
        try:
            with locks.shared(path):
                path.write_bytes(content)
                yield
        finally:
            path.unlink(missing_ok=True)

    def leases(self) -> Iterator[bytes]:
        """The catalog that each live reader has leased."""
        for path in (self.folder / _LEASES).glob(".*"):
            with suppress(FileNotFoundError):
                if locks.is_shared(path):
                    yield path.read_bytes()

    def remove_dead_leases(self) -> None:
        """Delete the leases of readers that were killed. A new one is spared, since it may not be locked yet."""
        for path in (self.folder / _LEASES).glob(".*"):
            with suppress(FileNotFoundError):
                if not locks.is_shared(path) and time.time() - path.stat().st_mtime > 60:
                    path.unlink()

    # The work folders of exports to a bucket

    @contextmanager
    def uploading(self, url: str) -> Iterator[Path]:
        """An empty folder for the export to `url`. It lies in the lake if it can, where a cluster's workers see it."""
        self._remove_dead_uploads()
        is_writable = os.access(self.folder, os.W_OK)
        folder = self.folder / f"{_UPLOAD}{digest_of(url)[:16]}" if is_writable else Path(tempfile.mkdtemp())
        with locks.sole_writer(folder, url):
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def _remove_dead_uploads(self) -> None:
        """A killed export leaves documents there, which an erasure must not miss."""
        for folder in self.folder.glob(_UPLOAD + "[0-9a-f]" * 16):
            with suppress(BusyError, OSError), locks.sole_writer(folder):
                shutil.rmtree(folder)

    # The side files in which exports are recorded

    def export_records(self) -> dict[str, bytes]:
        records = {}
        for path in sorted((self.folder / _EXPORTS).glob("*.json")):
            with suppress(FileNotFoundError):
                records[path.stem] = path.read_bytes()
        return records

    def write_export_record(self, name: str, data: bytes) -> None:
        write_bytes(self.folder / _EXPORTS / f"{name}.json", data)

    def remove_export_record(self, name: str) -> None:
        (self.folder / _EXPORTS / f"{name}.json").unlink(missing_ok=True)
