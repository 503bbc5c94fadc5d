"""Read CSV and TSV. Every cell stays the text that it is."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter

from mixlake.errors import UsageError
from mixlake.inputs.files import MAX_ROW_BYTES, InputFile, ReadOptions
from mixlake.inputs.formats.csv_dialect import ONE_COLUMN, Dialect, detect, detect_headerless, is_data_row
from mixlake.inputs.formats.streams import ChunkReader, TextStream
from mixlake.inputs.rows import BATCH_BYTES, PREVIEW_CHARS, BadRow, Rows, batched, routes, select, too_large

# After a broken quote, the lines that it swallowed are read again. Each such quote may swallow a few, and those beyond
# that are limited for the whole file, or the time would grow with the square of its length.
_FEW_LINES, _MAX_REREAD_LINES = 20, 10**6
_LINES_TRIED = 200  # how far a broken row is followed, to see whether backslashes explain it

SizedCells = tuple[list[str] | BadRow, int]  # a row's cells, and its size


def _size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


class NeedsEscape(UsageError):
    """The file has backslashes before its quotes, and the recipe does not say so."""


class _RowTooLarge(Exception):
    pass


class _Lines:
    """Feeds the parser, remembering the current row's lines so that a broken quote can give them back."""

    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text
        self.again: deque[str] = deque()
        self.row: list[str] = []
        self.size = 0
        self._rereads_left = _MAX_REREAD_LINES

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if not (line := self._fragment()):
            raise StopIteration
        self.size += _size_of(line)
        fragments = [line]
        while fragments[-1][-1] not in "\r\n" and self.size <= MAX_ROW_BYTES and (more := self._fragment()):
            fragments.append(more)
            self.size += _size_of(more)
        if self.size > MAX_ROW_BYTES:
            self.row += fragments
            raise _RowTooLarge
        self.row.append(line := "".join(fragments) if self.row else "".join(fragments).lstrip("\ufeff"))
        return line

    def _fragment(self) -> str:
        """The next line, or the next part of a long one."""
        return self.again.popleft() if self.again else self._text.readline(BATCH_BYTES)

    def give_back(self) -> bool:
        """Have all but the row's first line read again. False if that has happened so often that it would never end."""
        self.again.extendleft(reversed(self.row[1:]))
        self._rereads_left += _FEW_LINES - len(self.row)
        return self._rereads_left > 0 or len(self.row) <= _FEW_LINES

    def again_from_row(self) -> Iterator[str]:
        """The current row's lines and some that follow, which are then still to be read."""
        yield from self.row
        ahead = size = 0
        while ahead < _LINES_TRIED and size < BATCH_BYTES:
            if ahead == len(self.again):
                if not (line := self._text.readline(BATCH_BYTES)):
                    return
                self.again.append(line)
            yield self.again[ahead]
            ahead, size = ahead + 1, size + len(self.again[ahead])

    def skip_row(self) -> bool:
        """Pass over the rest of an oversized row. False if its quote is never closed."""
        quotes, last = sum(fragment.count('"') for fragment in self.row), self.row[-1]
        while quotes % 2 or last[-1] not in "\r\n":
            last = self._fragment()
            if not last:
                return quotes % 2 == 0
            quotes += last.count('"')
        return True


def read_csv(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """The records of a CSV or TSV file, with every value as text."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES + 1))
    with TextStream(file, options) as stream:
        dialect = _dialect(stream.head[: 1 << 16].decode(errors="replace"), file, options, wanted)
        if dialect is None:
            deque(stream, maxlen=0)  # an error further on must still be raised
            return
        first = 1
        for batch, size in batched(_decoded_records(stream, dialect, file, options), itemgetter(1)):
            yield _rows([record for record, _ in batch], first, size, dialect, wanted, stream.position())
            first += len(batch)


def _dialect(head: str, file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Dialect | None:
    if options.header is False:
        return detect_headerless(head, options.delimiter, "\t" if file.format == "tsv" else ",", options.escape or None)
    dialect = detect(head, wanted, options.delimiter)
    if dialect and wanted:
        # A row with a cell "0" would pass for the header that names the column "0".
        is_place = wanted[0].isdecimal() and len(wanted[0]) < 4
        if is_place and options.header is None and is_data_row(dialect.header):
            raise UsageError(
                f"{file.name} seems to have no header row",
                'set header = false, which names the columns "0", "1"…; if it has one, set header = true',
            )
        if (found := routes(wanted[0], dialect.header)) and dialect.header.count(found[0][0]) > 1:
            raise UsageError(f'{file.name} has two columns named "{found[0][0]}"', "rename one of them")
    return dialect


def _decoded_records(
    stream: TextStream, dialect: Dialect, file: InputFile, options: ReadOptions
) -> Iterator[SizedCells]:
    text = io.TextIOWrapper(io.BufferedReader(ChunkReader(iter(stream))), "utf-8", newline="")
    try:
        yield from _records(text, dialect, file, options)
    except UnicodeDecodeError:
        raise stream.undecodable() from None


def _parser(lines: Iterable[str], dialect: Dialect, escape: str | None) -> Iterator[list[str]]:
    if escape:  # it escapes a quote or itself; Python's parser would drop it before anything else too
        escapes = re.compile(f'{re.escape(escape)}(["{re.escape(escape)}])?')
        lines = map(partial(escapes.sub, lambda found: found[0] if found[1] else 2 * escape), lines)
    # A header such as `id, text` shows that spaces follow the delimiters.
    spaced = dialect.delimiter != " " and len(dialect.header) > 1 and all(c[:1] == " " for c in dialect.header[1:])
    return csv.reader(lines, delimiter=dialect.delimiter, strict=True, skipinitialspace=spaced, escapechar=escape)


def _refuse_backslashes(lines: _Lines, dialect: Dialect, file: InputFile) -> None:
    """Raise if the row that has just failed to parse is a good one when a backslash escapes its quotes."""
    if not any('\\"' in line for line in lines.row):
        return
    with suppress(csv.Error):
        if len(next(_parser(lines.again_from_row(), dialect, "\\"))) == len(dialect.header):
            raise NeedsEscape(
                f"{file.name} escapes quotes with a backslash, as Spark does: {lines.row[0].strip()[:80]}",
                "set escape = '\\' in the recipe; if its backslashes are plain text, set escape = false",
            )


def _records(text: io.TextIOWrapper, dialect: Dialect, file: InputFile, options: ReadOptions) -> Iterator[SizedCells]:
    for _ in range(dialect.header_lines):
        text.readline()
    lines = _Lines(text)
    reader = _parser(lines, dialect, options.escape or None)
    width = len(dialect.header)
    # Tab-separated files are often written with no quoting at all, so there a quote may be plain text.
    tabbed = dialect.delimiter == "\t" or (dialect.delimiter == ONE_COLUMN and file.format == "tsv")
    while True:
        lines.row, lines.size = [], 0
        try:
            cells = next(reader, None)
            if tabbed and len(lines.row) > 1 and all(_is_plain_row(each, width) for each in lines.row):
                raise csv.Error("each line is a whole row, so two stray quotes have paired up")
        except _RowTooLarge:
            if not lines.skip_row():
                raise file.damaged(f"has a quote that is never closed, in {lines.row[0][:60]!r}") from None
            yield too_large(lines.row[0][:PREVIEW_CHARS]), 0
            continue
        except csv.Error:
            if options.escape is None:
                _refuse_backslashes(lines, dialect, file)
            line = lines.row[0].rstrip("\r\n")
            if not lines.give_back():
                raise file.damaged(f"has quotes that are never closed, as in {line[:60]!r}") from None
            cells = line.split(dialect.delimiter)
            if not tabbed or len(cells) != width:
                yield BadRow("unreadable", "a quote is not closed, or text follows it", line[:PREVIEW_CHARS]), 0
                continue
        if cells is None:
            return
        if not any(cells) or (len(cells) < max(width, 2) and not "".join(cells).strip(_blank(dialect))):
            continue
        if width > 1 and cells == dialect.header and options.header is not False:  # files joined with `cat`
            continue
        if len(cells) > width and not (dialect.trailing and len(cells) == width + 1 and not cells[-1]):
            if options.escape is None:
                _refuse_backslashes(lines, dialect, file)
            detail = f"{len(cells)} cells {'in a file' if options.header is False else 'under a header'} of {width}"
            yield BadRow("unreadable", detail, lines.row[0][:PREVIEW_CHARS]), 0
        else:
            yield cells, lines.size


def _is_plain_row(line: str, width: int) -> bool:
    """As wide as the header, and not by being indented, as a line of quoted code may be."""
    return width > 1 and line.count("\t") == width - 1 and line[0] != "\t"


def _blank(dialect: Dialect) -> str:
    return " \t\x1a" + (",;|" if dialect.delimiter == ONE_COLUMN else "")


def _rows(
    batch: list[list[str] | BadRow], first: int, size: int, dialect: Dialect, wanted: Sequence[str], position: int
) -> Rows:
    bad_rows = {index: record for index, record in enumerate(batch) if isinstance(record, BadRow)}
    records = [[] if isinstance(record, BadRow) else record for record in batch]

    def values_of(name: str, _: object) -> list[str | None]:
        at = dialect.header.index(name)
        return [cells[at] if at < len(cells) else None for cells in records]

    columns = select(wanted, dialect.header, values_of)
    return Rows(list(range(first, first + len(batch))), columns, dialect.header, size, bad_rows, True, position)
