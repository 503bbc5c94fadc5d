"""The page that runs the user's own query, and its download."""

import csv
import io
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
from flask import request, send_file
from flask.typing import ResponseReturnValue

from mixlake.database import SQL_FOLDER
from mixlake.errors import MixlakeError, UsageError
from mixlake.explore import sandbox
from mixlake.explore.pages import kept_snapshots
from mixlake.explore.visit import Gone, Visit, choice, text
from mixlake.quantities import show_size
from mixlake.text.controls import no_formula

SHOWN_ROWS = 500
DOWNLOAD_ROWS = 1_000_000
_DOWNLOAD_BYTES = 200 * 10**6
_CELL_CHARS = 400
_BATCH_ROWS = 16  # a row may hold a whole document
_NUMBER_TYPES = re.compile(r"u?(tiny|small|big|huge)?int(eger)?|float|double|decimal")


@dataclass(frozen=True)
class Result:
    columns: list[str]
    kinds: list[str]  # "fraction", "number" or "text"
    rows: list[tuple[str | None, ...]]
    has_more: bool
    seconds: float


def sql(visit: Visit) -> ResponseReturnValue:
    ready = {path.stem: path.read_text(encoding="utf-8") for path in sorted((SQL_FOLDER / "queries").glob("*.sql"))}
    query = text("q") or ready.get(choice("ready", list(ready)) or "", "")
    result, error = None, None
    try:
        result = _shown(visit, query) if query.strip() else None
    except Gone:
        raise
    except MixlakeError as failure:
        error = failure.args
    with visit.workspace.session(visit.held) as session:
        views = session.results.get("views", lambda: sandbox.public_views(session.db))
    page = visit.render(
        "sql.html",
        query=query,
        result=result,
        error=error,
        ready={name: re.split(r"(?<=[?.]) |\n", each.removeprefix("-- "))[0] for name, each in ready.items()},
        kept=kept_snapshots(visit.lake),
        views=views,
        seconds=sandbox.SECONDS,
    )
    return page, 400 if error else 200


def _shown(visit: Visit, query: str) -> Result:
    with _running(visit, query) as relation:
        started = time.monotonic()
        # Cells are cut before they leave DuckDB, so that a page of whole documents takes little memory.
        cell = f"left(COLUMNS(*)::VARCHAR, {_CELL_CHARS}) || if(length(COLUMNS(*)::VARCHAR) > {_CELL_CHARS}, '…', '')"
        rows = relation.limit(SHOWN_ROWS + 1).project(cell).fetchall()
        seconds = time.monotonic() - started
        return Result(relation.columns, _kinds(relation), rows[:SHOWN_ROWS], len(rows) > SHOWN_ROWS, seconds)


def download(visit: Visit) -> ResponseReturnValue:
    """The whole result as CSV. It is finished before any of it is sent, so that no limit can cut it silently."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
    try:
        with _running(visit, text("q") or "") as relation:
            lines, kinds = io.TextIOWrapper(file, encoding="utf-8", newline="", write_through=True), _kinds(relation)
            writer, size = csv.writer(lines), 0
            writer.writerow(map(no_formula, relation.columns))
            cells = relation.limit(DOWNLOAD_ROWS + 1).project("COLUMNS(*)::VARCHAR")
            batches = (batch.to_pydict().values() for batch in cells.to_arrow_reader(_BATCH_ROWS))
            for count, row in enumerate((row for columns in batches for row in zip(*columns, strict=True)), 1):
                pairs = zip(row, kinds, strict=True)
                size += writer.writerow(no_formula(cell) if cell and kind == "text" else cell for cell, kind in pairs)
                if count > DOWNLOAD_ROWS or size > _DOWNLOAD_BYTES:
                    raise UsageError(
                        f"A download may have {DOWNLOAD_ROWS:,} rows and {show_size(_DOWNLOAD_BYTES)}. This has more.",
                        "Add a LIMIT, or run the query with `mixlake sql --out FILE`.",
                    )
            lines.detach()
    except BaseException:
        file.close()
        raise
    file.seek(0)
    return send_file(file, "text/csv", as_attachment=True, download_name="query.csv")


@contextmanager
def _running(visit: Visit, query: str) -> Iterator[duckdb.DuckDBPyRelation]:
    before = visit.hold(against)[1] if (against := text("against")) else None
    has_left = request.environ.get("waitress.client_disconnected", lambda: False)
    with (
        visit.workspace.own_turn,
        sandbox.result_of(query, visit.held, before, visit.workspace.resources, has_left) as relation,
    ):
        yield relation


def _kinds(relation: duckdb.DuckDBPyRelation) -> list[str]:
    return [
        "fraction" if kind.id in ("float", "double") else "number" if _NUMBER_TYPES.fullmatch(kind.id) else "text"
        for kind in relation.types
    ]
