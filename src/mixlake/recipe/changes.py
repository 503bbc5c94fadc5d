"""The keys in which two recipes differ."""

import json
from typing import Any, TypedDict

from mixlake.recipe.model import Recipe
from mixlake.recipe.portable import storable_keys


class KeyChange(TypedDict):
    """One key whose value differs."""

    key: str  # as in `mix.tokens` or `source.web.weight`; `source.web` for a whole entry
    before: Any  # None where it is not set
    after: Any


def changed_keys(before: Recipe, after: Recipe) -> list[KeyChange]:
    """The keys that differ between two recipes, apart from their names. Entries are paired by name."""
    old, new = (storable_keys(each.to_dict() | {"name": None}) for each in (before, after))
    return _changes("", old, new)


def _changes(key: str, old: Any, new: Any) -> list[KeyChange]:
    if old == new:
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        prefix = f"{key}." if key else ""
        return [each for name in old | new for each in _changes(prefix + name, old.get(name), new.get(name))]
    # Only the recipe's own arrays of tables have names. One within an entry, such as `edit`, is a value like any other.
    if "." not in key and any(isinstance(side, list) and side and isinstance(side[0], dict) for side in (old, new)):
        old, new = ({entry["name"]: entry for entry in side or ()} for side in (old, new))
        orders = [name for name in old if name in new], [name for name in new if name in old]
        return _changes(key, old, new) + _changes(f"the order of [[{key}]]", *orders)
    return [KeyChange(key=key, before=old, after=new)]


def describe(change: KeyChange) -> str:
    """For example `mix.tokens: unset → 5000`, or `source.web: added`."""
    before, after = change["before"], change["after"]
    if isinstance(before or after, dict) and "name" in (before or after):
        return f"{change['key']}: {'added' if after else 'removed'}"
    shown = ("unset" if side is None else json.dumps(side, ensure_ascii=False)[:200] for side in (before, after))
    return f"{change['key']}: {' → '.join(shown)}"
