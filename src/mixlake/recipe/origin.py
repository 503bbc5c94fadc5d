"""Where a recipe came from, which decides what its functions and models are."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Origin:
    """The folder that a recipe's paths are relative to, and whether its code may run."""

    folder: Path = Path()
    pins: Mapping[str, str] = field(default_factory=dict)  # the digests of its functions, their files and its models
    is_pulled: bool = False  # then only `pins` tell what those were, and none of its code runs


class GivenFunction(str):
    """A function that a program put into a recipe. As text, which is all that a lake records, it is its name."""

    function: Callable[..., Any]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)  # the function itself travels as a `UserFunction`


def function_spec(value: Any) -> str:
    """The check for a function, which is named as "file.py:function" or "module:function", or given itself."""
    if callable(value):
        given = GivenFunction(f"<{getattr(value, '__qualname__', type(value).__qualname__)}>")
        given.function = value
        return given
    if not (isinstance(value, str) and re.fullmatch(r"<.+>|([^\0]+\.py|\w+(\.\w+)*):\w+(\.\w+)*", value)):
        raise ValueError('"file.py:function" or "package.module:function"')
    return value


def function_file(spec: str) -> str | None:
    """The path in "file.py:function"."""
    place = spec.rpartition(":")[0]
    return place if place.endswith(".py") else None


def is_hub_file(spec: str, folder: Path) -> bool:
    """Whether a model is "OWNER/NAME/FILE". A path that exists comes first."""
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+/.+", spec)) and not (folder / spec).exists()


def edit_name(spec: str) -> str:
    """An edit's name in the stage, which does not depend on the folder of its file."""
    return Path(spec).name if function_file(spec) else str(spec)
