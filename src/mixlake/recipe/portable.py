"""A recipe without what belongs to one machine or must stay private: absolute folders, credentials, quoted text."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from mixlake.recipe.fields import table_of
from mixlake.recipe.mixing import SNAPSHOT_KEYS
from mixlake.recipe.model import Recipe, settings_of
from mixlake.recipe.paths import with_paths

ELSEWHERE = "(elsewhere)"  # stands for a folder of another machine; the lake's copies then stay in force
NOT_SHOWN = "(not shown)"
SECRET_LEFT_OUT = "?(not stored)"
_ALWAYS_HIDDEN = ("where", "ignore")
_EXPRESSIONS = ("text_sql", "sql", "keep", "order_by", "by", "repeat")

T = TypeVar("T")


def without_credentials(url: str) -> str:
    """`url` without its user and password. A web address also loses its query, which may be a signature."""
    scheme, separator, rest = url.removesuffix(SECRET_LEFT_OUT).partition("://")
    rest = re.split("[?#]", rest)[0] if scheme.lower() in ("http", "https") else rest
    # A secret key may hold a slash; an @ with no colon before it, past the host, is part of the path.
    return scheme + separator + re.sub(r"^([^/]*|[^/:]*:(?![0-9]+/)[^@]*)@", "", rest)


def storable_path(path: str) -> str:
    """A recipe's path as a lake records it. A URL that had credentials or a query ends in `SECRET_LEFT_OUT` instead."""
    bare = without_credentials(path) if "://" in path else path
    return path if bare == path else bare + SECRET_LEFT_OUT


def storable_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe's keys, from `to_dict`, as JSON values and with `storable_path` applied."""
    listed = {
        kind: [entry | with_paths(entry, storable_path) for entry in entries]
        for kind, entries in keys.items()
        if isinstance(entries, list)
    }
    return json.loads(json.dumps({**keys, **listed}))


def portable_path(path: str) -> str:
    """A recipe's path as others may see it: an absolute one keeps only its last step, and a URL no credentials."""
    if "::" in path and "://" in path:
        return "::".join(map(portable_path, path.split("::")))
    scheme, separator, _ = path.partition("://")
    if separator and scheme.lower() not in ("file", "local"):
        return without_credentials(path)
    if separator or path.startswith(("/", "~")):
        return f"{ELSEWHERE}/{PurePosixPath(path).name}"
    return path


def tokenizer_name(tokenizer: str) -> str:
    """What manifests call a tokenizer. An absolute path differs between machines, so only its last step is kept."""
    return Path(tokenizer).name if tokenizer.startswith(("/", "~")) else tokenizer


def portable_entry(entry: T) -> T:
    """One table of a recipe, with `portable_path` applied to its paths."""
    keys = table_of(entry)
    interpreter = {"interpreter": portable_path(keys["interpreter"])} if "interpreter" in keys else {}
    return replace(entry, **with_paths(keys, portable_path), **interpreter)  # type: ignore[type-var]


def portable_recipe(recipe: Recipe) -> Recipe:
    """The recipe with no absolute folder and no credentials."""
    references: dict[str, Any] = {key: portable_path(ref) for key in SNAPSHOT_KEYS if (ref := getattr(recipe.mix, key))}
    return replace(
        recipe,
        tokenizer=tokenizer_name(recipe.tokenizer),
        sources=tuple(replace(portable_entry(each), clean=portable_entry(each.clean)) for each in recipe.sources),
        attributes=tuple(map(portable_entry, recipe.attributes)),
        mix=replace(recipe.mix, **references),
        benchmarks=tuple(map(portable_entry, recipe.benchmarks)),
        excludes=tuple(map(portable_entry, recipe.excludes)),
    )


def shown_settings(recipe: Recipe) -> dict[str, Any]:
    """The settings as a dataset card and a manifest give them."""
    return _without_quotes({"tokenizer": tokenizer_name(recipe.tokenizer)} | settings_of(portable_recipe(recipe)))


def _without_quotes(value: Any, key: str = "") -> Any:
    """The settings with some expressions hidden, since one may quote the very text that it keeps out."""
    if key == "weights":  # its keys name sources or pools, and one of those may be called "where"
        return value
    if key in _ALWAYS_HIDDEN or (key in _EXPRESSIONS and re.search(r"['$]", value)):
        return NOT_SHOWN
    if isinstance(value, dict):
        return {name: _without_quotes(item, name) for name, item in value.items()}
    return list(map(_without_quotes, value)) if isinstance(value, list) else value


def needed_by(spec: str) -> str:
    """How the names start under which the files that a function needs are pinned."""
    return f"{portable_path(spec)} needs "


def needed_pins(spec: str, pins: Mapping[str, str]) -> list[str]:
    """The digests of the files that a function needs beside its own."""
    return sorted(digest for name, digest in pins.items() if name.startswith(needed_by(spec)))


def pins_of(spec: str, pins: Mapping[str, str]) -> list[str]:
    """The digest of a function or a model, if it is pinned, and then those of the files that it needs."""
    own = [pins[name]] if (name := portable_path(spec)) in pins else []
    return own + needed_pins(spec, pins)
