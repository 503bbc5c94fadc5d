"""Find the records of a WARC or WET file that are rows. warcio parses their headers.

Its own iterator is not used: that ends quietly where a file is cut, and drops the end of a page whose length is short.
"""

import io
from collections.abc import Iterator
from typing import IO, NamedTuple

from mixlake.inputs.files import InputFile
from mixlake.inputs.formats.streams import ByteStream, ChunkReader
from mixlake.inputs.formats.web_pages import MAX_PAGE_BYTES

MAX_HEADER_BYTES = 1 << 18
_MAX_CONTENT_BYTES = MAX_PAGE_BYTES + MAX_HEADER_BYTES
_MAX_SHORTFALL_BYTES = 64  # less than any record's headers, so a length that is too long cannot pass for a short one
_MAX_OPEN_RECORDS = 8  # so many records may be waiting for their later segments
_ROW_TYPES = ("response", "resource", "conversion")
_START = b"WARC/"
_ENDS = (b"\r\n\r\n", b"\n\n")
_CUT_SHORT = "is a WARC file that is cut short: it ends inside a record"
_WRONG_LENGTH = "has a WARC record that does not end where its Content-Length says"


class Record(NamedTuple):
    headers: dict[str, str]  # by their names in lower case
    content: bytes  # of a record that is too large, only the start
    lacks_segments: bool = False

    @property
    def type(self) -> str:
        return self.headers.get("warc-type", "").lower()


def row_records(stream: ByteStream, file: InputFile) -> Iterator[Record]:
    """The response, resource and conversion records. One that is stored in segments comes whole, at its last."""
    begun: dict[str, tuple[Record, int]] = {}  # by id, each with the number of its next segment
    for record in _stored_records(stream, file):
        number = record.headers.get("warc-segment-number", "").lstrip("0")
        origin = record.headers.get("warc-segment-origin-id", "")
        if record.type in _ROW_TYPES and not number:
            yield record
        elif record.type in _ROW_TYPES:
            origin = record.headers.get("warc-record-id", "")
            if origin in begun or len(begun) == _MAX_OPEN_RECORDS:
                yield begun.pop(origin if origin in begun else next(iter(begun)))[0]
            begun[origin] = record._replace(lacks_segments=True), 2
        elif record.type == "continuation" and origin in begun and number == str(begun[origin][1]):
            start, place = begun.pop(origin)
            joined = start._replace(content=(start.content + record.content)[:_MAX_CONTENT_BYTES])
            if "warc-segment-total-length" in record.headers:
                yield joined._replace(lacks_segments=False)
            else:
                begun[origin] = joined, place + 1
    yield from (record for record, _ in begun.values())


def _stored_records(stream: ByteStream, file: InputFile) -> Iterator[Record]:
    from warcio.limitreader import LimitReader
    from warcio.statusandheaders import StatusAndHeadersParser

    if stream.head and not stream.head.lstrip().startswith(_START):
        raise file.damaged("is not a WARC file", "leave it out of path, or correct format")
    source, parser = io.BufferedReader(ChunkReader(iter(stream)), 1 << 16), StatusAndHeadersParser([], verify=False)
    line = b""
    while line or (line := source.readline(MAX_HEADER_BYTES)):
        if not (line := line.lstrip()):
            continue
        if not line.startswith(_START):
            raise file.damaged(_CUT_SHORT if _START.startswith(line) else _WRONG_LENGTH)
        fields = parser.parse(LimitReader(source, MAX_HEADER_BYTES), line).headers
        headers = {name.lower(): value for name, value in fields}
        length = headers.get("content-length", "")
        if not length.isdecimal() or len(length) > 20:
            raise file.damaged("has a WARC record with no valid Content-Length" if source.peek(1) else _CUT_SHORT)
        content = source.read(min(int(length), _MAX_CONTENT_BYTES))
        left = int(length) - len(content)
        while left and (skipped := source.read(min(left, _MAX_CONTENT_BYTES))):
            left -= len(skipped)
        if left:
            raise file.damaged(_CUT_SHORT)
        rest, line = _past_the_length(source, file)
        yield Record(headers, content + rest)


def _past_the_length(source: IO[bytes], file: InputFile) -> tuple[bytes, bytes]:
    """What a short Content-Length has left out of a record, and the next record's first line if that had to be read."""
    rest = line = b""
    while not rest.endswith(_ENDS) and len(rest) <= _MAX_SHORTFALL_BYTES:
        line = source.readline(_MAX_SHORTFALL_BYTES)
        if not line or line.startswith(_START):
            break
        rest, line = rest + line, b""
    if not rest.strip(b"\r\n"):
        return b"", line
    if not rest.endswith(_ENDS):
        raise file.damaged(_WRONG_LENGTH)
    return rest.removesuffix(next(filter(rest.endswith, _ENDS))), line
