"""Refuse verdicts that can hardly be what was meant: a source that is mostly lost, or scores that fit no row."""

from collections import Counter

from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.erasure.losses import erased_among, excluded_among, refuse_erased
from mixlake.erasure.matching import prints_of
from mixlake.errors import SourceError, StaleError, UsageError
from mixlake.inputs.find.naming import format_of
from mixlake.messages.quantities import counted
from mixlake.recipe.attributes import ByTable
from mixlake.recipe.model import Source
from mixlake.stage.tools import WEB_FORMATS
from mixlake.workers.database import Connection, run
from mixlake.workers.resources import Resources

_FEW_ROWS, _SMALL_SHARE = 10, 0.01  # the larger of the two is how many rows of a source may be unreadable


def refuse_doubtful(tables: Tables, resources: Resources) -> None:
    with open_views(tables, resources) as db:
        counts = {source: rest for source, *rest in run(db, "verdicts/readability").fetchall()}
        # A stage with no key is an earlier release's, which `plan` takes as it is.
        sources = (each for each in tables.recipe.sources if tables.snapshot.stages[each.name].key)
        if lines := [line for each in sources for line in _lost(db, each, *counts.get(each.name, (0, 0, 0)))]:
            raise SourceError(*lines)
        for exclude in (each for each in tables.recipe.excludes if each.domains):
            if run(db, "verdicts/has_urls", sources=exclude.sources).fetchall() == [(False,)]:
                raise UsageError(
                    f"{exclude.label} lists domains, but none of the rows that it applies to has a URL",
                    'name the column that has them in the source, as in url = "link", or remove the [[exclude]]',
                )
        for entry in (each for each in tables.recipe.attributes if isinstance(each, ByTable)):
            if run(db.execute(_values(entry)), "verdicts/has_values", sources=entry.sources).fetchall() == [(False,)]:
                raise UsageError(
                    f"{entry.title}: its table has a value for none of the rows that were read",
                    f'it is joined with on = "{entry.on}": compare that with `SELECT {entry.on} FROM documents`',
                    "a source's key names the column that the table is joined on",
                )


def _values(entry: ByTable) -> str:
    return f'CREATE OR REPLACE VIEW valued AS FROM internal."attribute {entry.name}"'


def _lost(db: Connection, source: Source, rows: int, with_text: int, unreadable: int) -> list[str]:
    """The lines of the error for a source that has lost all its rows or too many. A crawl always has broken pages."""
    is_salvaged = source.damaged_files == "salvage" and unreadable
    most = max(_FEW_ROWS, _SMALL_SHARE * rows)
    if is_salvaged or (with_text and unreadable <= most):
        return []
    causes: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for file, gate, kind, detail, row, count in run(db, "verdicts/causes", source=source.name).fetchall():
        if not with_text or (gate == "unreadable" and (source.format or format_of(file)) not in WEB_FORMATS):
            causes[gate, kind] += count
            examples.setdefault((gate, kind), f"{gate} ({detail}), first in row {row:,} of {file}")
    commonest = [f"the commonest cause is {examples[cause]}" for cause, _ in causes.most_common(1)]
    if not with_text:
        what = f"none of its {counted(rows, 'row')} has any text" if rows else "its files have no row"
        return [f"{source.label}: {what}", *commonest, "correct path or text, or leave it out with enabled = false"]
    if causes.total() <= most:
        return []
    return [
        f"{source.label}: {causes.total():,} of its {rows:,} rows cannot be read",
        *commonest,
        'mend the files, correct encoding or format, or do without those rows with damaged_files = "salvage"',
    ]


def refuse_kept_erased(tables: Tables, resources: Resources) -> None:
    if any(part.erased for part in tables.all_parts) and (found := erased_among(tables, resources, None)):
        raise StaleError(
            f"{tables.label} would keep {found.documents} that {found.lists} has had erased",
            "give this recipe that [[exclude]] too, with the entries that it had",
            "or take them off the list in every mix, and bring the rows back with `mixlake build --restore`",
        )


def refuse_listed_validation(tables: Tables, resources: Resources) -> None:
    """The validation split of `val_from` comes as it is, so it must hold nothing that this mix excludes."""
    if not tables.snapshot.val_from:
        return
    refuse_erased(tables.of(tables.snapshot.val_from), resources, ["val"])
    for exclude in (each for each in tables.recipe.excludes if not each.where):
        if count := excluded_among(
            tables, exclude, prints_of(tables.lake, tables.snapshot.exclusions[exclude.name]), resources
        ):
            raise StaleError(
                f"the validation split of mix.val_from holds {counted(count, 'document')} "
                f'that the list "{exclude.name}" excludes',
                "build that mix with this [[exclude]] too, and name its new snapshot in val_from",
            )
