"""`mix.after` and `mix.val_from`: the other snapshots that a mix builds on."""

import os
from collections.abc import Iterator

import pyarrow.parquet as pq

from mixlake.catalog.model import Catalog, TokenizerPin
from mixlake.catalog.reading import OF_ANOTHER_SNAPSHOT
from mixlake.catalog.snapshots import Tables, resolve
from mixlake.errors import DamageError, StaleError, UsageError
from mixlake.recipe.model import Recipe
from mixlake.storage.lake_files import LakeFiles


def referred_snapshot(key: str, lake: LakeFiles, catalog: Catalog, recipe: Recipe, name: str) -> str | None:
    """The id of the snapshot that `mix.<key>` stands for in the recipe of the mix `name`."""
    if (ref := getattr(recipe.mix, key)) is None:
        return None
    if ref.partition("~")[0] == name:
        raise UsageError(
            f'mix.{key} names the mix "{name}" itself, which would build on itself at each plan',
            "give this recipe another name, or name the snapshot that was trained on by its id or its export's folder",
        )
    own = (each for each in catalog.snapshots_of(name) if each.recipe.content["mix"].get(key) == ref)
    last = next((getattr(each, key) for each in own), None)
    if last and recipe.origin.is_pulled:
        return last
    is_known = ref.partition("~")[0] in catalog.mixes or ref in catalog.snapshots
    folder = recipe.folder / os.path.expanduser(ref)
    try:
        earlier = resolve(lake, catalog, folder if not is_known and folder.is_dir() else ref)
    except (UsageError, StaleError) as error:
        way_out = (
            f'this mix last built on {last}, which the lake keeps: set {key} = "{last}"'
            if last
            else "build that run's recipe again in this lake, or pull the lake that has it"
        )
        raise UsageError(f"mix.{key}: {error.args[0]}", *error.args[1:], way_out) from None
    if earlier.snapshot.plan is None or earlier.snapshot.id not in catalog.snapshots:
        raise UsageError(f"mix.{key}: {earlier.label} has no plan, so nothing was trained on it", "build it first")
    return (key == "val_from" and earlier.snapshot.val_from) or earlier.snapshot.id


def check_lender(tables: Tables, pin: TokenizerPin) -> None:
    """Refuse, before any work, a `val_from` whose validation split this mix cannot have."""
    if not tables.snapshot.val_from:
        return
    lender, ref = tables.of(tables.snapshot.val_from), tables.snapshot.recipe.content["mix"]["val_from"]
    if lender.tokenizer.sha256 != pin.sha256:
        raise UsageError(
            f"mix.val_from: {ref} has the tokenizer {lender.tokenizer.id}, and this mix has another, {pin.id}",
            "use the same tokenizer, or remove val_from",
        )
    require_whole(lender, "val_from")
    if not any(pq.read_table(lender.lake.local(lender.plan.mix))["val_tokens"].to_pylist()):
        raise UsageError(f"mix.val_from: {ref} has no validation split", "lower its val_stride, or remove val_from")


def require_whole(other: Tables, key: str) -> None:
    """A build makes only its own tables again, so the usual advice for a damaged one would not help."""
    needed = (*other.plan.files(), *(each.table for each in other.snapshot.verdicts), *other.all_parts)
    if damaged := next((each for each in needed if not other.lake.is_intact(each)), None):
        raise DamageError(
            f"mix.{key} leads to {other.label}, whose file {other.lake.local(damaged)} is damaged or missing",
            OF_ANOTHER_SNAPSHOT,
        )


def earlier_runs(tables: Tables) -> Iterator[tuple[Tables, int | None]]:
    """The runs that `after` leads to, the latest first, each with the tokens that it got through if not all."""
    later = tables
    while later.snapshot.after:
        tokens, later = later.snapshot.recipe.content["mix"].get("after_tokens"), tables.of(later.snapshot.after)
        require_whole(later, "after")
        yield later, tokens
