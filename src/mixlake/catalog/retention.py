"""Which snapshots a lake keeps, and which files those need."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from mixlake.catalog.model import Catalog, Part, SnapshotRecord
from mixlake.catalog.paged import Paged
from mixlake.storage.lake_files import DamagedTable, LakeFiles, Stored


def with_kept_snapshots(catalog: Catalog, held: Iterable[str | None]) -> Catalog:
    """The catalog with only the snapshots that are `held`, that a mix names, or that a kept one builds on."""
    waiting = [*held, *(id for mix in catalog.mixes.values() for id in (mix.present, mix.previous))]
    waiting += [id for mix in catalog.mixes.values() if mix.failed for id in mix.failed.builds_on]
    kept = set()
    while waiting:
        if (id := waiting.pop()) and id in catalog.snapshots and id not in kept:
            kept.add(id)
            waiting += catalog.snapshots[id].builds_on
    return replace(catalog, snapshots={id: snapshot for id, snapshot in catalog.snapshots.items() if id in kept})


def only_snapshots(catalog: Catalog, snapshots: Iterable[SnapshotRecord]) -> Catalog:
    """A catalog with just these snapshots, and their attributes."""
    chosen = {str(number): snapshot for number, snapshot in enumerate(snapshots)}
    keys = {key for snapshot in chosen.values() for key in snapshot.attributes}
    attributes = {key: files for key, files in catalog.attributes.items() if key in keys}
    return replace(catalog, mixes={}, exports={}, snapshots=chosen, attributes=attributes, mask_subjects={})


def paged_lists(catalog: Catalog) -> Iterator[Paged]:
    yield from catalog.attributes.values()
    for stage in catalog.all_stages():
        yield from (stage.parts, stage.files)


def files_named_in(catalog: Catalog) -> Iterator[Stored]:
    """The files that the catalog names itself, without reading its pages."""
    for snapshot in catalog.all_snapshots():
        yield from snapshot.small_files()
    yield from (file for each in catalog.all_verdicts() for file in (each.table, each.contamination) if file)
    yield from (model.table for mix in catalog.mixes.values() for model in mix.classifiers.values())
    yield from catalog.tombstones.own_files() if catalog.tombstones else ()
    for paged in paged_lists(catalog):
        yield from paged.own_files()


def files_of(lake: LakeFiles, catalog: Catalog) -> dict[str, Stored]:
    """Every file that the catalog needs, by path. What only a damaged page lists is left out."""
    tables = replace(catalog, attributes={})  # an attribute's file is needed only while its stage file is
    files = {each.path: each for each in files_named_in(tables)}
    for paged in set(paged_lists(tables)):
        with suppress(DamagedTable):
            for page in paged.pages(lake):
                files |= {each.path: each for each in page.own_files()}
    parts = {each.id for each in files.values() if isinstance(each, Part)}
    for attribute in catalog.attributes.values():
        with suppress(DamagedTable):
            for page in attribute.pages(lake):
                files |= {copy.path: copy for copy in page.older}
            entries = attribute.by_part(lake).values()
            files |= {each.table.path: each.table for each in entries if each.table and each.part in parts}
    return files


def bytes_of(files: dict[str, Stored], less: dict[str, Stored]) -> int:
    """The size of those `files` that are not among `less`."""
    return sum(stored.size for path, stored in files.items() if path not in less)
