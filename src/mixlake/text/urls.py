"""Web addresses as takedowns and block lists compare them."""

import re
import unicodedata
from contextlib import suppress
from urllib.parse import unquote

import idna

URL_START = r"(?i)^\s*https?://"
_URL = re.compile(URL_START)
# The host, which comes after any user; the port; the path; and the query.
_PARTS = re.compile(URL_START + r"(?:[^/?#\\]*@)?(\[[^\]]*\]|[^/?#:\\\s]*)(?::(\d*))?([^?#]*)(\?[^#]*)?")
_MOST_LABELS = 127  # the most that DNS allows in a name


def is_url(value: object) -> bool:
    return isinstance(value, str) and _URL.match(value) is not None


def canonical(url: str) -> str:
    """The URL without what does not tell pages apart: scheme, `www.`, a default port, escapes, last slash, fragment."""
    host, port, path, query = _parts(url)
    port = "" if port in ("", "80", "443") else f":{port}"
    path, query = (unquote(each, errors="surrogateescape") for each in (path, "" if query == "?" else query))
    # macOS stores "é" as two characters, and so may a list that was made there.
    return unicodedata.normalize("NFC", host.removeprefix("www.") + port + path.rstrip("/") + query)


def domains_of(url: str) -> list[str]:
    """A URL's host, and each domain above it."""
    labels = _parts(url)[0].split(".")[-_MOST_LABELS:]
    return [".".join(labels[at:]) for at in range(len(labels))]


def _parts(url: str) -> tuple[str, str, str, str]:
    match = _PARTS.match(url.strip())
    assert match
    host, port, path, query = match.groups("")
    return ascii_domain(unquote(host)), port, path, query


def ascii_domain(name: str) -> str:
    """A domain as the name servers have it, by IDNA 2008, in which ß is not ss."""
    if not name.isascii():
        with suppress(idna.IDNAError):
            labels = idna.uts46_remap(name, std3_rules=False).split(".")
            name = ".".join(
                each if each.isascii() else "xn--" + each[:255].encode("punycode").decode() for each in labels
            )
    return name.lower().rstrip(".")
