"""How tables and snapshots are named. A table is wanted under a key, and is made only if no snapshot has that key."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mixlake.catalog.model import Address, Masks, Part, SnapshotRecord
from mixlake.catalog.recipes import recorded_overrides, recorded_recipe
from mixlake.recipe.fields import non_default
from mixlake.recipe.location import Location
from mixlake.recipe.model import settings_of
from mixlake.recipe.portable import portable_entry, portable_recipe
from mixlake.sources.locate import address_of
from mixlake.storage.digests import digest_of

LOCATION_KEYS = ("path", "hub", "config", "split", "revision")
_KEYS_OUTSIDE_COPY = ("ngram", "min_words", "min_matches", "erase", "domains")  # these do not change the copy


def table_key(kind: str, version: int, settings: Mapping[str, Any], *inputs: Any) -> str:
    """The key of a table, from its kind, its `settings` that differ from their defaults, and its inputs.

    `version` is that of the code that makes the table. Increase it whenever that code would give other rows.
    """
    return digest_of(kind, version, settings, inputs)[:32]


def list_key(entry: Location, version: int) -> str:
    """The key of the copy of a benchmark or an exclusion list. The copy itself says which files it was made from."""
    return table_key(
        type(entry).__name__.lower(),
        version,
        non_default(entry, (*LOCATION_KEYS, *_KEYS_OUTSIDE_COPY))
        | ({"of": "domains"} if getattr(entry, "domains", None) else {}),
    )


def parts_digest(parts: Sequence[Part]) -> str:
    return digest_of([part.sha256 for part in parts])[:32]


def masks_digest(masks: Masks | None) -> dict[str, str] | None:
    return {name: stored.sha256 for name, stored in masks.by_name.items()} if masks else None


def address(entry: Location, folder: Path) -> Address:
    """Digests of where `entry` says that its files are. `folder` is its recipe's."""
    paths = (path if "://" in path else os.path.abspath(folder / os.path.expanduser(path)) for path in entry.path or ())
    portable, written, absolute = (
        digest_of(address_of(each), getattr(entry, "file_order", "path"))[:16]
        for each in (portable_entry(entry), entry, replace(entry, path=tuple(paths)))
    )
    return Address(portable=portable, written=written, absolute=absolute)


def snapshot_id(snapshot: SnapshotRecord) -> str:
    """A digest of a snapshot's recipe and rows, so the same in any lake that has the same rows under that recipe."""
    recipe = settings_of(portable_recipe(recorded_recipe(snapshot.recipe)))
    tokenizer = snapshot.tokenizer.sha256 if snapshot.tokenizer else None
    rows = [each.key if snapshot.superseded else each.rows for each in snapshot.verdicts]
    overrides, masks = non_default(recorded_overrides(snapshot.recipe)), masks_digest(snapshot.masks)
    others = [*(column.key for column in snapshot.columns), *filter(None, [snapshot.after])]
    return digest_of(recipe, overrides, tokenizer, masks, rows, *others)[:12]
