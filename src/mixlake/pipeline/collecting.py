"""`gc`: forget what the recipe no longer uses."""

from mixlake.catalog.store import Writer
from mixlake.recipe.model import Recipe
from mixlake.verdicts.judge import adopt
from mixlake.verdicts.scans import scans_for


def collect_garbage(writer: Writer, recipe: Recipe) -> tuple[list[str], int]:
    """Drop the stage of sources that are not in the recipe, and unused lists and scans. Gives their names and bytes."""
    catalog = writer.catalog
    before = {stored.path: stored.size for stored in catalog.stored()}
    catalog.pending = []
    names = {source.name for source in recipe.sources}
    gone = [name for name in catalog.stage if name not in names]
    catalog.stage = {name: stage for name, stage in catalog.stage.items() if name in names}
    if any(each.source not in names for each in catalog.verdicts):
        adopt(catalog, [])
    catalog.benchmarks = {
        each.name: catalog.benchmarks[each.name] for each in recipe.benchmarks if each.name in catalog.benchmarks
    }
    catalog.exclusions = {
        each.name: catalog.exclusions[each.name] for each in recipe.excludes if each.name in catalog.exclusions
    }
    if len(catalog.benchmarks) == len(recipe.benchmarks):
        used = {scan.key for scan in scans_for(recipe, catalog)}
        for part in (part for stage in catalog.stage.values() for part in stage.parts):
            part.scans = {key: stored for key, stored in part.scans.items() if key in used}
    writer.commit()
    after = {stored.path for stored in catalog.stored()}
    return gone, sum(size for path, size in before.items() if path not in after)
