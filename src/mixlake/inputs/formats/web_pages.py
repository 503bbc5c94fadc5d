"""Web pages as rows, and the `html` format. A page is decoded here; its main text is extracted while staging."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.formats.signatures import marked_encoding
from mixlake.inputs.formats.streams import ByteStream
from mixlake.inputs.rows import BadRow, Rows, select

MAX_PAGE_BYTES = 8 * 2**20  # Common Crawl truncates pages at 5 MiB
PAGE_TOO_LARGE = BadRow("too_large", "the page is over 8 MiB")
HTML_TYPES = ("text/html", "application/xhtml+xml")
_COLUMNS = ("text", "url", "date", "content_type", "status")
# On the web these names stand for the larger character sets that Windows made of them.
_SUPERSETS = {"shift_jis": "cp932", "euc_kr": "cp949", "gbk": "gb18030"}
_UNMAPPED = ("cp949", "mac-cyrillic", "cp855", "cp852", "johab")  # detected, but under no name that the web uses


@dataclass
class Page:
    text: str | BadRow
    url: str | None = None
    date: str | None = None
    content_type: str | None = None
    status: int | None = None


def decoded(body: bytes, charset: str | None) -> str | BadRow:
    """A page's text, by its byte-order mark, else `charset`, else UTF-8, else its `<meta>` or the look of its bytes."""
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

    if len(body) > MAX_PAGE_BYTES:
        return PAGE_TOO_LARGE
    declared = marked_encoding(body)[1] or (charset and map_encoding_to_html5(charset, fallback_utf8=False))
    encoding = declared or "utf-8"
    if not declared and not _is_utf8(body):
        found = detect_encoding(body, html5_compatible=False, from_html_meta=True) or "utf-8"
        encoding = found if found in _UNMAPPED else map_encoding_to_html5(found) or "utf-8"
        if encoding.startswith("utf-16") and b"\0" not in body:  # a <meta> that can be read as ASCII is wrong
            encoding = "utf-8"
    text = bytes_to_str(body, _SUPERSETS.get(encoding, encoding), errors="replace", fallback_encodings=())
    return BadRow("no_text", "binary data") if "\0" in text[:512] else text


def _is_utf8(body: bytes) -> bool:
    """The detector takes UTF-8 with few accents for another charset, as it did one real page in a hundred."""
    try:
        return not body.decode().isascii()
    except UnicodeDecodeError:
        return False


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
    page = Page(PAGE_TOO_LARGE if body is None else decoded(bytes(body), options.encoding), content_type="text/html")
    rows = page_rows(1, [page], wanted, file_path=[file.name])
    rows.position = file.size
    yield rows
