"""`plan`: verdicts and the plan from what is staged. No source is opened."""

from mixlake.catalog.model import SourceVerdicts
from mixlake.catalog.recipes import record_of
from mixlake.catalog.store import Writer, is_intact
from mixlake.errors import StaleError
from mixlake.plan.planner import make_plan
from mixlake.plan.staleness import why_short, why_unstaged
from mixlake.recipe.edits import Edits
from mixlake.recipe.model import Recipe, Source, with_sources
from mixlake.runtime.progress import Progress
from mixlake.runtime.workers import Workers
from mixlake.verdicts.judge import adopt, judge
from mixlake.verdicts.lists import copy_lists


def plan_recipe(writer: Writer, written: Recipe, edits: Edits, workers: Workers, progress: Progress) -> None:
    catalog, recipe = writer.catalog, edits.applied_to(written)
    judged: list[SourceVerdicts] = []
    for count in edits.source_counts(len(recipe.sources)):
        sources = recipe.sources[:count]
        _require_staged([why_unstaged(source, recipe, catalog) or _why_damaged(source, writer) for source in sources])
        copy_lists(writer, recipe, workers.resources.memory, False, progress, offline=True)
        judged = judge(writer, with_sources(recipe, sources), workers, progress)
        _require_staged(
            [why_short(source, catalog, each.kept_tokens) for source, each in zip(sources, judged, strict=True)]
        )
        if edits.has_enough(each.kept_tokens for each in judged):
            break
    catalog.recipe = record_of(written, edits, writer.lake)
    adopt(catalog, judged)
    writer.commit()
    make_plan(writer, recipe, workers.resources, progress)


def _why_damaged(source: Source, writer: Writer) -> str | None:
    parts = writer.catalog.stage[source.name].parts
    return next((f"{part.path} is damaged or missing" for part in parts if not is_intact(writer.lake, part)), None)


def _require_staged(reasons: list[str | None]) -> None:
    if any(reasons):
        raise StaleError(*dict.fromkeys(filter(None, reasons)), "run `mixlake stage` first, or `mixlake build`")
