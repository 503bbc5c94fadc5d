"""An export holds its snapshot, by a side file in the lake, until it is overwritten or dropped.

An export in a bucket outlives the machine, so a push moves its record into the catalog.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from mixlake.catalog.model import Catalog
from mixlake.errors import MixlakeError
from mixlake.storage.digests import digest_of
from mixlake.storage.folders import EXPORT_MARKER, is_url
from mixlake.storage.lake_files import LakeFiles
from mixlake.storage.manifests import load_manifest
from mixlake.storage.output import read_marker
from mixlake.storage.places import Place


class _ExportRecord(msgspec.Struct):
    folder: str  # or a URL
    from_lake: str  # the same folder, for when it has moved with the lake
    snapshot: str
    plan: str


@dataclass(frozen=True)
class Hold:
    """An export that keeps a snapshot in the lake."""

    record: str  # the side file's name, or "" if the catalog has the record
    places: tuple[Path, ...]  # where the export was written: as seen from the lake, and as an absolute path
    plan: str
    snapshot: str | None = field(compare=False)  # None if the snapshot has been dropped
    url: str | None = None  # of an export in a bucket, which has no `places`

    @property
    def present_folder(self) -> Path | None:
        """None if the export has been moved or deleted."""
        return next((place for place in self.places if plan_exported_to(place) == self.plan), None)

    def __str__(self) -> str:
        if self.url:  # the bucket is not asked, so that a lake can be read without its keys
            return self.url
        folder = self.present_folder
        name = str(folder or self.places[-1]).removeprefix(os.path.join(os.getcwd(), ""))
        return name if folder else f"{name} (moved or deleted)"


def record_export(lake: LakeFiles, catalog: Catalog, folder: Place, snapshot: str, plan: str, replaced: object) -> None:
    """Have `folder` hold the snapshot, in place of the plan that it has `replaced`. This needs no write lock."""
    if not isinstance(folder, Path):
        record = _ExportRecord(str(folder), "", snapshot, plan)
        lake.write_export_record(digest_of(record.folder)[:16], msgspec.json.encode(record))
        return
    folder = folder.resolve()
    record = _ExportRecord(str(folder), os.path.relpath(folder, lake.folder.resolve()), snapshot, plan)
    is_new = (name := digest_of(record.folder, plan)[:16]) not in lake.export_records()
    lake.write_export_record(name, msgspec.json.encode(record))
    earlier = [
        hold for hold in export_holds(lake, catalog) if hold.places and hold.plan == replaced and hold.record != name
    ]
    # An export that has no record of its own was moved here, or else copied.
    moved = [hold for hold in earlier if not hold.present_folder] if replaced == plan and is_new else []
    for hold in [hold for hold in earlier if folder in hold.places] or moved[:1]:
        lake.remove_export_record(hold.record)


def exported_snapshot(catalog: Catalog, snapshot: object, plan: object) -> str | None:
    """The snapshot that a manifest with this `snapshot` and `plan` was made from. It may name only the plan."""
    matching = [id for id, each in catalog.snapshots.items() if each.plan and each.plan.digest == plan]
    return next((id for id in matching if id == snapshot), next(iter(matching), None))


def plan_exported_to(folder: Place) -> object:
    """The digest of the plan that `folder` is an export of, finished or not. None if it is no export."""
    with suppress(MixlakeError, OSError):
        marker = read_marker(folder / EXPORT_MARKER)
        return (marker.identity if marker else load_manifest(folder)).get("plan")
    return None


def export_holds(lake: LakeFiles, catalog: Catalog) -> list[Hold]:
    """The exports that the lake has recorded."""
    found = []
    for name, data in lake.export_records().items():
        with suppress(ValueError):
            record = msgspec.json.decode(data, type=_ExportRecord)
            snapshot = exported_snapshot(catalog, record.snapshot, record.plan)
            if is_url(record.folder):
                found.append(Hold(name, (), record.plan, snapshot, record.folder))
            else:
                places = Path(os.path.normpath(lake.folder.resolve() / record.from_lake)), Path(record.folder)
                found.append(Hold(name, places, record.plan, snapshot))
    newer = {hold.url for hold in found}
    pushed = ((url, id) for url, id in catalog.exports.items() if url not in newer)
    return found + [Hold("", (), "", id if id in catalog.snapshots else None, url) for url, id in pushed]


def held_snapshots(lake: LakeFiles, catalog: Catalog) -> list[str]:
    return [hold.snapshot for hold in export_holds(lake, catalog) if hold.snapshot]
