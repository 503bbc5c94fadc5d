"""The one protocol for a folder that mixlake fills: an export, a dry run of `publish`, `pack` and `index-tars`.

One process writes it at a time. A hidden marker lists mixlake's files there, before they are written, and only
those are ever replaced or deleted. The manifest is deleted first and written last, so a folder that has one is whole.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from mixlake.errors import StaleError
from mixlake.storage.digests import sha256_of, stamp_of
from mixlake.storage.files import remove_temporaries, rename_durably, write_bytes
from mixlake.storage.folders import ARRAYS_MARKER, EXPORT_MARKER, PUBLICATION_MARKER, is_lake
from mixlake.storage.locks import writing_in
from mixlake.storage.manifests import MANIFESTS
from mixlake.storage.versions import refuse_newer

_MARKER_VERSION = 1
_MANIFESTS = (*MANIFESTS, "dataset.json", "README.md")  # the files whose presence says that a folder is whole
_KINDS = {EXPORT_MARKER: "an export", PUBLICATION_MARKER: "a publication", ARRAYS_MARKER: "arrays"}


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


def read_marker(path: Path) -> Marker | None:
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
    """A folder that this process holds. `marker.files` are mixlake's own there."""

    def __init__(self, folder: Path, marker_name: str) -> None:
        self.folder, self._marker_name = folder, marker_name
        self.marker = read_marker(folder / marker_name) or Marker()
        self._remove_drafts(self.marker.files)

    def save(self) -> None:
        """Write the marker."""
        # A publication's marker is one of the published files, and its files are known by their names.
        if self._marker_name != PUBLICATION_MARKER:
            write_bytes(self.folder / self._marker_name, msgspec.json.encode(self.marker))

    def is_finished(self, name: str) -> bool:
        """Whether the file has been written and is unchanged since."""
        written, path = self.marker.files.get(name), self.folder / name
        if written is None or not path.is_file():
            return False
        return stamp_of(path) == written.stamp or sha256_of(path) == written.sha256

    def take(self, names: Iterable[str], identity: dict[str, Any] | None = None) -> None:
        """Delete the earlier output, and list `names` as the files to come."""
        if self.marker.files:
            self.save()  # files that were known from a manifest must not be orphaned by a kill
        # An export, which has an identity, also replaces a manifest that no marker lists.
        manifests = [name for name in _MANIFESTS if name in self.marker.files or (identity and name in MANIFESTS)]
        for name in dict.fromkeys([*manifests, *self.marker.files]):
            (self.folder / name).unlink(missing_ok=True)
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):
                    (self.folder / parent).rmdir()
        self.marker = Marker(identity=identity or {}, files=dict.fromkeys(names))
        self._remove_drafts(self.marker.files)
        self.save()

    def replace_with(self, drafts: Mapping[str, Path]) -> None:
        """Replace the earlier output by these finished files, in their order."""
        self.take(drafts)
        for name, draft in drafts.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            rename_durably(draft, self.folder / name)

    def _remove_drafts(self, names: Iterable[str]) -> None:
        for folder in {(self.folder / name).parent for name in names} - {self.folder}:
            remove_temporaries(folder)


@contextmanager
def output_folder(folder: Path, marker_name: str, flag: str = "--out") -> Iterator[OutputFolder]:
    """Hold `folder` for the kind of output that `marker_name` stands for."""
    with writing_in(folder, flag):
        others = [kind for name, kind in _KINDS.items() if name != marker_name and (folder / name).exists()]
        if other := "a lake" if is_lake(folder) else next(iter(others), None):
            raise StaleError(f"{folder} holds {other}", f"choose another folder with {flag}")
        yield OutputFolder(folder, marker_name)
