"""Read and replace the catalog, add files to the lake, and sweep those that nothing needs."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from mixlake.catalog.model import FORMAT_VERSION, Catalog, Stored, TokenizerPin
from mixlake.errors import DamageError, UsageError, first_line
from mixlake.runtime import locks
from mixlake.runtime.files import (
    TEMPORARY_NAME,
    drafting,
    machine_faults,
    settle,
    sha256_of,
    stamp_of,
    temporary,
    write_bytes,
)
from mixlake.runtime.folders import CATALOG_BACKUP
from mixlake.runtime.versions import refuse_newer

CATALOG = "lake.json"
TOKENIZER = "tokenizer.json"
_READERS = ".readers"
_FOLDERS = ("stage", "verdicts", "contamination", "plan", "masks")
OWN_PATH = re.compile(
    rf"(stage/[A-Za-z0-9][\w.-]*/part-\d+|({'|'.join(_FOLDERS[1:])})/[a-z]+)-[0-9a-f]{{16}}\.(parquet|u8|json)"
)


def encode_catalog(catalog: Catalog) -> bytes:
    body = msgspec.json.encode(msgspec.structs.replace(catalog, checksum=""))
    return msgspec.json.format(body.replace(b'""', b'"%s"' % hashlib.sha256(body).hexdigest().encode(), 1), indent=1)


def decode_catalog(data: bytes, origin: str) -> Catalog:
    """Raises ValueError for anything but a whole catalog."""
    version = msgspec.json.decode(data, type=dict[str, msgspec.Raw]).get("format_version")
    if version is None:
        raise ValueError("it has no format_version")
    refuse_newer(origin, msgspec.json.decode(version, type=int), FORMAT_VERSION)
    catalog = msgspec.json.decode(data, type=Catalog)
    body = msgspec.json.format(data, indent=-1).replace(catalog.checksum.encode(), b"", 1)
    if hashlib.sha256(body).hexdigest() != catalog.checksum:
        raise ValueError("its checksum does not match")
    if not all(OWN_PATH.fullmatch(stored.path) for stored in catalog.stored()):
        raise ValueError("it lists a file that is not a lake's")
    return catalog


def load_catalog(lake: Path) -> Catalog | None:
    path = lake / CATALOG if (lake / CATALOG).exists() else lake / CATALOG_BACKUP
    try:
        return decode_catalog(path.read_bytes(), f"the lake {lake}")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError) as error:
        spare = path.name == CATALOG and (lake / CATALOG_BACKUP).exists()
        raise DamageError(
            f"the catalog {path} is damaged: {first_line(error)}",
            f"delete it, and mixlake goes on from its copy in {CATALOG_BACKUP}"
            if spare
            else "delete it and build again",
        ) from None


def require_lake(lake: Path) -> None:
    if not (lake / CATALOG).exists() and not (lake / CATALOG_BACKUP).exists():
        raise UsageError(
            f"there is no lake at {lake}", "name one with --lake, or make one: `mixlake build RECIPE` or `mixlake demo`"
        )


@contextmanager
def reading(lake: Path) -> Iterator[Catalog]:
    """One catalog, whose files stay in place until the block ends."""
    require_lake(lake)
    with locks.shared(lake / _READERS):
        yield load_catalog(lake) or Catalog()


def add_file(lake: Path, stem: str, write: Callable[[Path], object], suffix: str = ".parquet") -> Stored:
    """Write a file and name it by its content, so that no name ever stands for two things."""
    with drafting((lake / stem).parent) as draft:
        write(draft)
        sha256 = sha256_of(draft)
        path = f"{stem}-{sha256[:16]}{suffix}"
        settle(draft, lake / path)
    return Stored(path=path, size=(lake / path).stat().st_size, sha256=sha256, stamp=stamp_of(lake / path))


def is_intact(lake: Path, stored: Stored) -> bool:
    """Whether the file is as it was written. It is hashed only if its stamp has moved, and then restamped."""
    try:
        stamp = stamp_of(lake / stored.path)
        if stamp != stored.stamp and sha256_of(lake / stored.path) != stored.sha256:
            return False
    except FileNotFoundError:
        return False
    stored.stamp = stamp
    return True


def holds_tokenizer(lake: Path, pin: TokenizerPin) -> bool:
    return (lake / TOKENIZER).is_file() and sha256_of(lake / TOKENIZER) == pin.sha256


def damaged(lake: Path, path: str) -> DamageError:
    """The error for a bad file. Its stamp is moved, so that the next run hashes it and makes it again."""
    with suppress(OSError):
        os.utime(lake / path)
    return DamageError(f"{lake / path} is damaged or missing", "run `mixlake build`, which makes it again")


class Writer:
    """The right to change a lake. Change `catalog`, then `commit`."""

    def __init__(self, lake: Path) -> None:
        self.lake = lake
        self.catalog = load_catalog(lake) or Catalog()
        self.scratch = temporary(lake)
        self.on_commit: Callable[[bool], None] = lambda milestone: None
        self._next_checkpoint = 0.0

    def commit(self, milestone: bool = False) -> None:
        """Replace the catalog. A milestone, such as a source's end, is worth copying elsewhere at once."""
        started = time.monotonic()
        data = encode_catalog(self.catalog)
        write_bytes(self.lake / CATALOG, data)
        write_bytes(self.lake / CATALOG_BACKUP, data)
        self._next_checkpoint = time.monotonic() + max(0.5, min(30, 20 * (time.monotonic() - started)))
        self.on_commit(milestone)

    def checkpoint(self) -> None:
        """Commit, unless that was done so lately that commits would take a noticeable share of the time."""
        if time.monotonic() >= self._next_checkpoint:
            self.commit()

    def sweep(self) -> None:
        """Delete files of mixlake's own naming that the committed catalog does not list. No task may be running."""
        committed = load_catalog(self.lake)
        needed = {stored.path for stored in committed.stored()} if committed else set()
        held = committed is None or locks.is_shared(self.lake / _READERS)
        sources = [path for path in (self.lake / "stage").glob("*") if path.is_dir()]
        for folder in (*sources, *(self.lake / name for name in _FOLDERS), self.lake):
            removed = False
            for path in list(folder.iterdir()) if folder.is_dir() else ():
                name = path.relative_to(self.lake).as_posix()
                unlisted = not held and name not in needed and OWN_PATH.fullmatch(name)
                if unlisted or TEMPORARY_NAME.fullmatch(path.name):
                    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
                    removed = True
            if removed and folder in sources and not any(folder.iterdir()):
                folder.rmdir()


@contextmanager
def writing(lake: Path) -> Iterator[Writer]:
    if lake.exists() and not lake.is_dir():
        raise UsageError(f"{lake} is a file, not a folder for a lake", "name another with --lake")
    with machine_faults(lake), locks.sole_writer(lake):
        writer = Writer(lake.absolute())
        writer.sweep()
        writer.scratch.mkdir()
        try:
            yield writer
        finally:
            with suppress(OSError):
                writer.sweep()
