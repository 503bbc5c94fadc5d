"""Read a lake of an earlier format, and upgrade it. Wherever that is killed, the lake is whole in one of the two."""

from pathlib import Path

from msgspec.structs import replace

from mixlake.catalog.holds import exported_snapshot, plan_exported_to, record_export
from mixlake.catalog.legacy import format1, format2
from mixlake.catalog.legacy.format1 import with_size
from mixlake.catalog.model import FORMAT_VERSION, Catalog, Parts, SnapshotRecord, Stage
from mixlake.catalog.rewriting import map_snapshots, map_stages
from mixlake.storage.lake_files import LakeFiles, S, Stored


def decode_older(data: bytes, version: int, lake: LakeFiles | None) -> Catalog:
    """The catalog in today's records. Its `format_version` stays as it is until `upgraded`."""
    return format1.decode(data, lake) if version == 1 else format2.decode(data)


def takes_export_records(catalog: Catalog) -> bool:
    return catalog.format_version > 1


def upgraded(lake: LakeFiles, catalog: Catalog) -> tuple[Catalog, list[Stored]]:
    """The catalog to commit, and those of its files that have a new name and are known to be intact.

    No table is touched. Later formats keep links where format 1 kept the stage and the tokenizer. So those files first
    get a second name, by a hard link, and the old names become links only after the commit.
    """
    if catalog.format_version > 1:
        return replace(catalog, format_version=FORMAT_VERSION), []
    intact: dict[str, Stored] = {}

    def moved(stored: S, path: str) -> S:
        new = replace(stored, path=path)
        if path not in intact and lake.is_intact(stored):
            intact[path] = new
            lake.add_alias(stored, path)
        return new

    def stage_moved(stage: Stage) -> Stage:
        parts = [moved(part, "parts" + part.path.removeprefix("stage")) for part in stage.parts.read(lake)]
        return replace(stage, parts=Parts().extended(lake, parts), files=stage.files.extended(lake, ()))

    def tokenizer_moved(snapshot: SnapshotRecord) -> SnapshotRecord:
        if not (pin := snapshot.tokenizer):
            return snapshot
        file = moved(with_size(lake, pin.file), f"tokenizers/tokenizer-{pin.sha256[:16]}.json")
        return replace(snapshot, tokenizer=replace(pin, file=file))

    catalog = map_snapshots(map_stages(catalog, stage_moved), tokenizer_moved)
    # Format 1 kept no record of its exports, so those in the usual places are looked for.
    for folder in {*Path("export").glob("*/"), *(lake.folder.parent / "export").glob("*/")}:
        if found := exported_snapshot(catalog, None, plan := plan_exported_to(folder)):
            record_export(lake, catalog, folder, found, str(plan), None)
    return replace(catalog, format_version=FORMAT_VERSION), list(intact.values())
