"""Find the files that a recipe's `path` stands for."""

import hashlib
import os
from collections.abc import Collection, Container, Sequence
from contextlib import suppress
from pathlib import Path

from mixlake.errors import SourceError, first_line
from mixlake.progress import Progress
from mixlake.quantities import counted
from mixlake.sources.files import InputFile, NoInput, ReadOptions
from mixlake.sources.naming import (
    EXTENSIONS,
    data_and_skipped,
    first_few,
    format_of,
    format_to_read,
    is_named_compressed,
)
from mixlake.sources.signatures import is_all_text, is_archive, is_stray_binary
from mixlake.sources.streams import ByteStream
from mixlake.sources.table_folders import outdated_files
from mixlake.sources.walking import Walker
from mixlake.storage.digests import stamp_of

_EMPTY_COMPRESSED_BYTES = 300  # a compressed file that holds nothing is no larger, with its name in its header


def list_files(
    paths: Sequence[str],
    folder: Path,
    label: str,
    progress: Progress,
    format: str | None = None,
    encoding: str | None = None,
) -> list[InputFile]:
    """Every data file under `paths` (files, folders or globs, relative to `folder`), once, in order of name."""
    roots: list[str] = []
    named: list[str] = []
    found: list[str] = []
    walker = Walker(folder, label)
    for pattern in paths:
        root, matches = walker.expand(pattern)
        roots.append(root)
        if os.path.isfile(walker.absolute(pattern)):
            named += matches
        else:
            found += matches
    for path in named:
        if not (format or format_of(path) or is_archive(head_of(path, unpacked=True))):
            raise NoInput(
                f"{label}: the name {os.path.basename(path)} does not tell its format",
                f"set format to one of: {', '.join(EXTENSIONS)}",
            )
    root = os.path.commonpath(roots)
    if outputs := sorted(walker.outputs - set(roots)):
        names = first_few([_below(root, path) for path in outputs])
        progress.note(f"{label}: passed over what mixlake wrote in {names}; to read that, name its folder in path")
    if outdated := outdated_files(found, label):
        _warn_of(outdated, "that the table's own index does not list", label, progress, root)
        found = [path for path in found if path not in outdated]
    data = choose_data(found, format, label, progress, root, named, walker.by_extension)
    if is_all_text(format, encoding) and (binary := {path for path in data if is_stray_binary(path, head_of(path))}):
        _warn_of(binary, "of binary data", label, progress, root)
        data = [path for path in data if path not in binary]
    files: list[InputFile] = []
    empty: list[InputFile] = []
    seen: set[str] = set()
    for path in sorted({*named, *data}):
        name = _below(root, path)
        try:
            stamp = stamp_of(path)
        except OSError as error:
            raise SourceError(f"{label}: cannot read {path}: {first_line(error)}", "mend or remove it") from None
        real = os.path.realpath(path)
        if real not in seen:
            seen.add(real)
            file = InputFile(name, path, format_to_read(path, format) or "archive", int(stamp.partition(":")[0]), stamp)
            (files if file.size else empty).append(file)
    # One that unpacks to nothing keeps its place in the list, and so later files keep their ordinals.
    if skipped := sorted(each.name for each in [*empty, *filter(_unpacks_to_nothing, files)]):
        progress.warn(f"{label}: skipped {counted(len(skipped), 'empty file')}: {first_few(skipped)}")
    if not files and not empty:
        raise NoInput(
            f"{label}: {', '.join(paths)} holds no data file",
            f"mixlake reads {', '.join(EXTENSIONS)}",
            "for files with other extensions, set format",
        )
    return files


def shuffled(files: Sequence[InputFile]) -> list[InputFile]:
    return sorted(files, key=lambda file: hashlib.sha256(file.name.encode()).digest())


def choose_data(
    paths: list[str],
    format: str | None,
    label: str,
    progress: Progress,
    root: str = "",
    named: Sequence[str] = (),
    by_extension: Container[str] = (),
) -> list[str]:
    """Those of a folder's or a glob's files that are data. The others are counted in a warning.

    `root` is the folder or URL that they lie in; a Hub dataset has none.
    """
    data, passed = data_and_skipped(paths, format, named, by_extension)
    if passed:
        way_in = "; to read one, add its own name to path" if root else ""
        _warn_of(passed, "by name or extension", label, progress, root, way_in)
    return data


def _warn_of(paths: Collection[str], why: str, label: str, progress: Progress, root: str, way_in: str = "") -> None:
    names = first_few([_below(root, path) for path in sorted(paths)])
    progress.warn(f"{label}: passed over {counted(len(paths), 'file')} {why}: {names}{way_in}")


def head_of(path: str, unpacked: bool = False) -> bytes:
    """A file's first bytes; none if it cannot be read, which is reported when it is."""
    with suppress(OSError, SourceError):
        if unpacked:
            with ByteStream(InputFile(path, path, "archive", 0, ""), ReadOptions()) as stream:
                return stream.head
        with open(path, "rb") as file:
            return file.read(8192)
    return b""


def _unpacks_to_nothing(file: InputFile) -> bool:
    if file.size <= _EMPTY_COMPRESSED_BYTES and is_named_compressed(file.name):
        with suppress(SourceError), ByteStream(file, ReadOptions()) as stream:
            return stream.read(0) is not None
    return False


def _below(root: str, path: str) -> str:
    """A path's printable name within `root`."""
    return os.fsencode(path.removeprefix(root).lstrip("/")).decode(errors="backslashreplace")
