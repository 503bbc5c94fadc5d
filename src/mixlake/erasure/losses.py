"""The checks for a snapshot that holds rows which have since been erased, or which a list now excludes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog.schemas import EXTRA_COLUMNS, IDENTITIES, LISTED, stage_schema
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.erasure.matching import Listed, Twins, found_in, judged_spans, prints_of, twins_of
from mixlake.erasure.prints import COLUMNS, Finder, scoped_prints
from mixlake.erasure.tombstones import read_tombstones
from mixlake.errors import StaleError
from mixlake.messages.quantities import counted
from mixlake.recipe.model import Exclude
from mixlake.workers.database import run
from mixlake.workers.resources import Resources

_ROWS_TRACED = 1000  # of a snapshot's erased documents, for the names of the lists


class Loss(NamedTuple):
    """Phrases for a message about the erased documents of a snapshot."""

    documents: str  # as in "3 documents (such as web:17)"
    lists: str  # as in 'the list "takedowns"'


def erased_among(tables: Tables, resources: Resources, splits: list[str] | None) -> Loss | None:
    """Describe the erased ones among the snapshot's kept documents, or among those in `splits`, if there are any."""
    if (record := tables.catalog.tombstones) is None:
        return None
    with open_views(tables, resources) as db:
        count = run(db, "erasure/lost", splits=splits).fetchall()[0][0]
        if not count:
            return None
        query = f"SELECT {', '.join(COLUMNS)} FROM internal.stage_files SEMI JOIN lost USING (source, ordinal)"
        rows = db.sql(f"{query} ORDER BY source, ordinal LIMIT {_ROWS_TRACED}").to_arrow_table()
    rows = rows.cast(pa.schema([stage_schema(extra_columns=EXTRA_COLUMNS).field(name) for name in COLUMNS]))
    table, names = read_tombstones(tables.lake, record), set()
    with TemporaryDirectory(prefix="mixlake-") as scratch:
        finder = Finder.of(table, Path(scratch), has_domains=True)
        for source in rows["source"].unique():
            marks = finder.covering(rows.filter(pc.equal(rows["source"], source)).combine_chunks().to_batches()[0])
            names.update(table["list"].take(marks[marks >= 0]).to_pylist())
    names = names or {each.name for each in tables.recipe.excludes if each.erase}
    lists = " and ".join(f'"{name}"' for name in sorted(names))
    documents = f"{counted(count, 'document')} (such as {rows['source'][0]}:{rows['ordinal'][0]})"
    return Loss(documents, f"the list {lists}" if lists else "a list")


def refuse_erased(tables: Tables, resources: Resources, splits: list[str] | None) -> None:
    """Raise StaleError if the snapshot lacks some of its text: it can be queried, but not exported or published."""
    if found := erased_among(tables, resources, splits):
        raise StaleError(
            f"{tables.label} holds {found.documents} that {found.lists} has had erased",
            "build the mix with that [[exclude]] in its recipe, and use the new snapshot",
        )


def _covered(sides: Sequence[Tables], exclude: Exclude, prints: pa.Table) -> list[pa.Table]:
    """For each snapshot, the identities of the rows that a list names there, or that are twins of any such row."""
    with TemporaryDirectory(prefix="mixlake-") as scratch:

        def search(attribute: Listed | Twins, side: Tables) -> Iterator[pa.Table]:
            spans = (span for source, span in judged_spans(side) if attribute.applies_to(source, span[0]))
            return (found_in(side.lake, attribute, span) for span in spans)

        entries, _ = scoped_prints(prints, exclude.sources)
        settings: dict[str, Any] = {"takes_twins": exclude.takes_twins, "has_domains": bool(exclude.domains)}
        listed = Listed(list_name=exclude.name, digest="", load=lambda: entries, **settings).ready(Path(scratch))
        named = [pa.concat_tables([LISTED.empty_table(), *search(listed, side)]) for side in sides]
        twins = twins_of(exclude, pa.concat_tables(named), LISTED.empty_table())
        twins = twins and twins.ready(Path(scratch))
        found = [[own, *(search(twins, side) if twins else ())] for side, own in zip(sides, named, strict=True)]
    return [pa.concat_tables(each.select(IDENTITIES.names) for each in own) for own in found]


def covered_rows(tables: Tables) -> Iterator[pa.Table]:
    """The identities of the rows that the snapshot's own lists cover, even where a gate has dropped them first."""
    for exclude in (each for each in tables.recipe.excludes if each.name in tables.snapshot.exclusions):
        yield from _covered([tables], exclude, prints_of(tables.lake, tables.snapshot.exclusions[exclude.name]))


def excluded_among(tables: Tables, exclude: Exclude, prints: pa.Table, resources: Resources) -> int:
    """How many documents of an export of the snapshot a list covers. `prints` are those of its entries."""
    count = 0
    for (side, splits), rows in zip(
        tables.sides, _covered([side for side, _ in tables.sides], exclude, prints), strict=True
    ):
        if len(rows):
            with open_views(side, resources) as db:
                db.register("excluded", rows)
                count += run(db, "erasure/planned", splits=splits).fetchall()[0][0]
    return count
