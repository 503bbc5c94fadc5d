"""The recipes that a lake has recorded, and the files that they came from."""

import json
import os
from pathlib import Path
from typing import Any

from mixlake.catalog.model import RecipeRecord
from mixlake.errors import UsageError
from mixlake.recipe.fields import parse, table_of
from mixlake.recipe.model import Recipe, with_defaults, with_origin
from mixlake.recipe.origin import Origin
from mixlake.recipe.overrides import Overrides
from mixlake.recipe.portable import ELSEWHERE, storable_keys

DEFAULT_RECIPE = "recipe.toml"


def content_of(recipe: Recipe) -> dict[str, Any]:
    """The recipe's keys as the catalog stores them: without the name, and without what signs a URL."""
    return storable_keys({key: value for key, value in recipe.to_dict().items() if key != "name"})


def record_of(recipe: Recipe, overrides: Overrides, exclude_dir: str | None, lake: Path) -> RecipeRecord:
    """The catalog's record of a recipe and its flags. `lake` is the lake's folder."""
    return RecipeRecord(
        content=content_of(recipe),
        edits=json.loads(json.dumps(table_of(overrides))),
        exclude_dir=exclude_dir,
        defaults=dict(recipe.defaults),
        name=recipe.name,
        file_name=recipe.file.name if recipe.file else None,
        folders=() if recipe.origin.is_pulled else (os.path.relpath(recipe.folder, lake), str(recipe.folder)),
    )


def recorded_overrides(record: RecipeRecord) -> Overrides:
    """The flags that overrode the recorded recipe."""
    return parse(Overrides, record.edits, "the recorded edits")


def _folders(record: RecipeRecord, lake: Path) -> list[Path]:
    return [Path(os.path.abspath(lake / folder)) for folder in record.folders]


def recorded_recipe(record: RecipeRecord, lake: Path = Path("/")) -> Recipe:
    """The recipe as it was recorded, before its overrides.

    The paths of a pulled recipe lead nowhere, so that the lake's copies of its files stay in force.
    """
    folders = _folders(record, lake) or [lake / ELSEWHERE]
    recipe = Recipe.from_dict(
        record.content | {"name": record.name}, folders[-1] if folders[-1].is_dir() else folders[0]
    )
    origin = Origin(recipe.folder, record.pins, is_pulled=record.is_pulled or not record.folders)
    return with_origin(with_defaults(recipe, record.defaults), origin)


def recipe_file(record: RecipeRecord, lake: Path) -> Path | None:
    """Where the recipe's file is now, if it is anywhere."""
    folders = _folders(record, lake) or [lake]
    files = [folder / record.file_name for folder in folders if record.file_name]
    for file in filter(Path.is_file, files):
        if (file.parent == folders[-1] and record.folders) or record.folders[:1] == (".",):
            return file
        # A moved lake may find another project's recipe where its own used to lie.
        if {each.name for each in Recipe.load(file).sources} & {each["name"] for each in record.content["source"]}:
            return file
    return None


def current_recipe(record: RecipeRecord | None, lake: Path) -> Recipe:
    """The recipe's file as it is now; the recorded copy if the file is gone; `recipe.toml` if none is recorded."""
    if record:
        file = recipe_file(record, lake)
        return with_defaults(Recipe.load(file), record.defaults) if file else recorded_recipe(record, lake)
    if not (lake / DEFAULT_RECIPE).exists():
        raise UsageError(
            f"no recipe is named, and there is no {lake / DEFAULT_RECIPE}",
            "name one, write one with `mixlake init PATH`, or try `mixlake demo`",
        )
    return Recipe.load(lake / DEFAULT_RECIPE)
