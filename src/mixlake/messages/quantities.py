"""Counts and sizes as people write and read them."""

import re
from decimal import Decimal

_COUNT_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_QUANTITY = re.compile(r"\s*(\d[\d_]*(?:\.\d+)?(?:e\d{1,2})?)\s*([a-z]*)\s*", re.ASCII)


def _scaled(text: str, scales: dict[str, int]) -> Decimal | None:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in scales:
        return None
    return Decimal(match[1].replace("_", "")) * scales[match[2]]


def parse_count(value: object) -> int:
    """A whole number from 340_000_000, 3.4e8, "340M" or "1.3B"."""
    number = None if isinstance(value, bool) else _scaled(str(value).replace("e+", "e"), _COUNT_SCALES)
    if number is None or number != int(number) or number >= 2**63:
        raise ValueError('a whole number, 0 or more, such as 5000, "340M" or "1.3B"')
    return int(number)


def parse_size(value: object) -> int:
    """Bytes from "4GB" (powers of 1000), "4GiB" (powers of 1024) or a number."""
    scales = {"": 1, "b": 1}
    for power, prefix in enumerate("kmgt", 1):
        scales |= {prefix: 1000**power, f"{prefix}b": 1000**power, f"{prefix}ib": 1024**power}
    number = _scaled(str(value), scales)
    if number is None:
        raise ValueError("a size such as 4GB or 1500MB")
    return int(number)


def _shortened(number: float, suffixes: list[str]) -> str:
    for suffix in suffixes:
        if abs(number) < 999.5 or suffix == suffixes[-1]:
            break
        number /= 1000
    return f"{number:.0f}{suffix}" if suffix == suffixes[0] or number >= 99.95 else f"{number:.1f}{suffix}"


def show_count(number: float) -> str:
    return _shortened(number, ["", "k", "M", "B", "T"])


def show_size(number: float) -> str:
    return _shortened(number, [" B", " kB", " MB", " GB", " TB"])


def counted(number: int, noun: str) -> str:
    """For example "1 file" and "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
