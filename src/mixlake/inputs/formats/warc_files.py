"""Read WARC and WET files, in two steps: find the records, which is quick, and decode the page in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.formats.http_responses import Response
from mixlake.inputs.formats.streams import ByteStream
from mixlake.inputs.formats.warc_records import Record, row_records
from mixlake.inputs.formats.web_pages import HTML_TYPES, MAX_PAGE_BYTES, PAGE_TOO_LARGE, Page, decoded, page_rows
from mixlake.inputs.rows import BadRow, Rows, batched

_TEXT_TYPES = (*HTML_TYPES, "text/plain", "text/markdown")
_CRAWLERS_SCHEMES = ("metadata:", "urn:")
_MEDIA_TYPE = re.compile(r"(?:^|,)[ \t]*+([\w.+-]++/[\w.+-]+)")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?A-Za-z]")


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
        for batch, size in batched(row_records(stream, file), _size_of):
            yield Records(range(first, first + len(batch)), batch, size, stream.position())
            first += len(batch)


def _size_of(record: Record) -> int:
    return len(record.content) + sum(map(len, record.headers.values()))


def _page(record: Record, encoding: str | None) -> Page:
    url = record.headers.get("warc-target-uri", "").strip("<>") or None  # wget writes the brackets
    declared = record.headers.get("content-type", "")
    http = Response.of(record.content) if _media_type(declared) == "application/http" else None
    declared = http.field("content-type") if http else declared
    page = Page(
        "", url, record.headers.get("warc-date"), _content_type(record, declared), http.status if http else None
    )
    if http and page.status != 200:
        page.text = BadRow("no_text", f"HTTP status {page.status or 'missing'}")
    elif page.content_type not in (*_TEXT_TYPES, None):
        page.text = BadRow("no_text", f"content type {page.content_type:.100}")
    elif url and url.lower().startswith(_CRAWLERS_SCHEMES):
        page.text = BadRow("no_text", "the crawler's own record")
    elif http and len(http.stored_body) > MAX_PAGE_BYTES:
        page.text = PAGE_TOO_LARGE
    elif record.lacks_segments:
        page.text = BadRow("unreadable", "the record is in segments, and the rest of them are not in this file")
    elif isinstance(body := http.body() if http else record.content, BadRow):
        page.text = body
    elif page.content_type or _MARKUP.match(body):
        page.content_type = page.content_type or "text/html"
        page.text = decoded(body, declared, encoding or ("utf-8" if record.type == "conversion" else None), url)
    else:
        page.text = BadRow("no_text", "content type missing")
    return page


def _content_type(record: Record, declared: str) -> str | None:
    """The server's word, unless it gave none or called a page plain text, and the crawler knew better."""
    served, identified = _media_type(declared), _media_type(record.headers.get("warc-identified-payload-type", ""))
    is_page_as_text = served == "text/plain" and identified in HTML_TYPES and record.type != "conversion"
    return identified if is_page_as_text or not served else served


def _media_type(header: str) -> str | None:
    """Of several in one header, browsers take the last."""
    return next(reversed(_MEDIA_TYPE.findall(header.lower())), None)
