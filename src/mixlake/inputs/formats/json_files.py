"""Split a JSON file into records: its lines, the elements of its array, or objects that follow one another."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mixlake.inputs.files import MAX_ROW_BYTES, DamagedFile, InputFile, ReadOptions
from mixlake.inputs.formats.json_records import Scanner, parse_records
from mixlake.inputs.formats.json_wrappers import wrapped_array
from mixlake.inputs.formats.streams import TextStream
from mixlake.inputs.rows import BATCH_BYTES, BadRow, Rows, batched, preview, too_large

_PREAMBLE = re.compile(r"\s*((//|#|```).*\s*)*")  # comments above the data, which are then unreadable rows
_STRINGS = re.compile(rb'\s*\[\s*(null\s*,\s*)*"')
_NO_RECORD = (b"", codecs.BOM_UTF8, b"\x1a")  # what `cat` and old editors leave between and after records


class LineBlock(NamedTuple):
    """Whole lines, or one line that was too long to keep."""

    first: int  # the number of its first line
    lines: int
    size: int  # bytes in the text, kept or not
    data: bytes | BadRow


def read_json(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """The records of a JSON file, whether they are lines, an array's elements, or objects that follow one another."""
    with TextStream(file, options) as stream:
        shape, array = shape_of(stream.head), wrapped_array(stream, file, wanted)
        batches: Iterator[Rows]
        if array:
            batches = _parsed(_values(array, file, in_array=True), wanted)
        elif shape == "lines":
            blocks = (block for block in line_blocks(stream) if block.first + block.lines - 1 > options.skip_rows)
            batches = (rows for block in blocks for rows in parse_lines(block, wanted))
        else:
            records = _values(stream, file, shape == "array")
            batches = _parsed(map(_as_record, records) if _STRINGS.match(stream.head) else records, wanted)
        for rows in batches:
            rows.position = stream.position()
            yield rows


def has_a_record_a_line(stream: TextStream, file: InputFile, wanted: Sequence[str]) -> bool:
    return shape_of(stream.head) == "lines" and not wrapped_array(stream, file, wanted)


def _as_record(element: bytes | BadRow | None) -> bytes | BadRow | None:
    """An element of an array of strings as a record with the column `text`. A null is then a row without text."""
    return b'{"text":%s}' % element if isinstance(element, bytes) and element[:1] in b'"n' else element


def shape_of(head: bytes) -> str:
    """How the file holds its records, whatever its name says: as "lines", an "array", or indented "objects"."""
    text = _PREAMBLE.sub("", head[: 1 << 16].decode(errors="replace"), 1)
    lines = [line.strip() for line in text.split("\n", 200)[:200] if line.strip()]
    if not lines:
        return "lines"
    if re.match(r'\[\s*([{"\]]|null)|\[\s*\n|\[$', text):
        return "lines" if len(lines) > 1 and _parses(lines[0]) else "array"
    if not text.startswith("{") or _parses(lines[0]) or 2 * sum(map(_parses, lines)) >= len(lines):
        return "lines"
    try:
        json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return "objects" if len(lines) > 1 and lines[0].endswith(("{", "[", ",")) else "lines"
    return "objects"


def _parses(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return False


def line_blocks(chunks: Iterable[bytes], first: int = 1) -> Iterator[LineBlock]:
    """Regroup chunks at line ends, holding at most 64 MiB of any one line."""
    try:
        for block in _line_blocks(chunks, first):
            first = block.first + block.lines
            yield block
    except DamagedFile as error:
        error.row = first
        raise


def _line_blocks(chunks: Iterable[bytes], first: int) -> Iterator[LineBlock]:
    held: list[bytes] = []  # the start of a line whose end has not come yet
    size = 0
    for chunk in chunks:
        if size > MAX_ROW_BYTES:
            held = [_start(held)]
            end = chunk.find(b"\n") + 1
            if not end:
                size += len(chunk)
                continue
            yield LineBlock(first, 1, size + end, too_large(preview(held[0])))
            first, held, size, chunk = first + 1, [], 0, chunk[end:]
        end = chunk.rfind(b"\n") + 1
        if end:
            count = int(np.count_nonzero(_line_ends(chunk)))
            data, held = b"".join([*held, memoryview(chunk)[:end]]), []
            yield LineBlock(first, count, size + end, data)
            first, size = first + count, 0
        if end < len(chunk):
            held.append(chunk[end:])
            size += len(chunk) - end
    if size:
        yield LineBlock(first, 1, size, too_large(preview(_start(held))) if size > MAX_ROW_BYTES else b"".join(held))


def _line_ends(data: bytes) -> np.ndarray:
    """A mask of the line feeds in `data`. `bytes.count` and `bytes.split` take ten times as long."""
    return np.frombuffer(data, np.uint8) == ord("\n")


def _split(data: bytes) -> list[bytes]:
    ends = np.flatnonzero(_line_ends(data)).tolist()
    return [data[start + 1 : end] for start, end in pairwise([-1, *ends, len(data)])]


def _start(fragments: list[bytes]) -> bytes:
    """Enough of a line for its preview, however it was fragmented."""
    return b"".join(fragment[:1024] for fragment in fragments[:1024])[:1024]


def parse_lines(block: LineBlock, wanted: Sequence[str]) -> Iterator[Rows]:
    lines: Sequence[bytes | BadRow] = [block.data] if isinstance(block.data, BadRow) else _split(block.data)
    rows = parse_records(enumerate(lines[: block.lines], block.first), wanted, block.size)
    if len(rows):
        yield rows


def _parsed(records: Iterator[bytes | BadRow | None], wanted: Sequence[str]) -> Iterator[Rows]:
    first = 1
    for batch, size in batched(records, len):
        yield parse_records(enumerate(batch, first), wanted, size)
        first += len(batch)


def _values(chunks: Iterable[bytes], file: InputFile, in_array: bool) -> Iterator[bytes | BadRow | None]:
    """The text of each element of a top-level array, or of each top-level object, found by counting brackets.

    None says that a long record is under way, which those before it need not wait for.
    """
    floor = int(in_array)  # the depth at which records lie
    scanner, record = Scanner(), _Fragments()
    for chunk in chunks:
        if record.size > BATCH_BYTES:
            yield None
            if scanner.pass_over(chunk, floor):
                record.add(chunk)
                continue
        places, marks, before, after = scanner.scan(chunk)
        between = (np.minimum(before, after) < floor) | ((marks == ord(",")) & (after == floor))
        opens, closes = (before == floor) & (after > floor), (before > floor) & (after == floor)
        wrong = (after < 0) | ((before < floor) & (marks == ord("{")))
        boundaries = np.flatnonzero(between | opens | closes | wrong)
        start = 0
        for at, is_between, is_close, is_wrong in zip(
            *(each[boundaries].tolist() for each in (places, between, closes, wrong)), strict=True
        ):
            if is_wrong:
                raise file.damaged("is neither a JSON array nor JSON Lines: its brackets do not pair up")
            yield from record.end(chunk[start : at + is_close])
            start = at + (is_between or is_close)
        record.add(chunk[start:])
    if scanner.depth or scanner.in_string:
        raise file.damaged("is a JSON file that is cut short: it ends inside a record or before its closing bracket")
    yield from record.end(b"")


class _Fragments:
    """The fragments of a record that spans chunks."""

    def __init__(self) -> None:
        self._fragments: list[bytes] = []
        self.size = 0

    def add(self, fragment: bytes) -> None:
        fragment = fragment if self.size else fragment.lstrip()
        self.size += len(fragment)
        if fragment and self.size <= MAX_ROW_BYTES:
            self._fragments.append(fragment)

    def end(self, fragment: bytes) -> Iterator[bytes | BadRow]:
        self.add(fragment)
        fragments, size = self._fragments, self.size
        self._fragments, self.size = [], 0
        if size > MAX_ROW_BYTES:
            yield too_large(preview(_start(fragments)))
        elif (text := b"".join(fragments).rstrip()) not in _NO_RECORD:
            yield text
