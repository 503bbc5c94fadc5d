"""What each list of a snapshot has caught, and which of its entries matched nothing."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from mixlake.catalog import schemas
from mixlake.catalog.parts import read_table
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import view_over
from mixlake.erasure.matching import Listed, prints_of
from mixlake.erasure.prints import scoped_prints
from mixlake.recipe.model import Exclude
from mixlake.storage.lake_files import Stored
from mixlake.workers.database import Connection, run

_ENTRIES_GIVEN = 1000


class ListOutcome(TypedDict):
    """What one `[[exclude]]` with a list has done."""

    name: str
    erases: bool
    entries: int
    listed: int  # the rows that were read and that an entry names, whatever their reason
    twins: int  # the other rows that it excludes
    unmatched: int  # the entries that name no row that was read
    unmatched_entries: list[str]  # the first thousand of them


def listed_files(tables: Tables, exclude: Exclude) -> list[Stored] | None:
    """The tables of the rows that a list names. None if the snapshot was not made from them."""
    copy = tables.snapshot.exclusions.get(exclude.name)
    if not copy or (key := Listed.of(tables.lake, exclude, copy).key) not in tables.snapshot.attributes:
        return None
    return list(filter(None, tables.attribute_files(key, tables.all_parts)))


def list_outcomes(db: Connection, tables: Tables) -> Iterator[ListOutcome]:
    """`db` must have the snapshot's views."""
    lake = tables.lake
    for exclude in tables.recipe.excludes:
        if (files := listed_files(tables, exclude)) is None:
            continue
        lake.require_intact(*files)
        copy = tables.snapshot.exclusions[exclude.name]
        db.execute(view_over("listed", lake, files, schemas.LISTED))
        listed, twins = run(db, "erasure/outcome", list=exclude.name).fetchall()[0]
        matched = db.sql("SELECT DISTINCT entry FROM named").to_arrow_table()["entry"].to_numpy()
        prints, entries = scoped_prints(prints_of(lake, copy), exclude.sources)
        is_matched = np.zeros(copy.entries, bool)
        is_matched[entries[np.isin(prints, matched)]] = True
        unmatched = np.flatnonzero(~is_matched)
        shown = read_table(lake, copy.table).take(unmatched[:_ENTRIES_GIVEN]).to_pylist() if len(unmatched) else []
        yield ListOutcome(
            name=exclude.name,
            erases=exclude.erase,
            entries=copy.entries,
            listed=listed,
            twins=twins,
            unmatched=len(unmatched),
            unmatched_entries=[each.get("domain") or each["key"] or str(each["hash"]) for each in shown],
        )
