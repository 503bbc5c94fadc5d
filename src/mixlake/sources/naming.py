"""What files' names say: each one's format, and which of those in a folder or an archive are data."""

import os
import re
from collections.abc import Container, Sequence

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
    "archive": ("zip", "tar", "tgz", "tbz2", "txz"),
}
# Beside data files of the other formats these are passed over, unless `format` or a glob names them.
SECONDARY_FORMATS = ("warc", "html", "archive")
TOOL_FOLDERS = {"__MACOSX", "_temporary", "_delta_log", "__pycache__"}
_FORMAT_OF = {extension: name for name, extensions in EXTENSIONS.items() for extension in extensions}
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz)$", re.IGNORECASE)
_MARKER = re.compile(r"(\.|~\$).*|_SUCCESS|_(common_)?metadata|_(committed|started)_.*|.*\.crc|Thumbs\.db|desktop\.ini")
_PROJECT_DOCS = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|authors)([._-].*)?", re.IGNORECASE)
_DESCRIPTIONS = re.compile(r"(dataset_infos?|dataset_dict|state|manifest|metadata|config|croissant)\.json")
_NAMES_SHOWN = 5


def without_compression(name: str) -> str:
    return _COMPRESSED.sub("", name)


def is_named_compressed(name: str) -> bool:
    return without_compression(name) != name


def format_of(name: str) -> str | None:
    """The format that a file's name announces."""
    return _FORMAT_OF.get(os.path.splitext(without_compression(name))[1][1:].lower())


def format_to_read(name: str, format: str | None) -> str:
    """The recipe's `format` overrides a name, but for an archive's: there it is that of the members."""
    announced = format_of(name)
    return announced if announced == "archive" else format or announced or ""


def is_hidden(path: str) -> bool:
    """Whether a path below a folder is ignored without a word: a hidden file, a marker, or in a tool's folder."""
    *folders, name = path.split("/")
    hidden = any(each in TOOL_FOLDERS or (each[:1] == "." and each != "..") for each in folders)
    return hidden or bool(_MARKER.fullmatch(name))


def data_and_skipped(
    paths: Sequence[str], format: str | None, named: Sequence[str] = (), by_extension: Container[str] = ()
) -> tuple[list[str], list[str]]:
    """The files that are data, and those that are passed over.

    `named` files are read in any case, and those that a glob names `by_extension` are data whatever they are called.
    """
    visible = [path for path in paths if not is_hidden(os.path.basename(path))]
    readable = [path for path in visible if format or format_of(path)]
    if format in SECONDARY_FORMATS and any(format_of(path) == format for path in readable):
        readable = [path for path in readable if path in by_extension or format_of(path) == format]

    def is_secondary(path: str) -> bool:
        return format_to_read(path, format) in SECONDARY_FORMATS and format_to_read(path, format) != format

    def data_among(paths: list[str], among_text: bool) -> list[str]:
        return [path for path in paths if path in by_extension or not is_description(path, among_text)]

    if not all(map(is_secondary, [*data_among(readable, False), *filter(format_of, named)])):
        readable = [path for path in readable if path in by_extension or not is_secondary(path)]
    data = data_among(readable, False)
    # Among text files a README is one more document; only its plainest names are still passed over.
    if all(format_to_read(path, format) == "text" for path in data):
        data = data_among(readable, True) or readable
    return data, sorted(set(visible) - {*data, *named})


def is_description(path: str, among_text: bool = False) -> bool:
    """Whether it tells of the data beside it, as a README or `dataset_info.json` does."""
    name = os.path.basename(path)
    if _DESCRIPTIONS.fullmatch(name):
        return True
    paper = _PROJECT_DOCS.fullmatch(os.path.splitext(name)[0])
    if among_text:  # license.py is code
        return bool(paper and not paper[2] and (format_of(name) == "text" or "." not in name))
    return bool(paper and format_of(name) in ("text", None))


def first_few(names: Sequence[str]) -> str:
    """A few of the names, for a message."""
    return ", ".join(names if len(names) <= _NAMES_SHOWN else [*names[: _NAMES_SHOWN - 1], "…"])
