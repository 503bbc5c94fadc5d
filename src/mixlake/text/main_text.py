"""A web page's main text, extracted in a child process so that a page which crashes the parser costs only itself.

A page is refused by its size, never by the clock, so its fate is the same on every machine.
"""

import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from mixlake.errors import MachineError, first_line

_MAX_TAGS = 100_000  # a news page has one to three thousand
_MAX_ATTRIBUTES = 20_000
_MAX_DEPTH = 512  # where browsers stop nesting; the time to extract grows with the square of the depth
_MAX_MEMORY = 1 << 30  # unclosed tags are copied into each later paragraph, so a small page can make a vast tree
_TOO_DEEP = ">".join("*" * (_MAX_DEPTH + 1))
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)
_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from mixlake.text.main_text import serve; serve(sys.argv[1])"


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
        return (
            f"1 {extractor} {version(extractor)}"  # the first number is raised with any change to this file's results
        )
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


def _extract(html: str, extractor: str) -> str | NoText:
    from resiliparse.parse.html import HTMLTree

    if html.count("<") > _MAX_TAGS:
        return NoText("too_large", f"the page has over {_MAX_TAGS:,} tags")
    if _has_endless_tag(html):
        return NoText("too_large", f"a tag has over {_MAX_ATTRIBUTES:,} attributes")
    try:
        tree = HTMLTree.parse(html)
        if tree.document.query_selector(_TOO_DEEP) is not None:
            return NoText("too_large", f"the page is nested over {_MAX_DEPTH} deep")
        return _EXTRACTORS[extractor](html, tree).strip() or NoText("no_text", "the page has no main text")
    except Exception as error:
        return NoText("unreadable", f"the HTML parser failed ({type(error).__name__})")


def serve(extractor: str) -> None:
    """The child's life: answer each page on standard input, until that ends."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the answers
    with suppress(ValueError, OSError):  # a lower limit may be in force already
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answer: object = None
    try:  # a broken installation must stop the run, rather than fail every page
        from resiliparse.parse.html import HTMLTree

        _EXTRACTORS[extractor]("<p>A trial.</p>", HTMLTree.parse("<p>A trial.</p>"))
    except Exception as error:
        answer = first_line(error)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            answers.write(pickle.dumps(answer))
            answers.flush()
            answer = _extract(pickle.load(sys.stdin.buffer), extractor)
    os._exit(0)


class _Child:
    def __init__(self, extractor: str) -> None:
        command = [sys.executable, "-W", "ignore", "-c", _SERVE, extractor, *sys.path]
        # A session of its own keeps the terminal's Ctrl-C from it. It ends when its standard input does.
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        weakref.finalize(self, _end, self._process)
        if complaint := self.ask(b""):
            raise MachineError(f"{extractor} does not work here: {complaint}", "install it again")

    def ask(self, request: bytes) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            if -(code := self._process.wait()) in _CRASHES:
                return NoText("unreadable", "the HTML parser crashed")
            raise MachineError(
                f"the process that extracts pages' text ended ({signal.strsignal(-code) if code < 0 else code})",
                "run the same command again, if need be with fewer --workers; finished work is kept",
            ) from None


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


_children = threading.local()  # each thread's idle children, by extractor


def main_text(html: str, extractor: str) -> str | NoText:
    """Raises MachineError if the child is killed from outside, since that says nothing of the page."""
    idle = vars(_children)
    child = idle.pop(extractor, None) or _Child(extractor)
    answer = child.ask(pickle.dumps(html))
    if not (isinstance(answer, NoText) and answer.reason == "unreadable"):  # after a failure its state is unknown
        idle[extractor] = child
    return answer
