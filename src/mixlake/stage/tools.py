"""What staging a source takes from outside the recipe: an extractor, users' functions, a model and a template."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixlake.errors import UsageError
from mixlake.extensions.functions import UserFunction, user_function
from mixlake.extensions.models import ModelFile, model_file
from mixlake.recipe.clean import EDITS
from mixlake.recipe.model import Source
from mixlake.recipe.origin import edit_name
from mixlake.stage.chats.records import Template
from mixlake.stage.chats.templates import template_of
from mixlake.text.addresses import domain_list_version
from mixlake.text.language import detector_version
from mixlake.text.main_text import extractor_version
from mixlake.text.tokenizer import MAJOR_VERSION

DEFAULT_EXTRACTOR = "resiliparse"
WEB_FORMATS = ("warc", "html")  # their readers say which rows are HTML


@dataclass(frozen=True)
class Tools:
    """Found once, by the coordinator, and sent with each task. Finding them runs no user's code."""

    edits: tuple[tuple[str, UserFunction | None], ...] = ()  # each one's name, and its function unless it is built in
    language_model: ModelFile | None = None
    chat_template: Template | None = None

    @classmethod
    def of(cls, source: Source) -> "Tools":
        clean, origin = source.clean, source.recipe_origin
        edits = [(edit_name(spec), None if spec in EDITS else user_function(spec, origin)) for spec, _ in clean.edits]
        model = next((model_file(spec, origin) for spec in clean.models), None)
        return cls(tuple(edits), model, template_of(source) if source.has_template else None)


def tool_versions(source: Source) -> dict[str, Any]:
    """For the stage's key: the releases of the libraries that shape the source's rows."""
    clean = source.clean
    return {
        "tokenizers": MAJOR_VERSION,  # 0.x and 1.x differ on a few hundred rare characters
        "extract": clean.extract and extractor_version(clean.extract),
        "emails": "emails" in clean.edit and domain_list_version(),
        "language": clean.language and detector_version(Path(clean.language_model) if clean.language_model else None),
    }


def require_extractor(source: Source) -> None:
    if (extractor := source.clean.extract) and extractor_version(extractor) is None:
        raise UsageError(
            f'extract = "{extractor}" needs a package that is not installed',
            f'install the extra: pip install ".[{extractor}]"',
        )
