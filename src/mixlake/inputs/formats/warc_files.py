"""Read WARC and WET files, in two steps: find the records, which is quick, and decode the page in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from mixlake.errors import first_line
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.formats.streams import ByteStream, ChunkReader
from mixlake.inputs.formats.web_pages import HTML_TYPES, MAX_PAGE_BYTES, PAGE_TOO_LARGE, Page, decoded, page_rows
from mixlake.inputs.rows import BadRow, Rows, batched

if TYPE_CHECKING:
    from fastwarc.warc import WarcRecord

_ROW_TYPES = ("response", "resource", "conversion")
_TEXT_TYPES = (*HTML_TYPES, "text/plain", "text/markdown")
_MAX_HEADER_BYTES = 1 << 18
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.ASCII | re.IGNORECASE)
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?A-Za-z]")


class Record(NamedTuple):
    headers: dict[str, str]  # by their names in lower case
    content: bytes  # of a record that is too large, only the start
    is_http: bool


@dataclass
class Records:
    """Consecutive records that are rows, as they are stored."""

    numbers: range
    records: list[Record]
    size: int
    position: int  # how far into the stored file they reach

    def rows(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        first, pages = self.numbers[0], (_page(record, options.encoding) for record in self.records)
        for batch, _ in batched(pages, lambda page: len(page.text)):  # again, since compressed bodies have grown
            yield replace(page_rows(first, batch, wanted), position=self.position)
            first += len(batch)


def read_warc(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """A row for each response, resource or conversion record of a WARC or WET file."""
    for records in record_batches(file, options):
        if records.numbers[-1] > options.skip_rows:
            yield from records.rows(options, wanted)


def record_batches(file: InputFile, options: ReadOptions) -> Iterator[Records]:
    first = 1
    with ByteStream(file, options) as stream:
        for batch, size in batched(_records(stream, file), _size_of):
            yield Records(range(first, first + len(batch)), batch, size, stream.position())
            first += len(batch)


def _size_of(record: Record) -> int:
    return len(record.content) + sum(map(len, record.headers.values()))


def _records(stream: ByteStream, file: InputFile) -> Iterator[Record]:
    from fastwarc.warc import ArchiveIterator

    if stream.head and not stream.head.lstrip().startswith(b"WARC/"):
        raise file.damaged("is not a WARC file", "leave it out of path, or correct format")
    source = ChunkReader(iter(stream))
    try:
        for record in ArchiveIterator(source, parse_http=False, stream_detect=False, max_header_len=_MAX_HEADER_BYTES):  # type: ignore[arg-type]
            headers = {name.lower(): value for name, value in record.headers.items()}
            is_row = headers.get("warc-type", "").lower() in _ROW_TYPES
            content = record.reader.read(min(record.content_length, MAX_PAGE_BYTES + _MAX_HEADER_BYTES) * is_row)
            # The library ends quietly where a file is cut, whether in a record's headers or in its content.
            if not headers.get("content-length") or len(content) + record.reader.consume() < record.content_length:
                raise file.damaged("is a WARC file that is cut short: it ends inside a record")
            if is_row:
                yield Record(headers, content, record.is_http)
    except OSError as error:
        raise file.damaged(f"is a WARC file that is cut short or damaged: {first_line(error)}") from None


def _page(record: Record, encoding: str | None) -> Page:
    url = record.headers.get("warc-target-uri", "").strip("<>") or None  # wget writes the brackets
    page = Page("", url, record.headers.get("warc-date"))
    try:
        http = _http(record.content, "none") if record.is_http else None
        declared = (http.http_headers.get("Content-Type") if http else record.headers.get("content-type")) or ""
        body = http.reader.read() if http else record.content
        page.status = http.http_headers.status_code if http else None
        page.content_type = (
            declared.partition(";")[0].strip().lower()
            or record.headers.get("warc-identified-payload-type")
            or ("text/html" if _MARKUP.match(body) else None)
        )
        if http and page.status != 200:
            page.text = BadRow("no_text", f"HTTP status {page.status or 'missing'}")
        elif page.content_type not in _TEXT_TYPES:
            page.text = BadRow("no_text", f"content type {page.content_type or 'missing':.100}")
        elif url and url.startswith("metadata:"):
            page.text = BadRow("no_text", "the crawler's own log")
        elif len(body) > MAX_PAGE_BYTES:
            page.text = PAGE_TOO_LARGE
        else:
            # Until 2018 Common Crawl stored bodies decoded, under the headers that call them chunked or compressed.
            if http and not _MARKUP.match(body):
                body = _http(record.content, "all").reader.read(MAX_PAGE_BYTES + 1)
            charset = _CHARSET.search(declared)
            is_wet = record.headers["warc-type"] == "conversion"
            page.text = decoded(body, charset[1] if charset else encoding or ("utf-8" if is_wet else None))
    except OSError as error:
        page.text = BadRow("unreadable", f"the HTTP response cannot be decoded: {first_line(error)}")
    return page


def _http(content: bytes, decode: Literal["none", "all"]) -> "WarcRecord":
    """The response on its own, since a body that fails to decode inside the file's iterator would end that."""
    from fastwarc.warc import WarcRecord

    record = WarcRecord()
    record.set_bytes_content(content)
    record.is_http = True
    record.parse_http(decode, _MAX_HEADER_BYTES, quirks_mode=True)
    return record
