"""The digests of the functions and models that a recipe names."""

from mixlake.recipe.attributes import BuiltIn, ByClassifier, ByFunction
from mixlake.recipe.model import Recipe
from mixlake.recipe.origin import is_hub_file
from mixlake.recipe.portable import portable_path
from mixlake.sources.functions import user_function
from mixlake.sources.models import model_file
from mixlake.storage.lake_files import LakeFiles


def pins_of(recipe: Recipe, lake: LakeFiles, network: bool = True) -> dict[str, str]:
    """The digest of each function and model, by its portable name. Without `network`, the Hub's are left out."""
    functions = [spec for source in recipe.sources for spec in source.clean.functions]
    models = [spec for source in recipe.sources for spec in source.clean.models]
    for entry in recipe.attributes:
        match entry:
            case ByFunction(python=spec):
                functions.append(spec)
            case ByClassifier(fasttext=spec) | BuiltIn(model=str(spec)):
                models.append(spec)
    return {portable_path(spec): user_function(spec, recipe.origin).digest for spec in dict.fromkeys(functions)} | {
        portable_path(spec): model_file(spec, recipe.origin, lake.digests).sha256
        for spec in dict.fromkeys(models)
        if network or not is_hub_file(spec, recipe.folder)
    }
