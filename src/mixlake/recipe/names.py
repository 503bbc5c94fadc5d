"""The names that a recipe gives to things."""

import re
from typing import Any


def plain_name(value: Any) -> str:
    """The check for a name that can also name a file or a folder."""
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,119}", value):
        raise ValueError("a letter or digit and then up to 119 letters, digits, _ . or -")
    return value


def entry_name(value: Any) -> str:
    """The check for the name of a source or a list. A publication has a config for each source, and one `default`."""
    if plain_name(value).lower() == "default":
        raise ValueError("another word (the Hub reserves this one)")
    return value
