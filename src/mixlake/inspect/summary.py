"""A lake's funnel and mix, and the losses in them that deserve a warning."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mixlake.catalog import tables
from mixlake.catalog.model import FILE_STRIDE, Catalog
from mixlake.catalog.views import open_views, view_over
from mixlake.recipe.model import Recipe
from mixlake.runtime.database import records, run
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted, show_count
from mixlake.runtime.resources import Resources
from mixlake.verdicts.scans import WhereScan

_CUT_WORTH_WARNING = 0.02
_UNUSED_WORTH_WARNING = 0.1


def summarise(
    lake: Path, catalog: Catalog, recipe: Recipe, stale: list[str], resources: Resources, progress: Progress
) -> dict[str, Any]:
    """What `--json` prints for `build`, `stage`, `plan` and `status`."""
    with open_views(lake, catalog, resources) as db:
        funnel, mix = records(db.execute("FROM funnel")), records(db.execute("FROM mix"))
        losses = {row.pop("source"): row for row in records(run(db, "losses"))}
        lists = [
            catalog.exclusions[each.name]
            for each in recipe.excludes
            if each.name in catalog.exclusions and not each.where
        ]
        if lists and catalog.verdicts:
            db.execute(view_over("entries", lake, [each.table for each in lists], tables.ENTRIES))
            for name, count in run(db, "verdicts/unmatched").fetchall():
                progress.warn(
                    f'exclude "{name}": {count:,} of its {catalog.exclusions[name].entries:,} entries match nothing'
                )
        last_files = {name: row.pop("last_ordinal") // FILE_STRIDE for name, row in losses.items()}
    sources = [
        {
            "source": name,
            "staged_rows": sum(part.rows for part in stage.parts),
            "staged_bytes": sum(part.size for part in stage.parts),
            "key_columns": sorted({column for part in stage.parts for column in part.key_columns}),
            **losses.get(name, {"cut_documents": 0, "cut_share": 0.0}),
        }
        for name, stage in catalog.stage.items()
    ]
    for text in _warnings(catalog, recipe, funnel, {each["source"]: each for each in sources}, last_files):
        progress.warn(text)
    if not stale and (unused := _left_by_weights(recipe, mix)):
        progress.warn(unused)
    return {"funnel": funnel, "mix": mix, "stale": stale, "sources": sources}


def _left_by_weights(recipe: Recipe, mix: list[dict[str, Any]]) -> str | None:
    """Without `mix.tokens`, the first source to run out sets the size of the mix, which may be far below the hoped."""
    used = [(source, row) for source, row in zip(recipe.sources, mix, strict=False) if source.weight]
    unused, kept = (sum(row[column] for _, row in used) for column in ("unused_tokens", "kept_tokens"))
    if recipe.mix.tokens or unused <= _UNUSED_WORTH_WARNING * kept:
        return None
    source, _ = max(used, key=lambda pair: pair[1]["epochs"] / pair[0].max_epochs)
    return (
        f"the mix ends where {source.label} runs out, which leaves {unused / kept:.0%} of the kept tokens unused; "
        f"raise its max_epochs (now {source.max_epochs:g}), lower its weight, or set mix.tokens if this size is meant"
    )


def _warnings(
    catalog: Catalog, recipe: Recipe, funnel: list[dict[str, Any]], sources: dict[Any, Any], last_files: dict[str, int]
) -> Iterator[str]:
    parts = [
        part for each in catalog.verdicts if each.source in catalog.stage for part in catalog.stage[each.source].parts
    ]
    for scan in (WhereScan(each.name, each.where) for each in recipe.excludes if each.where):
        if parts and all(scan.key in part.scans and not part.scans[scan.key] for part in parts):
            yield f'exclude "{scan.name}": its where matches nothing'
    by_name = {source.name: source for source in recipe.sources}
    for verdicts in (each for each in catalog.verdicts if each.source in by_name and each.source in sources):
        name, label = verdicts.source, by_name[verdicts.source].label
        stage, facts = catalog.stage[name], sources[name]
        counts = {row["reason"]: row["documents"] for row in funnel if row["source"] == name}
        read = sum(counts.values())
        if not counts.get("kept"):
            yield f"{label} keeps nothing of its {counted(read, 'row')}"
        if broken := counts.get("unreadable", 0) + counts.get("too_large", 0):
            yield f"{label}: {counted(broken, 'row')} could not be read; the `dropped` view has the file, row and cause"
        if counts.get("key_dup", 0) > read / 10:
            yield (
                f"{label}: {counts['key_dup'] / read:.0%} of its rows are dropped for their key "
                f"({', '.join(facts['key_columns'])}); if that does not identify a document, set key = false"
            )
        if facts["cut_share"] > _CUT_WORTH_WARNING:
            yield (
                f"{label}: max_chars and max_tokens cut {counted(facts['cut_documents'], 'document')}, "
                f"and {facts['cut_share']:.1%} of its text with them; raise them to keep more"
            )
        met = verdicts.budget is not None and verdicts.kept_tokens >= verdicts.budget
        if stage.cut_by_time and not met:
            yield f"{label} was cut short by --sec-per-source"
        elif verdicts.budget and not met and stage.exhausted:
            short = verdicts.budget - verdicts.kept_tokens
            yield f"{label} ran out {short:,} tokens short of its budget of {show_count(verdicts.budget)}"
        elif met and by_name[name].file_order == "path" and last_files[name] + 1 <= stage.file_count / 10:
            yield (
                f"{label}: its budget is met by the first {last_files[name] + 1:,} of its {stage.file_count:,} files; "
                'to draw from all over it, set file_order = "shuffled"'
            )
