"""How tables and snapshots are named. A table is wanted under a key, and is made only if no snapshot has that key."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mixlake.catalog.model import Address, Masks, Part, SnapshotRecord
from mixlake.catalog.recipes import recorded_overrides, recorded_recipe
from mixlake.inputs.find.locate import address_of
from mixlake.recipe.fields import non_default
from mixlake.recipe.location import Location
from mixlake.recipe.model import Source, settings_of
from mixlake.recipe.origin import edit_name
from mixlake.recipe.portable import pins_of, portable_entry, portable_recipe, storable_path
from mixlake.storage.digests import digest_of

LOCATION_KEYS = ("path", "hub", "config", "split", "revision")
# These say which rows are read, or what becomes of them later. Every other key of a source shapes its rows.
_KEYS_OUTSIDE_STAGE = ("name", "tokens", "weight", "max_epochs", "file_order", "damaged_files", "license", "origin")
PLAN_VERSION = 2
# These say how a benchmark or an exclusion list is applied, and so do not change the lake's copy of it.
_KEYS_OUTSIDE_COPY = ("ngram", "min_words", "min_matches", "erase", "twins", "sources", "domains")


def table_key(kind: str, version: int, settings: Mapping[str, Any], *inputs: Any) -> str:
    """The key of a table, from its kind, its `settings` that differ from their defaults, and its inputs.

    `version` is that of the code that makes the table. Increase it whenever that code would give other rows.
    """
    return digest_of(kind, version, settings, inputs)[:32]


def stage_settings(source: Source, tokenizer_sha256: str, pins: Mapping[str, str]) -> str:
    """A digest of what a recipe says that shapes a source's rows. `pins` has its functions and models."""
    clean = source.clean
    unused = ["quality", "quality_limits", "edit", "language_model"]  # these are covered below, by what they stand for
    unused += ["max_chars"] if clean.long == "split" else []
    unused += [] if clean.language else ["min_language_score"]
    edits = [(edit_name(spec), version, pins_of(spec, pins)) for spec, version in clean.edits]
    settings = non_default(source, (*LOCATION_KEYS, *_KEYS_OUTSIDE_STAGE, "chat_template")) | non_default(clean, unused)
    models = [pins_of(spec, pins) for spec in clean.models]
    models += [[pins.get(source.template_pin, "")]] if source.has_template else []
    return digest_of(settings, clean.rules, edits, models, tokenizer_sha256)[:32]


def list_key(entry: Location) -> str:
    """The key of the copy of a benchmark or an exclusion list. The copy itself says which files it was made from."""
    settings = non_default(entry, (*LOCATION_KEYS, *_KEYS_OUTSIDE_COPY))
    return digest_of(type(entry).__name__, settings, bool(getattr(entry, "domains", None)))[:32]


def parts_digest(parts: Sequence[Part]) -> str:
    return digest_of([part.sha256 for part in parts])[:32]


def masks_digest(masks: Masks | None) -> dict[str, str] | None:
    return {name: stored.sha256 for name, stored in masks.by_name.items()} if masks else None


def address(entry: Location, folder: Path) -> Address:
    """Digests of where `entry` says that its files are. `folder` is its recipe's."""
    paths = (path if "://" in path else os.path.abspath(folder / os.path.expanduser(path)) for path in entry.path or ())
    portable, written, absolute = (
        digest_of(
            address_of(replace(each, path=each.path and tuple(map(storable_path, each.path)))),
            getattr(entry, "file_order", "path"),
        )[:16]
        for each in (portable_entry(entry), entry, replace(entry, path=tuple(paths)))
    )
    return Address(portable=portable, written=written, absolute=absolute)


def snapshot_id(snapshot: SnapshotRecord) -> str:
    """A digest of a snapshot's recipe and rows, so the same in any lake that has the same rows under that recipe."""
    recipe = settings_of(portable_recipe(recorded_recipe(snapshot.recipe)))
    tokenizer = snapshot.tokenizer.sha256 if snapshot.tokenizer else None
    rows = [each.rows for each in snapshot.verdicts]
    overrides, masks = non_default(recorded_overrides(snapshot.recipe)), masks_digest(snapshot.masks)
    others = [*(column.key for column in snapshot.columns), *snapshot.builds_on]
    return digest_of(PLAN_VERSION, recipe, snapshot.recipe.defaults, overrides, tokenizer, masks, rows, *others)[:12]
