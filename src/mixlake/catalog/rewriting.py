"""Changes that reach every snapshot of a catalog."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from mixlake.catalog.model import Catalog, Computed, Part, SnapshotRecord, Stage
from mixlake.storage.lake_files import DamagedTable, LakeFiles


def map_snapshots(catalog: Catalog, change: Callable[[SnapshotRecord], SnapshotRecord]) -> Catalog:
    """The catalog with `change` applied to every snapshot, those of failed runs included."""
    return replace(
        catalog,
        snapshots={id: change(snapshot) for id, snapshot in catalog.snapshots.items()},
        mixes={name: replace(mix, failed=mix.failed and change(mix.failed)) for name, mix in catalog.mixes.items()},
    )


def map_stages(catalog: Catalog, change: Callable[[Stage], Stage]) -> Catalog:
    """The catalog with `change` applied once to each distinct stage."""
    change = cache(change)
    mixes = {name: replace(mix, stages=tuple(map(change, mix.stages))) for name, mix in catalog.mixes.items()}
    return map_snapshots(
        replace(catalog, mixes=mixes),
        lambda snapshot: replace(snapshot, stages={name: change(stage) for name, stage in snapshot.stages.items()}),
    )


def stage_with_parts(lake: LakeFiles, stage: Stage, new_parts: Mapping[str, Part]) -> Stage:
    """The stage with each file whose id is in `new_parts` replaced."""
    with suppress(DamagedTable):
        parts = stage.parts.read(lake)
        if (first := next((at for at, part in enumerate(parts) if part.id in new_parts), None)) is not None:
            rest = (new_parts.get(part.id, part) for part in parts[first:])
            return replace(stage, parts=stage.parts.head(lake, first).extended(lake, rest))
    return stage


def with_parts_replaced(
    lake: LakeFiles,
    catalog: Catalog,
    new_parts: Mapping[str, Part],
    carry: Callable[[Computed], Computed] = lambda entry: entry,
) -> Catalog:
    """Put new files with the same rows in the place of old ones, by id, in every stage that has them.

    `carry` makes an attribute's entry for a new file from that for the old one.
    """
    attributes = dict(catalog.attributes)
    for key, files in catalog.attributes.items():
        with suppress(DamagedTable):
            entries = files.by_part(lake)
            moved = [
                replace(carry(entries[id]), part=part.id)
                for id, part in new_parts.items()
                if id in entries and id != part.id
            ]
            attributes[key] = files.extended(lake, moved)
    return map_stages(replace(catalog, attributes=attributes), lambda stage: stage_with_parts(lake, stage, new_parts))
