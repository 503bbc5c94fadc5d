"""The catalog as it is pushed: its present and exported snapshots and unfinished tables, with nothing local."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mixlake.catalog.model import Address, Catalog, ListCopy, RecipeRecord, SnapshotRecord, Trained
from mixlake.catalog.recipes import content_of, recipe_file, recorded_recipe
from mixlake.catalog.retention import with_kept_snapshots
from mixlake.catalog.rewriting import map_snapshots, map_stages
from mixlake.errors import UsageError
from mixlake.recipe.model import Recipe, with_defaults
from mixlake.recipe.portable import ELSEWHERE, portable_recipe


def portable(catalog: Catalog) -> Catalog:
    """The copy that is uploaded. It is the same for every copy of the lake in the same state."""
    mixes = {
        name: replace(mix, previous=None, recipe=_record(mix.recipe), classifiers=_models(mix.classifiers))
        for name, mix in catalog.mixes.items()
    }
    catalog = with_kept_snapshots(replace(catalog, checksum="", mirrors={}, mixes=mixes), catalog.exports.values())
    catalog = map_stages(catalog, lambda stage: replace(stage, address=Address(portable=stage.address.portable)))
    if old := catalog.tombstones:
        catalog = replace(catalog, tombstones=replace(old, lists_to_enter=tuple(map(_list, old.lists_to_enter))))
    return map_snapshots(catalog, _snapshot)


def _record(record: RecipeRecord) -> RecipeRecord:
    content = content_of(portable_recipe(recorded_recipe(record)))
    return replace(record, content=content, folders=(), is_pulled=False, exclude_dir=record.exclude_dir and ELSEWHERE)


def _list(copy: ListCopy) -> ListCopy:
    return replace(copy, address=Address(portable=copy.address.portable))


def _models(models: dict[str, Trained]) -> dict[str, Trained]:
    return {name: replace(each, address=Address(portable=each.address.portable)) for name, each in models.items()}


def _snapshot(snapshot: SnapshotRecord) -> SnapshotRecord:
    return replace(
        snapshot,
        recipe=_record(snapshot.recipe),
        classifiers=_models(snapshot.classifiers),
        benchmarks={name: _list(copy) for name, copy in snapshot.benchmarks.items()},
        exclusions={name: _list(copy) for name, copy in snapshot.exclusions.items()},
    )


def with_local_recipes(catalog: Catalog, lake: Path, before: Catalog) -> Catalog:
    """Join each mix of a downloaded catalog to this machine's file of the same recipe, if there is one."""
    # Only a recipe with folders may run its code, so a download is never believed about those.
    catalog = map_snapshots(catalog, lambda each: replace(each, recipe=replace(each.recipe, folders=())))
    mixes = {}
    for name, mix in catalog.mixes.items():
        record = pulled = replace(mix.recipe, folders=())
        old = before.mixes.get(name)
        if old and old.recipe.file_name == record.file_name:
            record = replace(record, folders=old.recipe.folders, is_pulled=True)
        with suppress(UsageError):  # a broken file is reported by the command that needs it
            if (file := recipe_file(record, lake)) is None:
                record = pulled  # with no folder, it is known to have come from elsewhere
            elif (
                content_of(portable_recipe(here := with_defaults(Recipe.load(file), record.defaults))) == record.content
            ):
                record = replace(record, content=content_of(here), is_pulled=False)
        mixes[name] = replace(mix, recipe=record)
    return replace(catalog, mixes=mixes)
