"""The step that turns HTML into its main text."""

from mixlake.inputs.files import InputFile
from mixlake.inputs.find.naming import format_of
from mixlake.inputs.formats.web_pages import GARBLED, MAX_PAGE_BYTES, PAGE_TOO_LARGE, is_garbled
from mixlake.inputs.rows import PREVIEW_CHARS, BadRow, Rows
from mixlake.recipe.model import Source
from mixlake.stage.documents import Documents
from mixlake.stage.tools import DEFAULT_EXTRACTOR, WEB_FORMATS, require_extractor
from mixlake.text.main_text import NoText, main_text


def mark_html(rows: Rows, file: InputFile, source: Source) -> None:
    """In the formats that do not say which rows are HTML, setting `extract` says that all are."""
    if source.clean.extract:
        format = (source.format or format_of(rows.member)) if rows.member else file.format
        if format not in WEB_FORMATS:
            rows.markup = set(range(len(rows)))


def extract(documents: Documents) -> None:
    extractor, pages = documents.source.clean.extract, documents.batch.markup - documents.bad_rows.keys()
    if extractor is False or not pages or documents.chats:
        return
    require_extractor(documents.source)
    for row in sorted(pages):
        html = documents.texts[row]
        if len(html) > MAX_PAGE_BYTES:  # it was a cell of a table; the readers of pages refuse such a one themselves
            documents.fail(row, PAGE_TOO_LARGE)
        elif isinstance(text := main_text(html, extractor or DEFAULT_EXTRACTOR), NoText):
            documents.fail(row, BadRow(text.reason, text.detail, html[:PREVIEW_CHARS]))
        elif is_garbled(text):  # the markup around it is ASCII, so the page as a whole did not show this
            documents.fail(row, GARBLED._replace(preview=text[:PREVIEW_CHARS]))
        else:
            documents.rewrite([(row, text)])
