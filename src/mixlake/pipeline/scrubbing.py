"""Write every table that holds an erased row again without it, for all snapshots at once."""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import structs
from msgspec.structs import replace

from mixlake import database
from mixlake.attributes.task import write_values
from mixlake.catalog import schemas
from mixlake.catalog.keys import parts_digest
from mixlake.catalog.model import Computed, Part, SnapshotRecord, Stage, Verdicts
from mixlake.catalog.parts import open_part, read_part, write_part
from mixlake.catalog.rewriting import map_snapshots, stage_with_parts, with_parts_replaced
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.pipeline.run import Run
from mixlake.quantities import counted
from mixlake.stage.redaction import blanked
from mixlake.storage.lake_files import LakeFiles, Stored

RowsToErase = Mapping[Part, np.ndarray]  # the ordinals in each stage file


def rewrite_without(run: Run, to_erase: RowsToErase) -> None:
    """One commit moves every snapshot to the new files, and the sweep then deletes the old ones."""
    lake, change = run.lake, run.change
    written = run.workers.each(partial(_erased_part, lake), list(to_erase.items()))
    new_parts = {old.id: lake.trust(new) for (old, _), new in written}
    by_id = {part.id: ordinals for part, ordinals in to_erase.items()}

    def carried(entry: Computed, part: Part) -> Computed:
        if entry.table and not lake.is_intact(entry.table):
            return Computed(part.id, None, stops_at=1)
        table = entry.table and write_values(lake, _without(lake, entry.table, by_id[entry.part]))
        return replace(entry, part=part.id, table=table and lake.trust(table))

    @cache
    def verdicts_on(verdicts: Verdicts, stage: Stage) -> Verdicts:
        parts = stage.parts.read(lake)[: verdicts.part_count]
        if not (ordinals := [by_id[part.id] for part in parts if part.id in by_id]):
            return verdicts
        if (matches := verdicts.contamination) and lake.is_intact(matches):
            write = partial(pq.write_table, _without(lake, matches, np.concatenate(ordinals)))
            verdicts = replace(verdicts, contamination=lake.trust(lake.add("contamination/source", write)))
        is_current = verdicts.parts == parts_digest(parts)
        return replace(
            verdicts, parts=parts_digest([new_parts.get(part.id, part) for part in parts]) if is_current else ""
        )

    def without_evidence(snapshot: SnapshotRecord) -> SnapshotRecord:
        return replace(
            snapshot, verdicts=tuple(verdicts_on(each, snapshot.stages[each.source]) for each in snapshot.verdicts)
        )

    catalog = map_snapshots(change.catalog, without_evidence)
    catalog = replace(catalog, mixes={name: replace(mix, verdicts=()) for name, mix in catalog.mixes.items()})
    stages = {name: stage_with_parts(lake, stage, new_parts) for name, stage in run.draft.stages.items()}
    run.draft = replace(without_evidence(run.draft), stages=stages)
    change.catalog = with_parts_replaced(lake, catalog, new_parts, carried)
    change.update_mix(run.name, verdicts=run.draft.verdicts)
    change.commit(milestone=True)
    run.reload()
    run.progress.note(
        f"erased {counted(sum(map(len, to_erase.values())), 'row')} in {counted(len(to_erase), 'stage file')}"
    )
    if held := [path for path in change.sweep() if path in {part.path for part in to_erase}]:
        run.progress.warn(
            f"an open reader still holds {', '.join(held[:5])}{' and more' * (len(held) > 5)}, with the erased text; "
            "run `mixlake gc` when it has ended"
        )


def hide_pool_names(run: Run) -> None:
    """Write the plans again in which a pool may be named after an erased row's attribute."""
    lake, change = run.lake, run.change

    def without_names(snapshot: SnapshotRecord) -> SnapshotRecord:
        tables, plan = Tables(lake, change.catalog, snapshot, ""), snapshot.plan
        if not (plan and any(pool.by for pool in tables.recipe.pools)):
            return snapshot
        with open_views(tables, run.workers.resources, change.scratch) as db:
            if not database.run(db, "erase/pool_names").fetchall()[0][0]:
                return snapshot

            def renamed(stem: str, view: str) -> Stored:
                rows = db.sql(f"SELECT * REPLACE (coalesce(getvariable('renamed')[pool], pool) AS pool) FROM {view}")
                return lake.trust(lake.add(stem, lambda path: rows.to_parquet(str(path))))

            table, pools = renamed("plan/shards", "internal.plan_files"), renamed("plan/shares", "pools")
        return replace(snapshot, plan=replace(plan, key="", table=table, pools=pools, warnings=()))

    if (catalog := map_snapshots(change.catalog, without_names)) != change.catalog:
        change.catalog = catalog
        change.commit(milestone=True)
        run.reload()
        change.sweep()


def _erased_part(lake: LakeFiles, task: tuple[Part, np.ndarray]) -> Part:
    part, ordinals = task
    with open_part(lake, part) as file:
        names = file.schema_arrow.names
        id_type = file.schema_arrow.field("tokens").type.value_type.to_pandas_dtype()
    schema = schemas.stage_schema(id_type, part.extra_columns)
    batches = (blanked(rows, ordinals).cast(schema) for rows in read_part(lake, part, names))
    stored = lake.add(part.path.rpartition("-")[0], lambda path: write_part(path, schema, batches))
    return replace(part, **structs.asdict(stored))


def _without(lake: LakeFiles, stored: Stored, ordinals: np.ndarray) -> pa.Table:
    """An attribute's table without the values of these rows.

    A table that only marks rows as excluded or rejected stays whole, so that the rows keep their reasons.
    """
    with open_part(lake, stored) as file:
        table = file.read()
    if "evidence" in table.schema.names:
        batches = table.cast(schemas.CONTAMINATION).to_batches()
        return pa.Table.from_batches(
            [blanked(rows, ordinals, ("evidence",)) for rows in batches], schemas.CONTAMINATION
        )
    if {"value", "bands"} & set(table.schema.names):
        return table.filter(pc.invert(pc.is_in(table["ordinal"], pa.array(ordinals))))
    return table
