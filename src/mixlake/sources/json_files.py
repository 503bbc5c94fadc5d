"""Split a JSON file into records: its lines, the elements of its array, or objects that follow one another."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mixlake.sources.files import MAX_ROW_BYTES, DamagedFile, InputFile, ReadOptions
from mixlake.sources.json_records import parse_records, preview
from mixlake.sources.rows import BATCH_BYTES, BATCH_ROWS, Fault, Rows, too_large
from mixlake.sources.streams import TextStream

_STRUCTURE = re.compile(rb'["\[\]{},]')
_STRING_BODY = re.compile(rb'[^"\\]*+(?:\\.[^"\\]*+)*+', re.DOTALL)


class LineBlock(NamedTuple):
    """Whole lines, or one line that was too long to keep."""

    first: int  # the number of its first line
    lines: int
    size: int  # bytes in the text, kept or not
    data: bytes | Fault


def read_json(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    with TextStream(file, options) as stream:
        shape = shape_of(stream.head)
        if shape == "lines":
            batches = (rows for block in line_blocks(stream) for rows in parse_lines(block, wanted))
        else:
            batches = _batched(_values(stream, file, shape == "array"), wanted)
        for rows in batches:
            rows.position = stream.position()
            yield rows


def shape_of(head: bytes) -> str:
    """ "lines", "array" or "objects", whatever the file's name says."""
    text = head[: 1 << 16].decode(errors="replace").lstrip()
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
            held = [held[0][:1024] + b"".join(held[1:2])[:1024]]
            end = chunk.find(b"\n") + 1
            if not end:
                size += len(chunk)
                continue
            yield LineBlock(first, 1, size + end, too_large(preview(held[0])))
            first, held, size, chunk = first + 1, [], 0, chunk[end:]
        end = chunk.rfind(b"\n") + 1
        if end:
            count = chunk.count(b"\n")
            data, held = b"".join([*held, memoryview(chunk)[:end]]), []
            yield LineBlock(first, count, size + end, data)
            first, size = first + count, 0
        if end < len(chunk):
            held.append(chunk[end:])
            size += len(chunk) - end
    if size:
        yield LineBlock(first, 1, size, too_large(preview(held[0])) if size > MAX_ROW_BYTES else b"".join(held))


def parse_lines(block: LineBlock, wanted: Sequence[str]) -> Iterator[Rows]:
    lines: Sequence[bytes | Fault] = [block.data] if isinstance(block.data, Fault) else block.data.split(b"\n")
    rows = parse_records(enumerate(lines[: block.lines], block.first), wanted, block.size)
    if len(rows):
        yield rows


def _batched(records: Iterator[bytes | Fault], wanted: Sequence[str]) -> Iterator[Rows]:
    batch: list[tuple[int, bytes | Fault]] = []
    size = 0
    fault = None
    try:
        for numbered in enumerate(records, 1):
            batch.append(numbered)
            size += len(numbered[1])
            if size >= BATCH_BYTES or len(batch) >= BATCH_ROWS:
                yield parse_records(batch, wanted, size)
                batch, size = [], 0
    except DamagedFile as error:
        fault = error
    if batch:
        yield parse_records(batch, wanted, size)
    if fault:
        raise fault


def _values(chunks: Iterable[bytes], file: InputFile, in_array: bool) -> Iterator[bytes | Fault]:
    """The text of each element of a top-level array, or of each top-level object, found by counting brackets."""
    floor = int(in_array)  # the depth at which records lie
    depth, in_string, skip = 0, False, 0
    record = _Record()
    for chunk in chunks:
        start, at = 0, min(skip, len(chunk))
        skip -= at
        while at < len(chunk):
            if in_string:
                at = _STRING_BODY.match(chunk, at).end()  # type: ignore[union-attr]
                if at < len(chunk):
                    in_string = chunk[at] != ord('"')
                    skip = int(in_string)  # a backslash ended the chunk, so the next byte is escaped
                    at += 1
                continue
            match = _STRUCTURE.search(chunk, at)
            if not match:
                break
            mark, at = match[0], match.end()
            if mark == b'"':
                in_string = True
                continue
            before = depth
            depth += (mark in b"[{") - (mark in b"]}")
            if depth < 0 or (in_array and before == 0 and mark == b"{"):
                raise file.damaged("is neither a JSON array nor JSON Lines: its brackets do not pair up")
            if min(before, depth) < floor or (mark == b"," and depth == floor):  # punctuation between records
                yield from record.end(chunk[start : at - 1])
                start = at
            elif not in_array and depth == 0:
                yield from record.end(chunk[start:at])
                start = at
        record.add(chunk[start:])
    if depth or in_string:
        raise file.damaged("is a JSON file that is cut short: it ends inside a record or before its closing bracket")
    yield from record.end(b"")


class _Record:
    """The pieces of a record that spans chunks."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    def add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= MAX_ROW_BYTES:
            self._pieces.append(piece)

    def end(self, piece: bytes) -> Iterator[bytes | Fault]:
        self.add(piece)
        text, size = b"".join(self._pieces).strip(), self._size
        self._pieces, self._size = [], 0
        if text:
            yield too_large(preview(text)) if size > MAX_ROW_BYTES else text
