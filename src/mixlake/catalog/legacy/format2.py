"""Turn a format 2 catalog into today's records. A format 1 catalog is first given the shape of format 2."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from mixlake.catalog.keys import list_key, stage_settings
from mixlake.catalog.model import Catalog, ListCopy, MixRecord, RecipeRecord, SnapshotRecord, Stage
from mixlake.catalog.recipes import recorded_recipe
from mixlake.catalog.rewriting import map_snapshots
from mixlake.recipe.location import Location
from mixlake.recipe.portable import storable_keys

# What both formats took for the keys that a source did not set.
DEFAULTS = {"min_chars": 300, "min_tokens": 16, "long": "cut", "file_order": "path"}


def decode(data: bytes) -> Catalog:
    document = msgspec.json.decode(data)
    failed = (mix["failed"] for mix in document.get("mixes", {}).values() if "failed" in mix)
    for snapshot in (*document.get("snapshots", {}).values(), *failed):
        snapshot.get("tokenizer", {}).pop("hides_special_tokens", None)
    for mix in document.get("mixes", {}).values():
        mix.pop("pending_parts", None)
    lists = {each["entries"]["table"]["path"]: each["entries"] for each in document.pop("erasures", ())}
    if erased := document.pop("erased", None):
        document["tombstones"] = {"tag": erased["sha256"][:8], "lists_to_enter": list(lists.values())}
    return modernised(msgspec.convert(_without_null_checks(document), Catalog))


def _without_null_checks(value: Any) -> Any:
    """A stage that came from format 1 does not say how far it is checked."""
    if isinstance(value, dict):
        checked = {"checked": value.get("cursor", 0)} if value.get("checked", 0) is None else {}
        return {key: _without_null_checks(item) for key, item in value.items()} | checked
    return list(map(_without_null_checks, value)) if isinstance(value, list) else value


def modernised(catalog: Catalog) -> Catalog:
    """The catalog with the old defaults written into each recipe, and with none of the old keys of tables."""

    def names_of(id: str) -> tuple[str, ...]:
        return tuple(name for name, mix in catalog.mixes.items() if id in (mix.present, mix.previous))

    catalog = map_snapshots(catalog, lambda old: replace(_snapshot(old), mixes=names_of(old.id) or (old.recipe.name,)))
    return replace(catalog, mixes={name: _mix(mix) for name, mix in catalog.mixes.items()})


def _record(old: RecipeRecord) -> RecipeRecord:
    sources = [DEFAULTS | source for source in old.content["source"]]
    content: dict[str, Any] = old.content | {"source": sources}
    matching = {"overlap": False} if content.get("benchmark") else {}
    content["contamination"] = content.get("contamination", {}) | matching
    return replace(old, content=storable_keys(content), defaults=DEFAULTS | matching)


def _stage(old: Stage, made_by: SnapshotRecord | None) -> Stage:
    """`plan` takes it for the settings of the snapshot that it was `made_by`, and `build` for none."""
    settings = ""
    if made_by and made_by.tokenizer and not made_by.superseded:
        for source in recorded_recipe(made_by.recipe).sources:
            if source.name == old.source:
                settings = stage_settings(source, made_by.tokenizer.sha256, made_by.recipe.pins)
    return replace(old, key="", settings=settings)


def _snapshot(old: SnapshotRecord) -> SnapshotRecord:
    new = replace(old, recipe=_record(old.recipe))
    recipe = recorded_recipe(new.recipe)

    def rekeyed(copies: dict[str, ListCopy], entries: Iterable[Location]) -> dict[str, ListCopy]:
        keys = {entry.name: list_key(entry) for entry in entries}
        return {name: replace(copy, key=copy.key and keys.get(name, "")) for name, copy in copies.items()}

    return replace(
        new,
        stages={name: _stage(stage, new) for name, stage in new.stages.items()},
        benchmarks=rekeyed(new.benchmarks, recipe.benchmarks),
        exclusions=rekeyed(new.exclusions, (each.located for each in recipe.excludes)),
    )


def _mix(old: MixRecord) -> MixRecord:
    """Nothing says which settings the stages outside its snapshots have, so those stay only until `gc`."""
    stages = tuple(_stage(stage, None) for stage in old.stages)
    return replace(old, recipe=_record(old.recipe), stages=stages, verdicts=())
