"""Find a source's chat template: in a file, or beside a model's tokenizer."""

import json
import os
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

from mixlake.errors import SourceError, UsageError, first_line
from mixlake.extensions.tokenizers import FetchedTokenizer, fetch_tokenizer
from mixlake.recipe.model import Recipe, Source
from mixlake.recipe.paths import local_tokenizer
from mixlake.stage.chats.records import Template
from mixlake.storage.digests import digest_of

_MOST_TEMPLATE_BYTES = 1 << 20  # the longest that models ship have about 20,000


def template_pin_finders(recipe: Recipe, network: bool) -> dict[str, Callable[[], str]]:
    """For each source's template, what works its digest out. Without `network`, those on the Hub are left out."""
    templated = [source for source in recipe.sources if source.has_template]
    return {
        source.template_pin: partial(lambda each: digest_of(*_found(each)), source)
        for source in templated
        if network or local_tokenizer(_model_of(source), recipe.folder)
    }


def hub_template_pins(recipe: Recipe, earlier: Iterable[Recipe]) -> dict[str, str]:
    """The digests that the `earlier` recipes have pinned for this one's templates on the Hub. The first one counts."""
    known: dict[tuple[str, bool], str] = {}
    for source in (source for each in earlier for source in each.sources):
        if (place := _place_on_hub(source)) and (digest := source.recipe_origin.pins.get(source.template_pin)):
            known.setdefault(place, digest)
    return {each.template_pin: known[place] for each in recipe.sources if (place := _place_on_hub(each)) in known}


def _place_on_hub(source: Source) -> tuple[str, bool] | None:
    """The Hub model that has its template, and whether it takes the one for tools."""
    if not source.has_template or _is_file(source) or local_tokenizer(_model_of(source), source.recipe_origin.folder):
        return None
    return _model_of(source), bool(source.tools)


def template_of(source: Source) -> Template:
    """The template that the recipe has pinned, or else the one that it names."""
    template = _found(source)
    if source.recipe_origin.pins.get(source.template_pin) not in (None, digest_of(*template)):
        raise UsageError(
            f"{source.template_pin} is not the one that the mix was built with",
            "to take the Hub's new one, and stage the chats again, build with --refresh"
            if _place_on_hub(source)
            else "put it back, or build the mix again from its recipe's file",
        )
    return template


def _model_of(source: Source) -> str:
    """The model whose configs name the special tokens that the template may use."""
    return source.tokenizer if _is_file(source) else source.chat_template or source.tokenizer


def _is_file(source: Source) -> bool:
    return (source.chat_template or "").endswith(".jinja")


def _found(source: Source) -> Template:
    folder, name = source.recipe_origin.folder, _model_of(source)
    setting = "chat_template" if name == source.chat_template else "tokenizer"
    model = fetch_tokenizer(name, folder, setting=setting) if local_tokenizer(name, folder) else _on_hub(name, setting)
    if source.chat_template and _is_file(source):
        text: str | None = _read(folder / os.path.expanduser(source.chat_template))
    else:
        text = (source.tools and _named(model, "tool_use")) or _named(model, "default")
    if not text:
        raise UsageError(
            f"{source.label} has messages, and {source.chat_template or f'the tokenizer {name}'} has no chat template",
            'set chat_template to a chat model, such as "HuggingFaceTB/SmolLM2-135M-Instruct", to a .jinja file, '
            'or to "plain"',
        )
    return Template(text, json.dumps(model.token_names(), sort_keys=True))


@cache
def _on_hub(name: str, setting: str) -> FetchedTokenizer:
    try:
        return fetch_tokenizer(name, Path(os.devnull), setting=setting)
    except SourceError as error:
        raise SourceError(
            *error.args[:2], f"reading chats needs that model's template; or set {setting} to a copy of its folder"
        ) from None


def _named(model: FetchedTokenizer, name: str) -> str | None:
    """One of a model's templates, from the places where transformers looks for it."""
    if path := model.config("chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"):
        return _read(path)
    for config in ("tokenizer_config.json", "chat_template.json"):
        given = model.settings(config).get("chat_template")
        for each in given if isinstance(given, list) else [{"name": "default", "template": given}]:
            if isinstance(each, dict) and each.get("name") == name and isinstance(each.get("template"), str):
                return each["template"]
    return None


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > _MOST_TEMPLATE_BYTES:
            raise ValueError("it is over 1 MiB")
        return path.read_text("utf-8")
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot read the chat template {path}: {first_line(error)}",
            "set chat_template to the path of a .jinja file, relative to the recipe",
        ) from None
