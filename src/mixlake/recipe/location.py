"""The keys that say where a table's files are and how they are read."""

from dataclasses import dataclass
from typing import Any

from mixlake.recipe.fields import choice, setting, text, texts
from mixlake.recipe.names import entry_name


def _encoding(value: Any) -> str:
    try:
        "".encode(text(value))
    except LookupError:
        raise ValueError('an encoding such as "cp1252" or "utf-16"') from None
    return value


def _delimiter(value: Any) -> str:
    character = "\t" if value in ("\\t", "tab") else text(value)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError('one character, such as ";" or "\\t"')
    return character


def _format(value: Any) -> str:
    return choice("parquet", "arrow", "jsonl", "json", "csv", "tsv", "text", "warc", "html")(
        "text" if value == "txt" else value
    )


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

    @property
    def label(self) -> str:
        """For messages: `source "web"`."""
        return f'{type(self).__name__.lower()} "{self.name}"'

    def labelled(self, lines: tuple[str, ...]) -> tuple[str, ...]:
        """An error's lines, saying whose fault it is."""
        return lines if lines[0].startswith(self.label) else (f"{self.label}: {lines[0]}", *lines[1:])
