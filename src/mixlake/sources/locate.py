"""From a recipe's entry to its files."""

from dataclasses import dataclass
from pathlib import Path

from mixlake.errors import UsageError
from mixlake.recipe.model import Location
from mixlake.runtime.progress import Progress
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.listing import list_files


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    commit: str | None = None  # of a Hub dataset


def is_local(entry: Location) -> bool:
    return bool(entry.path) and not any("://" in path for path in entry.path or ())


def address_of(entry: Location) -> list[object]:
    """What the recipe says about where the files are. A pinned commit holds while this does."""
    return [entry.path, entry.hub, entry.config, entry.split, entry.revision]


def read_options(entry: Location, memory: int) -> ReadOptions:
    return ReadOptions(entry.encoding, entry.delimiter, memory)


def locate(entry: Location, folder: Path, progress: Progress, commit: str | None = None) -> Listing:
    """List the entry's files; those of a Hub dataset at `commit`, if one is pinned."""
    if not is_local(entry):
        raise UsageError(f"{entry.label}: only local paths can be read")
    return Listing(list_files(entry.path or (), folder, entry.label, progress, entry.format))
