"""Turn TOML tables into frozen dataclasses, with errors that name the key and what it takes."""

import codecs
import dataclasses
import json
import math
import re
import tomllib
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, TypeVar

from mixlake.errors import UsageError, first_line, suggestion
from mixlake.quantities import parse_count

T = TypeVar("T")
Check = Callable[[Any], Any]  # returns the value to keep, or raises ValueError with what it must be


def setting(check: Check, default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that `parse` fills from the key of the same name."""
    return dataclasses.field(default=default, metadata={"check": check})


def keys_of(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if "check" in field.metadata]


def check_keys(table: Any, known: list[str], where: str) -> None:
    if not isinstance(table, Mapping):
        raise UsageError(f"{where} must be a table of keys and values, not {_shown(table)}")
    for key in table:
        if key not in known:
            from mixlake.recipe.key_homes import homes_of  # it knows every table, and those are built on this module

            homes = " or ".join(homes_of(str(key), where))
            way_out = f"it belongs under {homes}" if homes else suggestion(str(key), known)
            raise UsageError(f'unknown key "{key}" in {where}', way_out)


def parse(kind: type[T], table: Any, where: str, **given: Any) -> T:
    """Build `kind` from `table`. `given` supplies other fields, and values for absent keys."""
    check_keys(table, keys_of(kind), where)
    values = dict(given)
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if table.get(field.name) is not None:
            try:
                values[field.name] = field.metadata["check"](table[field.name])
            except ValueError as error:
                raise UsageError(f"{field.name} in {where} must be {error}, not {_shown(table[field.name])}") from None
        elif field.name not in values and field.default is dataclasses.MISSING:
            raise UsageError(f'{where} lacks the key "{field.name}"', f"add a line {field.name} = …")
    return kind(**values)


def table_of(settings: Any) -> dict[str, Any]:
    """The inverse of `parse`."""
    return {key: value for key in keys_of(settings) if (value := getattr(settings, key)) is not None}


def non_default(settings: Any, leaving_out: Container[str] = ()) -> dict[str, Any]:
    """The keys whose values differ from their defaults. Digests cover only these, so a new key changes none."""
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    return {
        key: value for key, value in table_of(settings).items() if value != defaults[key] and key not in leaving_out
    }


def read_toml(path: Path, what: str) -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except IsADirectoryError:
        drafted = f"; `mixlake init {path}` writes one for the files in it" if what == "recipe" else ""
        raise UsageError(f"{path} is a folder, not a {what}", f"name a TOML file{drafted}") from None
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {first_line(error)}", "check the path") from None
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        source = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"the {what} {path} is not in the UTF-8 encoding", "save it as UTF-8") from None
    source = re.sub(r"\r\n?", "\n", source)
    try:
        return tomllib.loads(source)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)|at end of document", str(error))
        shown = source.split("\n")[int(line[1] or 0) - 1][:200] if line else ""
        raise UsageError(f"the {what} {path} is not valid TOML: {error}", shown, _remedy(str(error), shown)) from None


def _remedy(error: str, line: str) -> str:
    if unseen := next((char for char in line if not char.isprintable() and char != "\t"), None):
        return f"that line holds the invisible character U+{ord(unseen):04X}: type it again"
    if error.startswith("Cannot overwrite"):
        return "that key is set twice in one table: remove one, or see that the [[header]] above it is no comment"
    if error.startswith("Cannot declare"):
        return "a [table] may stand once; one of several entries is headed with double brackets, as in [[source]]"
    if re.search(r"=\s*[\d.]+\s*%", line):
        return "write a share as a plain number: 0.3, not 30%"
    if re.search(r"=\s*\d+,\d", line):
        return "a number has no commas: write 57_632 or 0.5"
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "write true and false in lower case"
    return "text goes in straight quotes (\"340M\"), and a path with backslashes in single ones ('a\\b')"


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:200]


def text(value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("text in quotes")
    return value


def texts(value: Any) -> tuple[str, ...]:
    """One text or a list of them."""
    try:
        return tuple(text(item) for item in (value if isinstance(value, list | tuple) else [value]))
    except ValueError:
        raise ValueError("text in quotes, or a list of such") from None


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def count(least: int = 0, most: int = 2**63 - 1) -> Check:
    def check(value: Any) -> int:
        number = parse_count(value)
        if number < least or number > most:
            raise ValueError(f"at least {least:,}" if number < least else f"at most {most:,}")
        return number

    return check


def number(least: float = -math.inf, most: float = math.inf, *, above: bool = False) -> Check:
    """A finite number within bounds; with `above`, `least` itself is out."""

    def check(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
            raise ValueError("a number")
        if value < least or (above and value == least):
            raise ValueError(f"{'above' if above else 'at least'} {least:g}")
        if value > most:
            raise ValueError(f"at most {most:g}")
        return float(value)

    return check


def choice(*options: str) -> Check:
    def check(value: Any) -> str:
        if value not in options:
            raise ValueError("one of " + ", ".join(f'"{option}"' for option in options))
        return value

    return check


def or_false(inner: Check) -> Check:
    def check(value: Any) -> Any:
        try:
            return False if value is False else inner(value)
        except ValueError as error:
            raise ValueError(f"false or {error}") from None

    return check
