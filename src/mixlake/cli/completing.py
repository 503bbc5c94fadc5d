"""What the shell offers as the value of an option."""

from contextlib import suppress

import click

from mixlake.errors import MixlakeError
from mixlake.runtime.folders import lake_folder


def formats(_context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    from mixlake.export.options import FORMATS

    return [name for name in FORMATS if name.startswith(typed)]


def sources(context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    """The next name in a list with commas."""
    from mixlake.catalog.model import Catalog
    from mixlake.catalog.recipes import current_recipe
    from mixlake.catalog.store import load_catalog
    from mixlake.recipe.model import Recipe

    named, lake = context.params.get("recipe"), lake_folder(context.params.get("lake"))
    *chosen, last = typed.split(",")
    with suppress(MixlakeError, OSError):
        recipe = Recipe.load(named) if named else current_recipe(lake, load_catalog(lake) or Catalog())
        names = (source.name for source in recipe.sources if source.name not in chosen)
        return [",".join([*chosen, name]) for name in names if name.startswith(last)]
    return []
