"""Read a text file as one document, as the documents that a separator divides, or as the lines of a list."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mixlake.inputs.files import MAX_ROW_BYTES, InputFile, ReadOptions
from mixlake.inputs.formats.streams import TextStream
from mixlake.inputs.rows import BadRow, Rows, batched, preview, select, too_large

_MOST_SPACES = 100  # so many may follow a separator that is a line of its own


def read_text(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """A text file as one row, or as a row for each line or for each section between separators."""
    with TextStream(file, options) as stream:
        for batch, size in batched(_texts(stream, options), lambda row: len(row[1])):
            numbers = [number for number, _ in batch]
            bad_rows = {index: text for index, (_, text) in enumerate(batch) if isinstance(text, BadRow)}
            values: dict[str, list[Any]] = {
                "text": [None if isinstance(text, BadRow) else text for _, text in batch],
                "file_path": [file.name] * len(batch),
            }
            if options.separator:
                values["id"] = [f"{file.name}#{number}" for number in numbers]
            columns = select(wanted, list(values), lambda name, _: values[name])  # noqa: B023
            yield Rows(numbers, columns, list(values), size, bad_rows, position=stream.position())


def _texts(stream: TextStream, options: ReadOptions) -> Iterator[tuple[int, str | BadRow]]:
    """Each row's number and text."""
    try:
        if options.separator:
            sections = (
                each if isinstance(each, BadRow) else each.decode() for each in _sections(stream, options.separator)
            )
            yield from enumerate((each for each in sections if isinstance(each, BadRow) or each.strip()), 1)
        elif options.by_line:
            yield from (row for row in enumerate(_lines(stream), 1) if isinstance(row[1], BadRow) or row[1].strip())
        elif (data := stream.read(MAX_ROW_BYTES)) is None:
            yield 1, too_large(preview(stream.head))
        else:
            yield 1, data.decode()
    except UnicodeDecodeError:
        raise stream.undecodable() from None


def _lines(chunks: Iterable[bytes]) -> Iterator[str | BadRow]:
    for section in _sections(chunks, "\n"):
        yield from [section] if isinstance(section, BadRow) else section.decode().split("\r")


def _sections(chunks: Iterable[bytes], separator: str) -> Iterator[bytes | BadRow]:
    """What lies between the separators. A line end in `separator` matches that of Windows too."""
    mark = separator.replace("\r\n", "\n").encode()
    # A separator that is a line of its own may have spaces after it, and lacks one of its line ends where it stands
    # first in the file, last, or right after another.
    line = mark[1:-1] if re.fullmatch(rb"\n[^\n]+\n", mark) else b""
    own_line = re.escape(line) + rb"[ \t]{0,%d}" % _MOST_SPACES
    # A pattern that starts with a literal is found many times faster, so a leading \r is taken off afterwards.
    rest = own_line + rb"\r?\n" if line else rb"\r?\n".join(map(re.escape, mark[1:].split(b"\n")))
    pattern = re.compile(re.escape(mark[:1]) + rest)
    leading = re.compile(rb"(?:%s(?:\r?\n|\Z))*+" % own_line if line else b"")
    overlap = 2 * len(mark) + _MOST_SPACES
    held, bad_row = bytearray(), None

    def section(data: bytes) -> bytes | BadRow:
        data = data[leading.match(data).end() :]  # type: ignore[union-attr]
        return too_large(preview(data)) if len(data) > MAX_ROW_BYTES else data

    for chunk in chunks:
        searched, start = max(0, len(held) - overlap), 0
        held += chunk
        for begin, end in [match.span() for match in pattern.finditer(held, searched)]:
            data = bytes(held[start:begin])
            yield bad_row or section(data.removesuffix(b"\r") if mark[:1] == b"\n" else data)
            start, bad_row = end, None
        del held[:start]
        if len(held) > MAX_ROW_BYTES + overlap:
            bad_row = bad_row or too_large(preview(bytes(held[:1024])))
            del held[:-overlap]
    if line and held.endswith(b"\n" + line):
        held = held[: -len(line) - 1].removesuffix(b"\r")
    yield bad_row or section(bytes(held))
