"""Find the files that a recipe's `path` stands for."""

import hashlib
import os
import re
from collections.abc import Container, Sequence
from pathlib import Path

from mixlake.errors import SourceError, first_line
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted
from mixlake.sources.files import InputFile, NoInput
from mixlake.sources.walking import Walker
from mixlake.storage.files import stamp_of

EXTENSIONS = {
    "parquet": ("parquet", "pq", "parq"),
    "arrow": ("arrow", "feather", "ipc", "arrows"),
    "jsonl": ("jsonl", "ndjson", "jsonlines", "ldjson"),
    "json": ("json",),
    "csv": ("csv",),
    "tsv": ("tsv", "tab"),
    "text": ("txt", "text", "md", "markdown", "rst"),
    "warc": ("warc", "wet"),
    "html": ("html", "htm", "xhtml"),
}
# Beside files of the other formats these are passed over, unless `format` or a glob names them.
_ONLY_ON_THEIR_OWN = ("warc", "html")
_FORMAT_OF = {extension: name for name, extensions in EXTENSIONS.items() for extension in extensions}
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz)$")
_MARKER = re.compile(r"(\.|~\$).*|_SUCCESS|_(common_)?metadata|_(committed|started)_.*|.*\.crc|Thumbs\.db|desktop\.ini")
_PAPERS = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|authors)([._-].*)?", re.IGNORECASE)
_DESCRIPTIONS = re.compile(r"(dataset_infos?|dataset_dict|state|manifest|metadata|config|croissant)\.json")
_NAMES_SHOWN = 5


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
    walker = Walker(folder, label)
    for pattern in paths:
        root, matches = walker.expand(pattern)
        roots.append(root)
        if os.path.isfile(walker.absolute(pattern)):
            named += matches
        else:
            found += matches
    for path in named:
        if not (format or format_of(path)):
            raise NoInput(
                f"{label}: the name {os.path.basename(path)} does not tell its format",
                f"set format to one of: {', '.join(EXTENSIONS)}",
            )
    root = os.path.commonpath(roots)
    if outputs := sorted(walker.outputs - set(roots)):
        names = _some([_below(root, path) for path in outputs])
        progress.note(f"{label}: passed over what mixlake wrote in {names}; to read that, name its folder in path")
    data = choose_data(found, format, label, progress, root, named, walker.by_extension)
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
            file = InputFile(name, path, format or format_of(path) or "", int(stamp.partition(":")[0]), stamp)
            (files if file.size else empty).append(file)
    if empty:
        progress.warn(f"{label}: skipped {counted(len(empty), 'empty file')}: {_some([each.name for each in empty])}")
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

    `root` is the folder or URL that they lie in; a Hub dataset has none. `named` files are read in any case, and
    those that a glob names `by_extension` are data whatever they are called.
    """
    visible = [path for path in paths if not _MARKER.fullmatch(os.path.basename(path))]
    readable = [path for path in visible if format or format_of(path)]
    data = [path for path in readable if path in by_extension or not _describes_data(path)]
    secondary = {path for path in readable if not format and format_of(path) in _ONLY_ON_THEIR_OWN}
    if {*data, *(path for path in named if format_of(path) not in (None, *_ONLY_ON_THEIR_OWN))} - secondary:
        data, readable = ([p for p in each if p in by_extension or p not in secondary] for each in (data, readable))
    # Among text files a README is one more document; only its plainest names are still passed over.
    if all((format or format_of(path)) == "text" for path in data):
        data = [
            path for path in readable if path in by_extension or not _describes_data(path, among_text=True)
        ] or readable
    if passed := sorted(set(visible) - {*data, *named}):
        names = _some([_below(root, path) for path in passed])
        way_in = "; to read one, add its own name to path" if root else ""
        progress.warn(f"{label}: passed over {counted(len(passed), 'file')} by name or extension: {names}{way_in}")
    return data


def _describes_data(path: str, among_text: bool = False) -> bool:
    name = os.path.basename(path)
    if _DESCRIPTIONS.fullmatch(name):
        return True
    paper = _PAPERS.fullmatch(os.path.splitext(name)[0])
    if among_text:  # license.py is code
        return bool(paper and not paper[2] and (format_of(name) == "text" or "." not in name))
    return bool(paper and format_of(name) in ("text", None))


def _below(root: str, path: str) -> str:
    """A path's printable name within `root`."""
    return os.fsencode(path.removeprefix(root).lstrip("/")).decode(errors="backslashreplace")


def _some(names: list[str]) -> str:
    return ", ".join(names if len(names) <= _NAMES_SHOWN else [*names[: _NAMES_SHOWN - 1], "…"])
