"""Web addresses as takedowns and block lists compare them."""

import re

URL_START = r"(?i)^\s*https?://"
_URL = re.compile(URL_START)


def is_url(value: object) -> bool:
    return isinstance(value, str) and _URL.match(value) is not None
