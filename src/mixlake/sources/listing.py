"""Find the files that a recipe's `path` stands for."""

import hashlib
import os
import re
from collections.abc import Collection, Container, Mapping, Sequence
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
    held_out_among,
    held_out_error,
    is_named_compressed,
)
from mixlake.sources.signatures import is_all_text, is_archive, is_stray_binary
from mixlake.sources.streams import ByteStream
from mixlake.sources.table_folders import outdated_files
from mixlake.sources.walking import Walker
from mixlake.storage.digests import stamp_of

# For a source: the files that its recipe has another use for, by real path or URL, each with the entry that reads it.
# None for files that are not to be trained on.
Reserved = Mapping[str, str] | None
_EMPTY_COMPRESSED_BYTES = 300  # a compressed file that holds nothing is no larger, with its name in its header


def list_files(
    paths: Sequence[str],
    folder: Path,
    label: str,
    progress: Progress,
    format: str | None = None,
    encoding: str | None = None,
    reserved: Reserved = None,
) -> list[InputFile]:
    """Every data file under `paths` (files, folders or globs, relative to `folder`), once, in order of name."""
    walker = Walker(folder, label)
    expanded = {pattern: walker.expand(pattern) for pattern in paths}
    named = [path for path in map(walker.absolute, paths) if os.path.isfile(path)]
    for path in named:
        if not (format or format_of(path) or is_archive(head_of(path, unpacked=True))):
            raise NoInput(
                f"{label}: the name {os.path.basename(path)} does not tell its format",
                f"set format to one of: {', '.join(EXTENSIONS)}",
            )
    root = os.path.commonpath([each for each, _ in expanded.values()])
    if outputs := sorted(walker.outputs - {each for each, _ in expanded.values()}):
        names = first_few([_below(root, path) for path in outputs])
        progress.note(f"{label}: passed over what mixlake wrote in {names}; to read that, name its folder in path")
    data: list[str] = []
    for pattern, (_, found) in expanded.items():
        found = [path for path in found if path not in named]
        if outdated := outdated_files(found, label):
            _warn_of(outdated, "that the table's own index does not list", label, progress, root)
        found = without_reserved([path for path in found if path not in outdated], reserved, label, progress, root)
        data += (own := choose_data(found, format, label, progress, root, walker.by_extension))
        if reserved is not None and os.path.isdir(walker.absolute(whole := folder_in(pattern))):
            refuse_splits_in(whole, [_below(root, path) for path in own], label)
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


def without_reserved(paths: list[str], reserved: Reserved, label: str, progress: Progress, root: str) -> list[str]:
    """A folder's or a glob's files, less those that the recipe has another use for."""
    if not reserved:
        return paths
    owners = {path: reserved.get(path if "://" in path else os.path.realpath(path)) for path in paths}
    for owner in dict.fromkeys(filter(None, owners.values())):
        names = first_few([_below(root, path) for path in sorted(paths) if owners[path] == owner])
        progress.note(f"{label}: passed over {names}, which {owner} reads")
    return [path for path in paths if not owners[path]]


def folder_in(pattern: str) -> str:
    """A glob such as `data/*` says no more than its folder does, so it names no file."""
    return re.sub(r"(^|/)(\*+/?)+$", "", pattern) or "."


def refuse_splits_in(folder: str, names: list[str], label: str) -> None:
    way_out = f'name the files to train on in path, with a glob such as "{folder.rstrip("/")}/**/train*" or a list'
    if held_out := held_out_among(list(filter(format_of, names))):
        raise held_out_error(f"{label}: {folder}", held_out, way_out)


def choose_data(
    paths: list[str],
    format: str | None,
    label: str,
    progress: Progress,
    root: str = "",
    by_extension: Container[str] = (),
) -> list[str]:
    """Those of a folder's or a glob's files that are data. The others are counted in a warning.

    `root` is the folder or URL that they lie in; a Hub dataset has none.
    """
    data, passed = data_and_skipped(paths, format, f"{label}: its {'path' if root else 'dataset'}", by_extension)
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
