"""Upgrade a lake from format 1 to format 2. Wherever this is killed, the lake is whole in one of the two."""

from pathlib import Path

from msgspec.structs import replace

from mixlake.catalog.format1 import with_size
from mixlake.catalog.holds import exported_snapshot, plan_exported_to, record_export
from mixlake.catalog.keys import parts_digest, snapshot_id
from mixlake.catalog.model import FORMAT_VERSION, Catalog, Parts, SnapshotRecord, Stage, Verdicts
from mixlake.catalog.rewriting import map_snapshots, map_stages
from mixlake.catalog.views import rows_digest
from mixlake.database import connect
from mixlake.storage.lake_files import LakeFiles, S, Stored
from mixlake.workers.resources import Resources


def with_ids(lake: LakeFiles, catalog: Catalog) -> Catalog:
    """The catalog with the id of a format 1 snapshot worked out. Nothing is written."""
    if "" not in catalog.snapshots:
        return catalog
    snapshot = catalog.snapshots[""]
    with connect(Resources.resolve(memory="2GB")) as db:

        def identified(verdicts: Verdicts) -> Verdicts:
            parts = snapshot.stages[verdicts.source].parts.read(lake)[: verdicts.part_count]
            is_whole = all(map(lake.is_intact, filter(None, (*parts, verdicts.table, verdicts.contamination))))
            rows = rows_digest(db, lake, parts, verdicts.table, verdicts.contamination) if is_whole else verdicts.key
            return replace(verdicts, parts=parts_digest(parts), rows=rows)

        snapshot = replace(snapshot, verdicts=tuple(map(identified, snapshot.verdicts)))
    snapshot = replace(snapshot, id=snapshot_id(snapshot))
    mixes = {name: replace(mix, present=snapshot.id) for name, mix in catalog.mixes.items()}
    return replace(catalog, mixes=mixes, snapshots={snapshot.id: snapshot})


def upgraded(lake: LakeFiles, catalog: Catalog) -> tuple[Catalog, list[Stored]]:
    """The catalog to commit, and its files that are known to be intact.

    Format 2 keeps links where format 1 kept the stage and the tokenizer. So those files first get a second name, by
    a hard link, and the old names become links only after the commit.
    """
    catalog = with_ids(lake, catalog)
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
            record_export(lake, folder, found, str(plan))
    return replace(catalog, format_version=FORMAT_VERSION), list(intact.values())
