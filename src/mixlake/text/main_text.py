"""A web page's main text, extracted in a child process so that a page which crashes the parser costs only itself.

A page is refused by its size, never by the clock, so its fate is the same on every machine.
"""

import re
import resource
import signal
import threading
import warnings
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from mixlake.errors import MachineError, WorkerDied, first_line
from mixlake.workers.child import Child

_VERSION = 2  # raise it with any change to this file's results
_MAX_TAGS = 100_000  # a news page has one to three thousand
_MAX_ATTRIBUTES = 20_000
_MAX_DEPTH = 512  # where browsers stop nesting; the time to extract grows with the square of the depth
_MAX_MEMORY = 1 << 30  # unclosed tags are copied into each later paragraph, so a small page can make a vast tree
_TOO_DEEP = ">".join("*" * (_MAX_DEPTH + 1))
_XHTML = re.compile(r"""<\?xml\s|xmlns\s*=\s*["']http://www\.w3\.org/1999/xhtml""")
# A whole script, whose strings must stay as they are, or a self-closing element that HTML would leave open.
_SELF_CLOSING = re.compile(
    r"<script\b[^<>]*+(?<!/)>.*?(?:</script|\Z)"
    r"|<(?!(?:area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr)[\s/])"
    r"""([a-z][\w:.-]*+)((?:\s++[\w:.-]++\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'))*+)\s*+/>""",
    re.DOTALL | re.IGNORECASE,
)
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)


class NoText(NamedTuple):
    reason: str
    detail: str


def _resiliparse(html: str, tree: Any) -> str:
    from resiliparse.extract.html2text import extract_plain_text

    return extract_plain_text(
        tree, main_content=True, alt_texts=False, list_bullets=False, comments=False, post_meta=False
    )


def _trafilatura(html: str, tree: Any) -> str:
    from trafilatura import extract

    return extract(html, favor_precision=True, include_comments=False) or ""


_EXTRACTORS = {"resiliparse": _resiliparse, "trafilatura": _trafilatura}


@cache
def extractor_version(extractor: str) -> str | None:
    """What a result depends on, apart from the page. None if the extractor is not installed."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        return f"{_VERSION} {extractor} {version(extractor)}"
    except PackageNotFoundError:
        return None


def _has_endless_tag(html: str) -> bool:
    """The parser compares each attribute of a tag with all before it. A `<` that is never closed starts such a tag."""
    step = _MAX_ATTRIBUTES
    if all(html.find(">", start, start + step) >= 0 for start in range(0, len(html) - step + 1, step)):
        return False  # as in most pages, no stretch without a `>` is long enough
    long = (stretch for stretch in html.split(">") if len(stretch) > 2 * _MAX_ATTRIBUTES)
    tags = (stretch[opening.start() :] for stretch in long if (opening := re.search("<[A-Za-z]", stretch)))
    return any(len(set(re.sub("\"[^\"]*\"|'[^']*'", "", tag).split())) > _MAX_ATTRIBUTES for tag in tags)


def _as_html(page: str) -> str:
    """XHTML with an end tag for each self-closing element. An HTML parser takes all after `<title/>` for the title."""
    if not _XHTML.search(page, 0, 4096):
        return page
    return _SELF_CLOSING.sub(lambda tag: f"<{tag[1]}{tag[2]}></{tag[1]}>" if tag[1] else tag[0], page)


def _extract(html: str, extractor: str) -> str | NoText:
    from resiliparse.parse.html import HTMLTree

    if html.count("<") > _MAX_TAGS:
        return NoText("too_large", f"the page has over {_MAX_TAGS:,} tags")
    if _has_endless_tag(html):
        return NoText("too_large", f"a tag has over {_MAX_ATTRIBUTES:,} attributes")
    try:
        tree = HTMLTree.parse(html := _as_html(html))
        if tree.document.query_selector(_TOO_DEEP) is not None:
            return NoText("too_large", f"the page is nested over {_MAX_DEPTH} deep")
        return _EXTRACTORS[extractor](html, tree).strip() or NoText("no_text", "the page has no main text")
    except Exception as error:
        return NoText("unreadable", f"the HTML parser failed ({type(error).__name__})")


def _prepare(extractor: str) -> str | None:
    """Set a child up. Gives the complaint of a broken installation, which must not pass for bad pages."""
    warnings.simplefilter("ignore")
    with suppress(ValueError, OSError):  # a lower limit may be in force already
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        from resiliparse.parse.html import HTMLTree

        _EXTRACTORS[extractor]("<p>A trial.</p>", HTMLTree.parse("<p>A trial.</p>"))
    except Exception as error:
        return first_line(error)
    return None


_children = threading.local()  # each thread's idle children, by extractor


def main_text(html: str, extractor: str) -> str | NoText:
    """Raises MachineError if the child is killed from outside, since that says nothing of the page."""
    idle = vars(_children)
    if (child := idle.pop(extractor, None)) is None and (complaint := (child := Child()).call(_prepare, extractor)):
        raise MachineError(f"{extractor} does not work here: {complaint}", "install it again")
    try:
        answer = child.call(_extract, html, extractor)
    except WorkerDied as death:
        if death.signal not in _CRASHES:
            raise MachineError(
                f"the process that extracts pages' text ended ({death.cause})", *death.args[1:2]
            ) from None
        answer = NoText("unreadable", "the HTML parser crashed")
    if not (isinstance(answer, NoText) and answer.reason == "unreadable"):  # after a failure its state is unknown
        idle[extractor] = child
    return answer
