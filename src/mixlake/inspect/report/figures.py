"""Gather what the report and the explorer draw. Only the samples' text is read."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow.parquet as pq

from mixlake.attributes.matches import load_patterns
from mixlake.attributes.patterns import count_items
from mixlake.catalog.model import ListCopy
from mixlake.catalog.parts import read_table
from mixlake.catalog.schemas import IDENTITIES
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views, view_over
from mixlake.inspect.distributions import Distribution, distribution, fields_of, nearest
from mixlake.inspect.fates import Fate, fates_of
from mixlake.inspect.summary import SourceFacts, summarise
from mixlake.inspect.withholding import find_withheld, training_sources, without_text
from mixlake.messages.progress import Event, Progress
from mixlake.storage.folders import DEFAULT_MIX
from mixlake.workers.database import Connection, records, run, script
from mixlake.workers.resources import Resources

Rows = list[Any]

BINS_PER_DECADE = 6
DOMAIN = r"^https?://(?:[^/?#]*@)?(?:www\.)?([^/:?#]+)"  # finds the web site in a URL that is in lower case
_STRETCHES = 100
_NGRAMS = 10
_DOMAINS = 15
_SAMPLES = 3


@dataclass(frozen=True)
class Figures:
    """A snapshot's counts."""

    name: str
    snapshot: str
    tokenizer: str | None
    plan: str | None
    warnings: list[str]
    sources: list[SourceFacts]
    funnel: Rows
    mix: Rows
    shards: Rows
    lengths: Rows
    overlap: Rows
    benchmarks: Rows
    ngrams: Rows
    filters: Rows
    pools: Rows  # empty where the sources are the pools, in one phase
    edits: Rows
    rules: Rows
    domains: Rows


@dataclass(frozen=True)
class Samples:
    """The documents that the report quotes."""

    fates: list[Fate]  # a few for each reason
    # Each field's spread, and for each of its thresholds the documents on either side.
    attributes: list[tuple[Distribution, list[list[list[tuple[float, Fate]]]]]]


def gather(tables: Tables, resources: Resources) -> Figures:
    events: list[Event] = []
    snapshot, lake_name = tables.snapshot, tables.lake.folder.resolve().name
    summary = summarise(tables, [], resources, Progress(events.append), with_entries=False)
    with open_views(tables, resources) as db:
        db.execute(view_over("withheld", tables.lake, (), IDENTITIES))
        return Figures(
            name=lake_name if tables.mix == DEFAULT_MIX else f"{tables.mix or tables.label} in {lake_name}",
            snapshot=snapshot.id,
            tokenizer=snapshot.tokenizer.id if snapshot.tokenizer else None,
            plan=snapshot.plan.digest if snapshot.plan else None,
            warnings=[event.text for event in events if event.kind == "warning"],
            sources=summary["sources"],
            funnel=summary["funnel"],
            mix=summary["mix"],
            shards=records(run(db, "report/shards", most=_STRETCHES)),
            lengths=records(run(db, "report/lengths", bins=BINS_PER_DECADE)),
            overlap=records(db.execute("FROM overlap WHERE reason <> 'excluded'")),
            benchmarks=_benchmarks(tables, db),
            ngrams=records(run(db, "report/ngrams", most=_NGRAMS)),
            filters=summary["filters"],
            pools=summary["pools"] if tables.recipe.pools or tables.recipe.phases else [],
            edits=summary["edits"],
            rules=records(run(db, "report/rules")),
            domains=records(run(db, "report/domains", most=_DOMAINS, pattern=DOMAIN)),
        )


def gather_report(tables: Tables, resources: Resources) -> tuple[Figures, Samples]:
    """A report is passed around, so it withholds what a publication with previews does."""
    figures = gather(tables, resources)
    with open_views(tables, resources) as db:
        find_withheld(db, tables)
        sources = training_sources(db, tables)
        run(db, "report/withheld", sources=sources)

        def shown(fate: Fate) -> Fate:
            identity = [fate["source"], fate["ordinal"]]
            is_withheld = db.execute("FROM withheld WHERE source = ? AND ordinal = ?", identity).fetchone()
            twin = fate["duplicate_of"]
            return without_text(fate) if is_withheld or (twin and twin["source"] not in sources) else fate

        attributes = []
        for field in fields_of(tables):
            db.execute(f"CREATE OR REPLACE VIEW every_value AS {field.query()}")
            is_text = db.table("every_value").select("value").types == ["VARCHAR"]
            db.execute(
                script("report/shown_texts") if is_text else "CREATE OR REPLACE VIEW measured AS FROM every_value"
            )
            spread = distribution(db, field, tables.recipe.filters)
            around = (nearest(tables, db, each) for each in spread.thresholds)
            attributes.append(
                (spread, [[[(value, shown(fate)) for value, fate in side] for side in each] for each in around])
            )
        fates = fates_of(tables, db, run(db, "report/samples", most=_SAMPLES).fetchall())
        domains = records(run(db, "report/domains", most=_DOMAINS, pattern=DOMAIN))
        return replace(figures, ngrams=[], domains=domains), Samples(list(map(shown, fates)), attributes)


def _benchmarks(tables: Tables, db: Connection) -> Rows:
    found = {row["benchmark"]: row for row in records(run(db, "report/benchmarks"))}
    return [
        found.get(name, {"benchmark": name, "documents": 0, "items": 0}) | _item_counts(tables, copy)
        for name, copy in tables.snapshot.benchmarks.items()
    ]


def _item_counts(tables: Tables, copy: ListCopy) -> dict[str, int]:
    """They are counted from the tables, since the catalogs of earlier formats do not have them."""
    lake = tables.lake
    if copy.protection:
        items = pq.ParquetFile(lake.local(copy.table)).read(["item"])[0].to_numpy()
        counts = count_items(items, read_table(lake, copy.protection.table)["protected"].to_numpy())
    else:
        counts = load_patterns(lake, copy.table, tables.recipe.contamination).item_counts()
    return {"entries": counts["items"], "unprotected": counts["unprotected"]}
