"""Which files of a Hub dataset make up a config and a split."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import yaml

from mixlake.errors import SourceError, UsageError, first_line, suggestion
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.listing import choose_data
from mixlake.inputs.find.naming import EXTENSIONS, format_of, format_to_read
from mixlake.inputs.remote.hub_repo import HubRepo
from mixlake.inputs.remote.hub_splits import declared_splits, matching, splits_by_name
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.recipe.location import Location
from mixlake.recipe.model import Benchmark

_CARD = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---[ \t]*(\r?\n|$)", re.DOTALL)
# The options of a card that choose or shape rows, each with the recipe's key that can do the same.
_ROW_OPTIONS = {
    "filters": "where",
    "field": "text",
    "column_names": "header",
    "names": "header",
    "skiprows": "where",
    "sample_by": "separator",
}
_MOST_NAMES = 30
_CONVERTED = "refs/convert/parquet"  # where the Hub keeps its own Parquet copy of a dataset, with no card
_CONVERTED_FILE = re.compile(r"(?P<config>[^/]+)/(?P<partial>partial-)?(?P<split>[^/]+?)(-part\d+)?/\d{4,}\.parquet")


def list_dataset(entry: Location, commit: str | None, progress: Progress) -> tuple[list[InputFile], str]:
    """The entry's files in order of name, and the commit that they are of."""
    name = entry.hub or ""
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII):
        raise UsageError(
            f'{entry.label}: "{name}" is not the id of a Hub dataset', 'give it as "owner/name"; a URL goes in path'
        )
    repo = HubRepo(name, commit or entry.revision or "main", lambda text: progress.warn(f"{entry.label}: {text}"))
    config = _config(entry, repo, _converted_configs(repo) if entry.revision == _CONVERTED else _configs(repo))
    if options := [option for option in _ROW_OPTIONS if config.get(option) not in (None, [], 0, "document")]:
        raise UsageError(
            f'{entry.label}: the card of "{name}" sets {", ".join(options)}, without which its rows would be others',
            _name_the_files(repo)
            + ", and then set "
            + " and ".join(dict.fromkeys(map(_ROW_OPTIONS.__getitem__, options))),
        )
    try:
        paths = sorted(set(_paths(entry, repo, config)))
    except (ValueError, TypeError, AttributeError) as error:
        raise _bad_card(repo, error) from None
    data = _of_one_format(choose_data(paths, entry.format, entry.label, progress), entry, progress)
    if not data:
        raise SourceError(
            f'{entry.label}: found no data file in the dataset "{name}"',
            f"mixlake reads {', '.join(EXTENSIONS)}; for files with other extensions, set format",
        )
    _warn_of_conversion(entry, config, data, progress)
    return [repo.file(path, format_to_read(path, entry.format)) for path in data], repo.commit


def _configs(repo: HubRepo) -> dict[str, dict[str, Any]]:
    """The configs that the dataset's card declares."""
    card = _CARD.match(repo.text("README.md") or "")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # a card may list thousands of configs
    settings: dict[str, Any] = {}
    try:
        for text in (card and card[1], repo.text(".huggingface.yaml")):
            settings |= yaml.load(text or "", loader) or {}
        return {str(config["config_name"]): config for config in settings.get("configs") or ()}
    except (yaml.YAMLError, ValueError, TypeError, KeyError) as error:
        raise _bad_card(repo, error) from None


def _converted_configs(repo: HubRepo) -> dict[str, dict[str, Any]]:
    """A config for each folder, as a card would declare it. The Hub's older copies have no folders for the splits."""
    folders: dict[str, dict[str, set[str]]] = {}
    for path in sorted(repo.paths_under("")):
        if "/" in path and path.endswith(".parquet"):
            splits = folders.setdefault(path.partition("/")[0], {})
            if found := _CONVERTED_FILE.fullmatch(path):
                splits.setdefault(found["split"], set()).add(f"{path.split('/')[1]}/*.parquet")
    return {
        name: {"data_dir": name, "data_files": {split: sorted(patterns) for split, patterns in splits.items()}}
        for name, splits in folders.items()
    }


def _warn_of_conversion(entry: Location, config: dict[str, Any], paths: list[str], progress: Progress) -> None:
    found = list(filter(None, map(_CONVERTED_FILE.fullmatch, paths)))
    if any(each["partial"] for each in found):
        progress.warn(f"{entry.label}: the Hub has converted only the start of this split, about 5 GB")
    if not config and len(folders := sorted({each["config"] for each in found})) > 1:
        progress.warn(
            f"{entry.label}: no card names its configs, so {counted(len(folders), 'folder')} are read as one:"
            f" {', '.join(folders[:3])}{'…' * (len(folders) > 3)}. To read one, "
            f'set revision = "{_CONVERTED}" and config, or name its files in path'
        )


def _bad_card(repo: HubRepo, error: Exception) -> SourceError:
    return SourceError(
        f'cannot tell the files of the dataset "{repo.name}" from its card: {first_line(error)}', _name_the_files(repo)
    )


def _name_the_files(repo: HubRepo) -> str:
    return f'name its files instead, as in path = "hf://datasets/{repo.name}@{repo.commit}/data/*.parquet"'


def _config(entry: Location, repo: HubRepo, configs: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if not configs and f"{repo.name.rpartition('/')[2]}.py" in repo.paths_under(""):
        raise SourceError(
            f'the dataset "{repo.name}" is made by a script, which is never run',
            f'for the Hub\'s own copy of it, set revision = "{_CONVERTED}"',
            f"or {_name_the_files(repo)}",
        )
    configs = configs or {"default": {}}
    defaults = [name for name, config in configs.items() if name == "default" or config.get("default")]
    chosen = entry.config or next(iter(configs if len(configs) == 1 else defaults), None)
    if chosen is None:
        raise UsageError(
            f'{entry.label}: the dataset "{repo.name}" has several configs, so set config', _choices("", list(configs))
        )
    if chosen not in configs:
        raise UsageError(
            f'{entry.label}: the dataset "{repo.name}" has no config "{chosen}"', _choices(chosen, list(configs))
        )
    return configs[chosen]


def _choices(wrong: str, names: list[str]) -> str:
    line = suggestion(wrong, names)
    if len(names) > _MOST_NAMES and line.startswith("choose"):
        return f"{suggestion('', names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES:,} more"
    return line


def _paths(entry: Location, repo: HubRepo, config: dict[str, Any]) -> Iterator[str]:
    folder = posixpath.normpath(f"/{config.get('data_dir') or ''}").rstrip("/")
    declared = config.get("data_files")
    splits = declared_splits(declared) if declared else splits_by_name(repo, folder)
    if not splits:
        return
    for split in entry.split or (list(splits) if isinstance(entry, Benchmark) else ["train"]):
        if split not in splits:
            raise UsageError(
                f'{entry.label}: the dataset "{repo.name}" has no split "{split}"', _choices(split, list(splits))
            )
        for pattern in splits[split]:
            if "://" in pattern or "::" in pattern:
                raise ValueError(f"{pattern} is not a plain path in the repo")
            found = matching(repo, folder, pattern)
            if not found and not re.search(r"[*?[]", pattern):
                raise ValueError(f"it lists {pattern}, which the repo does not hold")
            yield from found


def _of_one_format(paths: list[str], entry: Location, progress: Progress) -> list[str]:
    """Like `datasets`, keep the commonest format: the rest is a second copy of the data, or notes on it."""
    kinds = {path: (format_of(path) or "").replace("jsonl", "json") for path in paths}
    counts = Counter(kinds.values())
    stated = (entry.format or "").replace("jsonl", "json")
    if len(counts) < 2:
        return paths
    chosen = stated if stated and stated in counts else max([*EXTENSIONS, ""], key=counts.__getitem__)
    others = counted(len(paths) - counts[chosen], "file")
    progress.warn(f"{entry.label}: passed over {others} of another format than the rest; format chooses which to read")
    return [path for path in paths if kinds[path] == chosen]
