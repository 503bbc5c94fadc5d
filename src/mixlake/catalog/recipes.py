"""The recipe that a lake was last used with."""

import json
import os
from pathlib import Path

from mixlake.catalog.model import Catalog, RecipeRecord
from mixlake.errors import UsageError
from mixlake.recipe.edits import Edits
from mixlake.recipe.fields import parse, table_of
from mixlake.recipe.model import Recipe

DEFAULT_RECIPE = "recipe.toml"


def record_of(recipe: Recipe, edits: Edits, lake: Path) -> RecipeRecord:
    content, edited = json.loads(json.dumps([recipe.to_dict(), table_of(edits)]))
    folders = [os.path.relpath(recipe.folder, lake), str(recipe.folder)]
    file_name = recipe.file.name if recipe.file else None
    return RecipeRecord(content=content, edits=edited, file_name=file_name, folders=folders)


def recorded_edits(catalog: Catalog) -> Edits:
    return parse(Edits, catalog.recipe.edits if catalog.recipe else {}, "the recorded edits")


def recipe_in_force(lake: Path, catalog: Catalog) -> Recipe:
    """The current recipe with the recorded edits."""
    return recorded_edits(catalog).applied_to(current_recipe(lake, catalog))


def current_recipe(lake: Path, catalog: Catalog) -> Recipe:
    """The recipe's file as it is now; the recorded copy if the file is gone; `recipe.toml` for a new lake."""
    record = catalog.recipe
    if record is None:
        if not (lake / DEFAULT_RECIPE).exists():
            raise UsageError(
                f"no recipe is named, and there is no {lake / DEFAULT_RECIPE}",
                "name one, write one with `mixlake init PATH`, or try `mixlake demo`",
            )
        return Recipe.load(lake / DEFAULT_RECIPE)
    folders = [Path(os.path.abspath(lake / folder)) for folder in record.folders] or [lake]
    files = [
        folder / record.file_name for folder in folders if record.file_name and (folder / record.file_name).is_file()
    ]
    for file in files:
        recipe = Recipe.load(file)
        # A moved lake may find another project's recipe where its own used to lie.
        is_own = (file == files[-1] and file.parent == folders[-1]) or record.folders[0] == "."
        if is_own or {each.name for each in recipe.sources} & {each["name"] for each in record.content["source"]}:
            return recipe
    return Recipe.from_dict(record.content, folders[-1] if folders[-1].is_dir() else folders[0])
