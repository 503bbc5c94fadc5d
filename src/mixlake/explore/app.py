"""The explorer's addresses, and the pages for its errors."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import duckdb
from flask import Flask, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from mixlake.errors import MixlakeError, UsageError, first_line
from mixlake.explore import attributes, listing, pages, reading, sql_box
from mixlake.explore.access import Access, with_safe_headers
from mixlake.explore.visit import Gone, Missing, Visit, here, in_another, render
from mixlake.explore.workspace import workspace
from mixlake.lake import Lake
from mixlake.workers.resources import Resources

Page = Callable[..., ResponseReturnValue]

# Each page's address below its snapshot's. A template links to a page by its function's name.
PAGES: dict[str, Page] = {
    "": pages.overview,
    "documents": listing.documents,
    "documents/<identity>": reading.document,
    "documents/<identity>/original": reading.original,
    "find": pages.find,
    "like": pages.like,
    "attributes": attributes.attributes,
    "attributes/<path:name>": attributes.attribute,
    "mix": pages.mix,
    "snapshots": pages.snapshots,
    "diff": pages.diff,
    "sql": sql_box.sql,
    "sql.csv": sql_box.download,
    "newer": pages.newer,
}


@contextmanager
def explorer(lake: Lake, mix: str | None, resources: Resources, access: Access) -> Iterator[Flask]:
    """The application. It opens at `mix`, which is any reference to a snapshot."""
    first = _first_ref(lake, mix)
    with workspace(resources) as shared:
        app = Flask(__package__)
        app.before_request(access.check)
        app.after_request(with_safe_headers)
        app.register_error_handler(MixlakeError, lambda error: _error_page(lake, error))
        app.register_error_handler(duckdb.Error, _database_error_page)
        app.register_error_handler(HTTPException, lambda error: _http_error_page(error, first))

        @app.get("/")
        def home() -> ResponseReturnValue:
            with suppress(Gone), ExitStack() as holds:
                return redirect(Visit(lake, shared, access, holds, first).link("overview"))
            return redirect(url_for("overview", ref=_first_ref(lake, None)))

        @app.get("/style.css")
        def style() -> ResponseReturnValue:
            return render("explorer.css"), {"Content-Type": "text/css; charset=utf-8"}

        def visited(page: Page) -> Page:
            def answer(ref: str, **path: str) -> ResponseReturnValue:
                with ExitStack() as holds:
                    visit = Visit(lake, shared, access, holds, ref)
                    if visit.ref != ref and page is not pages.newer:
                        return redirect(here(ref=visit.ref))
                    return page(visit, **path)

            return answer

        for address, page in PAGES.items():
            app.add_url_rule(f"/mix/<ref>/{address}", page.__name__, visited(page))
        yield app


def _first_ref(lake: Lake, mix: str | None) -> str:
    """A mix that is named stands for whatever snapshot it has when the first page is opened."""
    with lake.snapshot(mix)._hold() as held:
        if held.mix:
            return held.mix
    named = [each for each in pages.kept_snapshots(lake) if each["snapshot"] == held.id]
    return next((each["ref"] for each in named if each["name"] == mix), named[0]["ref"]) if held.id else str(mix)


def _error_page(lake: Lake, error: MixlakeError) -> ResponseReturnValue:
    ref = (request.view_args or {}).get("ref")
    ways = [("Back to the overview", url_for("overview", ref=ref))] if ref else []
    if isinstance(error, Gone):
        try:
            names = [each["name"] for each in lake.mixes() if each["name"] and "~" not in each["name"]]
        except MixlakeError as cause:
            return _message("The lake could not be read", cause.args, []), 500
        own = [name for name in names if ref and name == ref.partition("@")[0]]
        what = "the documents of" if "identity" in (request.view_args or {}) else "this page in"
        ways = [(f"Open {what} {name} as it is now", in_another(name, against=None)) for name in own or names]
        return _message("That snapshot is gone", error.args, ways, next(iter(own or names), None)), 410
    if isinstance(error, Missing):
        return _message("Not found", error.args, ways), 404
    if isinstance(error, UsageError):
        return _message("That cannot be shown", error.args, ways), 400
    return _message("The lake could not be read", error.args, ways), 500


def _database_error_page(error: duckdb.Error) -> ResponseReturnValue:
    is_memory = isinstance(error, duckdb.OutOfMemoryException)
    way_out = "Start the explorer with a larger --memory." if is_memory else "`mixlake verify` checks a lake's files."
    return _message("The lake could not be read", [first_line(error), way_out], []), 500


def _http_error_page(error: HTTPException, first: str) -> ResponseReturnValue:
    lines = ["The explorer has no such page."] if error.code == 404 else [error.description]
    ways = [("Start at the overview", url_for("home"))]
    return _message(
        error.name.capitalize(), lines, ways, (request.view_args or {}).get("ref", first)
    ), error.code or 500


def _message(title: str, lines: object, ways: list[tuple[str, str]], ref: str | None = None) -> str:
    """The page's navigation leads to the snapshot `ref`, or else to the one in the request's address."""
    ref = ref or (request.view_args or {}).get("ref")
    link = partial(url_for, ref=ref) if ref else None
    return render("message.html", visit=None, link=link, title=title, lines=lines, ways=ways)
