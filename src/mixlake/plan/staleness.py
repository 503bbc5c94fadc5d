"""What in a lake is behind its recipe."""

from mixlake.catalog.model import Catalog
from mixlake.catalog.recipes import recorded_edits
from mixlake.errors import SourceError
from mixlake.plan.planner import plan_identity
from mixlake.recipe.model import Recipe, Source, with_sources
from mixlake.runtime.progress import Progress
from mixlake.sources.locate import is_local
from mixlake.stage.state import address_digest, has_settings, list_source, unchanged_count
from mixlake.stage.tokenizer import pin_holds
from mixlake.verdicts.judge import identities
from mixlake.verdicts.lists import has_changed
from mixlake.verdicts.masks import masks_changed


def why_unstaged(source: Source, recipe: Recipe, catalog: Catalog) -> str | None:
    """Why `source` needs `stage`, as far as can be told before its verdicts and without opening it."""
    stage, pin = catalog.stage.get(source.name), catalog.tokenizer
    if stage is None or pin is None:
        return f"{source.label} is not staged"
    if not pin_holds(recipe, catalog):
        return "the tokenizer has changed"
    if not has_settings(stage, source, pin) or stage.address != address_digest(source):
        return f"{source.label} was staged with other settings"
    return why_short(source, catalog, stage.tokens)


def why_short(source: Source, catalog: Catalog, tokens: int) -> str | None:
    stage = catalog.stage[source.name]
    if stage.exhausted or stage.cut_by_time or (source.tokens and tokens >= source.tokens):
        return None
    return f"{source.label} is " + ("short of its budget" if source.tokens else "only partly staged")


def _sources_in_use(recipe: Recipe, catalog: Catalog) -> tuple[Source, ...]:
    """All of them, or under `--budget-tokens` the leading ones that the verdicts show to be enough."""
    edits = recorded_edits(catalog)
    for count in edits.source_counts(len(catalog.verdicts)):
        if edits.has_enough(each.kept_tokens for each in catalog.verdicts[:count]):
            return recipe.sources[:count]
    return recipe.sources


def staleness(recipe: Recipe, catalog: Catalog) -> list[str]:
    """Why the plan is out of date; empty if it is not. No source is opened."""
    sources = _sources_in_use(recipe, catalog)
    reasons = [why for source in sources if (why := why_unstaged(source, recipe, catalog))]
    lists = [(each, catalog.benchmarks) for each in recipe.benchmarks]
    for entry, copies in (*lists, *((each, catalog.exclusions) for each in recipe.excludes if not each.where)):
        if has_changed(entry, copies.get(entry.name), recipe):
            reasons.append(f"{entry.label} is new or has changed")
    if masks_changed(catalog):
        reasons.append(f"the masks in {catalog.exclude_dir} are new or have changed")
    if reasons:
        return list(dict.fromkeys(reasons))
    wanted = identities(with_sources(recipe, sources), catalog)
    if list(wanted) != [each.identity for each in catalog.verdicts]:
        return ["the recipe or the stage has changed since the verdicts"]
    judged = zip(sources, catalog.verdicts, strict=True)
    if short := [why for source, each in judged if (why := why_short(source, catalog, each.kept_tokens))]:
        return short
    if catalog.plan is None:
        return ["there is no plan yet"]
    return [] if catalog.plan.identity == plan_identity(recipe, catalog) else ["the mix has changed since the plan"]


def changed_sources(recipe: Recipe, catalog: Catalog) -> list[str]:
    """The local sources whose files are no longer those that were staged."""
    reasons = []
    for source in recipe.sources:
        stage = catalog.stage.get(source.name)
        if stage and is_local(source):
            try:
                files = list_source(source, recipe, None, Progress.silent()).files
                grown = stage.exhausted and len(files) > stage.file_count
                if grown or unchanged_count(stage.files, files) < len(stage.files):
                    reasons.append(f"the files of {source.label} have changed")
            except SourceError:
                continue  # the lake stands without its sources
    return reasons
