"""The lists that a lake erases by, and the snapshots that have lost a row to one."""

from mixlake.catalog import schemas
from mixlake.catalog.model import Catalog, Erasure, SnapshotRecord
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views, view_over
from mixlake.database import run
from mixlake.errors import StaleError
from mixlake.quantities import counted
from mixlake.recipe.model import Recipe
from mixlake.workers.resources import Resources


def erasures_after(catalog: Catalog, mix: str, recipe: Recipe, draft: SnapshotRecord) -> tuple[Erasure, ...]:
    """Those in force once `mix` has this recipe. Where another mix has the same list, this run speaks for both."""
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


def erased_among(tables: Tables, resources: Resources, planned: bool) -> tuple[str, str] | None:
    """How many of the kept or the `planned` documents are erased, and by which lists, in words. None if none is."""
    if tables.catalog.erased is None:
        return None
    with open_views(tables, resources) as db:
        db.execute(view_over("erased", tables.lake, [tables.catalog.erased], schemas.ERASED))
        count, example, lists = run(db, "erase/lost", planned=planned).fetchall()[0]
    names = " and ".join(f'"{name}"' for name in lists or ())
    return (
        (f"{counted(count, 'document')} (such as {example})", f"the list {names}" if names else "a list")
        if count
        else None
    )


def refuse_erased(tables: Tables, resources: Resources, planned: bool = True) -> None:
    """A snapshot that lacks some of its text can be queried, but neither exported nor published."""
    if found := erased_among(tables, resources, planned):
        raise StaleError(
            f"{tables.label} holds {found[0]} that {found[1]} has had erased",
            "add that [[exclude]] to its recipe and build it again; or take the entry off the list, and build",
        )
