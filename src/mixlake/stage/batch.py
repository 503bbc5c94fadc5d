"""Rows gathered from one or more files, so that many small files cost one call of each kernel."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from mixlake.catalog.model import FILE_STRIDE
from mixlake.errors import MixlakeError
from mixlake.inputs.expressions import evaluate
from mixlake.inputs.rows import BATCH_ROWS, BadRow, Rows

# Each step of staging pushes the other steps' tables out of the processor's cache, and a larger batch pays for that
# less often. With 3.5 MiB of text in a batch, staging is a tenth faster than with 1 MiB.
_FULL_BATCH_BYTES = int(3.5 * 2**20)


class RowFailed(Exception):
    """Staging cannot go on from this row of the batch. A budget may never need that row."""

    def __init__(self, row: int, error: MixlakeError) -> None:
        self.row, self.error = row, error


@dataclass
class Batch:
    """Input rows before any step of staging. `Rows` describes the fields that it has too."""

    ordinals: list[int] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    arrays: dict[str, list[Any]] = field(default_factory=dict)  # the fragments of the columns that came from Arrow
    bad_rows: dict[int, BadRow] = field(default_factory=dict)
    markup: set[int] = field(default_factory=set)  # the indexes of the web pages, whose text is still HTML
    untyped: bool = False
    size: int = 0

    def __len__(self) -> int:
        return len(self.ordinals)

    def place(self, row: int) -> str:
        """For messages: `row 7 of web.jsonl`."""
        return f"row {self.ordinals[row] % FILE_STRIDE} of {self.files[row]}"

    def where(self, expression: str) -> list[Any]:
        """The value of a source's `where` for each row."""
        arrays = {
            name: pa.concat_arrays(fragments)
            for name, fragments in self.arrays.items()
            if sum(map(len, fragments)) == len(self) and len({fragment.type for fragment in fragments}) == 1
        }
        return evaluate(expression, "where", self.columns, len(self), self.untyped, arrays)[0]

    def has_room_for(self, rows: Rows) -> bool:
        return self.untyped == rows.untyped and self.size < _FULL_BATCH_BYTES and len(self) < BATCH_ROWS

    def add(self, rows: Rows, file_name: str, file_index: int) -> None:
        """Take the values out of `rows`, so that the readers which still hold those keep no huge text alive."""
        for name in self.columns.keys() | rows.columns.keys():
            self.columns.setdefault(name, [None] * len(self)).extend(rows.column(name))
        for name, array in rows.arrays.items():
            self.arrays.setdefault(name, []).append(array)
        self.bad_rows |= {len(self) + index: bad_row for index, bad_row in rows.bad_rows.items()}
        self.markup |= {len(self) + index for index in rows.markup}
        base = file_index * FILE_STRIDE
        self.ordinals += [base + number for number in rows.numbers]
        self.files += [rows.member or file_name] * len(rows)
        self.untyped = rows.untyped
        self.size += rows.size
        rows.columns, rows.arrays = {}, {}
