"""Draft a commented recipe from a look at the inputs."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from mixlake.errors import SourceError, UsageError
from mixlake.recipe.clean import Clean
from mixlake.recipe.model import DEFAULT_TOKENIZER, Source
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted, show_size
from mixlake.sources.files import InputFile, NoInput, ReadOptions
from mixlake.sources.locate import is_hub_id, locate
from mixlake.sources.naming import is_named_compressed
from mixlake.sources.reading import find_columns, read_rows
from mixlake.sources.rows import spellings

_USUAL_TEXT = ("text", "content", "body", "document", "article", "story", "markdown", "raw_content", "code")
_FILES_LOOKED_AT = 50
_SHARDS = 5  # more loose files than this with one extension are taken for shards of one source

_INIT_WAY_OUT = (
    "name data files or their folder. For files with other extensions, run `mixlake init` alone, "
    "then set path and format in the recipe"
)

_HEAD = f"""\
# Paths are relative to this file. Commented keys show their defaults, or an example.
tokenizer = "{DEFAULT_TOKENIZER}"  # a Hub model, or the path of a tokenizer.json

[clean]                  # any source may set these for itself
# min_chars = 300
# max_chars = 100_000    # longer text is cut; 0 = no limit
# max_tokens = 16_384
# english = true
# quality = ["gopher", "repetition"]

[dedup]                  # exact copies and repeated keys are always looked for
# near = 0.8

[mix]
# tokens = "1B"          # train tokens; unset: all
# shard_tokens = 8_000_000
# val_stride = 50        # one document in 50 is held out; 0 = none

# Order is priority: of two copies, the earlier is kept.
"""
_TAIL = """\
# [[benchmark]]          # documents that share 13 words in a row with an item are dropped
# name = "gsm8k"
# path = "gsm8k_test.jsonl"
# columns = ["question"]
"""
_WEIGHT = (
    "# weight = 1  # its share of the mix; on every source or on none",
    "# max_epochs = 1  # how often its weight may repeat it",
)
_PLACEHOLDER = '[[source]]\nname = "web"\npath = "../data"  # a file, folder, glob or URL; or hub = "owner/dataset"\n'


@dataclass(frozen=True)
class _Look:
    """What the first rows of a file show."""

    column: str
    names: tuple[str, ...]
    usual_chars: float


def draft_recipe(inputs: Sequence[str], folder: Path, progress: Progress) -> str:
    """The text of a recipe for `folder`, with a source for each input, or for each kind of file in a mixed folder."""
    names: set[str] = {"default"}
    entries = [entry for given in inputs for entry in _entries(given, folder, names, progress)]
    if inputs and not entries:
        raise SourceError(f"no readable column of text was found in {', '.join(inputs)}", "see the warnings above")
    return _HEAD + "\n".join([*(entries or [_PLACEHOLDER]), _TAIL])


def _entries(given: str, folder: Path, names: set[str], progress: Progress) -> Iterator[str]:
    hub = _hub_id(given)
    if hub:
        dataset, _, config = hub.partition(":")
        source = Source(name=dataset, hub=dataset, config=config or None)
        place = f"hub = {_quoted(dataset)}" + (f"\nconfig = {_quoted(config)}" if config else "")
    else:
        source = Source(name=given, path=(given,))
        place = f"path = {_quoted(_relative(given, folder))}"
    try:
        files = locate(source, Path.cwd(), progress).files
    except UsageError as error:
        raise UsageError(*error.args, "here, name a config as OWNER/NAME:CONFIG" if hub else "") from None
    except NoInput as error:
        raise SourceError(*error.args[:-1], _INIT_WAY_OUT) from None
    groups = {given: files}
    if not hub and os.path.isdir(given):
        groups = _by_kind(given, files, progress)
    for path, members in groups.items():
        look = _first_look(members, progress)
        if look is None:
            progress.warn(f"left {path} out: no readable column of text was found in it")
            continue
        name = _name(hub.replace(":", "__") if hub else path, names)
        size = show_size(sum(file.size for file in members))
        progress.note(f'source "{name}": {path}, {counted(len(members), "file")}, {size}, text in "{look.column}"')
        lines = [
            "[[source]]",
            f'name = "{name}"',
            place if path == given else f"path = {_quoted(_relative(path, folder))}",
        ]
        if members[0].format != "text":
            lines.append(
                f"text = {_quoted(look.column)}  # its columns: {json.dumps(', '.join(look.names[:12]))[1:-1]}"
            )
        if look.usual_chars < Clean().min_chars:
            lines.append(f"min_chars = 1  # half of the first rows are under {look.usual_chars + 1:.0f} characters")
            lines.append("min_tokens = 1")
        yield "\n".join([*lines, '# tokens = "100M"  # a budget; unset: everything', *_WEIGHT, ""])


def _hub_id(given: str) -> str | None:
    """`owner/dataset` or `owner/dataset:config`, unless that is, or looks like, a local path."""
    name = given.removeprefix("hf://datasets/")
    return name if is_hub_id(name.partition(":")[0], Path.cwd()) else None


def _by_kind(given: str, files: list[InputFile], progress: Progress) -> dict[str, list[InputFile]]:
    """The whole folder if its files are alike, and otherwise each thing in it on its own."""
    children: dict[str, list[InputFile]] = {}
    for file in files:
        children.setdefault(os.path.join(given, file.name.partition("/")[0]), []).append(file)
    quiet = Progress.silent()
    heads = [members[0] for members in children.values()]
    sampled = heads[:: max(1, len(heads) // _FILES_LOOKED_AT)]
    looks = [_first_look([file], quiet) for file in sampled]
    if len({file.format for file in files}) <= 1 and len({look and look.column for look in looks}) <= 1:
        return {given: files}
    groups: dict[str, list[InputFile]] = {}
    endings = Counter(map(_ending, children))
    columns = {(_ending(file.name), look and look.column) for file, look in zip(sampled, looks, strict=True)}
    kinds = Counter(ending for ending, _ in columns)
    for path, members in children.items():
        if os.path.isdir(path):
            groups |= _by_kind(path, locate(Source(name=path, path=(path,)), Path.cwd(), quiet).files, progress)
        elif members[0].format == "text" or (endings[_ending(path)] > _SHARDS and kinds[_ending(path)] <= 1):
            groups.setdefault(os.path.join(given, f"*{_ending(path)}"), []).extend(members)
        else:
            groups[path] = members
    return groups


def _ending(path: str) -> str:
    return "".join(Path(path).suffixes[-2 if is_named_compressed(path) else -1 :])


def _first_look(files: list[InputFile], progress: Progress) -> _Look | None:
    for file in files[:3]:
        try:
            _, names = find_columns(file, ReadOptions(), [_USUAL_TEXT])
            with closing(read_rows(file, ReadOptions(), [*_USUAL_TEXT, *(names or ())])) as batches:  # type: ignore[type-var]
                rows = next(batches, None)
        except (SourceError, UsageError) as error:
            progress.warn(str(error))
            continue
        lengths = {
            name: found
            for name in names or ()
            if rows and (found := [len(value) for value in rows.column(name) if isinstance(value, str | bytes)])
        }
        if lengths:
            usual = (name for wanted in _USUAL_TEXT for name in spellings(wanted, lengths))
            column = next(usual, None) or max(lengths, key=lambda name: sum(lengths[name]))
            return _Look(column, tuple(names or ()), median(lengths[column]) if file.format != "text" else 10**6)
    return None


def _name(path: str, taken: set[str]) -> str:
    parts = [part for part in Path(os.path.abspath(path)).parts if not re.search(r"[*?[]", part)]
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", parts[-1].lstrip(".").partition(".")[0]).strip("-_")[:100] or "source"
    name = next(
        name for name in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 3))) if name.lower() not in taken
    )
    taken.add(name.lower())
    return name


def _relative(path: str, folder: Path) -> str:
    return path if "://" in path or os.path.isabs(path) else os.path.relpath(path, folder)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
