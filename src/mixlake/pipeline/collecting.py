"""`gc`: forget what no mix or export needs."""

from contextlib import suppress
from typing import TypedDict

from msgspec.structs import replace

from mixlake.catalog.holds import export_holds
from mixlake.catalog.model import Catalog, MixRecord
from mixlake.catalog.recipes import current_recipe
from mixlake.catalog.retention import bytes_of, files_of, with_kept_snapshots
from mixlake.catalog.snapshots import resolve
from mixlake.catalog.transaction import Transaction
from mixlake.errors import UsageError
from mixlake.progress import Progress
from mixlake.quantities import counted
from mixlake.storage.folders import PathLike
from mixlake.storage.lake_files import LakeFiles


class Collected(TypedDict):
    removed: list[str]  # the sources of which no stage is left
    snapshots: list[str]  # the ids of those that are gone
    bytes: int


def collect_garbage(change: Transaction, drop: PathLike | None, progress: Progress) -> Collected:
    """Free previous snapshots, unfinished tables and what `drop` names: a mix, or the exports' hold on a snapshot."""
    lake, before = change.lake, change.catalog
    dropped = resolve(lake, before, drop) if drop is not None else None
    released = [
        hold
        for hold in export_holds(lake, before)
        if hold.is_gone
        or hold.snapshot is None
        or (dropped and not dropped.mix and hold.snapshot == dropped.snapshot.id)
    ]
    for hold in released:
        lake.remove_export_record(hold.record)
    if dropped and dropped.mix:
        change.update(mixes={name: mix for name, mix in before.mixes.items() if name != dropped.mix})
    after = change.catalog = _collected(lake, change.catalog)
    change.prune_attributes()
    freed = bytes_of(files_of(lake, before), files_of(lake, after))
    change.commit()
    if dropped and dropped.snapshot.id in after.snapshots:
        keepers = [f'the mix "{name}"' for name, mix in after.mixes.items() if mix.present == dropped.snapshot.id]
        keepers += [
            f"the export {hold.folder}" for hold in export_holds(lake, after) if hold.snapshot == dropped.snapshot.id
        ]
        followers = (each.id for each in after.snapshots.values() if each.after == dropped.snapshot.id)
        keepers += [f"the snapshot {id}, which goes on from it" for id in followers]
        progress.note(f"the snapshot {dropped.snapshot.id} stays for {' and '.join(keepers)}; drop that too to free it")
    for erasure in (each for each in after.erasures if dropped and each.mix == dropped.mix):
        progress.note(
            f'what the list "{erasure.name}" names stays erased; to undo that, build "{erasure.mix}" again without it'
        )
    if held := change.sweep():
        progress.warn(f"a reader still holds {counted(len(held), 'file')}; the next command that writes deletes them")
    staged = {stage.source for stage in after.all_stages()}
    return Collected(
        removed=list(dict.fromkeys(stage.source for stage in before.all_stages() if stage.source not in staged)),
        snapshots=[id for id in before.snapshots if id not in after.snapshots],
        bytes=freed,
    )


def collectable_bytes(lake: LakeFiles, catalog: Catalog) -> int:
    return bytes_of(files_of(lake, catalog), files_of(lake, _collected(lake, catalog)))


def _collected(lake: LakeFiles, catalog: Catalog) -> Catalog:
    mixes = {name: _finished(lake, catalog, mix) for name, mix in catalog.mixes.items() if mix.present}
    held = (hold.snapshot for hold in export_holds(lake, catalog) if not hold.is_gone)
    last_mix = catalog.last_mix if catalog.last_mix in mixes else next(reversed(mixes), None)
    catalog = with_kept_snapshots(replace(catalog, mixes=mixes, last_mix=last_mix), held)
    used = {key for snapshot in catalog.snapshots.values() for key in snapshot.attributes}
    return replace(catalog, attributes={key: files for key, files in catalog.attributes.items() if key in used})


def _finished(lake: LakeFiles, catalog: Catalog, mix: MixRecord) -> MixRecord:
    """The mix with its present snapshot, and the stages of the recipe's sources that a flag has left out of that."""
    present = catalog.snapshots[mix.present or ""]
    names = {each["name"] for each in present.recipe.content["source"]} - set(present.stages)
    with suppress(UsageError):  # a half-edited recipe says nothing about what is wanted
        names &= {source.name for source in current_recipe(mix.recipe, lake.folder).sources}
    return MixRecord(
        recipe=mix.recipe, present=mix.present, stages=tuple(each for each in mix.stages if each.source in names)
    )
