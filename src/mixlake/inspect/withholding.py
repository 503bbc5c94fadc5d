"""Find the dropped rows whose preview a publication and a report must leave out."""

from collections.abc import Iterator
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.attributes.matches import Matches
from mixlake.attributes.protocol import Attribute, Chunk, RowsFailed, chunks
from mixlake.attributes.sql import FilterCondition
from mixlake.catalog.parts import read_part
from mixlake.catalog.schemas import IDENTITIES
from mixlake.catalog.snapshots import Tables
from mixlake.erasure.losses import covered_rows
from mixlake.extensions.sql import names_in
from mixlake.inputs.rows import PREVIEW_CHARS
from mixlake.inspect.excerpts import Excerpt
from mixlake.inspect.fates import Fate
from mixlake.recipe.model import Contamination, Source
from mixlake.storage.lake_files import LakeFiles
from mixlake.workers.database import Connection, run


def training_sources(db: Connection, tables: Tables) -> list[str]:
    """The sources that have tokens in the train split; without a plan, all. `db` must have the views."""
    idle = {source for (source,) in db.execute("SELECT source FROM mix WHERE train_tokens = 0").fetchall()}
    return [source for source in tables.parts if source not in idle]


def find_withheld(db: Connection, tables: Tables) -> None:
    """Make the table `withheld`. `db` must have the views."""
    suspects = [rows.select(IDENTITIES.names) for source in tables.recipe.sources for rows in _suspects(tables, source)]
    suspects += [rows for table in covered_rows(tables) for rows in table.to_batches()]
    db.from_arrow(pa.Table.from_batches(suspects, IDENTITIES)).create("suspect")
    run(db, "publish/withheld")


def _suspects(tables: Tables, source: Source) -> Iterator[pa.RecordBatch]:
    """The gated rows that `where`, a filter, an exclusion or a benchmark might have removed, had they come so far."""
    lake, recipe, snapshot = tables.lake, tables.recipe, tables.snapshot
    benchmarks = [
        Matches(each.name, snapshot.benchmarks[each.name].table, _stricter(each.matching(recipe.contamination)))
        for each in recipe.benchmarks
    ]
    keeps = [f"NOT ({each.where}\n)::BOOLEAN" for each in recipe.excludes if each.where]
    keeps += [each.keep for each in recipe.filters if each.sources is None or source.name in each.sources]
    if not (keeps or benchmarks or recipe.excludes or snapshot.masks or source.where):
        return
    # A gated row has no attributes, so a condition that reads one cannot be evaluated.
    withholds_all = any(names_in(sql) & {each.name.lower() for each in recipe.attributes} for sql in keeps)
    conditions = [] if withholds_all else [FilterCondition(filter="", sql=sql) for sql in keeps]
    asked = [name for scan in conditions for name in scan.columns]
    for part in tables.parts[source.name]:
        for rows in read_part(lake, part, list(dict.fromkeys(["source", "ordinal", "gate", "hash", "text", *asked]))):
            gated = rows.filter(rows["gate"].is_valid())
            if withholds_all:
                yield gated
                continue
            for chunk in chunks(gated):
                yield from (each for scan in (*benchmarks, *conditions) for each in _caught_by(scan, lake, chunk))
            # A row that could not be read has no hash, and its preview is raw bytes, so it cannot be checked.
            yield gated.filter(gated["hash"].is_null())
            if "text" in asked:  # the condition may be true of the part that the stage does not have
                yield gated.filter(pc.greater_equal(pc.utf8_length(gated["text"]), PREVIEW_CHARS))


def _stricter(settings: Contamination) -> Contamination:
    """A preview may stop a few words into an item, so far shorter matches count than for contamination."""
    ngram, min_words = min(settings.ngram, 5), min(settings.min_words, 4)
    overlap = settings.overlap and settings.overlap / 4
    return Contamination(ngram=ngram, min_words=min_words, template_items=2**62, overlap=overlap)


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


def without_text(fate: Fate) -> Fate:
    """The fate with no more than its identity, its reason with the name of the rule, and its sizes."""
    hidden: dict[str, Any] = dict.fromkeys(("key", "hash", "score", "duplicate_of"))
    hidden |= {"file": "", "attributes": {}, "contamination": [], "excerpt": Excerpt(text="", marks=[])}
    shown = {key: value for key, value in fate.items() if key != "chat"}
    return cast(Fate, shown | hidden | ({"detail": None} if fate["reason"] == "unreadable" else {}))
