"""`mix.after`: the run that a mix goes on from, and what that has used."""

import os
from collections.abc import Iterator

from mixlake.catalog.model import Catalog, SnapshotRecord
from mixlake.catalog.recipes import is_pulled
from mixlake.catalog.snapshots import Tables, resolve
from mixlake.catalog.views import views_script
from mixlake.database import Connection, run
from mixlake.errors import StaleError, UsageError
from mixlake.recipe.model import Recipe
from mixlake.storage.lake_files import LakeFiles


def resolve_after(lake: LakeFiles, catalog: Catalog, recipe: Recipe, name: str) -> str | None:
    """The id of the snapshot that the recipe of the mix `name` goes on from."""
    if (ref := recipe.mix.after) is None:
        return None
    if ref.partition("~")[0] == name:
        raise UsageError(
            f'mix.after names the mix "{name}" itself, which would go on from itself at each plan',
            "give this recipe another name, or name the snapshot that was trained on by its id or its export's folder",
        )
    last = next(
        (each.after for each in catalog.snapshots_of(name) if each.recipe.content["mix"].get("after") == ref), None
    )
    if last and is_pulled(recipe):
        return last
    is_known = ref.partition("~")[0] in catalog.mixes or ref in catalog.snapshots
    folder = recipe.folder / os.path.expanduser(ref)
    try:
        earlier = resolve(lake, catalog, folder if not is_known and folder.is_dir() else ref)
    except (UsageError, StaleError) as error:
        way_out = (
            f'this mix last went on from {last}, which the lake keeps: set after = "{last}"'
            if last
            else ("build that run's recipe again in this lake, or pull the lake that has it")
        )
        raise UsageError(f"mix.after: {error.args[0]}", *error.args[1:], way_out) from None
    if earlier.snapshot.plan is None or earlier.snapshot.id not in catalog.snapshots:
        raise UsageError(f"mix.after: {earlier.label} has no plan, so nothing was trained on it", "build it first")
    return earlier.snapshot.id


def load_uses(db: Connection, tables: Tables) -> Iterator[str]:
    """Make `earlier_use`, with a row for each time that the runs before this one had a unit. Yields warnings."""
    db.execute("CREATE TABLE earlier_use (hash UBIGINT, piece INTEGER)")
    later: SnapshotRecord = tables.snapshot
    while later.after:
        earlier = resolve(tables.lake, tables.catalog, later.after)
        tables.lake.require_intact(earlier.plan.table, *(each.table for each in earlier.snapshot.verdicts))
        db.execute(f"ATTACH ':memory:' AS earlier; USE earlier; {views_script(earlier)}; USE memory")
        tokens = later.recipe.content["mix"].get("after_tokens")
        [(size,)] = run(db, "plan/uses", tokens=tokens).fetchall()
        db.execute("DETACH earlier")
        if later is tables.snapshot and (tokens or 0) > size:
            yield f"mix.after_tokens is {tokens:,}, but that run had {size:,} without separators, so all of it counts"
        later = earlier.snapshot
