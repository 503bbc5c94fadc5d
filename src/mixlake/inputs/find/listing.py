"""Find the files that a recipe's `path` stands for."""

import hashlib
import os
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from mixlake.errors import SourceError
from mixlake.inputs.files import InputFile, NoInput, ReadOptions
from mixlake.inputs.find.naming import (
    EXTENSIONS,
    data_and_skipped,
    first_few,
    format_of,
    held_out_among,
    held_out_error,
    is_hidden,
    is_named_compressed,
)
from mixlake.inputs.find.walking import Walker, is_remote
from mixlake.inputs.formats.signatures import is_all_text, is_archive, is_stray_binary
from mixlake.inputs.formats.streams import ByteStream
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted

# For a source: the files that its recipe has another use for, by real path or URL, each with the entry that reads it.
# None for files that are not to be trained on.
Reserved = Mapping[str, str] | None
_EMPTY_COMPRESSED_BYTES = 300  # a compressed file that holds nothing is no larger, with its name in its header


class FileSystem(Protocol):
    """Where files are looked for: on this machine, or at URLs. The rules for choosing among them are the same."""

    outputs: set[str]  # the exports and publications that `expand` has kept out of
    hidden: set[str]  # the hidden folders that it has kept out of
    by_extension: set[str]  # the files that a glob has named by their extension

    def expand(self, pattern: str) -> tuple[str, list[str]]:
        """The folder that names are relative to, and the files. Raises if there is none."""

    def is_file(self, pattern: str) -> bool:
        """Of a pattern that has been expanded."""

    def is_folder(self, pattern: str) -> bool: ...

    def common_root(self, roots: Iterable[str]) -> str: ...

    def name_of(self, path: str, root: str) -> str: ...

    def shown(self, pattern: str) -> str:
        """For a message."""

    def head_of(self, path: str, unpacked: bool = False) -> bytes:
        """A file's first bytes, where those cost nothing."""

    def outdated(self, paths: Sequence[str]) -> set[str]:
        """Those that lie in a table whose index does not list them."""

    def described(self, paths: Sequence[str], root: str, format: str | None) -> list[InputFile]: ...


def list_files(
    paths: Sequence[str],
    folder: Path,
    label: str,
    progress: Progress,
    format: str | None = None,
    encoding: str | None = None,
    reserved: Reserved = None,
    with_empty: bool = False,
) -> list[InputFile]:
    """Every data file under `paths`, once, in order of name. Each is a file, a folder or a glob, or its URL."""
    systems: list[tuple[FileSystem, list[str]]] = []
    if local := [path for path in paths if not is_remote(path)]:
        systems.append((Walker(folder, label), local))
    if urls := list(filter(is_remote, paths)):
        from mixlake.inputs.remote.urls import UrlWalker  # the network's libraries are slow to import

        systems.append((UrlWalker(label, progress), urls))
    files = [
        file for system, own in systems for file in _listed(system, own, label, progress, format, encoding, reserved)
    ]
    files = sorted(files, key=lambda file: (file.name, file.location)) if urls else files
    return files if with_empty else without_empty(files, label, progress)


def _listed(
    system: FileSystem,
    patterns: Sequence[str],
    label: str,
    progress: Progress,
    format: str | None,
    encoding: str | None,
    reserved: Reserved,
) -> list[InputFile]:
    expanded = {pattern: system.expand(pattern) for pattern in patterns}
    roots = {each for each, _ in expanded.values()}
    root = system.common_root(sorted(roots))
    name_of = partial(system.name_of, root=root)
    named = {found[0] for pattern, (_, found) in expanded.items() if system.is_file(pattern)}
    for path in sorted(named):
        if not (format or format_of(name_of(path)) or is_archive(system.head_of(path, unpacked=True))):
            raise NoInput(
                f"{label}: the name {os.path.basename(name_of(path))} does not tell its format",
                f"set format to one of: {', '.join(EXTENSIONS)}",
            )
    if outputs := sorted(system.outputs - roots):
        progress.note(
            f"{label}: passed over what mixlake wrote in {first_few(list(map(name_of, outputs)))}; "
            "to read that, name its folder in path"
        )
    data: list[str] = []
    for pattern, (_, found) in expanded.items():
        found = [path for path in found if path not in named]
        if outdated := system.outdated(found):
            _warn_of(map(name_of, outdated), "that the table's own index does not list", label, progress)
        found = _without_reserved([path for path in found if path not in outdated], reserved, label, progress, name_of)
        data += (own := choose_data(found, format, label, progress, name_of, system.by_extension))
        if reserved is not None and system.is_folder(whole := folder_in(pattern)):
            _refuse_splits_in(system.shown(whole), list(map(name_of, own)), label)
    if format == "text":  # in a source tree, a hidden file may be as good a text as any other
        every = (path for _, found in expanded.values() for path in found if path not in named)
        if hidden := {*(system.hidden - named - roots), *(path for path in every if is_hidden(os.path.basename(path)))}:
            progress.warn(
                f"{label}: passed over hidden files and folders, {len(hidden):,} in all: "
                f"{first_few(sorted(map(name_of, hidden)))}; to read one, add its own name to path"
            )
    if is_all_text(format, encoding) and (
        binary := {path for path in data if is_stray_binary(path, system.head_of(path))}
    ):
        _warn_of(map(name_of, binary), "of binary data", label, progress)
        data = [path for path in data if path not in binary]
    if not (named or data):
        raise NoInput(
            f"{label}: {', '.join(map(system.shown, patterns))} holds no data file",
            f"mixlake reads {', '.join(EXTENSIONS)}",
            "for files with other extensions, set format",
        )
    return system.described(sorted({*named, *data}), root, format)


def without_empty(files: list[InputFile], label: str, progress: Progress) -> list[InputFile]:
    """One that unpacks to nothing keeps its place in the list, and so later files keep their ordinals."""
    if skipped := sorted(file.name for file in files if not file.size or _unpacks_to_nothing(file)):
        progress.warn(f"{label}: skipped {counted(len(skipped), 'empty file')}: {first_few(skipped)}")
    return [file for file in files if file.size]


def shuffled(files: Sequence[InputFile]) -> list[InputFile]:
    return sorted(files, key=lambda file: hashlib.sha256(file.name.encode()).digest())


def _without_reserved(
    paths: list[str], reserved: Reserved, label: str, progress: Progress, name_of: Callable[[str], str]
) -> list[str]:
    """A folder's or a glob's files, less those that the recipe has another use for."""
    if not reserved:
        return paths
    owners = {path: reserved.get(path if "://" in path else os.path.realpath(path)) for path in paths}
    for owner in dict.fromkeys(filter(None, owners.values())):
        names = first_few([name_of(path) for path in sorted(paths) if owners[path] == owner])
        progress.note(f"{label}: passed over {names}, which {owner} reads")
    return [path for path in paths if not owners[path]]


def folder_in(pattern: str) -> str:
    """A glob such as `data/*` says no more than its folder does, so it names no file."""
    return re.sub(r"(^|/)(\*+/?)+$", "", pattern) or "."


def _refuse_splits_in(folder: str, names: list[str], label: str) -> None:
    way_out = f'name the files to train on in path, with a glob such as "{folder.rstrip("/")}/**/train*" or a list'
    if held_out := held_out_among(list(filter(format_of, names))):
        raise held_out_error(f"{label}: {folder}", held_out, way_out)


def choose_data(
    paths: list[str],
    format: str | None,
    label: str,
    progress: Progress,
    name_of: Callable[[str], str] | None = None,
    by_extension: Container[str] = (),
) -> list[str]:
    """Those of a folder's or a glob's files that are data. The others are counted in a warning.

    `name_of` gives a file's name within its folder; a Hub dataset has no folder.
    """
    data, passed = data_and_skipped(paths, format, f"{label}: its {'path' if name_of else 'dataset'}", by_extension)
    if passed:
        way_in = "; to read one, add its own name to path" if name_of else ""
        _warn_of(map(name_of or str, passed), "by name or extension", label, progress, way_in)
    return data


def _warn_of(files: Iterable[str], why: str, label: str, progress: Progress, way_in: str = "") -> None:
    names = sorted(files)
    progress.warn(f"{label}: passed over {counted(len(names), 'file')} {why}: {first_few(names)}{way_in}")


def _unpacks_to_nothing(file: InputFile) -> bool:
    if not file.is_remote and file.size <= _EMPTY_COMPRESSED_BYTES and is_named_compressed(file.name):
        with suppress(SourceError), ByteStream(file, ReadOptions()) as stream:
            return stream.read(limit=0) is not None
    return False
