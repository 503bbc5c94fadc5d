"""Write `recipe.toml` into a lake, without overwriting a recipe of the user's."""

from pathlib import Path

from msgspec.structs import replace

from mixlake.catalog.codec import load_catalog
from mixlake.catalog.model import MixRecord
from mixlake.catalog.recipes import DEFAULT_RECIPE, record_of
from mixlake.catalog.transaction import transaction
from mixlake.errors import StaleError
from mixlake.recipe.model import Recipe
from mixlake.recipe.overrides import Overrides
from mixlake.starter import demo
from mixlake.storage.files import write_bytes
from mixlake.storage.folders import DEFAULT_MIX
from mixlake.storage.lake_files import LakeFiles


def refuse_own_recipe(lake: LakeFiles, way_out: str) -> None:
    """Raise StaleError if the lake has a recipe of the user's. Only the demo's, unedited, may be replaced unasked."""
    path, catalog = Path(lake.name, DEFAULT_RECIPE), load_catalog(lake)
    if path.exists() and path.read_bytes() != demo.RECIPE.encode():
        raise StaleError(f"{path} exists already", way_out)
    record = catalog.mixes[DEFAULT_MIX].recipe if catalog and DEFAULT_MIX in catalog.mixes else None
    if record and (not path.exists() or (record.folders[:1], record.file_name) != ((".",), DEFAULT_RECIPE)):
        raise StaleError(f"{lake} is in use with another recipe", way_out)


def install_recipe(lake: LakeFiles, text: str) -> Path:
    """Write `recipe.toml`, and have `build` use it rather than the recipe last used."""
    path = Path(lake.name, DEFAULT_RECIPE)
    with transaction(lake) as change:
        write_bytes(path, text.encode())
        if change.catalog.mixes:
            new = record_of(Recipe.load(path), Overrides(), None, lake.folder)
            mix = change.catalog.mixes.get(DEFAULT_MIX) or MixRecord(recipe=new)
            record = replace(mix.recipe, name=DEFAULT_MIX, file_name=new.file_name, folders=new.folders)
            change.update(mixes=change.catalog.mixes | {DEFAULT_MIX: replace(mix, recipe=record)}, last_mix=DEFAULT_MIX)
            change.commit()
    return path
