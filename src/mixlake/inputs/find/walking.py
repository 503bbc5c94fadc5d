"""Expand a path or a glob on the local disk, keeping out of loops and of folders that hold no input."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from mixlake.errors import SourceError, UsageError, first_line, nearest
from mixlake.inputs.files import InputFile, NoInput, ReadOptions
from mixlake.inputs.find.naming import TOOL_FOLDERS, format_to_read
from mixlake.inputs.find.table_folders import TableIndexes
from mixlake.inputs.formats.streams import ByteStream
from mixlake.recipe.portable import ELSEWHERE
from mixlake.storage.digests import stamp_of
from mixlake.storage.folders import CATALOG_BACKUP, EXPORT_MARKER, MIRROR_MARKER, PUBLICATION_MARKER

_MAGIC = re.compile(r"[*?[]|\{.*,.*\}")
_INNERMOST_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_ALTERNATIVES = 10_000
_FILE_URL = "file://"


def alternatives(pattern: str) -> list[str]:
    """The patterns that braces stand for: `*.{py,c}` is `*.py` and `*.c`."""
    waiting, found = [pattern], []
    while waiting:
        each = waiting.pop()
        if braces := _INNERMOST_BRACES.search(each):
            waiting += [each[: braces.start()] + choice + each[braces.end() :] for choice in braces[1].split(",")[::-1]]
        else:
            found.append(each)
        if len(found) > _MOST_ALTERNATIVES:
            raise UsageError(f'the braces in "{pattern:.100}" stand for over {_MOST_ALTERNATIVES:,} names', "use *")
    return list(dict.fromkeys(found))


def is_named_by_extension(path: str, pattern: str) -> bool:
    """Whether `pattern` spells out the extension of `path`, as `*.py` does and `*` does not."""
    extension = os.path.splitext(path)[1]
    return bool(extension) and any(each.endswith(extension) for each in alternatives(pattern))


def _parts(pattern: str) -> list[str]:
    """Split at the slashes that are outside braces."""
    return re.findall(r"(?:\{[^{}]*,[^{}]*\}|[^/])+", pattern)


def is_remote(path: str) -> bool:
    return "://" in path and not path.startswith(_FILE_URL)


def head_of(path: str, unpacked: bool = False) -> bytes:
    """A file's first bytes; none if it cannot be read, which is reported when it is."""
    with suppress(OSError, SourceError):
        if unpacked:
            with ByteStream(InputFile(path, path, "archive", 0, ""), ReadOptions()) as stream:
                return stream.head
        with open(path, "rb") as file:
            return file.read(8192)
    return b""


class Walker:
    """Finds the local files that a recipe's paths and globs stand for."""

    def __init__(self, folder: Path, label: str) -> None:
        self._folder, self._label = folder, label
        self.outputs: set[str] = set()  # the exports and publications that it kept out of
        self.hidden: set[str] = set()  # the hidden folders that it kept out of
        self._tables = TableIndexes(label)
        self.by_extension: set[str] = set()  # the files that a glob named by their extension

    def absolute(self, pattern: str) -> str:
        return os.path.normpath(os.path.join(os.path.abspath(self._folder), _as_path(pattern)))

    def is_file(self, pattern: str) -> bool:
        return os.path.isfile(self.absolute(pattern))

    def is_folder(self, pattern: str) -> bool:
        return os.path.isdir(self.absolute(pattern))

    def common_root(self, roots: Iterable[str]) -> str:
        return os.path.commonpath(list(roots))

    def name_of(self, path: str, root: str) -> str:
        """A path's printable name within `root`."""
        return os.fsencode(path.removeprefix(root).lstrip("/")).decode(errors="backslashreplace")

    def shown(self, pattern: str) -> str:
        return pattern

    head_of = staticmethod(head_of)

    def outdated(self, paths: Sequence[str]) -> set[str]:
        return self._tables.outdated(paths)

    def described(self, paths: Sequence[str], root: str, format: str | None) -> list[InputFile]:
        files: dict[str, InputFile] = {}  # by real path, since links may lead to one file twice
        for path in paths:
            try:
                stamp = stamp_of(path)
            except OSError as error:
                raise SourceError(
                    f"{self._label}: cannot read {path}: {first_line(error)}", "mend or remove it"
                ) from None
            file = InputFile(
                self.name_of(path, root),
                path,
                format_to_read(path, format) or "archive",
                int(stamp.partition(":")[0]),
                stamp,
                partitions=self._tables.partitions.get(path, ()),
            )
            files.setdefault(os.path.realpath(path), file)
        return list(files.values())

    def expand(self, pattern: str) -> tuple[str, list[str]]:
        """The folder that names are relative to, and the files."""
        path = self.absolute(pattern)
        if os.path.isfile(path):
            return os.path.dirname(path), [path]
        if os.path.isdir(path):
            return path, list(self._walk(path, set()))
        # The leading parts that exist are taken literally, so `dump[12]/*.jsonl` reads that folder and not dump1.
        root, parts = self.absolute("/" if _as_path(pattern).startswith("/") else "."), _parts(_as_path(pattern))
        while len(parts) > 1 and (not _MAGIC.search(parts[0]) or os.path.isdir(os.path.join(root, parts[0]))):
            root = os.path.normpath(os.path.join(root, parts.pop(0)))
        files: list[str] = []
        matches = set(self._matches(root, parts))
        visited = set() if root in matches else {os.path.realpath(root)}  # a link back up must not widen the pattern
        for match in sorted(matches):
            if os.path.isdir(match):
                files += self._walk(match, visited)
            else:
                files.append(match)
                self.by_extension.update([match] if is_named_by_extension(match, parts[-1]) else [])
        if not files and ELSEWHERE in Path(root).parts:
            raise NoInput(
                f'{self._label}: "{pattern}" is a path of the machine that this lake was pulled from',
                "to build, name the recipe's file; `mixlake plan` and `mixlake export` need no such files",
            )
        if not files:
            close = nearest(parts[0], os.listdir(root)) if os.path.isdir(root) else None
            raise NoInput(
                f'{self._label}: no file matches "{pattern}"',
                f"looked in {root}" + (f', which holds "{close}"' if close else ""),
                "correct path; it is relative to the recipe's folder",
            )
        return root, files

    def _matches(self, path: str, parts: list[str]) -> Iterator[str]:
        """Like `glob`, but its wildcards keep out of the folders that `_walk` keeps out of, and out of loops."""
        if not parts:
            yield os.path.normpath(path)
        elif parts[0] == "**" and os.path.isdir(path):
            for folder, _ in self._tree(path, set()):
                yield from self._matches(folder, parts[1:])
        elif os.path.lexists(literal := os.path.join(path, parts[0])):
            yield from self._matches(literal, parts[1:])
        elif (choices := alternatives(parts[0])) != [parts[0]]:
            for choice in choices:
                yield from self._matches(path, [*_parts(choice), *parts[1:]])
        else:
            for name in glob.glob(parts[0], root_dir=path):
                inner = os.path.join(path, name)
                if not (os.path.isdir(inner) and self._keeps_out_of(inner)):
                    yield from self._matches(inner, parts[1:])

    def _keeps_out_of(self, folder: str) -> bool:
        """Tools' own folders, mixlake's among them: a build must not read what the last one wrote."""
        if _has(folder, EXPORT_MARKER) or _has(folder, PUBLICATION_MARKER):
            self.outputs.add(folder)
            return True
        return os.path.basename(folder) in TOOL_FOLDERS or _has(folder, CATALOG_BACKUP) or _has(folder, MIRROR_MARKER)

    def _tree(self, top: str, visited: set[str]) -> Iterator[tuple[str, list[str]]]:
        """Each folder from `top` down, once, with its files."""
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            real = os.path.realpath(folder)
            if real in visited:
                continue
            visited.add(real)
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                raise SourceError(
                    f"{self._label}: cannot list {folder}: {first_line(error)}", "mend its permissions"
                ) from None
            files, folders = [], []
            for entry in entries:
                if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                    if entry.name.startswith("."):
                        self.hidden.add(entry.path)
                    elif not self._keeps_out_of(entry.path):
                        folders.append(entry.path)
                elif entry.is_symlink() or entry.is_file():  # a broken link must be reported, not skipped
                    files.append(entry.path)
            waiting += reversed(folders)
            yield folder, files

    def _walk(self, top: str, visited: set[str]) -> Iterator[str]:
        if not _has(top, CATALOG_BACKUP):  # an export or a publication can be named as a source, but a lake cannot
            for _, files in self._tree(top, visited):
                yield from files


def _as_path(pattern: str) -> str:
    """A `file://` URL may have a name as it is, or with percent-escapes."""
    if not pattern.startswith(_FILE_URL):
        return os.path.expanduser(pattern)
    path = re.sub("^localhost/", "/", pattern.removeprefix(_FILE_URL))
    return path if os.path.exists(path) else unquote(path)


def _has(folder: str, name: str) -> bool:
    return os.path.exists(os.path.join(folder, name))
