"""Web pages as rows, and the `html` format. A page is decoded here; its main text is extracted while staging."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.formats.signatures import compression_of, has_binary_signature
from mixlake.inputs.formats.streams import ByteStream
from mixlake.inputs.rows import BadRow, Rows, select

MAX_PAGE_BYTES = 8 * 2**20  # Common Crawl truncates pages at 5 MiB
PAGE_TOO_LARGE = BadRow("too_large", "the page is over 8 MiB")
_BINARY = BadRow("no_text", "binary data")
_DOCUMENT_SOURCES = (b"%!PS-Adobe-", b"{\\rtf1")  # PostScript and RTF, which are ASCII but no text to read
HTML_TYPES = ("text/html", "application/xhtml+xml")
_COLUMNS = ("text", "url", "date", "content_type", "status")
GARBLED = BadRow("unreadable", "most of the text is not in the page's charset")


@dataclass
class Page:
    text: str | BadRow
    url: str | None = None
    date: str | None = None
    content_type: str | None = None
    status: int | None = None


def decoded(body: bytes, content_type: str, encoding: str | None, url: str | None = None) -> str | BadRow:
    """A page's text, as a browser decodes it. `encoding` stands in for a charset that `content_type` lacks."""
    from w3lib.encoding import html_to_unicode

    if len(body) > MAX_PAGE_BYTES:
        return PAGE_TOO_LARGE
    if has_binary_signature(head := body[:1024].lstrip()) or compression_of(head) or head.startswith(_DOCUMENT_SOURCES):
        return _BINARY
    _, text = html_to_unicode(f"{content_type}; charset={encoding}" if encoding else content_type, body, url=url)
    return _BINARY if "\0" in text[:512] else GARBLED if is_garbled(text) else text


def is_garbled(text: str) -> bool:
    """Whether most of it, spaces aside, is the character that stands for bytes which could not be decoded."""
    return "\ufffd" in text and 2 * text.count("\ufffd") > len(text) - sum(map(text.count, " \t\r\n"))


def page_rows(first: int, pages: Sequence[Page], wanted: Sequence[str], **more_columns: list[str]) -> Rows:
    """Rows numbered from `first`. A page that has no text keeps its other columns."""
    bad_rows = {index: page.text for index, page in enumerate(pages) if isinstance(page.text, BadRow)}
    values = {name: [getattr(page, name) for page in pages] for name in _COLUMNS} | more_columns
    values["text"] = [None if index in bad_rows else text for index, text in enumerate(values["text"])]
    return Rows(
        list(range(first, first + len(pages))),
        select(wanted, list(values), lambda name, _: values[name]),
        list(values),
        sum(len(text or "") for text in values["text"]),
        bad_rows,
        markup={index for index, page in enumerate(pages) if index not in bad_rows and page.content_type in HTML_TYPES},
    )


def read_html(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """An HTML file as one row, whose text is still HTML."""
    with ByteStream(file, options) as stream:
        body = stream.read(MAX_PAGE_BYTES)
    text = PAGE_TOO_LARGE if body is None else decoded(bytes(body), "text/html", options.encoding)
    rows = page_rows(1, [Page(text, content_type="text/html")], wanted, file_path=[file.name])
    rows.position = file.size
    yield rows
