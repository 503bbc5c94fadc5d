"""`erase = true`: find the listed rows in all of a lake's stages, and keep them out of later ones."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake import database
from mixlake.catalog import schemas
from mixlake.catalog.erasures import erased_among, erasures_after
from mixlake.catalog.holds import export_holds
from mixlake.catalog.model import FILE_STRIDE, Part, Stage
from mixlake.catalog.snapshots import resolve
from mixlake.catalog.views import view_over
from mixlake.errors import StaleError
from mixlake.pipeline.run import Run
from mixlake.pipeline.scrubbing import RowsToErase, hide_pool_names, rewrite_without
from mixlake.stage.input import SourceInput
from mixlake.stage.redaction import Redaction
from mixlake.stage.reuse import file_read
from mixlake.verdicts.erasure import erasure_database


def _database(run: Run, stages: Sequence[Stage]) -> AbstractContextManager[tuple[database.Connection, dict[str, Part]]]:
    catalog = run.change.catalog
    erasures = erasures_after(catalog, run.name, run.recipe, run.draft)
    return erasure_database(run.lake, stages, erasures, catalog.erased, run.workers.resources, run.change.scratch)


def redaction(run: Run, input: SourceInput) -> Redaction | None:
    """What keeps a source's staging from storing erased rows."""
    if not (catalog := run.change.catalog).erasures:
        return None
    with _database(run, []) as (db, _):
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
    with _database(run, [stage]) as (db, by_name):
        found = {by_name[name] for (name,) in database.run(db, "erase/restorable").fetchall()}
    parts = stage.parts.read(run.lake)
    return [(parts[at - 1].end if at else 0, part) for at, part in enumerate(parts) if part in found]


def erase(run: Run) -> None:
    """Erase what the lake's lists name, now that the draft has its verdicts. Refuses a draft that keeps such a row."""
    resources = run.workers.resources
    if run.change.catalog.erasures and not run.is_dry:
        run.workers.rest()
        for name in run.change.catalog.mixes:  # stage files that are in no stage yet are given up, not searched
            run.change.update_mix(name, pending_parts=())
        with run.progress.step("erase"):
            to_erase, record = _find(run)
            run.change.update(erased=run.lake.trust(run.lake.add("verdicts/erased", partial(pq.write_table, record))))
            if to_erase:
                rewrite_without(run, to_erase)
            hide_pool_names(run)
        for hold in (each for each in export_holds(run.lake, run.change.catalog) if each.snapshot):
            if found := erased_among(resolve(run.lake, run.change.catalog, hold.snapshot), resources, ["train", "val"]):
                run.progress.warn(
                    f"the export {hold} holds {found.documents} that {found.lists} erases, "
                    "until it is deleted or overwritten"
                )
    if found := erased_among(run.tables, resources, None):
        raise StaleError(
            f"{run.tables.label} would keep {found.documents} that {found.lists} has had erased",
            "give this recipe that [[exclude]] too; if it has it, add the key or the hash of that row to the list",
            "or take the entry off the list, and build the mix that has it",
        )


def _find(run: Run) -> tuple[RowsToErase, pa.Table]:
    """The stage rows that are still to be erased, and the record of all input rows that are or will be."""
    lake, catalog = run.lake, run.change.catalog
    present = (
        catalog.snapshots[mix.present] for name, mix in catalog.mixes.items() if mix.present and name != run.name
    )
    others = [each for snapshot in present for each in snapshot.verdicts if each.source not in run.draft.stages]
    with _database(run, [*run.draft.stages.values(), *catalog.all_stages()]) as (db, parts):
        db.execute(view_over("judged", lake, [each.table for each in (*run.draft.verdicts, *others)], schemas.VERDICTS))
        lists = [each.name for each in run.recipe.excludes if each.erase]
        to_erase = {
            parts[name]: np.array(rows) for name, rows in database.run(db, "erase/copies", lists=lists).fetchall()
        }
        return to_erase, db.sql("FROM erased ORDER BY ALL").to_arrow_table()
