"""What files' names say: each one's format, and which of those in a folder or an archive are data."""

import os
import re
from collections import Counter
from collections.abc import Container, Sequence

from mixlake.errors import UsageError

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
# Pages and archives. Beside files of the other formats they may be the data, or only its raw material or a copy.
PACKAGED_FORMATS = ("warc", "html", "archive")
TOOL_FOLDERS = {"__MACOSX", "_temporary", "_delta_log", "__pycache__"}
_FORMAT_OF = {extension: name for name, extensions in EXTENSIONS.items() for extension in extensions}
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz)$", re.IGNORECASE)
_MARKER = re.compile(r"(\.|~\$).*|_SUCCESS|_(common_)?metadata|_(committed|started)_.*|.*\.crc|Thumbs\.db|desktop\.ini")
_PROJECT_DOCS = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|authors)([._-].*)?", re.IGNORECASE)
_DESCRIPTIONS = re.compile(r"(dataset_infos?|dataset_dict|state|manifest|metadata|config|croissant)\.json")
_CODE = re.compile(
    r"\.(py|pyi|pyx|c|h|cc|cpp|cxx|hpp|cu|cs|go|rs|java|kt|scala|swift|m|js|mjs|jsx|ts|tsx|vue|rb|php|pl|lua|r|jl|hs"
    r"|ml|ex|exs|erl|clj|lisp|el|dart|zig|f90|asm|sh|bash|ps1|sql|css|scss|tex|proto)",
    re.IGNORECASE,
)
PROJECT_FILES = (".git", "pyproject.toml", "package.json", "Cargo.toml", "go.mod", "Makefile", "CMakeLists.txt")
_HELD_OUT = re.compile(r"(?<![^/._-])(test|valid|validation|val|dev)(?![^/._\d-])")
_TRAIN = re.compile(r"(?<![^/._-])train(?![^/._\d-])")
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


def is_code(name: str) -> bool:
    return bool(_CODE.fullmatch(os.path.splitext(name)[1]))


def is_hidden(path: str) -> bool:
    """Whether a path below a folder is ignored without a word: a hidden file, a marker, or in a tool's folder."""
    *folders, name = path.split("/")
    hidden = any(each in TOOL_FOLDERS or (each[:1] == "." and each != "..") for each in folders)
    return hidden or bool(_MARKER.fullmatch(name))


def data_and_skipped(
    paths: Sequence[str], format: str | None, where: str, by_extension: Container[str] = ()
) -> tuple[list[str], list[str]]:
    """The files that are data, and those that are passed over. `where` says in an error where they lie.

    Those that a glob names `by_extension` are data whatever they are called.
    """
    visible = [path for path in paths if not is_hidden(os.path.basename(path))]
    readable = [path for path in visible if format or format_of(path)]

    def data_among(paths: list[str], among_text: bool) -> list[str]:
        return [path for path in paths if path in by_extension or not is_description(path, among_text)]

    def is_packaged(path: str) -> bool:
        return format_of(path) in PACKAGED_FORMATS and (format, format_of(path)) != ("text", "html")  # HTML is code too

    unnamed = [path for path in data_among(readable, False) if path not in by_extension]
    if format in PACKAGED_FORMATS and any(format_of(path) == format for path in readable):
        readable = [path for path in readable if path in by_extension or format_of(path) == format]
    elif 0 < sum(map(is_packaged, unnamed)) < len(unnamed):
        if not format:
            counts = Counter(map(format_of, unnamed)).most_common()
            packaged = next(name for name, _ in counts if name in PACKAGED_FORMATS)
            raise UsageError(
                f"{where} holds files of two kinds: {', '.join(f'{count:,} {name}' for name, count in counts)}",
                f'say which to read, with format = "{packaged}" or with a glob in path, or make a source of each',
            )
        if format not in PACKAGED_FORMATS:
            readable = [path for path in readable if path in by_extension or not is_packaged(path)]
    data = data_among(readable, False)
    # Among text files a README is one more document; outside a source tree its plainest names are passed over.
    if format == "text" and any(is_code(path) or os.path.basename(path) in PROJECT_FILES for path in readable):
        data = readable
    elif all(format_to_read(path, format) == "text" for path in data):
        data = data_among(readable, True) or readable
    return data, sorted(set(visible) - set(data))


def held_out_among(names: Sequence[str]) -> list[str]:
    """Those of these paths that are named as a test or validation split beside a training split."""
    starts = {name[: found.start()] for name in map(str.lower, names) for found in _TRAIN.finditer(name)}
    return [
        name
        for name in (names if starts else ())
        if any(name[: found.start()].lower() in starts for found in _HELD_OUT.finditer(name.lower()))
    ]


def held_out_error(where: str, names: Sequence[str], way_out: str) -> UsageError:
    cause = "holds test or validation files beside the training ones, and they would train too"
    return UsageError(f"{where} {cause}: {first_few(sorted(names))}", way_out)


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
