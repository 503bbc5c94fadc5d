"""Find a CSV file's delimiter and its header, below any title lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from mixlake.sources.rows import DECIMAL, routes

_DELIMITERS = ",;\t|"
ONE_COLUMN = "\x1f"  # a delimiter that text does not hold: with one column, a comma is part of the cell
_TITLE_LINES = 30


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: list[str]
    header_lines: int  # the lines up to the end of the header
    trailing: bool  # the rows end with a delimiter that the header lacks


def detect(head: str, wanted: Sequence[str], delimiter: str | None) -> Dialect | None:
    """The likeliest header: it names a wanted column, and the rows below it are as wide as it is."""
    lines = list(io.StringIO(head, newline=""))
    stated = re.fullmatch(r'"?sep=(.)"?[,;\t|]*\s*', lines[0], re.IGNORECASE) if lines else None
    delimiter = delimiter or (stated[1] if stated and stated[1] not in '"\r' else None)
    best: tuple[tuple, Dialect] | None = None
    for candidate in delimiter or _DELIMITERS:
        full_widths: set[int] = set()  # of the lines above that could be headers themselves
        for start in range(bool(stated), min(len(lines), _TITLE_LINES)):
            reader = csv.reader(islice(lines, start, None), delimiter=candidate)
            header = next(reader, [])
            if not any(cell.strip() for cell in header):
                continue
            end = start + reader.line_num
            below = list(islice((row for row in reader if any(cell.strip() for cell in row)), 20))
            width = len(header)
            if width > 1 and width in full_widths and _looks_like_data(header, below):
                continue
            trailing = width > 1 and bool(below) and all(len(row) == width + 1 and not row[-1] for row in below)
            usual = Counter(len(row) - trailing for row in below).most_common(1)
            named = sum(bool(routes(name, header)) for name in wanted)
            first_named = bool(wanted and routes(wanted[0], header))
            fits = not usual or usual[0][0] == width
            full = all(cell.strip() for cell in header[1:])  # a spreadsheet pads its title lines with empty cells
            if full:
                full_widths.add(width)
            if not named and width > 1 and start and not fits:
                continue
            dialect = Dialect(candidate if width > 1 else delimiter or ONE_COLUMN, header, end, trailing)
            if first_named and fits and full and width > 1 and start == bool(stated):  # the usual case, quickly
                return dialect
            score = (first_named, bool(named), width > 1 and fits, named, full, -start, width)
            if best is None or score > best[0]:
                best = score, dialect
    return best[1] if best else None


def _looks_like_data(cells: list[str], below: list[list[str]]) -> bool:
    """A row may hold the word "text" too. Unlike a header, it has numbers, sentences or values that recur."""
    if any(DECIMAL.fullmatch(cell) or len(cell.split()) > 5 for cell in cells):
        return True
    return any(cell and cell == other for row in below if row != cells for cell, other in zip(cells, row, strict=False))
