"""The exclusion lists that a lake erases by, and the check for snapshots that have lost a document to one."""

from typing import NamedTuple

from mixlake.catalog import schemas
from mixlake.catalog.model import Catalog, Erasure, SnapshotRecord
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views, view_over
from mixlake.database import run
from mixlake.errors import StaleError
from mixlake.quantities import counted
from mixlake.recipe.model import Recipe
from mixlake.workers.resources import Resources


class Erased(NamedTuple):
    """Phrases for a message about the erased documents of a snapshot."""

    documents: str  # as in "3 documents (such as web:17)"
    lists: str  # as in 'the list "takedowns"'


def erasures_after(catalog: Catalog, mix: str, recipe: Recipe, draft: SnapshotRecord) -> tuple[Erasure, ...]:
    """The erasures in force once `mix` has this recipe.

    Where another mix erases by the same list, its copy of the list is replaced by this run's newer one.
    """
    own = [
        Erasure(mix=mix, name=each.name, entries=draft.exclusions[each.name]) for each in recipe.excludes if each.erase
    ]
    others = []
    for old in (each for each in catalog.erasures if each.mix != mix):
        same = (
            each for each in own if each.name == old.name and old.entries.address.matches(each.entries.address, False)
        )
        others.append(Erasure(mix=old.mix, name=old.name, entries=next(same, old).entries))
    return tuple(sorted([*own, *others], key=lambda each: (each.mix, each.name)))


def erased_among(tables: Tables, resources: Resources, splits: list[str] | None) -> Erased | None:
    """Describe the erased ones among the snapshot's kept documents, or among those in `splits`, if there are any."""
    if tables.catalog.erased is None:
        return None
    with open_views(tables, resources) as db:
        db.execute(view_over("erased", tables.lake, [tables.catalog.erased], schemas.ERASED))
        count, example, lists = run(db, "erase/lost", splits=splits).fetchall()[0]
    if not count:
        return None
    names = " and ".join(f'"{name}"' for name in lists or ())
    return Erased(f"{counted(count, 'document')} (such as {example})", f"the list {names}" if names else "a list")


def refuse_erased(tables: Tables, resources: Resources, splits: list[str] | None) -> None:
    """Raise StaleError if the snapshot lacks some of its text: it can be queried, but not exported or published."""
    if found := erased_among(tables, resources, splits):
        raise StaleError(
            f"{tables.label} holds {found.documents} that {found.lists} has had erased",
            "build the mix with that [[exclude]] in its recipe, and use the new snapshot",
        )
