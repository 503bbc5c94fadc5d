"""Find the dropped rows whose preview a publication must leave out."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog import tables
from mixlake.catalog.model import Catalog
from mixlake.catalog.parts import read_part
from mixlake.catalog.views import view_over
from mixlake.recipe.model import Contamination, Recipe
from mixlake.runtime.database import Connection, run
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted
from mixlake.sources.rows import PREVIEW_CHARS
from mixlake.verdicts.scans import BenchmarkScan, Scan, WhereScan, slices

_IDENTITY = tables.MASKED


def find_withheld(db: Connection, lake: Path, catalog: Catalog, recipe: Recipe, progress: Progress) -> None:
    """Make the table `withheld`. `db` must have the views."""
    lists = [catalog.exclusions[each.name].table for each in recipe.excludes if not each.where]
    db.execute(view_over("entries", lake, lists, tables.ENTRIES))
    suspects = pa.RecordBatchReader.from_batches(_IDENTITY, list(_suspects(lake, catalog, recipe)))
    db.from_arrow(suspects).create("suspect")
    barred = db.execute("SELECT count(*) FROM funnel WHERE reason IN ('excluded', 'contaminated', 'masked')").fetchall()
    if copies := run(db, "publish/withheld", any_barred=barred[0][0] > 0).fetchall()[0][0]:
        progress.warn(
            f"the text of an excluded or masked row is also that of {counted(copies, 'kept document')}, and so is "
            "published; to drop every copy, list its hash in an [[exclude]]"
        )


def _suspects(lake: Path, catalog: Catalog, recipe: Recipe) -> Iterator[pa.RecordBatch]:
    """The gated rows that a benchmark or an exclusion might have caught, had they come so far."""
    # A preview may stop a few words into an item, so far shorter matches count than for contamination.
    own = recipe.contamination
    wary = Contamination(ngram=min(own.ngram, 5), min_words=min(own.min_words, 4), template_items=2**62)
    benchmarks = [BenchmarkScan(each.name, catalog.benchmarks[each.name].table, wary) for each in recipe.benchmarks]
    conditions = [WhereScan(each.name, each.where) for each in recipe.excludes if each.where]
    scans: list[Scan] = [*benchmarks, *conditions]
    if not (recipe.excludes or recipe.benchmarks or catalog.masks):
        return
    asked = [name for scan in conditions for name in scan.columns]
    columns = list(dict.fromkeys(["source", "ordinal", "gate", "hash", "text", *asked]))
    for part in (part for verdicts in catalog.verdicts for part in verdicts.parts):
        for rows in read_part(lake, part.path, columns):
            gated = rows.filter(rows["gate"].is_valid())
            for chunk in slices(gated):
                yield from (scan.run(lake, chunk).select(_IDENTITY.names) for scan in scans)
            # A row that could not be read has no hash, and its preview is raw bytes, so nothing can vouch for it.
            raw = pc.and_(gated["hash"].is_null(), pc.not_equal(gated["text"], ""))
            yield gated.filter(raw).select(_IDENTITY.names)
            if "text" in asked:  # the condition may be true of the part that the stage does not have
                cut = pc.greater_equal(pc.utf8_length(gated["text"]), PREVIEW_CHARS)
                yield gated.filter(cut).select(_IDENTITY.names)
