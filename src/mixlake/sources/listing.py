"""Find the files that a recipe's `path` stands for."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mixlake.errors import SourceError, first_line, nearest
from mixlake.runtime.files import stamp_of
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted
from mixlake.sources.files import InputFile

EXTENSIONS = {
    "parquet": ("parquet", "pq", "parq"),
    "arrow": ("arrow", "feather", "ipc", "arrows"),
    "jsonl": ("jsonl", "ndjson", "jsonlines", "ldjson"),
    "json": ("json",),
    "csv": ("csv",),
    "tsv": ("tsv", "tab"),
    "text": ("txt", "text", "md", "markdown", "rst"),
}
_FORMAT_OF = {extension: name for name, extensions in EXTENSIONS.items() for extension in extensions}
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz)$")
_MARKER = re.compile(r"(\.|~\$).*|_SUCCESS|_(common_)?metadata|_(committed|started)_.*|.*\.crc|Thumbs\.db|desktop\.ini")
_MARKER_FOLDERS = {"__MACOSX", "_temporary", "_delta_log", "__pycache__"}
_OWN_MARKS = (".lake-backup.json", ".mixlake-export")
_PAPERS = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|authors)([._-].*)?", re.IGNORECASE)
_DESCRIPTIONS = re.compile(r"(dataset_infos?|dataset_dict|state|manifest|metadata|config|croissant)\.json")
_MAGIC = re.compile(r"[*?[]")


def format_of(name: str) -> str | None:
    """The format that a file's name announces."""
    return _FORMAT_OF.get(os.path.splitext(_COMPRESSED.sub("", name.lower()))[1][1:])


def is_named_compressed(name: str) -> bool:
    return bool(_COMPRESSED.search(name.lower()))


def list_files(
    paths: Sequence[str], folder: Path, label: str, progress: Progress, format: str | None = None
) -> list[InputFile]:
    """Every data file under `paths` (files, folders or globs, relative to `folder`), once, in order of name."""
    roots: list[str] = []
    named: list[str] = []
    found: list[str] = []
    for pattern in paths:
        root, matches = _expand(pattern, folder, label)
        roots.append(root)
        if os.path.isfile(_absolute(pattern, folder)):
            named += matches
        else:
            found += matches
    for path in named:
        if not (format or format_of(path)):
            raise SourceError(
                f"{label}: the name {os.path.basename(path)} does not tell its format",
                f"set format to one of: {', '.join(EXTENSIONS)}",
            )
    data = choose_data(found, format, label, progress)
    root = os.path.commonpath(roots)
    files: list[InputFile] = []
    empty: list[InputFile] = []
    seen: set[str] = set()
    for path in sorted({*named, *data}):
        name = _printable(path[len(root) :].lstrip("/"))
        try:
            stamp = stamp_of(path)
        except OSError as error:
            raise SourceError(f"{label}: cannot read {path}: {first_line(error)}", "mend or remove it") from None
        real = os.path.realpath(path)
        if real not in seen:
            seen.add(real)
            file = InputFile(name, path, format or format_of(path) or "", int(stamp.partition(":")[0]), stamp)
            (files if file.size else empty).append(file)
    if empty:
        progress.warn(f"{label}: skipped {counted(len(empty), 'empty file')}: {_some([each.name for each in empty])}")
    if not files and not empty:
        raise SourceError(
            f"{label}: {', '.join(paths)} holds no data file",
            f"mixlake reads {', '.join(EXTENSIONS)}; for files with other extensions, set format",
        )
    return files


def shuffled(files: Sequence[InputFile]) -> list[InputFile]:
    return sorted(files, key=lambda file: hashlib.sha256(file.name.encode()).digest())


def choose_data(paths: list[str], format: str | None, label: str, progress: Progress) -> list[str]:
    """Those of a folder's or a glob's files that are data. The others are counted in a warning."""
    visible = [path for path in paths if not _MARKER.fullmatch(os.path.basename(path))]
    readable = [path for path in visible if format or format_of(path)]
    data = [path for path in readable if not _describes_data(path)]
    # Among text files a README is one more document; only its plainest names are still passed over.
    if all((format or format_of(path)) == "text" for path in data):
        data = [path for path in readable if not _describes_data(path, among_text=True)] or readable
    if passed := sorted(set(visible) - set(data)):
        names = _some([_printable(os.path.basename(path)) for path in passed])
        progress.warn(f"{label}: passed over {counted(len(passed), 'file')} by name or extension: {names}")
    return data


def _describes_data(path: str, among_text: bool = False) -> bool:
    name = os.path.basename(path)
    if _DESCRIPTIONS.fullmatch(name):
        return True
    paper = _PAPERS.fullmatch(os.path.splitext(name)[0])
    return bool(paper and format_of(name) in ("text", None) and not (among_text and paper[2]))


def _absolute(pattern: str, folder: Path) -> str:
    return os.path.normpath(os.path.join(os.path.abspath(folder), os.path.expanduser(pattern)))


def _expand(pattern: str, folder: Path, label: str) -> tuple[str, list[str]]:
    """The folder that names are relative to, and the files."""
    path = _absolute(pattern, folder)
    if os.path.isfile(path):
        return os.path.dirname(path), [path]
    if os.path.isdir(path):
        return path, list(_walk(path, set(), label))
    parts = os.path.expanduser(pattern).split("/")
    fixed = next((index for index, part in enumerate(parts) if _MAGIC.search(part)), len(parts) - 1)
    root = _absolute("/".join([*parts[:fixed], "."]), folder)
    files: list[str] = []
    matches = set(_matches(root, [part for part in parts[fixed:] if part], label))
    visited = set() if root in matches else {os.path.realpath(root)}  # a link back up must not widen the pattern
    for match in sorted(matches):
        files += _walk(match, visited, label) if os.path.isdir(match) else [match]
    if not files:
        close = nearest(parts[fixed], os.listdir(root)) if os.path.isdir(root) else None
        raise SourceError(
            f'{label}: no file matches "{pattern}"',
            f"looked in {root}" + (f', which holds "{close}"' if close else ""),
            "correct path; it is relative to the recipe's folder",
        )
    return root, files


def _matches(path: str, parts: list[str], label: str) -> Iterator[str]:
    """Like `glob`, but its wildcards keep out of the folders that `_walk` keeps out of, and out of loops."""
    if not parts:
        yield os.path.normpath(path)
    elif parts[0] == "**" and os.path.isdir(path):
        for folder, _ in _tree(path, set(), label):
            yield from _matches(folder, parts[1:], label)
    else:
        for name in glob.glob(parts[0], root_dir=path):
            inner = os.path.join(path, name)
            if not (_MAGIC.search(parts[0]) and os.path.isdir(inner) and _holds_no_data(inner)):
                yield from _matches(inner, parts[1:], label)


def _holds_no_data(folder: str) -> bool:
    """Tools' own folders, mixlake's among them: a build must not read what the last one wrote."""
    name = os.path.basename(folder)
    return name in _MARKER_FOLDERS or any(os.path.exists(os.path.join(folder, mark)) for mark in _OWN_MARKS)


def _tree(top: str, visited: set[str], label: str) -> Iterator[tuple[str, list[str]]]:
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
            raise SourceError(f"{label}: cannot list {folder}: {first_line(error)}", "mend its permissions") from None
        files, folders = [], []
        for entry in entries:
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                if not entry.name.startswith(".") and not _holds_no_data(entry.path):
                    folders.append(entry.path)
            elif entry.is_symlink() or entry.is_file():  # a broken link must be reported, not skipped
                files.append(entry.path)
        waiting += reversed(folders)
        yield folder, files


def _walk(top: str, visited: set[str], label: str) -> Iterator[str]:
    if not os.path.exists(os.path.join(top, _OWN_MARKS[0])):  # an export can be named as a source, but a lake cannot
        for _, files in _tree(top, visited, label):
            yield from files


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (", …" if len(names) > 3 else "")
