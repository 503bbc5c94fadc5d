"""Turn TOML tables into frozen dataclasses, with errors that name the key and what it takes."""

import dataclasses
import json
import math
from collections.abc import Callable, Container, Mapping
from typing import Any, TypeVar

from mixlake.errors import UsageError, suggestion
from mixlake.messages.quantities import parse_count

T = TypeVar("T")
Check = Callable[[Any], Any]  # returns the value to keep, or raises ValueError with what it must be


def setting(check: Check, default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that `parse` fills from the key of the same name."""
    return dataclasses.field(default=default, metadata={"check": check})


KEYS_BY_HEADING: dict[str, list[str]] = {}  # for the message about a misplaced key; model.py fills it


def keys_of(kind: Any) -> list[str]:
    """The keys that a dataclass of settings takes."""
    return [name for name, field in kind.__dataclass_fields__.items() if "check" in field.metadata]


def check_keys(table: Any, known: list[str], where: str) -> None:
    """Raise UsageError unless `table` is a table of `known` keys. `where` names it in the message."""
    if not isinstance(table, Mapping):
        raise UsageError(f"{where} must be a table of keys and values, not {_shown(table)}")
    for key in table:
        if key not in known:
            fitting = [heading for heading, keys in KEYS_BY_HEADING.items() if key in keys]
            headings = "" if where.startswith(tuple(fitting)) else " or ".join(fitting)
            way_out = f"it belongs under {headings}" if headings else suggestion(str(key), known)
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
    """The keys and values of a dataclass of settings: the inverse of `parse`."""
    return {key: value for key in keys_of(settings) if (value := getattr(settings, key)) is not None}


def non_default(settings: Any, leaving_out: Container[str] = ()) -> dict[str, Any]:
    """The keys whose values differ from their defaults. Digests cover only these, so a new key changes none."""
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    return {
        key: value for key, value in table_of(settings).items() if value != defaults[key] and key not in leaving_out
    }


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
    """The check for a whole number within bounds, which may be written as "340M"."""

    def check(value: Any) -> int:
        number = parse_count(value)
        if number < least or number > most:
            raise ValueError(f"at least {least:,}" if number < least else f"at most {most:,}")
        return number

    return check


def number(least: float = -math.inf, most: float = math.inf, *, above: bool = False) -> Check:
    """The check for a finite number within bounds. With `above`, `least` itself is refused."""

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
    """The check for `false`, or else for what `inner` takes."""

    def check(value: Any) -> Any:
        try:
            return False if value is False else inner(value)
        except ValueError as error:
            raise ValueError(f"false or {error}") from None

    return check


def version(value: Any) -> str | int | float:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("a number or text")
    return value
