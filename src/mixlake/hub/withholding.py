"""Find the dropped rows whose preview a publication must leave out."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.attributes.matches import Matches
from mixlake.attributes.protocol import Attribute, Chunk, RowsFailed, chunks
from mixlake.attributes.sql import ExcludeCondition, names_in
from mixlake.catalog import schemas
from mixlake.catalog.parts import read_part
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import list_views
from mixlake.database import Connection, run
from mixlake.progress import Progress
from mixlake.quantities import counted
from mixlake.recipe.model import Contamination
from mixlake.sources.rows import PREVIEW_CHARS
from mixlake.storage.lake_files import LakeFiles

_IDENTITY = schemas.IDENTITIES


def find_withheld(db: Connection, tables: Tables, progress: Progress) -> None:
    """Make the table `withheld`. `db` must have the views."""
    db.execute(list_views(tables.lake, tables.snapshot.exclusions.values()))
    suspects = pa.RecordBatchReader.from_batches(_IDENTITY, list(_suspects(tables)))
    db.from_arrow(suspects).create("suspect")
    barred = db.execute("SELECT count(*) FROM funnel WHERE reason IN ('excluded', 'contaminated', 'masked')").fetchall()
    if copies := run(db, "publish/withheld", any_barred=barred[0][0] > 0).fetchall()[0][0]:
        progress.warn(
            f"the text of an excluded or masked row is also that of {counted(copies, 'kept document')}, and so is "
            "published; to drop every copy, list its hash in an [[exclude]]"
        )


def _suspects(tables: Tables) -> Iterator[pa.RecordBatch]:
    """The gated rows that a benchmark or an exclusion might have caught, had they come so far."""
    lake, recipe, snapshot = tables.lake, tables.recipe, tables.snapshot
    benchmarks = [
        Matches(each.name, snapshot.benchmarks[each.name].table, _stricter(each.matching(recipe.contamination)))
        for each in recipe.benchmarks
    ]
    conditions = [ExcludeCondition(exclude=each.name, sql=each.where) for each in recipe.excludes if each.where]
    # A gated row has no attributes, so an exclusion that reads one cannot be evaluated.
    not_stored = {*(each.name.lower() for each in recipe.attributes), "edits"}
    withholds_all = any(names_in(each.sql) & not_stored for each in conditions)
    conditions = [] if withholds_all else conditions
    scans: list[Attribute] = [*benchmarks, *conditions]
    if not (recipe.excludes or recipe.benchmarks or snapshot.masks):
        return
    asked = [name for scan in conditions for name in scan.columns]
    columns = list(dict.fromkeys(["source", "ordinal", "gate", "hash", "text", *asked]))
    for part in tables.all_parts:
        for rows in read_part(lake, part, columns):
            gated = rows.filter(rows["gate"].is_valid())
            if withholds_all:
                yield gated.select(_IDENTITY.names)
                continue
            for chunk in chunks(gated.filter(gated["text"].is_valid())):
                yield from (each.select(_IDENTITY.names) for scan in scans for each in _caught_by(scan, lake, chunk))
            # A row that could not be read has no hash, and its preview is raw bytes, so it cannot be checked.
            raw = pc.and_(gated["hash"].is_null(), pc.not_equal(gated["text"], ""))
            yield gated.filter(raw).select(_IDENTITY.names)
            if "text" in asked:  # the condition may be true of the part that the stage does not have
                is_truncated = pc.greater_equal(pc.utf8_length(gated["text"]), PREVIEW_CHARS)
                yield gated.filter(is_truncated).select(_IDENTITY.names)


def _stricter(settings: Contamination) -> Contamination:
    """A preview may stop a few words into an item, so far shorter matches count than for contamination."""
    return Contamination(ngram=min(settings.ngram, 5), min_words=min(settings.min_words, 4), template_items=2**62)


def _caught_by(scan: Attribute, lake: LakeFiles, chunk: Chunk) -> Iterator[pa.RecordBatch]:
    """The rows that the scan catches, or fails on."""
    try:
        yield scan.compute(lake, chunk)
    except RowsFailed:
        if half := len(chunk.rows) // 2:
            for rows in (chunk.rows[:half], chunk.rows[half:]):
                yield from _caught_by(scan, lake, Chunk(rows))
        else:
            yield chunk.rows
