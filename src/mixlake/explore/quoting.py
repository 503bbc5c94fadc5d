"""Write values and names into SQL that people read and copy, where a parameter will not do."""

import math
import re
from functools import cache

import duckdb

from mixlake.inspect.distributions import Field
from mixlake.text.controls import harmless


def literal(value: str | float) -> str:
    """Control characters are written as `chr(n)`, since a page would not show them as they are."""
    if isinstance(value, str):
        escaped = value.replace("'", "''")
        spelt = "".join(char if harmless(char) == char else f"' || chr({ord(char)}) || '" for char in escaped)
        return f"'{spelt}'" if spelt == escaped else f"('{spelt}')"
    if not math.isfinite(value):
        return f"'{value}'::DOUBLE"
    text = plain_number(value)
    # Without an exponent DuckDB reads a decimal, and a long one may not turn into the same double.
    return f"{text}e0" if len(text) > 15 and "." in text and "e" not in text else text


def plain_number(value: float) -> str:
    return repr(value).removesuffix(".0")


def column_of(field: Field) -> str:
    """The field as an expression on the view `documents`."""
    return column_at([field.attribute, *field.path])


def column_at(steps: list[str]) -> str:
    return ".".join(map(_identifier, steps))


def _identifier(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in _keywords()
    return name if is_plain else '"' + name.replace('"', '""') + '"'


@cache
def _keywords() -> set[str]:
    with duckdb.connect() as db:
        found = db.execute("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
        return {name for (name,) in found.fetchall()}
