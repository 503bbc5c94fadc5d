"""What the shell offers as the value of an option."""

from contextlib import suppress

import click

from mixlake.errors import MixlakeError
from mixlake.storage.folders import is_lake, lake_folder


def formats(_context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    """The export formats that start with what has been typed."""
    from mixlake.export.options import FORMATS

    return [name for name in FORMATS if name.startswith(typed)]


def sources(context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    """The recipe's sources that could come next in a list with commas."""
    from mixlake import Lake, Recipe

    named, lake = context.params.get("recipe"), lake_folder(context.params.get("lake"))
    *chosen, last = typed.split(",")
    with suppress(MixlakeError, OSError):
        built = Lake(lake).mixes() if is_lake(lake) and not named else []
        file = named or next((each["recipe"] for each in built if each["last"]), None) or lake / "recipe.toml"
        names = (each["name"] for each in Recipe.load(file).to_dict()["source"] if each["name"] not in chosen)
        return [",".join([*chosen, name]) for name in names if name.startswith(last)]
    return []


def mixes(context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    """The names of the lake's snapshots, and the ids of those that have none."""
    from mixlake import Lake

    with suppress(MixlakeError, OSError):
        names = (each["name"] or each["snapshot"] for each in Lake(context.params.get("lake")).mixes())
        return [name for name in names if name.startswith(typed)]
    return []
