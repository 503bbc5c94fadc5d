"""Find a CSV file's delimiter and its header, below any title lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from mixlake.inputs.rows import DECIMAL, routes

_DELIMITERS = ",;\t|"
ONE_COLUMN = "\x1f"  # a delimiter that text does not hold: with one column, a comma is part of the cell
_TITLE_LINES = 30  # the header is looked for in so many lines


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: list[str]
    header_lines: int  # the lines up to the end of the header
    trailing: bool  # the rows end with a delimiter that the header lacks


def _opening(head: str, delimiter: str | None) -> tuple[list[str], bool, str | None]:
    """The lines, whether the first is a `sep=` line, and the delimiter if that or the recipe gives it."""
    lines = list(io.StringIO(head, newline=""))
    stated = re.fullmatch(r'"?sep=(.)"?[,;\t|]*\s*', lines[0], re.IGNORECASE) if lines else None
    return lines, bool(stated), delimiter or (stated[1] if stated and stated[1] not in '"\r' else None)


def detect_headerless(head: str, delimiter: str | None, usual: str, escape: str | None) -> Dialect | None:
    """The dialect of a file with no header, whose columns are named by their places from 0.

    The delimiter is the one that gives the most rows the same number of cells; of equals, the `usual` one.
    """
    lines, stated, delimiter = _opening(head, delimiter)
    best: tuple[tuple, Dialect] | None = None
    for candidate in delimiter or _DELIMITERS:
        reader = csv.reader(lines[stated:], delimiter=candidate, escapechar=escape)
        rows = list(islice((row for row in reader if any(cell.strip() for cell in row)), 200))
        if not rows:
            continue
        [(width, count)] = Counter(map(len, rows)).most_common(1)
        # In prose a comma or a semicolon is followed by a space, and a delimiter seldom is.
        unspaced = sum(not cell.startswith(" ") for row in rows for cell in row[1:])
        share = count / len(rows) if width > 1 else 0
        score = (share > 0.5, unspaced > 0, share, candidate == usual)
        if best is None or score > best[0]:
            is_one = width == 1 or not (delimiter or share > 0.9 or (share > 0.5 and unspaced))
            names = [str(place) for place in range(1 if is_one else width)]
            best = score, Dialect(delimiter or (ONE_COLUMN if is_one else candidate), names, stated, False)
    return best[1] if best else None


def is_data_row(cells: Sequence[str]) -> bool:
    """Whether what was taken for a header reads like a row: it has a sentence, or numbers that are no places."""
    numbers = [cell for cell in cells if DECIMAL.fullmatch(cell)]
    are_places = len(numbers) >= len(cells) - 1 and numbers == [str(place) for place in range(len(numbers))]
    return any(len(cell.split()) > 5 or len(cell) > 60 for cell in cells) or bool(numbers and not are_places)


def detect(head: str, wanted: Sequence[str], delimiter: str | None) -> Dialect | None:
    """The likeliest header: it names a wanted column, and the rows below it are as wide as it is."""
    lines, stated, delimiter = _opening(head, delimiter)
    best: tuple[tuple, Dialect] | None = None
    for candidate in delimiter or _DELIMITERS:
        full_widths: set[int] = set()  # of the lines above that could be headers themselves
        for start in range(stated, min(len(lines), _TITLE_LINES)):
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
            if first_named and fits and full and width > 1 and start == stated:  # the usual case, quickly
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
