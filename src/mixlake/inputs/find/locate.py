"""From a recipe's entry to its files."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from mixlake.errors import SourceError, UsageError
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.find.listing import Reserved, list_files, without_empty
from mixlake.inputs.find.naming import format_of
from mixlake.inputs.find.walking import is_remote
from mixlake.messages.progress import Progress
from mixlake.recipe.attributes import ByTable
from mixlake.recipe.location import Location
from mixlake.recipe.model import Benchmark, Exclude, Recipe, Source
from mixlake.recipe.paths import local_tokenizer


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    commit: str | None = None  # of a Hub dataset


class Lister(Protocol):
    """Lists a recipe's entry; a Hub dataset at `commit`, if one is pinned."""

    def __call__(self, entry: Location, commit: str | None = None) -> Listing: ...


def is_local(entry: Location) -> bool:
    return bool(entry.path) and not any(map(is_remote, entry.path or ()))


def is_hub_id(name: str, folder: Path) -> bool:
    """Whether a word that may be either stands for a Hub dataset rather than for a path."""
    looks_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)
    mistyped_path = format_of(name) and (folder / name).parent.is_dir()
    return bool(looks_like_one) and not (folder / name).exists() and not mistyped_path


def address_of(entry: Location) -> list[object]:
    """What the recipe says about where the files are. A pinned commit holds while this does."""
    return [entry.path, entry.hub, entry.config, entry.split, entry.revision]


def read_options(entry: Location, memory: int) -> ReadOptions:
    return ReadOptions(
        encoding=entry.encoding,
        delimiter=entry.delimiter,
        memory=memory,
        by_line=isinstance(entry, Benchmark),
        header=entry.header,
        escape=entry.escape,
        separator=entry.separator,
        member_format=None if entry.format == "archive" else entry.format,
        is_training=isinstance(entry, Source),
        salvage=isinstance(entry, Source) and entry.damaged_files == "salvage",
    )


def locate(
    entry: Location, folder: Path, progress: Progress, commit: str | None = None, reserved: Reserved = None
) -> Listing:
    """List the entry's files; those of a Hub dataset at `commit`, if one is pinned."""
    with_empty = isinstance(entry, Exclude)  # a list of no bytes is refused, not skipped
    if entry.hub:
        from mixlake.inputs.remote.hub import list_dataset  # the network's libraries are slow to import

        files, commit = list_dataset(entry, commit, progress)
        return Listing(files if with_empty else without_empty(files, entry.label, progress), commit)
    return Listing(
        list_files(entry.path or (), folder, entry.label, progress, entry.format, entry.encoding, reserved, with_empty)
    )


def not_to_train_on(recipe: Recipe) -> dict[str, str]:
    """The files of the recipe's benchmarks, lists, tables of scores and tokenizer, as `Reserved` has them."""
    tables = (each for each in recipe.attributes if isinstance(each, ByTable))
    reserved: dict[str, str] = {}
    for entry in (*recipe.benchmarks, *(each.located for each in recipe.excludes), *tables):
        reserved |= {url: entry.label for url in entry.path or () if "://" in url}
        for file in (local_files(entry, recipe.folder) if is_local(entry) else None) or ():
            reserved[os.path.realpath(file.location)] = entry.label
    if tokenizer := local_tokenizer(recipe.tokenizer, recipe.folder):
        configs = ("tokenizer_config.json", "special_tokens_map.json")
        reserved |= dict.fromkeys(
            map(os.path.realpath, (tokenizer, *map(tokenizer.with_name, configs))), "the tokenizer"
        )
    return reserved


def local_files(entry: Location, folder: Path) -> list[InputFile] | None:
    """None if some path of the entry leads to no file."""
    try:
        return locate(entry, folder, Progress.silent()).files
    except (SourceError, UsageError):
        return None


def is_out_of_reach(entry: Location, folder: Path) -> bool:
    """Whether all its paths are gone, as on another machine. If only some are, files have been removed."""
    return is_local(entry) and all(_is_gone(replace(entry, path=(path,)), folder) for path in entry.path or ())


def _is_gone(entry: Location, folder: Path) -> bool:
    """A folder whose files cannot be taken as they are, as when they are of two kinds, is not gone."""
    try:
        locate(entry, folder, Progress.silent())
    except (SourceError, UsageError) as error:
        return isinstance(error, SourceError)
    return False
