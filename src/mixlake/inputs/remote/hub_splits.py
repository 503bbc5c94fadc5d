"""Which files of a Hub dataset belong to which split. The tests hold these rules to what `datasets` finds."""

import posixpath
import re
from typing import Any

from fsspec import AbstractFileSystem

from mixlake.inputs.remote.hub_repo import HubRepo

Splits = dict[str, list[str]]  # the glob patterns of each split

_NUMBERED = "-" + "[0-9]" * 5 + "-of-" + "[0-9]" * 5
_SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_GAP = "[-._ 0-9]"  # what sets a split's word apart from the rest of a name
_NOT_DATA = {
    *("README.md", "config.json", "dummy_data.zip"),
    *("dataset_info.json", "dataset_infos.json", "dataset_dict.json"),
}


def _by_word(starts: tuple[str, ...], ends: tuple[str, ...]) -> Splits:
    return {
        split: [f"**/{start}{word}{end}" for word in words for start in starts for end in ends]
        for split, words in _SPLIT_WORDS.items()
    }


# Where no card names the splits, the first of these layouts that finds a file does.
_LAYOUTS: tuple[Splits, ...] = (
    {"logs": ["**/*.eval"]},  # this layout and the next are those of evaluations, which must not pass for train
    {"test": ["**/task.toml", "**/instruction.md"]},
    _by_word(("", f"*{_GAP}"), ("/**", f"{_GAP}*/**")),  # in a folder's name
    _by_word(("", f"*{_GAP}"), (f"{_GAP}*",)),  # in a file's name
    {"train": ["**"]},
)


class _Tree(AbstractFileSystem):
    """A repo's file names under the root `repo`, so that fsspec can match patterns against them."""

    cachable = False

    def __init__(self, repo: HubRepo) -> None:
        super().__init__()
        self._repo = repo

    def find(self, path: str, *_: Any, **__: Any) -> dict[str, dict[str, str]]:
        paths = self._repo.paths_under(path.partition("/")[2].rstrip("/"))
        return {f"repo/{each}": {"name": f"repo/{each}", "type": "file"} for each in paths}

    def exists(self, path: str, **_: Any) -> bool:
        return path in self.find(self._parent(path))


def matching(repo: HubRepo, folder: str, pattern: str) -> list[str]:
    """The files that `pattern` matches in `folder`, which is empty or starts with a slash.

    Hidden files, folders such as `__pycache__` and a repo's own notes match only a pattern that spells them out.
    """
    whole = "repo" + posixpath.normpath(f"{folder}/{pattern.lstrip('/')}")
    unasked, hidden = _NOT_DATA - {posixpath.basename(whole)}, _hidden_steps(whole)
    return [
        path.removeprefix("repo/")
        for path in _Tree(repo).glob(whole)
        if posixpath.basename(path) not in unasked and _hidden_steps(path) == hidden
    ]


def _hidden_steps(path: str) -> tuple[int, int]:
    steps = path.split("/")
    return sum(step.startswith(".") for step in steps), sum(step.startswith("__") for step in steps[:-1])


def declared_splits(data_files: Any) -> Splits:
    """A card's `data_files`: patterns for train, a list of `split` and `path`, or a table of splits."""
    listed = _as_list(data_files)
    if isinstance(data_files, dict):
        pairs = list(data_files.items())
    elif all(isinstance(each, str) for each in listed):
        pairs = [("train", listed)]
    elif all(isinstance(each, dict) and each.keys() == {"split", "path"} for each in listed):
        pairs = [(each["split"], each["path"]) for each in listed]
    else:
        raise ValueError("each entry of data_files must have a split and a path, and nothing else")
    splits = {str(split): _as_list(patterns) for split, patterns in pairs}
    if len(splits) < len(pairs):
        raise ValueError("data_files names a split twice")
    return splits


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def splits_by_name(repo: HubRepo, folder: str) -> Splits:
    """The splits that the names of the files in `folder` imply."""
    numbered = matching(repo, folder, f"data/*{_NUMBERED}*.*")
    if names := {re.split(_NUMBERED, posixpath.basename(path))[0] for path in numbered}:
        if odd := sorted(name for name in names if not re.fullmatch(r"\w+(\.\w+)*", name)):
            raise ValueError(f'"{odd[0]}" cannot be the name of a split')
        return {name: [f"data/{name}{_NUMBERED}*.*"] for name in sorted(names)}
    for layout in _LAYOUTS:
        if found := {
            split: patterns
            for split, patterns in layout.items()
            if any(matching(repo, folder, pattern) for pattern in patterns)
        }:
            return found
    return {}
