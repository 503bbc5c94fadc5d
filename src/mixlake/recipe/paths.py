"""The values in a recipe that name files."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mixlake.recipe.origin import function_file

OTHER_TOKENIZER_FILES = (  # what a model's folder may hold in place of a tokenizer.json
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "tekken.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer_config.json"),
)
_HUB_MODEL = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_MODEL_KEYS = ("model", "fasttext", "language_model")
_FUNCTION_KEYS = ("python", "edit")


def local_tokenizer(name: str, folder: Path) -> Path | None:
    """The file that a recipe's `tokenizer` stands for, or None if it names a Hub model."""
    path = folder / os.path.expanduser(name)
    if any((path / file).exists() for file in ("tokenizer.json", *OTHER_TOKENIZER_FILES)):
        return path / "tokenizer.json"
    is_hub_id = _HUB_MODEL.fullmatch(name) and not name.endswith(".json")
    return None if is_hub_id and not path.is_file() else path


def with_paths(
    table: Mapping[str, Any], change: Callable[[str], str], is_path: Callable[[str], bool] = lambda model: True
) -> dict[str, Any]:
    """Those of a table's keys that name files, with `change` applied to each path.

    A model may also lie on the Hub, so `is_path` is asked about each.
    """

    def changed(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(changed(key, each) for each in value)
        if isinstance(value, Mapping):  # an edit with a version
            return {**value, **with_paths(value, change, is_path)}
        if not isinstance(value, str) or (key in _MODEL_KEYS and not is_path(value)):
            return value
        if key == "chat_template" and _HUB_MODEL.fullmatch(value) and not value.endswith(".jinja"):  # or "plain"
            return value
        if key in _FUNCTION_KEYS:
            return change(file) + value[len(file) :] if (file := function_file(value)) else value
        return change(value)

    keys = ("path", "domains", "chat_template", *_MODEL_KEYS, *_FUNCTION_KEYS)
    return {key: changed(key, table[key]) for key in keys if key in table}
