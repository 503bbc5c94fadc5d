"""Divide a folder into the groups of files that each become an entry of a recipe."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.find.naming import (
    PROJECT_FILES,
    first_few,
    format_of,
    held_out_among,
    is_code,
    is_description,
    is_hidden,
    is_named_compressed,
)
from mixlake.inputs.find.table_folders import TableIndexes
from mixlake.inputs.find.walking import Walker, head_of
from mixlake.inputs.formats.signatures import is_stray_binary
from mixlake.messages.quantities import counted
from mixlake.starter.samples import sample_of

_BENCHMARK = re.compile(
    r"(?<![a-z])(benchmarks?|evals?|mmlu|mgsm|gsm8k|humaneval|truthful_?qa|hellaswag|lambada)(?![a-z])"
)
_HELD_OUT = re.compile(r"(?<![a-z])(test|valid|validation|truth)(?![a-z])")
_FILES_LOOKED_AT = 50  # about so many of a group's files are read, to tell whether they are alike
_MAX_SEPARATE_FILES = 5  # more loose files than this with one extension are taken for shards of one source
_MOST_SUBFOLDERS = 50  # if a folder has more, they are grouped by one glob and not one by one

Role = Literal["training", "benchmark", "held out"]


@dataclass(frozen=True)
class Group:
    """Files that can be read with the same settings."""

    paths: tuple[str, ...]  # files, a folder or a glob
    role: Role = "training"  # as far as the names tell
    is_code: bool = False
    suffix: str = ""  # what its entry's name ends in


def groups_in(given: str, warn: Callable[[str], None]) -> list[Group]:
    """The groups below a local folder. `warn` gets a line for each kind of file that is in none."""
    root, found = Walker(Path.cwd(), given).expand(given)
    outdated = TableIndexes(given).outdated(found)
    names = [os.path.relpath(path, root) for path in found if path not in outdated]
    grouper = _Grouper(given, sorted(name for name in names if not is_hidden(name)))
    groups = list(grouper.groups("", grouper.names))
    for why, left in grouper.left_out().items():
        warn(f"left out {counted(len(left), why)}: {first_few([os.path.join(given, name) for name in left])}")
    return groups


def roles_of(names: Sequence[str]) -> dict[str, Role]:
    """What each of these files or folders is for, as far as its name tells."""
    splits = set(map(str.lower, held_out_among(names)))

    def role(name: str) -> Role:
        is_document = format_of(name) in ("text", "html")  # its name is a title, in which such words mean nothing
        if _BENCHMARK.search(os.path.dirname(name) if is_document else name):
            return "benchmark"
        return "held out" if name in splits or (not is_document and _HELD_OUT.search(name)) else "training"

    return {name: role(name.lower()) for name in names}


def _extension(name: str) -> str:
    return "".join(Path(name).suffixes[-2 if is_named_compressed(name) else -1 :])


def _subfolder(folder: str, name: str) -> str:
    """The child of `folder` in which the file lies; nothing if it lies in `folder` itself."""
    return name[len(folder) :].rpartition("/")[0].partition("/")[0]


def _grouped_by(names: Iterable[str], key: Callable[[str], object]) -> list[list[str]]:
    buckets: dict[object, list[str]] = {}
    for name in names:
        buckets.setdefault(key(name), []).append(name)
    return list(buckets.values())


def _shard_pattern(name: str) -> str:
    """A file's name without its numbers and hashes, which is the same for all the shards of one table."""
    return re.sub(r"[0-9a-f]{8,}|\d+", "0", name)


def _glob_for(extensions: Iterable[str]) -> str:
    """The pattern for files with these extensions, such as `*.{c,py}`."""
    first, *more = sorted({extension[1:] for extension in extensions})
    return "*." + ("{" + ",".join([first, *more]) + "}" if more else first)


class _Grouper:
    """Groups the files of the folder `given`. `names` are their paths below it."""

    def __init__(self, given: str, names: list[str]) -> None:
        self._given, self.names = given, names
        self._taken: set[str] = set()
        self._roles = roles_of(names)
        # A WET file holds the text of the pages in the WARC file of its name.
        self._duplicate_wets = {name for name in names if ".warc.wet" in name} & {
            name.replace(".warc", ".warc.wet") for name in names
        }
        self._layout = cache(self._read_layout)

    def groups(self, folder: str, names: list[str]) -> Iterator[Group]:
        """The groups among `names`, which all lie below `folder`."""
        data = self._data(names)
        if self._is_source_tree(folder, names, data):
            yield from self._source_tree(folder, names, data)
        elif (
            data
            and self._are_alike(data)
            and not self._duplicate_wets & set(names)
            and not self._has_code_below(folder, names)
        ):
            yield self._group([folder], data)
        else:
            inner = [name for name in names if _subfolder(folder, name)]
            children = _grouped_by(inner, partial(_subfolder, folder))
            is_wide = len(children) > _MOST_SUBFOLDERS
            for members in () if is_wide else children:
                yield from self.groups(f"{folder}{_subfolder(folder, members[0])}/", members)
            yield from self._groups_of_files(
                folder, names if is_wide else sorted(set(names) - set(inner)), "**/" * is_wide
            )

    def left_out(self) -> dict[str, list[str]]:
        """The files that are in no group, by the kind of file that each is."""

        def why(name: str) -> str:
            if name in self._duplicate_wets:
                return "duplicate WET file"
            if is_stray_binary(name, head_of(self._path(name))):
                return "binary file"
            return "description file" if is_description(name) else "other file"

        left = [name for name in self.names if name not in self._taken]
        return {why(names[0]): names for names in _grouped_by(left, why)}

    def _data(self, names: Sequence[str]) -> list[str]:
        data = [name for name in names if format_of(name) and name not in self._duplicate_wets]
        among_text = all(format_of(name) == "text" or is_description(name) for name in data)
        return [name for name in data if not is_description(name, among_text) and self._size([name])]

    def _has_code_below(self, folder: str, names: list[str]) -> bool:
        """Whether code lies in a subfolder, where it may be a source of its own."""
        return any(is_code(name) and _subfolder(folder, name) for name in names) and "html" not in map(format_of, names)

    def _is_source_tree(self, folder: str, names: list[str], data: list[str]) -> bool:
        """Whether the folder is source code, rather than data with a script beside it or code and data side by side."""
        code = list(filter(is_code, names))
        formats = Counter(map(format_of, data))
        tables = [name for name in data if format_of(name) not in ("text", "html") and _extension(name) != ".json"]
        if not code or formats["html"] > sum(not name.endswith((".js", ".css")) for name in code) + len(code) // 4:
            return False
        is_most = len(code) >= 10 and len(code) > 2 * len(tables)
        if not is_most and (self._size(code) < self._size(tables) or 20 * self._size(code) < self._size(data)):
            return False
        with_code, with_data = ({_subfolder(folder, name) for name in each} for each in (code, data))
        is_project = any(os.path.exists(self._path(folder + name)) for name in PROJECT_FILES)
        return is_project or "" in with_code or with_data <= {*with_code, "", "docs", "doc"}

    def _source_tree(self, folder: str, names: list[str], data: list[str]) -> Iterator[Group]:
        code = [name for name in names if is_code(name) and not is_stray_binary(name, head_of(self._path(name)))]
        if code:
            self._taken.update(code)
            yield Group((self._path(f"{folder}**/{_glob_for(map(_extension, code))}"),), is_code=True)
        manuals = [name for name in data if _extension(name) in (".md", ".rst") and not is_description(name)]
        if manuals:
            extensions = set(map(_extension, manuals))
            self._taken.update(name for name in names if _extension(name) in extensions)
            yield Group((self._path(f"{folder}**/{_glob_for(extensions)}"),), suffix="-docs")

    def _groups_of_files(self, folder: str, names: list[str], below: str) -> Iterator[Group]:
        """The groups among files that no folder holds by themselves. `below` is the glob that leads to them."""
        for same in _grouped_by(self._data(names), lambda name: (_extension(name), self._roles[name])):
            is_one = (
                len(same) > _MAX_SEPARATE_FILES or format_of(same[0]) in ("text", "html", "warc")
            ) and self._are_alike(same)
            tables = [same] if is_one else _grouped_by(same, lambda name: _shard_pattern(os.path.basename(name)))
            for members in (
                each
                for table in tables
                for each in ([table] if self._are_alike(table) else _grouped_by(table, self._layout))
            ):
                yield self._group(self._paths_for(members, names, f"{folder}{below}", is_one), members)

    def _paths_for(self, members: list[str], beside: list[str], folder: str, is_all: bool) -> list[str]:
        """A glob that takes these files and none beside them, or else their names."""
        extension = _extension(members[0])
        starts = ["", re.split(r"[\d*?[{]", os.path.basename(members[0]).removesuffix(extension))[0]]
        for start in starts if len(members) > 1 or is_all else ():
            if members == [
                name for name in beside if os.path.basename(name).startswith(start) and name.endswith(extension)
            ]:
                return [f"{folder}{start}*{extension}"]
        return members

    def _group(self, paths: list[str], members: list[str]) -> Group:
        self._taken.update(members)
        return Group(tuple(self._path(path).rstrip("/") or "/" for path in paths), self._roles[members[0]])

    def _are_alike(self, names: list[str]) -> bool:
        """Whether these files have one format and one role, and can be read with the same keys."""
        if len({(format_of(name), self._roles[name]) for name in names}) > 1:
            return False
        heads = (
            names
            if len(names) <= _MAX_SEPARATE_FILES
            else [members[0] for members in _grouped_by(names, _shard_pattern)]
        )
        looked_at = heads[:: max(1, len(heads) // _FILES_LOOKED_AT)]
        return format_of(names[0]) in ("text", "html", "warc") or len(set(map(self._layout, looked_at))) == 1

    def _read_layout(self, name: str) -> str:
        """The keys that read a file, as text that can be compared; empty if it has no text."""
        file = InputFile(name, self._path(name), format_of(name) or "", self._size([name]), "")
        sample = sample_of(file, ReadOptions())
        return repr(sample.keys) if sample.texts else ""

    def _size(self, names: Iterable[str]) -> int:
        return sum(os.path.getsize(path) for path in map(self._path, names) if os.path.exists(path))

    def _path(self, name: str) -> str:
        return os.path.join(self._given, name)
