"""The digests of the functions and models that a recipe names."""

from collections.abc import Callable
from functools import partial

from mixlake.recipe.attributes import BuiltIn, ByClassifier, ByFunction
from mixlake.recipe.model import Recipe
from mixlake.recipe.origin import is_hub_file
from mixlake.recipe.portable import portable_path
from mixlake.sources.functions import user_function
from mixlake.sources.models import model_file
from mixlake.storage.lake_files import LakeFiles


def pins_of(recipe: Recipe, lake: LakeFiles) -> dict[str, str]:
    """The digest of each function and model, by its portable name."""
    return {name: find() for name, find in pin_finders(recipe, lake).items()}


def pin_finders(recipe: Recipe, lake: LakeFiles, network: bool = True) -> dict[str, Callable[[], str]]:
    """For each of those, what works its digest out or raises. Without `network`, the Hub's models are left out."""
    functions = [spec for source in recipe.sources for spec in source.clean.functions]
    models = [spec for source in recipe.sources for spec in source.clean.models]
    for entry in recipe.attributes:
        match entry:
            case ByFunction(python=spec):
                functions.append(spec)
            case ByClassifier(fasttext=spec) | BuiltIn(model=str(spec)):
                models.append(spec)

    def of_function(spec: str) -> str:
        return user_function(spec, recipe.origin).digest

    def of_model(spec: str) -> str:
        return model_file(spec, recipe.origin, lake.digests).sha256

    return {portable_path(spec): partial(of_function, spec) for spec in functions} | {
        portable_path(spec): partial(of_model, spec)
        for spec in models
        if network or not is_hub_file(spec, recipe.folder)
    }
