"""The one protocol for a folder that mixlake fills: an export, a dry run of `publish`, `pack` and `index-tars`.

One process writes it at a time. A hidden marker lists mixlake's files there, before they are written, and only
those are ever replaced or deleted. The manifest is deleted first and written last, so a folder that has one is whole.
`uploads.py` carries the same protocol out in a bucket.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from mixlake.errors import StaleError
from mixlake.storage.digests import sha256_of, stamp_of
from mixlake.storage.files import remove_temporaries, rename_durably, write_bytes
from mixlake.storage.folders import ARRAYS_MARKER, EXPORT_MARKER, MIRROR_MARKER, PUBLICATION_MARKER, is_lake
from mixlake.storage.locks import writing_in
from mixlake.storage.manifests import MANIFESTS
from mixlake.storage.places import Place
from mixlake.storage.versions import refuse_newer

_MARKER_VERSION = 1
_MANIFESTS = (*MANIFESTS, "dataset.json", "README.md")  # the files whose presence says that a folder is whole
_KINDS = {
    EXPORT_MARKER: "an export",
    PUBLICATION_MARKER: "a publication",
    ARRAYS_MARKER: "arrays",
    MIRROR_MARKER: "the mirror of a lake",
}


class Written(msgspec.Struct, array_like=True):
    """A finished file of an output folder."""

    sha256: str
    size: int
    stamp: str

    @classmethod
    def of(cls, draft: Path, path: Path) -> "Written":
        """Rename a finished draft to `path`, and describe it."""
        sha256, size = sha256_of(draft), draft.stat().st_size
        rename_durably(draft, path)
        return cls(sha256, size, stamp_of(path))


class Marker(msgspec.Struct, kw_only=True):
    """The hidden file that lists what mixlake has written, or is about to write, in a folder."""

    format_version: int = _MARKER_VERSION
    identity: dict[str, Any] = {}  # what the files are made from, for output that can be resumed
    files: dict[str, Written | None] = {}  # None until the file is finished


def stays_inside(name: str) -> bool:
    """Whether a file name from a marker or a manifest cannot lead out of its folder."""
    return bool(name) and not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts


def read_marker(path: Place) -> Marker | None:
    """The marker at `path`, or None if it is absent or unusable."""
    try:
        data = msgspec.json.decode(path.read_bytes(), type=dict)
        refuse_newer(f"the output in {path.parent}", data.get("format_version"), _MARKER_VERSION)
        if isinstance(data.get("files"), list):
            data["files"] = dict.fromkeys(data["files"])
        marker = msgspec.convert(data, Marker)
    except (OSError, ValueError, TypeError):
        return None
    return marker if all(map(stays_inside, marker.files)) else None


class OutputFolder:
    """The output at `place`, which this process holds. `marker.files` are mixlake's own there.

    Files are written in `folder`, which is `place` itself unless that is a URL.
    """

    def __init__(self, folder: Path, marker_name: str, place: Place | None = None) -> None:
        self.folder, self.place, self._marker_name = folder, place or folder, marker_name
        self.marker = read_marker(self.place / marker_name) or Marker()
        self._saved_at = time.monotonic()
        self._remove_drafts(self.marker.files)

    def save(self) -> None:
        """Write the marker."""
        # A publication's marker is one of the published files, and its files are known by their names.
        if self._marker_name != PUBLICATION_MARKER:
            self._write_marker(msgspec.json.encode(self.marker))
        self._saved_at = time.monotonic()

    def spool_room(self) -> int | None:
        """The bytes that work files may take at a time, if the disk need not hold the whole output."""
        return None

    def has(self, name: str) -> bool:
        return os.path.lexists(self.folder / name)

    def is_finished(self, name: str) -> bool:
        """Whether the file has been written and is unchanged since."""
        written = self.marker.files.get(name)
        return written is not None and self._is_as_written(name, written)

    def write(self, name: str, data: bytes) -> None:
        write_bytes(self.folder / name, data)

    def add(self, written: Mapping[str, Written], at_once: bool = False) -> None:
        """Record files that have been finished in `folder`. The marker is saved about once a second, or `at_once`."""
        self.marker.files.update(written)
        if written and (at_once or time.monotonic() - self._saved_at > 1):
            self.save()

    def settle(self) -> None:
        """See that every file which was added is in its place, and in the marker."""
        self.save()

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):
                    (self.folder / parent).rmdir()

    def take(self, names: Iterable[str], identity: dict[str, Any] | None = None) -> None:
        """Delete the earlier output, and list `names` as the files to come."""
        if self.marker.files:
            self.save()  # files that were known from a manifest must not be orphaned by a kill
        # An export, which has an identity, also replaces a manifest that no marker lists.
        manifests = [name for name in _MANIFESTS if name in self.marker.files or (identity and name in MANIFESTS)]
        self.remove(manifests)
        self.remove(self.marker.files)
        self.marker = Marker(identity=identity or {}, files=dict.fromkeys(names))
        self._remove_drafts(self.marker.files)
        self.save()

    def replace_with(self, drafts: Mapping[str, Path]) -> None:
        """Replace the earlier output by these finished files, in their order."""
        self.take(drafts)
        for name, draft in drafts.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            rename_durably(draft, self.folder / name)

    def _is_as_written(self, name: str, written: Written) -> bool:
        path = self.folder / name
        return path.is_file() and (stamp_of(path) == written.stamp or sha256_of(path) == written.sha256)

    def _write_marker(self, data: bytes) -> None:
        write_bytes(self.folder / self._marker_name, data)

    def _remove_drafts(self, names: Iterable[str]) -> None:
        for folder in {(self.folder / name).parent for name in names} - {self.folder}:
            remove_temporaries(folder)


def refuse_other_kind(folder: Place, marker_name: str, flag: str = "--out") -> None:
    """Raise StaleError if `folder` holds a lake, or another kind of output than `marker_name` stands for."""
    others = [kind for name, kind in _KINDS.items() if name != marker_name and (folder / name).exists()]
    if other := "a lake" if is_lake(folder) else next(iter(others), None):
        raise StaleError(f"{folder} holds {other}", f"choose another folder with {flag}")


@contextmanager
def output_folder(folder: Path, marker_name: str, flag: str = "--out") -> Iterator[OutputFolder]:
    """Hold `folder` for the kind of output that `marker_name` stands for."""
    with writing_in(folder, flag):
        refuse_other_kind(folder, marker_name, flag)
        yield OutputFolder(folder, marker_name)
