"""What a run does to the catalog, from its beginning to the move of the mix's name. Each function gives a new one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from mixlake.catalog.holds import held_snapshots
from mixlake.catalog.keys import snapshot_id
from mixlake.catalog.model import AttributeFiles, Catalog, MixRecord, Part, SnapshotRecord, Stage, Trained, Verdicts
from mixlake.catalog.retention import with_kept_snapshots
from mixlake.catalog.rewriting import with_parts_replaced
from mixlake.storage.lake_files import LakeFiles


@dataclass(frozen=True)
class Work:
    """Tables that a step has finished. Once they are committed, no later run makes them again."""

    stages: tuple[Stage, ...] | None = None  # all that the mix is to keep outside its snapshots
    attributes: Mapping[str, AttributeFiles] = field(default_factory=dict)
    verdicts: Verdicts | None = None
    classifiers: Mapping[str, Trained] = field(default_factory=dict)
    mended: Mapping[str, Part] = field(default_factory=dict)  # new stage files for damaged ones, by their ids
    mask_subjects: Mapping[str, str] = field(default_factory=dict)
    is_milestone: bool = False  # whether it is worth a commit at once


def _with_mix(catalog: Catalog, name: str, **fields: Any) -> Catalog:
    return replace(catalog, mixes=catalog.mixes | {name: replace(catalog.mixes[name], **fields)})


def begun(catalog: Catalog, name: str, draft: SnapshotRecord) -> Catalog:
    """The catalog with a run of the mix `name` entered."""
    mix, last = catalog.mixes.get(name), catalog.mixes.get(catalog.last_mix or "")
    catalog = replace(catalog, last_mix=catalog.last_mix if last and last.present else name)
    if mix and mix.present:
        return catalog
    mix = replace(mix, recipe=draft.recipe) if mix else MixRecord(recipe=draft.recipe)
    catalog = replace(catalog, mixes=catalog.mixes | {name: mix})
    # While the mix has no snapshot, readers see the draft. That of a killed run of the same recipe has got further.
    return catalog if mix.failed and mix.failed.recipe == draft.recipe else with_failed(catalog, name, draft)


def with_work(lake: LakeFiles, catalog: Catalog, name: str, work: Work) -> Catalog:
    catalog = replace(
        catalog,
        attributes={**catalog.attributes, **work.attributes},
        mask_subjects={**catalog.mask_subjects, **work.mask_subjects},
    )
    if (mix := catalog.mixes.get(name)) and work.stages is not None:
        held = catalog.snapshots[mix.present].stages if mix.present else {}
        catalog = _with_mix(catalog, name, stages=tuple(each for each in work.stages if each != held.get(each.source)))
    if mix and work.verdicts:
        others = (each for each in mix.verdicts if each.key != work.verdicts.key)
        catalog = _with_mix(catalog, name, verdicts=(*others, work.verdicts))
    if mix and work.classifiers:
        catalog = _with_mix(catalog, name, classifiers={**mix.classifiers, **work.classifiers})
    return with_parts_replaced(lake, catalog, work.mended) if work.mended else catalog


def with_failed(catalog: Catalog, name: str, draft: SnapshotRecord) -> Catalog:
    return _with_mix(catalog, name, failed=replace(draft, id=snapshot_id(draft)))


def with_room_made(lake: LakeFiles, catalog: Catalog, name: str, draft: SnapshotRecord) -> Catalog:
    """The catalog without the mix's older snapshots, before a source is staged again."""
    catalog = _with_mix(catalog, name, previous=None, verdicts=(), failed=None)
    catalog = catalog if catalog.mixes[name].present else with_failed(catalog, name, draft)
    return with_kept_snapshots(catalog, [*draft.builds_on, *held_snapshots(lake, catalog)])


def as_snapshot(catalog: Catalog, name: str, draft: SnapshotRecord) -> SnapshotRecord:
    """The finished draft under its id. It takes over the names and the plan that the lake has under that id."""
    draft = replace(draft, id=snapshot_id(draft), mixes=(name,))
    if (old := catalog.snapshots.get(draft.id)) is None:
        return draft
    draft = replace(draft, mixes=tuple(dict.fromkeys((*old.mixes, name))))
    if old.plan and draft.plan is None:
        return replace(draft, plan=old.plan, attributes=tuple(dict.fromkeys(draft.attributes + old.attributes)))
    return draft


def with_snapshot(catalog: Catalog, name: str, snapshot: SnapshotRecord) -> Catalog:
    """The catalog with a snapshot that an export can hold. No name moves."""
    catalog = catalog if catalog.mixes[name].present else with_failed(catalog, name, snapshot)
    return replace(catalog, snapshots=catalog.snapshots | {snapshot.id: snapshot})


def with_name_moved(
    lake: LakeFiles, catalog: Catalog, name: str, snapshot: SnapshotRecord, steps: Iterable[Verdicts]
) -> Catalog:
    """`steps` are the verdicts that led to the snapshot's. The next run takes the same steps, so they are kept."""
    mix = catalog.mixes[name]
    present = catalog.snapshots[mix.present].stages.values() if mix.present else ()
    # A source that is left out keeps its latest stage until `gc`.
    left_out = {
        stage.source: stage
        for stage in (*present, *reversed(mix.stages))
        if stage.source not in snapshot.stages and not stage.start
    }
    moved = MixRecord(
        recipe=snapshot.recipe,
        present=snapshot.id,
        previous=mix.previous if mix.present == snapshot.id else mix.present,
        stages=tuple(left_out.values()),
        verdicts=tuple(each for each in dict.fromkeys(steps) if each not in snapshot.verdicts),
    )
    catalog = replace(catalog, mixes=catalog.mixes | {name: moved}, last_mix=name)
    return with_kept_snapshots(catalog, held_snapshots(lake, catalog))
