"""`erase = true`: write every table that holds a listed row again without it, for all snapshots at once."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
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
from mixlake.catalog.erasures import erased_among, erasures_after
from mixlake.catalog.holds import export_holds
from mixlake.catalog.keys import parts_digest
from mixlake.catalog.model import FILE_STRIDE, Computed, Part, SnapshotRecord, Stage, Verdicts
from mixlake.catalog.parts import open_part, read_part, write_part
from mixlake.catalog.rewriting import map_snapshots, stage_with_parts, with_parts_replaced
from mixlake.catalog.snapshots import Tables, resolve
from mixlake.catalog.views import open_views, view_over
from mixlake.errors import StaleError
from mixlake.pipeline.run import Run
from mixlake.quantities import counted
from mixlake.stage.feed import Input
from mixlake.stage.redaction import Redaction, blanked
from mixlake.stage.reuse import file_read
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.verdicts.erasure import searching

Doomed = Mapping[Part, np.ndarray]  # the ordinals to erase in each stage file


def _searching(
    run: Run, stages: Sequence[Stage]
) -> AbstractContextManager[tuple[database.Connection, dict[str, Part]]]:
    catalog = run.change.catalog
    erasures = erasures_after(catalog, run.name, run.recipe, run.draft)
    return searching(run.lake, stages, erasures, catalog.erased, run.workers.resources, run.change.scratch)


def redaction(run: Run, input: Input) -> Redaction | None:
    """What keeps a source's staging from storing erased rows."""
    if not (catalog := run.change.catalog).erasures:
        return None
    with _searching(run, []) as (db, _):
        rows = db.execute(
            "SELECT file, digest, list(row) FROM erased WHERE source = ? GROUP BY ALL", [input.source.name]
        )
        erased = {(name, digest): numbers for name, digest, numbers in rows.fetchall()}
    names = {name for name, _ in erased}
    ordinals = [
        index * FILE_STRIDE + row
        for index, file in enumerate(input.files)
        if file.name in names
        for row in erased.get((file.name, file_read(run.lake, file).content), ())
    ]
    return Redaction(run.lake, tuple(each.entries for each in catalog.erasures), np.array(ordinals, np.int64))


def restorable_parts(run: Run, stage: Stage) -> list[tuple[int, Part]]:
    """The stage files that lack a row whose entry has been taken away, each with the cursor before it."""
    if run.change.catalog.erased is None:
        return []
    with _searching(run, [stage]) as (db, by_name):
        found = {by_name[name] for (name,) in database.run(db, "erase/restorable").fetchall()}
    parts = stage.parts.read(run.lake)
    return [(parts[at - 1].end if at else 0, part) for at, part in enumerate(parts) if part in found]


def erase(run: Run) -> None:
    """Erase what the lake's lists name, now that the draft has its verdicts. Refuses a draft that keeps such a row."""
    resources = run.workers.resources
    if run.change.catalog.erasures and not run.is_dry:
        run.workers.rest()
        with run.progress.step("erase"):
            if doomed := _find(run):
                _rewrite(run, doomed)
            _hide_pool_names(run)
        for hold in (each for each in export_holds(run.lake, run.change.catalog) if each.snapshot and not each.is_gone):
            if found := erased_among(resolve(run.lake, run.change.catalog, hold.snapshot), resources, planned=True):
                run.progress.warn(
                    f"the export {hold.folder} holds {found[0]} that {found[1]} erases; delete or overwrite it"
                )
    if found := erased_among(run.tables, resources, planned=False):
        raise StaleError(
            f"{run.tables.label} would keep {found[0]} that {found[1]} has had erased",
            "give this recipe that [[exclude]] too; if it has it, add the key or the hash of that row to the list",
            "or take the entry off the list, and build the mix that has it",
        )


def _find(run: Run) -> Doomed:
    """Also records the input rows that are erased."""
    lake, catalog = run.lake, run.change.catalog
    present = (
        catalog.snapshots[mix.present] for name, mix in catalog.mixes.items() if mix.present and name != run.name
    )
    others = [each for snapshot in present for each in snapshot.verdicts if each.source not in run.draft.stages]
    with _searching(run, [*run.draft.stages.values(), *catalog.all_stages()]) as (db, parts):
        db.execute(view_over("judged", lake, [each.table for each in (*run.draft.verdicts, *others)], schemas.VERDICTS))
        lists = [each.name for each in run.recipe.excludes if each.erase]
        doomed = {
            parts[name]: np.array(rows) for name, rows in database.run(db, "erase/copies", lists=lists).fetchall()
        }
        record = db.sql("FROM erased ORDER BY ALL").to_arrow_table()
    run.change.update(erased=lake.trust(lake.add("verdicts/erased", partial(pq.write_table, record))))
    return doomed


def _rewrite(run: Run, doomed: Doomed) -> None:
    """One commit moves every snapshot to the new files, and the sweep then deletes the old ones."""
    lake, change = run.lake, run.change
    written = run.workers.each(partial(_erased_part, lake), list(doomed.items()))
    new_parts = {old.id: lake.trust(new) for (old, _), new in written}
    by_id = {part.id: ordinals for part, ordinals in doomed.items()}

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
    run.recall()
    run.progress.note(
        f"erased {counted(sum(map(len, doomed.values())), 'row')} in {counted(len(doomed), 'stage file')}"
    )
    if held := [path for path in change.sweep() if path in {part.path for part in doomed}]:
        run.progress.warn(
            f"an open reader still holds {', '.join(held[:5])}{' and more' * (len(held) > 5)}, with the erased text; "
            "run `mixlake gc` when it has ended"
        )


def _hide_pool_names(run: Run) -> None:
    """Write the plans again in which a pool may be named after an erased row's attribute."""
    lake, change = run.lake, run.change

    def without_names(snapshot: SnapshotRecord) -> SnapshotRecord:
        tables, plan = Tables(lake, change.catalog, snapshot, ""), snapshot.plan
        if not (plan and any(pool.by for pool in tables.recipe.pools)):
            return snapshot
        with open_views(tables, run.workers.resources, change.scratch) as db:
            if not database.run(db, "erase/pool_names").fetchall()[0][0]:
                return snapshot
            query = "SELECT * REPLACE (coalesce(getvariable('renamed')[pool], pool) AS pool) FROM internal.{}_files"
            table, pools = (
                lake.trust(lake.add(stem, lambda path, view=view: db.sql(query.format(view)).to_parquet(str(path))))  # type: ignore[misc]
                for stem, view in (("plan/shards", "plan"), ("plan/shares", "pools"))
            )
        return replace(snapshot, plan=replace(plan, key="", table=table, pools=pools, warnings=()))

    if (catalog := map_snapshots(change.catalog, without_names)) != change.catalog:
        change.catalog = catalog
        change.commit(milestone=True)
        run.recall()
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
    """An attribute's table without what it says of these rows. A bare decision stays, so that their reasons do."""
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
