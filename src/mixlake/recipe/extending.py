"""Resolve `extends` and `enabled`: from a recipe's own keys to the whole recipe."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixlake.errors import UsageError, suggestion
from mixlake.recipe.mixing import SNAPSHOT_KEYS
from mixlake.recipe.origin import is_hub_file
from mixlake.recipe.paths import local_tokenizer, with_paths
from mixlake.recipe.toml_files import read_toml

MERGED_BY_NAME = ("source", "benchmark", "exclude", "attribute", "filter")
_HUB_KEYS = {"hub", "config", "split", "revision"}
_FUNCTION_KEYS = {"python", "columns", "version", "interpreter", "workers"}
_EXAMPLES_KEYS = {"text", "text_sql", "where"}
# Groups of keys that exclude each other. An entry that sets a key of one group inherits none of the other groups.
_ALTERNATIVES: dict[str, list[list[set[str]]]] = {
    "source": [[{"path"}, _HUB_KEYS], [{"text"}, {"text_sql"}, {"messages", "tools", "chat_template", "loss"}]],
    "benchmark": [[{"path"}, _HUB_KEYS]],
    "exclude": [[{"path"}, _HUB_KEYS, {"domains"}]],
    "attribute": [
        [{"path"}, _HUB_KEYS],
        [{"use", "model"}, _FUNCTION_KEYS, {"fasttext", "label"}, {"sql"}, {"path", "on", "column", *_HUB_KEYS}],
    ],
    "filter": [],
    # An attribute with `use = "classifier"` has both `use` and the keys of a table.
    "classifier": [
        [{"path"}, _HUB_KEYS],
        [{"text"}, {"text_sql"}],
        [{"use", "path", "column", *_HUB_KEYS}, {"model"}, {"on"}, _FUNCTION_KEYS, {"fasttext", "label"}, {"sql"}],
    ],
}


def resolved(data: Mapping[str, Any], folder: Path, file: Path | None) -> tuple[dict[str, Any], tuple[Path, ...]]:
    """The keys with all that they inherit and without disabled entries, and the files that they inherit from.

    Paths are relative to `folder`.
    """
    files = [file] if file else []
    whole = _with_inherited(data, folder, files)
    disabled = [each.get("name") for each in _entries_in(whole, "source") if not _is_enabled(each, "source")]
    for kind in MERGED_BY_NAME:
        if _is_entries(whole.get(kind)):
            enabled = [entry for entry in whole[kind] if _is_enabled(entry, kind)]
            whole[kind] = [{key: value for key, value in entry.items() if key != "enabled"} for entry in enabled]
    # Attributes, filters and inherited phases may name a source that has been disabled.
    for entry in (*_entries_in(whole, "attribute"), *_entries_in(whole, "filter")):
        if disabled and isinstance(names := entry.get("sources"), list | str):
            entry["sources"] = [name for name in ([names] if isinstance(names, str) else names) if name not in disabled]
    if disabled and not whole.get("pool") and "phase" not in data:
        for phase in (each for each in _entries_in(whole, "phase") if isinstance(each.get("weights"), Mapping)):
            phase["weights"] = {name: weight for name, weight in phase["weights"].items() if name not in disabled}
    return whole, tuple(each for each in files if each != file)


def _entries_in(data: Mapping[str, Any], kind: str) -> list[Any]:
    return list(data[kind]) if _is_entries(data.get(kind)) else []


def _is_entries(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(entry, Mapping) for entry in value)


def _is_enabled(entry: Mapping[str, Any], kind: str) -> bool:
    enabled = entry.get("enabled", True)
    if not isinstance(enabled, bool):
        raise UsageError(f'enabled in [[{kind}]] "{entry.get("name")}" must be true or false')
    return enabled


def _with_inherited(data: Mapping[str, Any], folder: Path, children: list[Path]) -> dict[str, Any]:
    """`data` merged over the recipes that it extends. Each file is added to `children`, which also detects a circle."""
    own = dict(data)
    if (extends := own.pop("extends", None)) is None:
        return own
    if not isinstance(extends, str) or not extends or "\0" in extends:
        raise UsageError("extends must be the path of one recipe, in quotes")
    file = Path(os.path.abspath(folder / os.path.expanduser(extends)))
    if file.resolve() in (child.resolve() for child in children):
        circle = " extends ".join(each.name for each in (*children, file))
        raise UsageError(f"the recipes extend each other in a circle: {circle}", "remove extends from one of them")
    children.append(file)
    base = _with_inherited(read_toml(file, "recipe"), file.parent, children)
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
    """The inherited entries, each merged with the own one of its name, and then the new ones."""
    entries, inherited = list(base), [entry.get("name") for entry in base]
    for entry in own:
        name = entry.get("name")
        if name is not None and name in inherited:
            at = inherited.index(name)
            inherited[at] = None  # a second entry of this name is then reported as named twice
            replaced = _keys_replaced_by(entry, base[at], kind)
            entries[at] = _merged({key: value for key, value in base[at].items() if key not in replaced}, entry)
        elif set(entry) == {"name", "enabled"}:
            raise UsageError(
                f'[[{kind}]] "{name}" sets only enabled, but no {kind} of that name is inherited',
                suggestion(str(name), [str(each.get("name")) for each in base]),
            )
        else:
            entries.append(entry)
    return entries


def _keys_replaced_by(entry: Mapping[str, Any], base: Mapping[str, Any], kind: str) -> set[str]:
    """The inherited keys that give way to the entry's own, as `hub` does to `path`."""
    replaced: set[str] = set()
    is_of_another_kind = not entry.keys().isdisjoint(("python", "fasttext", "sql", "on"))
    if entry.get("use", base.get("use")) == "classifier" and not is_of_another_kind:
        kind = "classifier"
    elif kind == "attribute":
        replaced |= _EXAMPLES_KEYS
    for groups in _ALTERNATIVES[kind]:
        unset = [group for group in groups if group.isdisjoint(entry)]
        if len(unset) < len(groups):
            replaced.update(*unset)
    return replaced


def _rebased(data: dict[str, Any], origin: Path, folder: Path) -> dict[str, Any]:
    """`data`, whose paths are relative to `origin`, with paths relative to `folder`."""

    def moved(path: str) -> str:
        if not path or "://" in path or path.startswith(("/", "~")):
            return path
        return os.path.normpath(os.path.join(os.path.relpath(origin, folder), path))

    if origin == folder:
        return data
    if isinstance(tokenizer := data.get("tokenizer"), str) and local_tokenizer(tokenizer, origin):
        data["tokenizer"] = moved(tokenizer)
    tables = [data.get("clean"), *(entry for kind in MERGED_BY_NAME for entry in _entries_in(data, kind))]
    for table in (table for table in tables if isinstance(table, dict)):
        paths = with_paths(table, moved, lambda model: not is_hub_file(model, origin))
        if isinstance(template := table.get("chat_template"), str) and local_tokenizer(template, origin):
            paths["chat_template"] = moved(template)  # a model's folder may have a name like a Hub model's
        table.update(paths)
        if isinstance(interpreter := table.get("interpreter"), str) and "/" in interpreter:
            table["interpreter"] = os.path.join(".", moved(interpreter)) if interpreter[0] != "~" else interpreter
    for key in SNAPSHOT_KEYS:
        if isinstance(mix := data.get("mix"), dict) and isinstance(ref := mix.get(key), str) and "/" in ref:
            mix[key] = ref if "://" in ref else os.path.join(".", moved(ref))
    return data
