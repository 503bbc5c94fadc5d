"""The digests of the functions that a recipe names, of the files that those need, and of its models."""

import hashlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mixlake.catalog.model import SnapshotRecord
from mixlake.catalog.recipes import recorded_recipe
from mixlake.extensions.functions import UserFunction, blaming_functions, function_of, user_function
from mixlake.extensions.models import model_file
from mixlake.recipe.attributes import BuiltIn, ByClassifier, ByFunction
from mixlake.recipe.model import Recipe, with_origin
from mixlake.recipe.origin import GivenFunction, Origin, is_hub_file
from mixlake.recipe.portable import needed_by, portable_path
from mixlake.stage.chats.templates import hub_template_pins, template_pin_finders
from mixlake.storage.digests import sha256_of, stamp_of
from mixlake.storage.lake_files import LakeFiles
from mixlake.workers.executors import WORTH_PROCESSES, Workers


def _functions(recipe: Recipe) -> list[tuple[str, Callable[[], UserFunction]]]:
    """Each function's name in the recipe, and what finds it, or raises."""
    edits = (spec for source in recipe.sources for spec in source.clean.functions)
    entries = (entry for entry in recipe.attributes if isinstance(entry, ByFunction))
    return [
        *((spec, partial(user_function, spec, recipe.origin)) for spec in edits),
        *((entry.python, partial(function_of, entry, recipe.origin)) for entry in entries),
    ]


def _models(recipe: Recipe) -> list[str]:
    models = [spec for source in recipe.sources for spec in source.clean.models]
    for entry in recipe.attributes:
        match entry:
            case ByClassifier(fasttext=spec) | BuiltIn(model=str(spec)):
                models.append(spec)
    return models


def pin_finders(recipe: Recipe, lake: LakeFiles, network: bool = True) -> dict[str, Callable[[], str]]:
    """For each function and model, by its portable name: what works its own digest out, or raises.

    Without `network`, the Hub's models are left out.
    """

    def of_function(find: Callable[[], UserFunction]) -> str:
        return find().own_digest

    def of_model(spec: str) -> str:
        return model_file(spec, recipe.origin, lake.digests).sha256

    models = [spec for spec in _models(recipe) if network or not is_hub_file(spec, recipe.folder)]
    functions = {portable_path(spec): partial(of_function, find) for spec, find in _functions(recipe)}
    of_models = {portable_path(spec): partial(of_model, spec) for spec in models}
    return {**functions, **template_pin_finders(recipe, network), **of_models}


def with_pins(
    recipe: Recipe,
    lake: LakeFiles,
    known: Sequence[Mapping[str, str]],
    earlier: Sequence[SnapshotRecord],
    workers: Workers,
) -> Recipe:
    """The recipe with the digests of all its code and models.

    Only importing a function shows what it needs. So that is taken from the `known` pins of earlier runs where
    nothing has changed since, and otherwise a worker imports it. A chat template on the Hub stays the one that the
    `earlier` snapshots have.
    """
    if recipe.origin.is_pulled:
        return recipe
    with_chats = (
        each.recipe for each in earlier if any("messages" in source for source in each.recipe.content.get("source", ()))
    )
    held = hub_template_pins(recipe, (recorded_recipe(each, lake.folder) for each in with_chats))
    pins = {name: held.get(name) or find() for name, find in pin_finders(recipe, lake).items()}
    for spec, find in _functions(recipe):
        function = find()
        if function.why_not_runnable:
            pins |= _needed_in(recipe.origin.pins, spec)
        elif function.folder:
            same = (_needed_in(each, spec) for each in known if each.get(portable_path(spec)) == function.own_digest)
            needed = next((each for each in same if not _changed(each, function, lake)), None)
            pins |= _by_importing(function, lake, workers) if needed is None else needed
    for spec, version in (edit for source in recipe.sources for edit in source.clean.edits):
        if isinstance(spec, GivenFunction) and version is None:
            code = _code_of(spec, recipe.origin)
            pins[f"{needed_by(spec)}the code {code[:8]}"] = code
    return with_origin(recipe, replace(recipe.origin, pins=pins))


def changed_needs(recipe: Recipe, pins: Mapping[str, str], lake: LakeFiles) -> list[str]:
    """The names in `pins` of the files that the recipe's functions need, as far as those have changed."""
    functions = (find() for find in dict(_functions(recipe)).values())
    return [name for each in functions if each.folder for name in _changed(_needed_in(pins, each.spec), each, lake)]


def _needed_in(pins: Mapping[str, str], spec: str) -> dict[str, str]:
    return {name: digest for name, digest in pins.items() if name.startswith(needed_by(spec))}


def _changed(needed: Mapping[str, str], function: UserFunction, lake: LakeFiles) -> list[str]:
    start, folder = len(needed_by(function.spec)), os.path.realpath(function.folder or "")
    return [name for name, digest in needed.items() if _digest(os.path.join(folder, name[start:]), lake) != digest]


def _digest(path: str, lake: LakeFiles) -> str:
    with suppress(OSError):
        return lake.digests.of(os.path.normpath(path), stamp_of(path), partial(sha256_of, path))
    return ""


def _by_importing(function: UserFunction, lake: LakeFiles, workers: Workers) -> dict[str, str]:
    with blaming_functions({"while it was imported": function.spec}):
        [(_, files)] = workers.each(UserFunction.needed_files, [function], WORTH_PROCESSES, lane=function.lane)
    folder = os.path.realpath(function.folder or "")
    return {needed_by(function.spec) + os.path.relpath(path, folder): _digest(path, lake) for path in files}


def _code_of(given: GivenFunction, origin: Origin) -> str:
    """A function that can be imported is pickled by its name alone, so its source counts too."""
    source = ""
    with suppress(OSError, TypeError):
        source = inspect.getsource(given.function)
    return hashlib.sha256((user_function(given, origin).pickled or b"") + source.encode()).hexdigest()
