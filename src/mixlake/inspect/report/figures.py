"""Gather what the report shows. Only the samples' text is read, so its size hardly depends on the lake's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixlake.catalog.model import Catalog
from mixlake.catalog.recipes import recipe_in_force
from mixlake.catalog.store import reading
from mixlake.catalog.views import open_views
from mixlake.inspect.fates import Fate, fates_of
from mixlake.inspect.summary import summarise
from mixlake.plan.staleness import changed_sources, staleness
from mixlake.recipe.model import Recipe
from mixlake.runtime.database import Connection, records, run
from mixlake.runtime.progress import Event, Progress
from mixlake.runtime.resources import Resources
from mixlake.verdicts.scans import load_patterns

Rows = list[dict[str, Any]]

BINS_PER_DECADE = 6
_STRETCHES = 100
_NGRAMS = 10
_SAMPLES = 3


@dataclass(frozen=True)
class Figures:
    name: str
    tokenizer: str | None
    plan: str | None
    stale: list[str]
    warnings: list[str]
    sources: Rows
    funnel: Rows
    mix: Rows
    shards: Rows
    lengths: Rows
    overlap: Rows
    benchmarks: Rows
    ngrams: Rows
    samples: list[Fate]


def gather(lake: Path, resources: Resources, progress: Progress) -> Figures:
    events: list[Event] = []
    with reading(lake) as catalog, progress.step("report"):
        recipe = recipe_in_force(lake, catalog)
        stale = staleness(recipe, catalog) + changed_sources(recipe, catalog)
        summary = summarise(lake, catalog, recipe, stale, resources, Progress(events.append))
        with open_views(lake, catalog, resources) as db:
            return Figures(
                name=lake.resolve().name,
                tokenizer=catalog.tokenizer.id if catalog.tokenizer else None,
                plan=catalog.plan.digest if catalog.plan else None,
                stale=stale,
                warnings=[event.text for event in events if event.kind == "warning"],
                sources=summary["sources"],
                funnel=summary["funnel"],
                mix=summary["mix"],
                shards=records(run(db, "report/shards", most=_STRETCHES)),
                lengths=records(run(db, "report/lengths", bins=BINS_PER_DECADE)),
                overlap=records(db.execute("FROM overlap")),
                benchmarks=_benchmarks(lake, catalog, recipe, db),
                ngrams=records(run(db, "report/ngrams", most=_NGRAMS)),
                samples=fates_of(lake, catalog, db, run(db, "report/samples", most=_SAMPLES).fetchall()),
            )


def _benchmarks(lake: Path, catalog: Catalog, recipe: Recipe, db: Connection) -> Rows:
    found = {row["benchmark"]: row for row in records(run(db, "report/benchmarks"))}
    return [
        found.get(name, {"benchmark": name, "documents": 0, "items": 0})
        | {"entries": copy.entries, "unprotected": load_patterns(lake, copy.table, recipe.contamination).unprotected}
        for name, copy in catalog.benchmarks.items()
        if name in found or any(benchmark.name == name for benchmark in recipe.benchmarks)
    ]
