"""A catalog and a recipe without what belongs to one machine: its paths, its credentials, its files' stamps."""

import json
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from mixlake.catalog.model import Catalog
from mixlake.catalog.recipes import current_recipe
from mixlake.errors import UsageError
from mixlake.recipe.model import Recipe
from mixlake.stage.state import address_digest
from mixlake.stage.tokenizer import tokenizer_name
from mixlake.verdicts.lists import list_settings

ELSEWHERE = "(elsewhere)"  # stands for a folder of another machine; the lake's copies then stay in force


def portable_path(path: str) -> str:
    """An absolute path keeps its last step; a URL loses its user, its password and its signature."""
    if "::" in path and "://" in path:
        return "::".join(map(portable_path, path.split("::")))
    scheme, separator, rest = path.partition("://")
    if separator and scheme.lower() not in ("file", "local"):
        rest = re.split("[?#]", rest)[0] if scheme.lower() in ("http", "https") else rest
        # A secret key may hold a slash; an @ with no colon before it, past the host, is part of the path.
        return f"{scheme}://{re.sub(r'^([^/]*|[^/:]*:(?![0-9]+/)[^@]*)@', '', rest)}"
    if separator or path.startswith(("/", "~")):
        return f"{ELSEWHERE}/{PurePosixPath(path).name}"
    return path


def portable_recipe(recipe: Recipe) -> dict[str, Any]:
    content = _content(recipe) | {"tokenizer": tokenizer_name(recipe)}
    for table in (*content["source"], *content["benchmark"], *content["exclude"]):
        if table.get("path"):
            table["path"] = [portable_path(path) for path in table["path"]]
    return content


def portable(catalog: Catalog) -> Catalog:
    """The copy that is uploaded. It is the same for every copy of the lake in the same state."""
    copy = msgspec.json.decode(msgspec.json.encode(catalog), type=Catalog)
    copy.mirrors = {}
    copy.exclude_dir = copy.exclude_dir and ELSEWHERE
    for stored in copy.stored():
        stored.stamp = ""
    for holder in (*copy.stage.values(), *copy.benchmarks.values(), *copy.exclusions.values()):
        for file in holder.files:  # type: ignore[attr-defined]
            file.stamp = ""
    if copy.recipe:
        copy.recipe.folders = []
        _readdress(copy, portable_recipe(Recipe.from_dict(copy.recipe.content)))
    return copy


def settle_in(catalog: Catalog, lake: Path, before: Catalog) -> None:
    """Join a downloaded catalog to this machine's file of the same recipe, if there is one."""
    if not catalog.recipe:
        return
    if before.recipe and before.recipe.file_name == catalog.recipe.file_name:
        catalog.recipe.folders = before.recipe.folders
    with suppress(UsageError):  # a broken file is reported by the command that needs it
        here = current_recipe(lake, catalog)
        if portable_recipe(here) == catalog.recipe.content:
            _readdress(catalog, _content(here))


def _content(recipe: Recipe) -> dict[str, Any]:
    return json.loads(json.dumps(recipe.to_dict()))


def _readdress(catalog: Catalog, content: dict[str, Any]) -> None:
    """Record the same recipe with other paths, moving the digests of its paths along so that nothing turns stale."""
    assert catalog.recipe
    old, new = Recipe.from_dict(catalog.recipe.content), Recipe.from_dict(content)
    for then, now in zip(old.sources, new.sources, strict=True):
        if (stage := catalog.stage.get(then.name)) and stage.address == address_digest(then):
            stage.address = address_digest(now)
    for copies, pairs in (
        (catalog.benchmarks, zip(old.benchmarks, new.benchmarks, strict=True)),
        (catalog.exclusions, zip(old.excludes, new.excludes, strict=True)),
    ):
        for listed, relisted in pairs:
            if (copy := copies.get(listed.name)) and copy.settings == list_settings(listed):
                copy.settings = list_settings(relisted)
    catalog.recipe.content = content
