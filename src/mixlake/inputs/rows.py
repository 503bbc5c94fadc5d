"""A batch of rows, and how a column's name finds its values."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from mixlake.inputs.files import DamagedFile

T = TypeVar("T")

BATCH_BYTES = 1 << 20  # large enough to hide the cost of a call, small enough to stay in the processor's cache
BATCH_ROWS = 8192
PREVIEW_CHARS = 200
EVERY_COLUMN = "\0"  # among the wanted columns, it asks for all that the rows have
DECIMAL = re.compile(r"\s*+[-+]?(\d++[.,]?\d*+|[.,]\d++)([eE][-+]?\d++)?\s*", re.ASCII)

AMBIGUOUS_NUMBER = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*", re.ASCII)  # 1,200 is 1200 to some and 1.2 to others
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([,. '])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d+)?", re.ASCII)


def number_in(text: str) -> int | float | None:
    """The number that a cell spells, with either decimal mark, unless it could be read in two ways."""
    if len(text) > 40:
        return None
    text = (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")).strip()
    if not DECIMAL.fullmatch(text):
        if not (grouped := _GROUPED.fullmatch(text)):
            return None
        text = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    elif "," in text and AMBIGUOUS_NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text.replace(",", "."))


def preview(record: bytes) -> str:
    return record[: 4 * PREVIEW_CHARS].decode(errors="replace")[:PREVIEW_CHARS]


class BadRow(NamedTuple):
    """Why a row has no values."""

    gate: str  # "unreadable", "too_large" or "no_text"
    detail: str
    preview: str | None = None


def too_large(preview: str | None = None) -> BadRow:
    return BadRow("too_large", "the row is over 64 MiB", preview)


@dataclass
class Rows:
    """Consecutive rows of one file."""

    numbers: list[int]  # the line (JSON Lines) or the record, from 1
    columns: dict[str, list[Any]]  # those of the wanted columns that the rows have
    names: list[str]  # every column that the rows have
    size: int  # roughly, in bytes
    bad_rows: dict[int, BadRow] = field(default_factory=dict)  # by index in this batch
    untyped: bool = False  # every value is text, as in a CSV file
    position: int = 0  # how far into the stored file these rows reach, in bytes
    markup: set[int] = field(default_factory=set)  # the indexes of the web pages, whose text is still HTML
    member: str | None = None  # "archive/member", where the file is an archive
    arrays: dict[str, Any] = field(default_factory=dict)  # some of `columns` again, as Arrow arrays

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, name: str) -> list[Any]:
        return self.columns.get(name) or [None] * len(self)

    def between(self, start: int, stop: int) -> "Rows":
        return Rows(
            self.numbers[start:stop],
            {name: values[start:stop] for name, values in self.columns.items()},
            self.names,
            self.size,
            {index - start: bad_row for index, bad_row in self.bad_rows.items() if start <= index < stop},
            self.untyped,
            self.position,
            {index - start for index in self.markup if start <= index < stop},
            self.member,
            {name: array[start:stop] for name, array in self.arrays.items()},
        )


def batched(records: Iterable[T | None], size_of: Callable[[T], int]) -> Iterator[tuple[list[T], int]]:
    """Batches of records, each with its size. None ends a batch early.

    The records that came before a damaged part of the file are handed out before the error is raised.
    """
    batch: list[T] = []
    size, damage = 0, None
    try:
        for record in records:
            if record is not None:
                batch.append(record)
                size += size_of(record)
            if size >= BATCH_BYTES or len(batch) >= BATCH_ROWS or (batch and record is None):
                yield batch, size
                batch, size = [], 0
    except DamagedFile as error:
        damage = error
    if batch:
        yield batch, size
    if damage:
        raise damage


@lru_cache(4096)
def _fold(name: str) -> str:
    return name.strip().strip("\ufeff").casefold()


def spellings(name: str, names: Iterable[str]) -> list[str]:
    """The columns that answer to `name`: the exact one, then those that differ in case or surrounding spaces."""
    folded = _fold(name)
    return sorted((each for each in names if _fold(each) == folded), key=lambda each: (each != name, each))


def routes(name: str, names: Sequence[str]) -> list[tuple[str, list[str]]]:
    """The ways to reach a dotted `name`, best first. Each is a top-level column and the steps into it.

    A column that is named `a.b` comes before the field `b` of the column `a`.
    """
    steps = name.split(".")
    return [
        (column, steps[depth:])
        for depth in range(len(steps), 0, -1)
        for column in spellings(".".join(steps[:depth]), names)
    ]


_ABSENT: Any = object()


def _step(value: Any, step: str) -> Any:
    if isinstance(value, dict):
        if step in value:
            return value[step]
        matches = spellings(step, (key for key in value if isinstance(key, str)))
        return value[matches[0]] if matches else _ABSENT
    if isinstance(value, list) and step.isascii() and step.isdigit() and len(step) < 10 and int(step) < len(value):
        return value[int(step)]
    return _ABSENT


def values_below(value: Any, steps: Sequence[str]) -> Iterator[Any]:
    """What `steps` lead to, where a step that is no index is taken in each element of a list."""
    if not steps:
        yield value
    elif (inner := _step(value, steps[0])) is not _ABSENT:
        yield from values_below(inner, steps[1:])
    elif isinstance(value, list) and not steps[0].isdigit():
        for element in value:
            yield from values_below(element, steps)


def strings_by_path(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Every string in a column's value, with the dotted name that leads to it. A list adds nothing to the name."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from strings_by_path(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from strings_by_path(item, path)


def select(wanted: Sequence[str], names: Sequence[str], values_of: Callable[[str, Any], list[Any]]) -> dict[str, list]:
    """The wanted columns that exist. `values_of(column, absent)` marks the rows that lack `column` with `absent`."""
    columns = {}
    for name in names if EVERY_COLUMN in wanted else wanted:
        merged: list[Any] | None = None
        for column, steps in routes(name, names):
            values = values_of(column, _ABSENT)
            for step in steps:
                values = [_step(value, step) for value in values]
            if merged is not None:
                values = [new if old is _ABSENT else old for old, new in zip(merged, values, strict=True)]
            merged = values
        if merged is not None and any(value is not _ABSENT for value in merged):
            columns[name] = [None if value is _ABSENT else value for value in merged]
    return columns
