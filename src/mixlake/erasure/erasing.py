"""Make a lake's tables agree with its tombstones, for all snapshots at once. Each function gives a new catalog."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mixlake.attributes.task import write_values
from mixlake.catalog import schemas
from mixlake.catalog.holds import held_snapshots
from mixlake.catalog.model import Catalog, Computed, Part, SnapshotRecord, Stage, Tombstones, Verdicts
from mixlake.catalog.parts import read_part, read_table, store_part, whole_rows_of
from mixlake.catalog.rewriting import map_snapshots, with_parts_replaced
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.erasure import tombstones
from mixlake.erasure.losses import erased_among
from mixlake.erasure.matching import Listed, found_in, judged_spans, prints_of, rows_in
from mixlake.erasure.prints import Finder
from mixlake.erasure.survival import blanked, survives_whole
from mixlake.messages.progress import Progress
from mixlake.storage.lake_files import DamagedTable, LakeFiles, Stored
from mixlake.workers.database import run
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources

_StageFile = tuple[str, int, Part]  # its source, the ordinal after which it starts, and the file itself

_PYTHON_BYTES_PER_ROW = 64  # for choosing threads or processes: a search hashes each row's names in Python


@dataclass(frozen=True)
class Erasure:
    """A catalog whose tables lack all that its tombstones cover. Committing it makes the old tables needless."""

    catalog: Catalog
    rows: int
    replaced: list[Stored]  # the stage files that held those rows
    damaged: list[Stored]  # the files that could not be searched, and must be deleted


def erased(lake: LakeFiles, catalog: Catalog, scratch: Path, workers: Workers, progress: Progress) -> Erasure:
    with progress.step("erase"):
        record = _with_fingerprints(lake, catalog, scratch, workers)
        finder = Finder.of(tombstones.read_tombstones(lake, record), scratch, has_domains=True)
        spans = _spans(lake, catalog)
        whole = [span for span in spans.values() if lake.is_intact(span[2])]
        size = sum(part.rows for *_, part in whole)
        done = {
            old.id: each
            for (*_, old), each in workers.each(partial(_rewritten, lake, finder), whole, _PYTHON_BYTES_PER_ROW * size)
            if each
        }
        new_parts = {id: lake.trust(part) for id, (part, _) in done.items() if part != spans[id][2]}
        gone = {id: ordinals for id, (_, ordinals) in done.items() if len(ordinals)}
        broken = {id: span for id, span in spans.items() if id not in done}
        damaged: list[Stored] = [part for *_, part in broken.values()]
        for files in catalog.attributes.values():
            with suppress(DamagedTable):
                damaged += [each.table for id, each in files.by_part(lake).items() if id in broken and each.table]
        if gone or broken:
            catalog = _without_evidence(lake, catalog, gone, broken, damaged)
        catalog = with_parts_replaced(
            lake, catalog, new_parts, lambda entry: _without_values(lake, entry, gone[entry.part], damaged)
        )
        catalog = replace(catalog, tombstones=replace(tombstones.retagged(record) if gone else record, is_applied=True))
        if gone:
            workers.rest()
            pinned = catalog
            catalog = map_snapshots(
                catalog, lambda each: _without_pool_names(Tables(lake, pinned, each, ""), workers.resources, damaged)
            )
        catalog = _with_losses(lake, catalog, workers.resources)
    return Erasure(catalog, sum(map(len, gone.values())), [spans[id][2] for id in gone], damaged)


def _spans(lake: LakeFiles, catalog: Catalog) -> dict[str, _StageFile]:
    """Every stage file, by its id. What only a damaged page lists is swept."""
    spans: dict[str, _StageFile] = {}
    for stage in dict.fromkeys(catalog.all_stages()):
        with suppress(DamagedTable):
            spans |= {part.id: (stage.source, start, part) for start, part in stage.spans(lake)}
    return spans


def _with_fingerprints(lake: LakeFiles, catalog: Catalog, scratch: Path, workers: Workers) -> Tombstones:
    """The tombstones, with those of the listed rows that any snapshot has read."""
    record = catalog.tombstones
    assert record
    if record.lists_to_enter:
        record = tombstones.with_more(lake, replace(record, lists_to_enter=()), _inherited(lake, catalog)) or record
    read: dict[Part, int] = {}
    for snapshot in catalog.all_snapshots():
        with suppress(DamagedTable):
            for _, (part, last) in judged_spans(Tables(lake, catalog, snapshot, "")):
                read[part] = max(last, read.get(part, 0))
    catcher, table = tombstones.catcher(lake, record).ready(scratch), tombstones.read_tombstones(lake, record)
    spans = [span for span in read.items() if lake.is_intact(span[0])]
    found = workers.each(
        partial(_caught, lake, catcher), spans, _PYTHON_BYTES_PER_ROW * sum(part.rows for part in read)
    )
    caught = pa.concat_tables([schemas.LISTED.empty_table(), *(each for _, each in found)])
    return tombstones.with_more(lake, record, [tombstones.of_caught(table, caught)]) or record


def _caught(lake: LakeFiles, catcher: Listed, span: tuple[Part, int]) -> pa.Table:
    with suppress(DamagedTable):  # the search for covered rows meets the damage too
        return found_in(lake, catcher, span)
    return schemas.LISTED.empty_table()


def _inherited(lake: LakeFiles, catalog: Catalog) -> Iterator[pa.Table]:
    """The tombstones for `lists_to_enter`, and for the hashes of the rows that those lists have erased."""
    name = ""
    for copy in catalog.tombstones.lists_to_enter if catalog.tombstones else ():
        if copy.entries and lake.is_intact(copy.table):
            name = read_table(lake, copy.table)["list"][0].as_py()
            yield tombstones.for_entries(name, prints_of(lake, copy)["print"].to_numpy(), True)
    for *_, part in _spans(lake, catalog).values():
        with suppress(DamagedTable):
            for rows in read_part(lake, part, ["hash", "text_hash"]):
                hashes = rows["hash"].filter(rows["text_hash"].is_null()).drop_null()
                yield tombstones.for_entries(name, hashes.to_numpy(), False)


def _rewritten(lake: LakeFiles, finder: Finder, span: _StageFile) -> tuple[Part, np.ndarray] | None:
    """The stage file without what the tombstones cover, and the ordinals that this has cost. None if it is damaged."""
    source, start, part = span
    try:
        found, count = [np.empty(0, np.int64)], 0
        for rows in rows_in(lake, part, "text_hash"):
            is_new = (finder.covering(rows) >= 0) & rows["text_hash"].is_valid().to_numpy(zero_copy_only=False)
            found.append(rows["ordinal"].to_numpy()[is_new])
            count += rows["text_hash"].null_count
        if not len(ordinals := np.concatenate(found)):
            return replace(part, erased=count), ordinals
        batches = (
            blanked(rows, np.isin(rows["ordinal"].to_numpy(), ordinals), "STAGE") for rows in whole_rows_of(lake, part)
        )
        new = store_part(lake, source, start, batches)
    except DamagedTable:
        return None
    assert new
    return replace(new, end=part.end, key_columns=part.key_columns, is_outdated=part.is_outdated), ordinals


def _without_values(lake: LakeFiles, entry: Computed, ordinals: np.ndarray, damaged: list[Stored]) -> Computed:
    """An attribute's entry for a stage file that has lost these rows."""
    if entry.table is None:
        return entry
    try:
        table = read_table(lake, entry.table)
    except DamagedTable:
        damaged.append(entry.table)
        return entry
    if survives_whole(table.schema):
        # The older snapshots keep reading this table. A condition may give another answer for a row without its text,
        # so the entry says that all rows from the first on are still to be computed.
        return replace(entry, stops_at=1)
    rest = write_values(lake, table.filter(~np.isin(table["ordinal"].to_numpy(), ordinals)))
    return replace(entry, table=rest and lake.trust(rest))


def _without_evidence(
    lake: LakeFiles,
    catalog: Catalog,
    gone: Mapping[str, np.ndarray],
    broken: Mapping[str, _StageFile],
    damaged: list[Stored],
) -> Catalog:
    """The catalog with no benchmark's words that an erased row shares, or a row of a `broken` stage file."""

    @cache
    def on_stage(verdicts: Verdicts, stage: Stage) -> Verdicts:
        assert verdicts.contamination
        try:
            ids = [part.id for part in stage.parts.read(lake) if part.id in gone or part.id in broken]
            if not ids:
                return verdicts
            table = read_table(lake, verdicts.contamination).combine_chunks()
        except DamagedTable:
            damaged.append(verdicts.contamination)
            return verdicts
        ordinals = table["ordinal"].to_numpy()
        is_erased = np.isin(ordinals, np.concatenate([ordinals[:0], *(gone[id] for id in ids if id in gone)]))
        for _, start, part in (broken[id] for id in ids if id in broken):
            is_erased |= (start < ordinals) & (ordinals <= part.end)
        if not is_erased.any():
            return verdicts
        # DuckDB declares a column required when it can tell that none of its values is null.
        table = table.cast(pa.schema(field.with_nullable(True) for field in table.schema))
        rest = pa.Table.from_batches([blanked(table.to_batches()[0], is_erased, "CONTAMINATION")])
        return replace(verdicts, contamination=lake.add_table("contamination/source", rest), parts="")

    def of_snapshot(snapshot: SnapshotRecord) -> SnapshotRecord:
        verdicts = (
            on_stage(each, snapshot.stages[each.source]) if each.contamination else each for each in snapshot.verdicts
        )
        return replace(snapshot, verdicts=tuple(verdicts))

    mixes = {name: replace(mix, verdicts=()) for name, mix in catalog.mixes.items()}
    return map_snapshots(replace(catalog, mixes=mixes), of_snapshot)


def _without_pool_names(tables: Tables, resources: Resources, damaged: list[Stored]) -> SnapshotRecord:
    """The snapshot with no pool that may be named after an erased row's attribute."""
    lake, snapshot, plan = tables.lake, tables.snapshot, tables.snapshot.plan
    if not (plan and plan.pools and any(each.get("by") for each in snapshot.recipe.content.get("pool", ()))):
        return snapshot
    try:
        with open_views(tables, resources) as db:
            if not run(db, "erasure/pool_names").fetchall()[0][0]:
                return snapshot

            def renamed(stem: str, view: str) -> Stored:
                rows = db.sql(f"SELECT * REPLACE (coalesce(getvariable('renamed')[pool], pool) AS pool) FROM {view}")
                return lake.trust(lake.add(stem, lambda path: rows.to_parquet(str(path))))

            table, pools = renamed("plan/shards", "internal.plan_files"), renamed("plan/shares", "pools")
        return replace(snapshot, plan=replace(plan, key="", table=table, pools=pools, warnings=()))
    except DamagedTable:
        damaged += [plan.table, plan.pools]
        return replace(snapshot, plan=replace(plan, warnings=()))


def _with_losses(lake: LakeFiles, catalog: Catalog, resources: Resources) -> Catalog:
    """The catalog with `lost` set for each snapshot that has been exported."""
    snapshots = dict(catalog.snapshots)
    for id in set(held_snapshots(lake, catalog)):
        lost = "damaged files, so it cannot be checked for erased documents"
        with suppress(DamagedTable):
            sides = [
                each
                for each in Tables(lake, catalog, snapshots[id], "").sides
                if any(part.erased for part in each[0].all_parts)
            ]
            losses = (erased_among(side, resources, splits) for side, splits in sides)
            lost = next((f"{each.documents} that {each.lists} erases" for each in losses if each), "")
        snapshots[id] = replace(snapshots[id], lost=lost)
    return replace(catalog, snapshots=snapshots)


def restored(lake: LakeFiles, catalog: Catalog, kept: pa.Table, scratch: Path, workers: Workers) -> Catalog:
    """The catalog with only the tombstones `kept`. No new stage then takes a file that lacks another row."""
    finder = Finder.of(kept, scratch, has_domains=True)
    parts = [part for *_, part in _spans(lake, catalog).values() if part.erased and lake.is_intact(part)]
    lacking = workers.each(partial(_lacks_a_row, lake, finder), parts)
    outdated = {part.id: replace(part, is_outdated=lacks) for part, lacks in lacking if lacks != part.is_outdated}
    return replace(
        with_parts_replaced(lake, catalog, outdated), tombstones=tombstones.stored(lake, catalog.tombstones, kept)
    )


def _lacks_a_row(lake: LakeFiles, finder: Finder, part: Part) -> bool:
    erased_rows = (rows.filter(rows["text_hash"].is_null()) for rows in rows_in(lake, part, "text_hash"))
    return any((finder.covering(rows) < 0).any() for rows in erased_rows)
