"""Put a recipe into a lake as its default, without costing anyone theirs."""

from pathlib import Path

from mixlake.catalog.recipes import DEFAULT_RECIPE, record_of
from mixlake.catalog.store import load_catalog, writing
from mixlake.errors import StaleError
from mixlake.recipe.edits import Edits
from mixlake.recipe.model import Recipe
from mixlake.runtime.files import write_bytes
from mixlake.starter import demo


def refuse_own_recipe(lake: Path, way_out: str) -> None:
    """Only the demo's recipe, unedited, may be replaced unasked."""
    path, catalog = lake / DEFAULT_RECIPE, load_catalog(lake)
    if path.exists() and path.read_bytes() != demo.RECIPE.encode():
        raise StaleError(f"{path} exists already", way_out)
    record = catalog.recipe if catalog else None
    if record and (not path.exists() or (record.folders[:1], record.file_name) != (["."], DEFAULT_RECIPE)):
        raise StaleError(f"{lake} is in use with another recipe", way_out)


def install_recipe(lake: Path, text: str) -> Path:
    path = lake / DEFAULT_RECIPE
    with writing(lake) as writer:
        write_bytes(path, text.encode())
        if writer.catalog.recipe:  # otherwise `build` would go on with the one last used
            writer.catalog.recipe = record_of(Recipe.load(path), Edits(), writer.lake)
            writer.commit()
    return path
