"""Resolve `extends` and `enabled`: from a recipe's own keys to the whole recipe."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixlake.errors import UsageError, suggestion
from mixlake.recipe import fields

MERGED_BY_NAME = ("source", "benchmark", "exclude")
# An entry that sets one key of a group gives up the others that it would inherit.
_ALTERNATIVES = (({"path"}, {"hub", "config", "split", "revision"}), ({"text"}, {"text_sql"}))


def local_tokenizer(name: str, folder: Path) -> Path | None:
    """The file that `name` stands for, or None if it is a Hub model."""
    path = folder / os.path.expanduser(name)
    if path.is_dir() and (path / "tokenizer.json").exists():
        return path / "tokenizer.json"
    is_hub_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) and not name.endswith(".json")
    return None if is_hub_id and not path.is_file() else path


def resolved(data: Mapping[str, Any], folder: Path, file: Path | None) -> dict[str, Any]:
    """The keys with all that they inherit and without disabled entries. Paths are relative to `folder`."""
    whole = _with_inherited(data, folder, [file] if file else [])
    for kind in MERGED_BY_NAME:
        if _is_entries(whole.get(kind)):
            enabled = [entry for entry in whole[kind] if _is_enabled(entry, kind)]
            whole[kind] = [{key: value for key, value in entry.items() if key != "enabled"} for entry in enabled]
    return whole


def _is_entries(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(entry, Mapping) for entry in value)


def _is_enabled(entry: Mapping[str, Any], kind: str) -> bool:
    enabled = entry.get("enabled", True)
    if not isinstance(enabled, bool):
        raise UsageError(f'enabled in [[{kind}]] "{entry.get("name")}" must be true or false')
    return enabled


def _with_inherited(data: Mapping[str, Any], folder: Path, children: list[Path]) -> dict[str, Any]:
    own = dict(data)
    if (extends := own.pop("extends", None)) is None:
        return own
    if not isinstance(extends, str) or not extends or "\0" in extends:
        raise UsageError("extends must be the path of one recipe, in quotes")
    file = Path(os.path.abspath(folder / os.path.expanduser(extends)))
    if file.resolve() in (child.resolve() for child in children):
        circle = " extends ".join(each.name for each in (*children, file))
        raise UsageError(f"the recipes extend each other in a circle: {circle}", "remove extends from one of them")
    base = _with_inherited(fields.read_toml(file, "recipe"), file.parent, [*children, file])
    base.pop("name", None)
    merged = _rebased(base, file.parent, folder)
    for key, value in own.items():
        if key in MERGED_BY_NAME and _is_entries(value) and _is_entries(merged.get(key, [])):
            merged[key] = _merged_entries(merged.get(key, []), value, key)
        else:
            merged[key] = _merged(merged.get(key), value)
    return merged


def _merged(base: Any, own: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(own, Mapping)):
        return own
    return {**base, **{key: _merged(base.get(key), value) for key, value in own.items()}}


def _merged_entries(base: list[Any], own: list[Any], kind: str) -> list[Any]:
    entries, inherited = list(base), [entry.get("name") for entry in base]
    for entry in own:
        name = entry.get("name")
        if name is not None and name in inherited:
            at = inherited.index(name)
            inherited[at] = None  # a second entry of this name is then reported as named twice
            lost = {
                key for pair in _ALTERNATIVES for one, other in (pair, pair[::-1]) if one & set(entry) for key in other
            }
            entries[at] = _merged({key: value for key, value in base[at].items() if key not in lost}, entry)
        elif set(entry) == {"name", "enabled"}:
            raise UsageError(
                f'[[{kind}]] "{name}" sets only enabled, but no {kind} of that name is inherited',
                suggestion(str(name), [str(each.get("name")) for each in base]),
            )
        else:
            entries.append(entry)
    return entries


def _rebased(data: dict[str, Any], origin: Path, folder: Path) -> dict[str, Any]:
    """`data`, whose paths are relative to `origin`, with paths relative to `folder`."""

    def moved(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(moved, path))
        if not isinstance(path, str) or not path or "://" in path or path.startswith(("/", "~")):
            return path
        return os.path.normpath(os.path.join(os.path.relpath(origin, folder), path))

    if origin == folder:
        return data
    if isinstance(tokenizer := data.get("tokenizer"), str) and local_tokenizer(tokenizer, origin):
        data["tokenizer"] = moved(tokenizer)
    for entries in filter(_is_entries, map(data.get, MERGED_BY_NAME)):
        for entry in entries or ():
            entry.update({"path": moved(entry["path"])} if "path" in entry else {})
    return data
