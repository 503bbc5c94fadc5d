"""The keys that say where a table's files are and how they are read."""

from dataclasses import dataclass
from typing import Any, Literal

from mixlake.recipe.fields import choice, flag, or_false, setting, text, texts
from mixlake.recipe.names import entry_name


def _encoding(value: Any) -> str:
    try:
        "".encode(text(value))
    except LookupError:
        raise ValueError('an encoding such as "cp1252" or "utf-16"') from None
    return value


def _delimiter(value: Any) -> str:
    character = "\t" if value == "\\t" else text(value)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError('one character, such as ";" or "\\t"')
    return character


def _format(value: Any) -> str:
    formats = ("parquet", "arrow", "jsonl", "json", "csv", "tsv", "text", "warc", "html", "archive")
    return choice(*formats)(value)


def _escape(value: Any) -> str:
    if len(text(value)) != 1 or value in '"\r\n,;|\t':
        raise ValueError("the one character that stands before a quote inside a cell, such as '\\'")
    return value


def _separator(value: Any) -> str:
    if len(text(value)) > 1000:
        raise ValueError("at most 1,000 characters")
    return value


@dataclass(frozen=True, kw_only=True)
class Location:
    """Where a table's files are and how they are read."""

    name: str = setting(entry_name)
    path: tuple[str, ...] | None = setting(texts, None)
    hub: str | None = setting(text, None)
    config: str | None = setting(text, None)
    split: tuple[str, ...] | None = setting(texts, None)
    revision: str | None = setting(text, None)
    format: str | None = setting(_format, None)
    encoding: str | None = setting(_encoding, None)
    delimiter: str | None = setting(_delimiter, None)
    header: bool | None = setting(flag, None)
    escape: str | Literal[False] | None = setting(or_false(_escape), None)
    separator: str | None = setting(_separator, None)

    @property
    def label(self) -> str:
        """For messages: `source "web"`."""
        return f'{type(self).__name__.lower()} "{self.name}"'

    def labelled(self, lines: tuple[str, ...]) -> tuple[str, ...]:
        """An error's lines, with this entry's label before the first."""
        return lines if lines[0].startswith(self.label) else (f"{self.label}: {lines[0]}", *lines[1:])
