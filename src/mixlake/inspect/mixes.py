"""The snapshots that a lake keeps, and what keeps each."""

import os
from collections import Counter
from collections.abc import Container, Iterator
from typing import TypedDict

import pyarrow.parquet as pq

from mixlake.catalog.holds import Hold, export_holds
from mixlake.catalog.model import Catalog, RecipeRecord, SnapshotRecord
from mixlake.catalog.retention import files_of, only_snapshots
from mixlake.storage.lake_files import LakeFiles


class KeptSnapshot(TypedDict):
    """One line of `mixlake mixes`."""

    name: str | None  # NAME, NAME~1 or NAME~failed; None if only an export or an `after` holds it
    snapshot: str
    recipe: str | None  # its file
    tokens: int | None  # in train; None without a plan
    exports: list[str]
    followers: list[str]  # the names, or else the ids, of the snapshots whose `after` or `val_from` names it
    bytes: int  # of the files that no other snapshot needs
    last: bool  # whether it is what commands read when --mix is unset


def kept_snapshots(lake: LakeFiles, catalog: Catalog, without: Container[Hold] = ()) -> list[KeptSnapshot]:
    """Every snapshot of the catalog: first the mixes' own, and then those that no name points at."""
    named = list(_named(catalog))
    ids = {snapshot.id for _, snapshot, _ in named}
    named += [(None, each, each.recipe) for each in catalog.snapshots.values() if each.id not in ids]
    files = {snapshot.id: files_of(lake, only_snapshots(catalog, [snapshot])) for _, snapshot, _ in named}
    users = Counter(path for own in files.values() for path in own)
    exports = [hold for hold in export_holds(lake, catalog) if hold not in without]
    shown = catalog.mixes.get(catalog.last_mix or "")
    last = catalog.last_mix if shown and shown.present else f"{catalog.last_mix}~failed"
    return [
        KeptSnapshot(
            name=name,
            snapshot=snapshot.id,
            recipe=_short(os.path.join(*recipe.folders[-1:], recipe.file_name)) if recipe.file_name else None,
            tokens=_train_tokens(lake, snapshot),
            exports=sorted(str(hold) for hold in exports if hold.snapshot == snapshot.id),
            followers=[other or each.id for other, each, _ in named if snapshot.id in each.builds_on],
            bytes=sum(stored.size for path, stored in files[snapshot.id].items() if users[path] == 1),
            last=name == last,
        )
        for name, snapshot, recipe in named
    ]


def _named(catalog: Catalog) -> Iterator[tuple[str | None, SnapshotRecord, RecipeRecord]]:
    for name, mix in catalog.mixes.items():
        if mix.present:
            yield name, catalog.snapshots[mix.present], mix.recipe
        if mix.previous:
            yield f"{name}~1", catalog.snapshots[mix.previous], catalog.snapshots[mix.previous].recipe
        if mix.failed:
            yield f"{name}~failed", mix.failed, mix.failed.recipe


def _train_tokens(lake: LakeFiles, snapshot: SnapshotRecord) -> int | None:
    if snapshot.plan is None or not lake.is_intact(snapshot.plan.mix):
        return None
    return sum(pq.ParquetFile(lake.local(snapshot.plan.mix)).read(["train_tokens"])[0].to_pylist())


def _short(path: str) -> str:
    """Relative to the working folder, if it lies below that."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))
