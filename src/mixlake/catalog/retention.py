"""Which snapshots a lake keeps, and which files those need."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from mixlake.catalog.model import Catalog, Part, SnapshotRecord
from mixlake.catalog.paged import Paged
from mixlake.errors import MixlakeError
from mixlake.storage.digests import digest_of
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.lake_files import DamagedTable, LakeFiles, Stored
from mixlake.storage.manifests import load_manifest
from mixlake.storage.output import read_marker


class _ExportRecord(msgspec.Struct):
    folder: str
    from_lake: str  # the same folder, for when it has moved with the lake
    snapshot: str
    plan: str


@dataclass(frozen=True)
class Hold:
    """An export that keeps a snapshot in the lake."""

    record: str  # the side file's name
    folder: Path
    snapshot: str | None  # None if the folder has been overwritten, or the snapshot dropped
    is_gone: bool


def record_export(lake: LakeFiles, folder: Path, snapshot: str, plan: str) -> None:
    """Have `folder` hold the snapshot. This needs no write lock."""
    folder = folder.resolve()
    record = _ExportRecord(str(folder), os.path.relpath(folder, lake.folder.resolve()), snapshot, plan)
    lake.write_export_record(digest_of(record.folder)[:16], msgspec.json.encode(record))


def exported_snapshot(catalog: Catalog, snapshot: object, plan: object) -> str | None:
    """The snapshot that a manifest with this `snapshot` and `plan` was made from. Format 1 named only the plan."""
    matching = [id for id, each in catalog.snapshots.items() if each.plan and each.plan.digest == plan]
    return next((id for id in matching if id == snapshot), next(iter(matching), None))


def plan_exported_to(folder: Path) -> object:
    with suppress(MixlakeError, OSError):
        marker = read_marker(folder / EXPORT_MARKER)
        return (marker.identity if marker else load_manifest(folder)).get("plan")
    return None


def export_holds(lake: LakeFiles, catalog: Catalog) -> list[Hold]:
    found = {}
    for name, data in lake.export_records().items():
        with suppress(ValueError):
            record = msgspec.json.decode(data, type=_ExportRecord)
            places = [Path(os.path.normpath(lake.folder.resolve() / record.from_lake)), Path(record.folder)]
            plans = list(map(plan_exported_to, places))
            is_overwritten = any(plans) and record.plan not in plans
            snapshot = None if is_overwritten else exported_snapshot(catalog, record.snapshot, record.plan)
            folder = places[plans.index(record.plan) if record.plan in plans else -1]
            found[name] = Hold(name, folder, snapshot, not any(plans))
    return list(found.values())


def with_kept_snapshots(catalog: Catalog, held: Iterable[str | None]) -> Catalog:
    """The catalog without the snapshots that are not `held`, and that neither a mix nor a kept one's `after` names."""
    kept = {*held, *(id for mix in catalog.mixes.values() for id in (mix.present, mix.previous))}
    for snapshot in [*map(catalog.snapshots.get, filter(None, kept)), *(mix.failed for mix in catalog.mixes.values())]:
        while snapshot and snapshot.after and snapshot.after not in kept:
            kept.add(snapshot.after)
            snapshot = catalog.snapshots.get(snapshot.after)
    return replace(catalog, snapshots={id: snapshot for id, snapshot in catalog.snapshots.items() if id in kept})


def only_snapshots(catalog: Catalog, snapshots: Iterable[SnapshotRecord]) -> Catalog:
    """A catalog with just these snapshots, and their attributes."""
    chosen = {str(number): snapshot for number, snapshot in enumerate(snapshots)}
    keys = {key for snapshot in chosen.values() for key in snapshot.attributes}
    attributes = {key: files for key, files in catalog.attributes.items() if key in keys}
    return replace(catalog, mixes={}, snapshots=chosen, attributes=attributes, mask_subjects={})


def paged_lists(catalog: Catalog) -> Iterator[Paged]:
    yield from catalog.attributes.values()
    for stage in catalog.all_stages():
        yield from (stage.parts, stage.files)


def files_named_in(catalog: Catalog) -> Iterator[Stored]:
    """The files that the catalog names itself, without reading its pages."""
    for snapshot in catalog.all_snapshots():
        yield from snapshot.small_files()
    yield from (file for each in catalog.all_verdicts() for file in (each.table, each.contamination) if file)
    yield from filter(None, (catalog.erased, *(each.entries.table for each in catalog.erasures)))
    yield from (part for mix in catalog.mixes.values() for each in mix.staged_ahead for part in each.parts)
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
    return sum(stored.size for path, stored in files.items() if path not in less)
