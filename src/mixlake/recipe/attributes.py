"""The keys of `[[attribute]]` and `[[filter]]`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mixlake.errors import UsageError
from mixlake.recipe import fields
from mixlake.recipe.fields import check_keys, choice, count, keys_of, parse, setting, text, texts
from mixlake.recipe.location import Location
from mixlake.recipe.names import plain_name
from mixlake.recipe.origin import GivenFunction, function_spec


def _identifier(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,119}", value):
        raise ValueError("a plain identifier, of letters, digits and _, that starts with no digit")
    return value


@dataclass(frozen=True, kw_only=True)
class Declared:
    """What every `[[attribute]]` has."""

    name: str = setting(_identifier)
    sources: tuple[str, ...] | None = setting(texts, None)

    @property
    def title(self) -> str:
        """Its name in messages. Other entries call that `label`, but a fastText attribute has a recipe key so named."""
        return f'attribute "{self.name}"'


@dataclass(frozen=True, kw_only=True)
class BuiltIn(Declared):
    """An attribute that mixlake computes itself, chosen by `use`."""

    use: str = setting(choice("language", "quality", "classifier"))
    model: str | None = setting(text, None)


@dataclass(frozen=True, kw_only=True)
class ByFunction(Declared):
    """An attribute from a user's Python function."""

    python: str = setting(function_spec)
    columns: tuple[str, ...] = setting(texts, ("text",))
    version: str | int | float | None = setting(fields.version, None)
    interpreter: str | None = setting(text, None)
    workers: int | None = setting(count(1), None)


@dataclass(frozen=True, kw_only=True)
class ByClassifier(Declared):
    """An attribute from a fastText model: the probability of `label`."""

    fasttext: str = setting(text)
    label: str = setting(text)


@dataclass(frozen=True, kw_only=True)
class BySql(Declared):
    """An attribute from a SQL expression over the stage's columns and earlier attributes."""

    sql: str = setting(text)


@dataclass(frozen=True, kw_only=True)
class ByTable(Declared, Location):
    """An attribute from a table made elsewhere, joined `on` the key or the hash."""

    on: str = setting(choice("key", "hash"), "key")
    column: str | None = setting(text, None)

    @property
    def label(self) -> str:
        return self.title


@dataclass(frozen=True, kw_only=True)
class ByExamples(Declared, Location):
    """`use = "classifier"`: a model that learns `column` of some examples, or else those against the sources."""

    use: str = setting(choice("classifier"))
    column: str | None = setting(text, None)
    text_sql: str | None = setting(text, None)
    where: str | None = setting(text, None)
    text: str = setting(text, "text")

    @property
    def label(self) -> str:
        return self.title


KINDS: dict[str, type[Declared]] = {
    "use": BuiltIn,
    "python": ByFunction,
    "fasttext": ByClassifier,
    "sql": BySql,
    "path": ByTable,
    "hub": ByTable,
}


def parse_attribute(table: Mapping[str, Any], where: str) -> Declared:
    """One `[[attribute]]`, as the class that its keys call for."""
    kinds = {kind for key, kind in KINDS.items() if table.get(key) is not None}
    if table.get("use") == "classifier":
        kinds = kinds - {BuiltIn, ByTable} | {ByExamples}
    if len(kinds) != 1:
        known = dict.fromkeys(key for kind in (*KINDS.values(), ByExamples) for key in keys_of(kind))
        check_keys(table, list(known), where)
        raise UsageError(f"{where} must set exactly one of: {', '.join(KINDS)}")
    entry = parse(kinds.pop(), table, where)
    if isinstance(entry, BuiltIn) and entry.model and entry.use != "language":
        raise UsageError(f'{where} sets model, which applies only with use = "language"', "remove model")
    if isinstance(entry, ByFunction) and not entry.columns:
        raise UsageError(f"{where} lists no columns", 'name those that the function takes: columns = ["text"]')
    if isinstance(entry, ByFunction) and isinstance(entry.python, GivenFunction) and entry.version is None:
        raise UsageError(
            f"{where} is given a function, and no version",
            "set version, and change it whenever the function changes: nothing else tells when to run it again",
        )
    if isinstance(entry, ByFunction) and entry.interpreter and entry.python.startswith("<"):
        raise UsageError(
            f"{where} is given a function, which cannot be sent to another interpreter",
            'put it in a file, and name it as "file.py:function"',
        )
    if isinstance(entry, ByExamples) and entry.text_sql and entry.text != "text":
        raise UsageError(f"{where} sets both text and text_sql", "remove one of them")
    return entry


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A `[[filter]]`: the rows for which `keep` is not true are rejected."""

    name: str = setting(plain_name)
    keep: str = setting(text)
    sources: tuple[str, ...] | None = setting(texts, None)

    @property
    def title(self) -> str:
        return f'filter "{self.name}"'
