"""The one protocol for a folder that mixlake fills: an export, a dry run of `publish`, `pack` and `index-tars`.

One process writes it at a time. A hidden marker lists mixlake's files there, before they are written, and only
those are ever replaced or deleted. The manifest goes first and comes last, so a folder that has one is whole.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from mixlake.errors import StaleError, UsageError
from mixlake.storage.files import (
    machine_errors,
    remove_temporaries,
    rename_durably,
    sha256_of,
    stamp_of,
    temporary,
    write_bytes,
)
from mixlake.storage.folders import ARRAYS_MARKER, EXPORT_MARKER, PUBLICATION_MARKER, is_lake, local_path
from mixlake.storage.locks import sole_writer
from mixlake.storage.versions import refuse_newer

_MARKER_VERSION = 1
_MANIFESTS = ("manifest.json", "manifest32.json", "dataset.json", "README.md")
_KINDS = {EXPORT_MARKER: "an export", PUBLICATION_MARKER: "a publication", ARRAYS_MARKER: "arrays"}


class Written(msgspec.Struct, array_like=True):
    sha256: str
    size: int
    stamp: str

    @classmethod
    def of(cls, draft: Path, path: Path) -> "Written":
        """Give a finished draft its name."""
        sha256, size = sha256_of(draft), draft.stat().st_size
        rename_durably(draft, path)
        return cls(sha256, size, stamp_of(path))


class Marker(msgspec.Struct, kw_only=True):
    format_version: int = _MARKER_VERSION
    identity: dict[str, Any] = {}  # what the files are made from, for output that can be resumed
    files: dict[str, Written | None] = {}  # None until the file is finished


def stays_inside(name: str) -> bool:
    return bool(name) and not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts


def read_marker(path: Path) -> Marker | None:
    """None if there is no usable marker."""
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
        # A publication's marker is one of the published files, and its files are known by their names.
        if self._marker_name != PUBLICATION_MARKER:
            write_bytes(self.folder / self._marker_name, msgspec.json.encode(self.marker))

    def is_finished(self, name: str) -> bool:
        written, path = self.marker.files.get(name), self.folder / name
        if written is None or not path.is_file():
            return False
        return stamp_of(path) == written.stamp or sha256_of(path) == written.sha256

    def take(self, names: Iterable[str], identity: dict[str, Any] | None = None) -> None:
        """Delete the earlier output, and list `names` as the files to come."""
        if self.marker.files:
            self.save()  # files that were known from a manifest must not be orphaned by a kill
        manifests = [
            name for name in _MANIFESTS if name in self.marker.files or (identity and name.startswith("manifest"))
        ]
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


class WholeOutput:
    """Output that is drafted whole before anything in the folder changes.

    The same input gives the same bytes, so "the same output" needs no fingerprint of the input: each
    finished file is compared with the one that it would replace.
    """

    def __init__(self, output: OutputFolder, manifest: str, overwrite: bool) -> None:
        self._output, self._folder, self._manifest, self._overwrite = output, output.folder, manifest, overwrite
        self._drafts: dict[str, Path] = {}
        self._owned = {name for name in output.marker.files if (output.folder / name).is_file()}
        for name in ("dataset.json", "manifest.json"):
            if (self._folder / name).exists() and (name != manifest or name not in self._owned):
                self._allow_loss_of(name)

    def draft(self) -> Path:
        """A path to write to, and then to pass to `add`."""
        return temporary(self._folder)

    def add(self, name: str, draft: Path) -> str:
        """Take a finished draft as the file `name`, and return its sha256."""
        digest, present = sha256_of(draft), self._folder / name
        if present.exists() and not (name in self._owned and sha256_of(present) == digest):
            self._allow_loss_of(name)
        self._drafts[name] = draft
        return digest

    def commit(self, manifest: dict[str, Any]) -> None:
        draft = self.draft()
        draft.write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        self.add(self._manifest, draft)
        for name in sorted(self._owned - set(self._drafts)):
            self._allow_loss_of(name)
        self._output.replace_with(self._drafts)

    def _allow_loss_of(self, name: str) -> None:
        if name not in self._owned:
            raise StaleError(
                f"{self._folder} holds a {name} that mixlake has no record of writing",
                "choose another --out, or move that file away; --overwrite replaces only mixlake's own files",
            )
        if not self._overwrite:
            raise StaleError(
                f"{self._folder} holds other output: its {name} would be lost",
                "choose another --out, or add --overwrite to replace it",
            )


@contextmanager
def write_lock(folder: Path, what: str) -> Iterator[None]:
    """Be the only writer of `folder`, a lake or an output. Drafts directly in it are gone before and after."""
    if os.path.lexists(local_path(folder, what)) and not folder.is_dir():
        raise UsageError(f"{folder} is a file, not a folder", f"name another with {what}")
    with machine_errors(folder), sole_writer(folder):
        remove_temporaries(folder)
        try:
            yield
        finally:
            with suppress(OSError):
                remove_temporaries(folder)


@contextmanager
def output_folder(folder: Path, marker_name: str, flag: str = "--out") -> Iterator[OutputFolder]:
    """Hold `folder` for the kind of output that `marker_name` stands for."""
    with write_lock(folder, flag):
        others = [kind for name, kind in _KINDS.items() if name != marker_name and (folder / name).exists()]
        if other := "a lake" if is_lake(folder) else next(iter(others), None):
            raise StaleError(f"{folder} holds {other}", f"choose another folder with {flag}")
        yield OutputFolder(folder, marker_name)


@contextmanager
def arrays_folder(folder: Path, manifest: str, overwrite: bool) -> Iterator[WholeOutput]:
    with output_folder(folder, ARRAYS_MARKER) as output:
        yield WholeOutput(output, manifest, overwrite)
