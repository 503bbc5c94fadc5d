"""Find the rows that a key, an id, a URL or a domain names. URLs match as they do in a takedown's list."""

import re
from contextlib import suppress

import idna

from mixlake.explore.quoting import literal
from mixlake.explore.workspace import Session
from mixlake.text.urls import canonical, domains_of, is_url

_HOST = r"^\s*https?://(?:[^/?#]*@)?([^/:?#]*[^/:?#.])"
_DOMAIN = re.compile(r"[^\s/:?#@.]+(\.[^\s/:?#@.]+)+\.?")
_WITHOUT_SCHEME = re.compile(rf"{_DOMAIN.pattern}(:\d+)?([/?#].*)?")
_BATCH_ROWS = 10_000


def naming(session: Session, name: str) -> str:
    """The condition that `name` names a row. It holds for the view `documents` and for the stage's files alike."""

    def condition() -> str:
        conditions = [f"{column} = {literal(name)}" for column in ("key", "id")]
        if _DOMAIN.fullmatch(name):
            conditions.append(_within("url", f"http://{name}"))
        elif is_url(name) or _WITHOUT_SCHEME.fullmatch(name):
            url = name if is_url(name) else f"http://{name}"
            for column in ("url", "key"):
                if spellings := _spellings(session, column, url):
                    conditions.append(f"{column} IN ({', '.join(map(literal, spellings))})")
        return " OR ".join(conditions)

    return session.results.get(("naming", name), condition)


def named_rows(session: Session, name: str) -> str:
    """A table of the sources and ordinals that `name` names."""
    query = f"SELECT source, ordinal FROM internal.stage_files WHERE {naming(session, name)}"
    return session.table(query, lambda: [query])


def _host_of(column: str) -> str:
    return f"regexp_extract(lower({column}), {literal(_HOST)}, 1)"


def _within(column: str, url: str) -> str:
    """The condition that the column is a URL at the host of `url`, or at a host below that."""
    hosts = [domains_of(url)[0].removeprefix("www.")]
    with suppress(UnicodeError):  # it is no valid international name
        hosts.append(idna.decode(hosts[0]))
    tests = (f"ends_with('.' || {_host_of(column)}, {literal(f'.{host}')})" for host in dict.fromkeys(hosts))
    return " OR ".join(tests)


def _spellings(session: Session, column: str, url: str) -> list[str]:
    """The values of the column that are this very URL. SQL narrows them down by host, unless that is spelt oddly."""
    is_odd = f"regexp_matches({_host_of(column)}, '[^a-z0-9._-]')"
    query = f"SELECT {column} FROM internal.stage_files WHERE {_within(column, url)} OR {is_odd}"
    wanted, result, found = canonical(url), session.db.execute(query), set[str]()
    while rows := result.fetchmany(_BATCH_ROWS):
        found.update(each for (each,) in rows if is_url(each) and canonical(each) == wanted)
    return sorted(found)
