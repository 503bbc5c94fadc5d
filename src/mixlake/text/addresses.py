"""Edits that put stand-ins, from the ranges kept for documentation, in place of e-mail and IP addresses."""

import re
from collections.abc import Callable, Iterator
from ipaddress import ip_address, ip_network

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from mixlake.text.lines import Edited

Found = Iterator[tuple[int, int, str]]  # each address's start, its end, and its stand-in

# Latin, Greek and Cyrillic. Any letter would take in the Chinese or Thai words that touch an address.
_LETTER = "A-Za-zÀ-ÖØ-öø-ɏΑ-ωЀ-ԯ"
# Searching from the @ is many times faster than from each word. `icon@2x.png` is a file.
_DOMAIN = re.compile(rf"@(?!\dx\.)(?:[{_LETTER}0-9-]{{1,63}}\.){{1,8}}(?:xn--[a-z0-9-]+|[{_LETTER}]{{2,63}})")
_NAME_BACKWARDS = re.compile(rf"[{_LETTER}0-9_.%+'-]*[{_LETTER}0-9]")
_LONGEST_NAME = 64
_EMAIL_STAND_IN = re.compile(r"person\d{1,3}@example\.com")

_IP = re.compile(
    r"\b(?:(?<!\d\.)(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d|-(?:rc|alpha|beta|dev))"
    r"|(?<![\da-f]{4}:)(?<!::)[23][\da-f]{3}:[\da-f]{1,4}(?:::?[\da-f]{1,4}){0,6}+(?:::)?+(?!\w|:[\da-f]))",
    re.ASCII | re.IGNORECASE,
)
_MAYBE_IP = r"\d\.\d+\.\d+\.\d|[23][[:xdigit:]]{3}:[[:xdigit:]]{1,4}:"
_BEFORE_VERSION = re.compile(
    r"(?:\b(?i:v|ver|version|versions|release|build|rev|revision|firmware|kernel|linux|section|chapter)|_version_*)"
    r"[ .:=\"']{1,4}\Z|(?:§ ?|[=<>~]=|[A-Za-z]-|(?<![^\s(\"])[A-Z]\w+/)\Z"  # pkg==1.2.3.4, pkg-1.2.3.4, Chrome/1.2.3.4
)
_HEADING = re.compile(r"^(?:1?\d\.){3}1?\d\.? +(\w)", re.MULTILINE)
# Listed here because what `ipaddress` calls global differs between releases of Python.
_NOT_PUBLIC = [
    ip_network(block)
    for block in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.0.2.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24"),
        *("224.0.0.0/3", "2001::/23", "2001:db8::/32", "3fff::/20"),
    )
]


def emails(texts: pa.Array) -> Edited:
    return _replaced(texts, pc.match_substring_regex(texts, "@"), _emails_in)


def ips(texts: pa.Array) -> Edited:
    """Only public addresses, and not what its surroundings show to be a version or a section's number."""
    return _replaced(texts, pc.match_substring_regex(texts, _MAYBE_IP), _ips_in)


def _number(address: str) -> int:
    return xxh3_64_intdigest(address.lower().encode()) % 256


def _emails_in(text: str) -> Found:
    end = 0
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        name = _NAME_BACKWARDS.match(text[max(end, at - _LONGEST_NAME) : at][::-1])
        if name:
            start, end = at - name.end(), domain.end()
            if not _EMAIL_STAND_IN.fullmatch(text, start, end):
                yield start, end, f"person{_number(text[start:end])}@example.com"


def _ips_in(text: str) -> Found:
    for match in _IP.finditer(text):
        (start, end), address = match.span(), match[0]
        try:
            parsed = ip_address(address)
        except ValueError:
            continue
        if any(parsed in block for block in _NOT_PUBLIC):
            continue
        if parsed.version == 6:
            yield start, end, f"2001:db8::{_number(address):x}"
        elif not _is_numbering(text, start):
            yield start, end, f"192.0.2.{_number(address)}"


def _is_numbering(text: str, start: int) -> bool:
    heading = _HEADING.match(text, start)
    return bool(heading and heading[1].isupper()) or bool(_BEFORE_VERSION.search(text, max(0, start - 24), start))


def _replaced(texts: pa.Array, likely: pa.Array, find: Callable[[str], Found]) -> Edited:
    edited = Edited({}, np.zeros(len(texts), np.int64), np.zeros(len(texts), np.int64))
    for row, text in zip(pc.indices_nonzero(likely).to_pylist(), texts.filter(likely).to_pylist(), strict=True):
        parts, done = [], 0
        for start, end, stand_in in find(text):
            parts += [text[done:start], stand_in]
            edited.changes[row] += 1
            edited.chars[row] += end - start
            done = end
        if parts:
            edited.texts[row] = "".join([*parts, text[done:]])
    return edited
