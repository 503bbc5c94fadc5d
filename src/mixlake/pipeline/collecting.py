"""`gc`: forget what no mix or export needs."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from mixlake.catalog.holds import Hold, export_holds
from mixlake.catalog.model import Catalog, MixRecord
from mixlake.catalog.recipes import current_recipe
from mixlake.catalog.retention import bytes_of, files_of, with_kept_snapshots
from mixlake.catalog.snapshots import resolve
from mixlake.catalog.transaction import Transaction
from mixlake.errors import DiskFull, UsageError, machine_errors
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.storage.folders import PathLike
from mixlake.storage.lake_files import LakeFiles


@dataclass(frozen=True)
class Garbage:
    """What `gc` does to a catalog."""

    before: Catalog
    after: Catalog
    released: list[Hold]
    bytes: int


def garbage_of(lake: LakeFiles, catalog: Catalog, drop: PathLike | None = None) -> Garbage:
    """Previous snapshots, unfinished tables and what `drop` names: a mix, or the exports' hold on a snapshot."""
    holds = export_holds(lake, catalog)
    released, mixes = [hold for hold in holds if hold.snapshot is None], catalog.mixes
    # These are known by their records alone, since there may be no manifest left to read.
    gone = [hold for hold in holds if drop and Path(drop).resolve() in hold.places and not os.path.lexists(drop)]
    gone += [hold for hold in holds if drop and hold.url == os.fspath(drop).rstrip("/")]
    if gone and drop not in mixes:
        released += gone
    elif drop is not None:
        dropped = resolve(lake, catalog, drop)
        released += [hold for hold in holds if not dropped.mix and hold.snapshot == dropped.snapshot.id]
        mixes = {name: mix for name, mix in mixes.items() if name != dropped.mix}
    mixes = {name: _finished(lake, catalog, mix) for name, mix in mixes.items() if mix.present}
    last_mix = catalog.last_mix if catalog.last_mix in mixes else next(reversed(mixes), None)
    held = (hold.snapshot for hold in holds if hold not in released)
    exports = {url: id for url, id in catalog.exports.items() if all(hold.url != url for hold in released)}
    after = with_kept_snapshots(replace(catalog, mixes=mixes, last_mix=last_mix, exports=exports), held)
    used = {key for snapshot in after.snapshots.values() for key in snapshot.attributes}
    after = replace(after, attributes={key: files for key, files in after.attributes.items() if key in used})
    return Garbage(catalog, after, released, bytes_of(files_of(lake, catalog), files_of(lake, after)))


def collect(change: Transaction, garbage: Garbage, progress: Progress) -> None:
    for hold in (hold for hold in garbage.released if hold.record):
        change.lake.remove_export_record(hold.record)
    change.catalog = garbage.after
    try:
        with machine_errors(change.lake.folder):
            change.prune_attributes()
            change.commit()
    except DiskFull:
        # The files go first, to make room for the catalog. Until that is written, it lists some that are gone.
        change.delete_unneeded_files(by=garbage.after)
        change.prune_attributes()
        change.commit()
    if held := change.sweep():
        progress.warn(f"a reader still holds {counted(len(held), 'file')}; the next command that writes deletes them")


def _finished(lake: LakeFiles, catalog: Catalog, mix: MixRecord) -> MixRecord:
    """The mix with its present snapshot, and the stages of the recipe's sources that a flag has left out of that."""
    present = catalog.snapshots[mix.present or ""]
    names = {each["name"] for each in present.recipe.content["source"]} - set(present.stages)
    with suppress(UsageError):  # a half-edited recipe says nothing about what is wanted
        names &= {source.name for source in current_recipe(mix.recipe, lake.folder).sources}
    return MixRecord(
        recipe=mix.recipe, present=mix.present, stages=tuple(each for each in mix.stages if each.source in names)
    )
