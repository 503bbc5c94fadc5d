"""Read CSV and TSV. Every cell stays the text that it is."""

import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence

from mixlake.errors import UsageError
from mixlake.sources.csv_dialect import ONE_COLUMN, Dialect, detect
from mixlake.sources.files import MAX_ROW_BYTES, DamagedFile, InputFile, ReadOptions
from mixlake.sources.rows import BATCH_BYTES, BATCH_ROWS, PREVIEW_CHARS, Fault, Rows, routes, select, too_large
from mixlake.sources.streams import ChunkReader, TextStream, undecodable

_PATIENCE = 10**6  # lines read again, beyond 20 for each broken quote


def _size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


class _RowTooLarge(Exception):
    pass


class _Lines:
    """Feeds the parser, remembering the current row's lines so that a broken quote can give them back."""

    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text
        self.again: deque[str] = deque()
        self.row: list[str] = []
        self.size = 0
        self._patience = _PATIENCE

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        line = self.again.popleft() if self.again else self._text.readline(BATCH_BYTES)
        if not line:
            raise StopIteration
        self.size += _size_of(line)
        pieces = [line]
        while (
            pieces[-1][-1] not in "\r\n" and self.size <= MAX_ROW_BYTES and (more := self._text.readline(BATCH_BYTES))
        ):
            pieces.append(more)
            self.size += _size_of(more)
        if self.size > MAX_ROW_BYTES:
            self.row += pieces
            raise _RowTooLarge
        self.row.append(line := "".join(pieces) if self.row else "".join(pieces).lstrip("\ufeff"))
        return line

    def give_back(self) -> bool:
        """Have all but the row's first line read again. False if that has happened so often that it would never end."""
        self.again.extendleft(reversed(self.row[1:]))
        self._patience += 20 - len(self.row)
        return self._patience > 0 or len(self.row) <= 20

    def skip_row(self) -> bool:
        """Pass over the rest of an oversized row. False if its quote is never closed."""
        quotes, last = sum(piece.count('"') for piece in self.row), self.row[-1]
        while quotes % 2 or last[-1] not in "\r\n":
            last = self.again.popleft() if self.again else self._text.readline(BATCH_BYTES)
            if not last:
                return quotes % 2 == 0
            quotes += last.count('"')
        return True


def read_csv(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES + 1))
    with TextStream(file, options) as stream:
        dialect = detect(stream.head[: 1 << 16].decode(errors="replace"), wanted, options.delimiter)
        if dialect is None:
            deque(stream, maxlen=0)  # a fault further on must still be raised
            return
        for name in wanted[:1]:
            if (found := routes(name, dialect.header)) and dialect.header.count(found[0][0]) > 1:
                raise UsageError(f'{file.name} has two columns named "{found[0][0]}"', "rename one of them")
        text = io.TextIOWrapper(io.BufferedReader(ChunkReader(iter(stream))), "utf-8", newline="")
        batch: list[list[str] | Fault] = []
        first, size, fault = 1, 0, None
        try:
            for record, record_size in _records(text, dialect, file):
                batch.append(record)
                size += record_size
                if size >= BATCH_BYTES or len(batch) >= BATCH_ROWS:
                    yield _rows(batch, first, size, dialect, wanted, stream.position())
                    batch, first, size = [], first + len(batch), 0
        except UnicodeDecodeError:
            fault = undecodable(file)
        except DamagedFile as error:
            fault = error
        if batch:
            yield _rows(batch, first, size, dialect, wanted, stream.position())
        if fault:
            raise fault


def _records(text: io.TextIOWrapper, dialect: Dialect, file: InputFile) -> Iterator[tuple[list[str] | Fault, int]]:
    for _ in range(dialect.header_lines):
        text.readline()
    lines = _Lines(text)
    # A header such as `id, text` shows that spaces follow the delimiters.
    spaced = dialect.delimiter != " " and len(dialect.header) > 1 and all(c[:1] == " " for c in dialect.header[1:])
    reader = csv.reader(lines, delimiter=dialect.delimiter, strict=True, skipinitialspace=spaced)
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
            line = lines.row[0].rstrip("\r\n")
            if not lines.give_back():
                raise file.damaged(f"has quotes that are never closed, as in {line[:60]!r}") from None
            cells = line.split(dialect.delimiter)
            if not tabbed or len(cells) != width:
                yield Fault("unreadable", "a quote is not closed, or text follows it", line[:PREVIEW_CHARS]), 0
                continue
        if cells is None:
            return
        if not any(cells) or (len(cells) < max(width, 2) and not "".join(cells).strip(_blank(dialect))):
            continue
        if width > 1 and cells == dialect.header:  # files joined with `cat`
            continue
        if len(cells) > width and not (dialect.trailing and len(cells) == width + 1 and not cells[-1]):
            detail = f"{len(cells)} cells under a header of {width}"
            yield Fault("unreadable", detail, lines.row[0][:PREVIEW_CHARS]), 0
        else:
            yield cells, lines.size


def _is_plain_row(line: str, width: int) -> bool:
    """As wide as the header, and not by being indented, as a line of quoted code may be."""
    return width > 1 and line.count("\t") == width - 1 and line[0] != "\t"


def _blank(dialect: Dialect) -> str:
    return " \t\x1a" + (",;|" if dialect.delimiter == ONE_COLUMN else "")


def _rows(
    batch: list[list[str] | Fault], first: int, size: int, dialect: Dialect, wanted: Sequence[str], position: int
) -> Rows:
    faults = {index: record for index, record in enumerate(batch) if isinstance(record, Fault)}
    records = [[] if isinstance(record, Fault) else record for record in batch]

    def values_of(name: str, _: object) -> list[str | None]:
        at = dialect.header.index(name)
        return [cells[at] if at < len(cells) else None for cells in records]

    columns = select(wanted, dialect.header, values_of)
    return Rows(list(range(first, first + len(batch))), columns, dialect.header, size, faults, True, position)
