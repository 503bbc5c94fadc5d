"""A recipe without what belongs to one machine or must stay private: absolute folders, credentials, quoted text."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Recipe, settings_of
from mixlake.recipe.paths import with_paths

ELSEWHERE = "(elsewhere)"  # stands for a folder of another machine; the lake's copies then stay in force
NOT_SHOWN = "(not shown)"
_ALWAYS_HIDDEN = ("where", "ignore")
_EXPRESSIONS = ("text_sql", "sql", "keep", "order_by", "by", "repeat")

T = TypeVar("T")


def without_credentials(url: str) -> str:
    """`url` without its user and password. A web address also loses its query, which may be a signature."""
    scheme, separator, rest = url.partition("://")
    rest = re.split("[?#]", rest)[0] if scheme.lower() in ("http", "https") else rest
    # A secret key may hold a slash; an @ with no colon before it, past the host, is part of the path.
    return scheme + separator + re.sub(r"^([^/]*|[^/:]*:(?![0-9]+/)[^@]*)@", "", rest)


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
    return replace(entry, **with_paths(table_of(entry), portable_path))  # type: ignore[type-var]


def portable_recipe(recipe: Recipe) -> Recipe:
    """The recipe with no absolute folder and no credentials."""
    return replace(
        recipe,
        tokenizer=tokenizer_name(recipe.tokenizer),
        sources=tuple(replace(portable_entry(each), clean=portable_entry(each.clean)) for each in recipe.sources),
        attributes=tuple(map(portable_entry, recipe.attributes)),
        mix=replace(recipe.mix, after=recipe.mix.after and portable_path(recipe.mix.after)),
        benchmarks=tuple(map(portable_entry, recipe.benchmarks)),
        excludes=tuple(map(portable_entry, recipe.excludes)),
    )


def shown_settings(recipe: Recipe) -> dict[str, Any]:
    """The settings as a dataset card and a manifest give them."""
    return _without_quotes({"tokenizer": tokenizer_name(recipe.tokenizer)} | settings_of(portable_recipe(recipe)))


def _without_quotes(value: Any, key: str = "") -> Any:
    """The settings with some expressions hidden, since one may quote the very text that it keeps out."""
    if key == "weights":  # its keys are names
        return value
    if key in _ALWAYS_HIDDEN or (key in _EXPRESSIONS and re.search(r"['$]", value)):
        return NOT_SHOWN
    if isinstance(value, dict):
        return {name: _without_quotes(item, name) for name, item in value.items()}
    return list(map(_without_quotes, value)) if isinstance(value, list) else value
