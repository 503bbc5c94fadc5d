"""An export holds the snapshot that it was made from, by a side file in the lake that names its folder."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mixlake.catalog.model import Catalog
from mixlake.errors import MixlakeError
from mixlake.storage.digests import digest_of
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.lake_files import LakeFiles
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
    is_gone: bool  # whether the folder no longer holds any export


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
    """The digest of the plan that `folder` is an export of, finished or not. None if it is no export."""
    with suppress(MixlakeError, OSError):
        marker = read_marker(folder / EXPORT_MARKER)
        return (marker.identity if marker else load_manifest(folder)).get("plan")
    return None


def export_holds(lake: LakeFiles, catalog: Catalog) -> list[Hold]:
    """The exports that the lake has recorded, each as its folder is now."""
    found = []
    for name, data in lake.export_records().items():
        with suppress(ValueError):
            record = msgspec.json.decode(data, type=_ExportRecord)
            places = [Path(os.path.normpath(lake.folder.resolve() / record.from_lake)), Path(record.folder)]
            plans = list(map(plan_exported_to, places))
            is_overwritten = any(plans) and record.plan not in plans
            snapshot = None if is_overwritten else exported_snapshot(catalog, record.snapshot, record.plan)
            folder = places[plans.index(record.plan) if record.plan in plans else -1]
            found.append(Hold(name, folder, snapshot, not any(plans)))
    return found
