"""Lists of documents. The rows are chosen on narrow columns, and only one page of them has its text read."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from secrets import randbelow
from typing import Any

from flask import redirect
from flask.typing import ResponseReturnValue

from mixlake.explore.names import named_rows
from mixlake.explore.quoting import literal
from mixlake.explore.selection import ORDERS, Selection
from mixlake.explore.visit import Visit, here, text, whole_number
from mixlake.explore.workspace import Session
from mixlake.workers.database import records

PAGE_ROWS = 15  # in a sample, each may cost the reading of a row group of text
SEARCH_SECONDS = 0.7  # that one request spends on a phrase; the page asks again until the search is done or stopped

# The arguments that the form has no field for, as the page words them.
_OTHER_FILTERS = {
    "detail": "detail",
    "language": "language",
    "cut": "cut",
    "key": "key",
    "domain": "domain",
    "twin": "duplicate of",
    "shard": "shard",
    "edit": "changed by",
    "benchmark": "matches",
    "evidence": "matched words",
    "against": "changed since",
    "was": "was",
    "trains": "trains",
    "rewritten": "has another text",
}


@dataclass
class Search:
    """How far a search for a phrase has got. The rows that hold the phrase are in `table`."""

    table: str
    files: int = 0
    share: float = 0
    is_done: bool = False


def documents(visit: Visit) -> ResponseReturnValue:
    page = whole_number("page", least=1) or 1
    with visit.workspace.session(visit.held) as session:
        selection = Selection(visit, session)
        rows, search, named = selection.rows(session), None, 0
        if selection.phrase:
            search = _searched(visit, session, selection.phrase, selection.source)
            names = named_rows(session, selection.name)
            [(named,)] = session.db.execute(
                f"SELECT count(*) FROM {rows} SEMI JOIN {names} USING (source, ordinal)"
            ).fetchall()
            rows = f"(FROM {rows} SEMI JOIN (FROM {search.table} UNION ALL FROM {names}) USING (source, ordinal))"
        totals = f"SELECT rank, count(*), coalesce(sum(n_tokens), 0) FROM {rows} GROUP BY rank"
        key = (selection.key, selection.name, search and search.files)
        by_rank = session.results.get(key, lambda: session.db.execute(totals).fetchall())
        counts = {visit.held.sources[rank]: count for rank, count, _ in by_rank}
        count, tokens = sum(counts.values()), sum(tokens for *_, tokens in by_rank)
        pages = max(1, -(-count // PAGE_ROWS))
        if page > pages and not (search and not search.is_done):
            return redirect(here(page=pages if pages > 1 else None))
        queries = _page_queries(rows, selection, counts, (page - 1) * PAGE_ROWS)
        found = [row for query in queries for row in records(session.db.execute(query))]
        found = with_previews(visit, selection.other_fates(found), selection.phrase)
        query = selection.public_sql(is_named=named > 0)
        pools = session.results.get("pools", lambda: records(session.db.execute("SELECT phase, pool FROM pools")))
        present = session.results.get("reasons", lambda: _reasons(session))
    return visit.render(
        "documents.html",
        selection=selection,
        rows=found,
        named=named,
        query=query,
        count=count,
        tokens=tokens,
        page=page,
        pages=pages,
        search=search,
        pools=pools,
        present=present,
        orders=ORDERS,
        other_filters=_OTHER_FILTERS,
        next_seed=randbelow(10**6),
    )


def _page_queries(rows: str, selection: Selection, counts: dict[str, int], skipped: int) -> Iterator[str]:
    """In the plain order each source is asked by itself, which lets DuckDB pass over most of its row groups."""
    if selection.order:
        yield f"FROM {rows} ORDER BY {selection.ordering('value')} LIMIT {PAGE_ROWS} OFFSET {skipped}"
        return
    for source, count in sorted(counts.items()):
        start, end = max(skipped, 0), min(skipped + PAGE_ROWS, count)
        if start < end:
            yield f"FROM {rows} WHERE source = {literal(source)} ORDER BY ordinal LIMIT {end - start} OFFSET {start}"
        skipped -= count


def with_previews(visit: Visit, rows: list[dict[str, Any]], phrase: str | None = None) -> list[dict[str, Any]]:
    previews = visit.held.previews([(row["source"], row["ordinal"]) for row in rows], phrase)
    return [row | previews[row["source"], row["ordinal"]] for row in rows]


def _reasons(session: Session) -> set[str]:
    """Those for which some row is dropped."""
    return {reason for (reason,) in session.db.execute("SELECT DISTINCT reason FROM internal.verdicts").fetchall()}


def _searched(visit: Visit, session: Session, phrase: str, source: str | None) -> Search:
    """Take a search a little further, unless the user has stopped it."""
    table = session.table((phrase, source), lambda: ["SELECT source, ordinal FROM internal.verdicts LIMIT 0"])
    search = session.results.get(table, lambda: Search(table))
    if search.is_done or (text("stopped") and search.files):
        return search
    deadline = time.monotonic() + SEARCH_SECONDS
    with closing(visit.held.search(phrase, source, search.files)) as steps:
        for step in steps:
            session.db.from_arrow(step.found).insert_into(table)
            search.files, search.share = step.files, step.share
            if time.monotonic() > deadline and search.share < 1:
                return search
    search.is_done = True
    return search
