"""The page that runs the user's own query, and its download."""

import re
import tempfile
from pathlib import Path

from flask import request, send_file
from flask.typing import ResponseReturnValue

from mixlake.errors import MixlakeError
from mixlake.explore.pages import kept_snapshots
from mixlake.explore.query_worker import Query, Result
from mixlake.explore.sandbox import public_views
from mixlake.explore.visit import Gone, Visit, choice, text
from mixlake.inspect.query import ready_queries

SECONDS = 30.0
SHOWN_ROWS = 500
DOWNLOAD_ROWS = 1_000_000


def sql(visit: Visit) -> ResponseReturnValue:
    ready = {name: path.read_text(encoding="utf-8") for name, path in ready_queries().items()}
    query = _typed() or ready.get(choice("ready", list(ready)) or "", "")
    result, error = None, None
    try:
        result = _run(visit, query, SHOWN_ROWS) if query.strip() else None
    except Gone:
        raise
    except MixlakeError as failure:
        error = failure.args
    with visit.workspace.session(visit.held) as session:
        views = session.results.get("views", lambda: public_views(session.db))
    page = visit.render(
        "sql.html",
        query=query,
        result=result,
        error=error,
        ready={name: re.split(r"(?<=[?.]) |\n", each.removeprefix("-- "))[0] for name, each in ready.items()},
        kept=kept_snapshots(visit.lake),
        views=views,
        seconds=SECONDS,
    )
    return page, 400 if error else 200


def download(visit: Visit) -> ResponseReturnValue:
    """The whole result as CSV. It is finished before any of it is sent, so that no limit can cut it silently."""
    with tempfile.TemporaryDirectory(prefix="mixlake-") as folder:
        _run(visit, _typed(), DOWNLOAD_ROWS, path := Path(folder, "query.csv"))
        return send_file(path.open("rb"), "text/csv", as_attachment=True, download_name=path.name)


def _typed() -> str:
    """The query as it stands in the box. A browser sends each of its line feeds as CRLF, those within a string too."""
    return (text("q") or "").replace("\r\n", "\n")


def _run(visit: Visit, query: str, rows: int, download: Path | None = None) -> Result:
    held, before = visit.held, visit.hold(against)[1] if (against := text("against")) else None
    paths = [*held.paths(), *(before.paths() if before else ())]
    has_left = request.environ.get("waitress.client_disconnected", lambda: False)
    with visit.workspace.own_turn:
        return visit.workspace.queries.ask(Query(query, held.views(before), paths, rows, SECONDS, download), has_left)
