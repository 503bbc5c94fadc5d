"""Read a table that must be had whole: a benchmark, an exclusion list, an attribute's values."""

import re
from collections.abc import Iterator
from typing import Any

from mixlake.errors import SourceError, UsageError
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.reading import read_rows
from mixlake.inputs.rows import Rows

_HASH = re.compile(r"[0-9]{1,20}|0x[0-9a-fA-F]{16}")


def whole_rows(
    files: list[InputFile], options: ReadOptions, wanted: list[str]
) -> Iterator[tuple[int, InputFile, Rows]]:
    """Every row, with the count of those in earlier files. A list with a hole in it cannot be trusted."""
    before = 0
    for file in files:
        last = 0
        for rows in read_rows(file, options, wanted):
            for index, bad_row in rows.bad_rows.items():
                raise SourceError(
                    f"row {rows.numbers[index]} of {file.name} is {bad_row.gate}: {bad_row.detail}", "mend it"
                )
            last = rows.numbers[-1]
            yield before, file, rows
        file.check_unchanged()
        before += last


def hashes_in(rows: Rows, file: InputFile) -> list[int | None]:
    return [_hash(value, file, number) for number, value in zip(rows.numbers, rows.column("hash"), strict=True)]


def hash_in(text: str) -> int | None:
    """The hash that `text` spells: in decimal digits, or as `0x` and 16 hex digits."""
    number = int(text, 16 if "x" in text else 10) if _HASH.fullmatch(text) else None
    return number if number is not None and number < 2**64 else None


def _hash(value: Any, file: InputFile, row: int) -> int | None:
    digits = "" if value is None else str(value).strip().removeprefix("'")
    if digits and hash_in(digits) is None:
        raise UsageError(
            f"the hash {digits:.40} in row {row} of {file.name} is not a uint64, "
            "its decimal digits, or 0x and 16 hex digits",
            "a float has lost digits, as spreadsheets make it: write the hashes again, as text",
        )
    return hash_in(digits)
