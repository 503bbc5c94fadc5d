"""What staging a source takes from outside the recipe: an extractor, users' functions and a language model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixlake.errors import UsageError
from mixlake.recipe.model import Source
from mixlake.recipe.origin import function_file
from mixlake.sources.functions import UserFunction, user_function
from mixlake.sources.models import ModelFile, model_file
from mixlake.text.language import detector_version
from mixlake.text.main_text import extractor_version

DEFAULT_EXTRACTOR = "resiliparse"
WEB_FORMATS = ("warc", "html")  # their readers say which rows are HTML


@dataclass(frozen=True)
class Tools:
    """Found once, by the coordinator, and sent with each task. Finding them runs no user's code."""

    edits: tuple[tuple[str, UserFunction | None], ...] = ()  # each one's name, and its function unless it is built in
    language_model: ModelFile | None = None

    @classmethod
    def of(cls, source: Source) -> "Tools":
        clean, origin = source.clean, source.origin
        edits = [(_name(spec), user_function(spec, origin) if spec in clean.functions else None) for spec in clean.edit]
        return cls(tuple(edits), next((model_file(spec, origin) for spec in clean.models), None))


def _name(spec: str) -> str:
    """An edit's name in the stage, which does not depend on the folder of its file."""
    return Path(spec).name if function_file(spec) else str(spec)


def tool_versions(source: Source) -> dict[str, Any]:
    """For the stage's key: what the settings that name a tool stand for today."""
    clean, tools, versions = source.clean, Tools.of(source), dict[str, Any]()
    if clean.extract:
        versions["extract"] = [clean.extract, extractor_version(clean.extract)]
    if clean.edit:
        versions["edit"] = [[name, function and function.digest] for name, function in tools.edits]
    if clean.language:
        model = tools.language_model
        versions["language_model"] = [detector_version(Path(model.spec) if model else None), model and model.sha256]
    return versions


def require_extractor(source: Source) -> None:
    if (extractor := source.clean.extract) and extractor_version(extractor) is None:
        raise UsageError(
            f'extract = "{extractor}" needs a package that is not installed',
            f'install the extra: pip install ".[{extractor}]"',
        )
