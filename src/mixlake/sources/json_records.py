"""Parse JSON records, one row each."""

import codecs
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from mixlake.errors import first_line
from mixlake.sources.files import MAX_ROW_BYTES
from mixlake.sources.rows import PREVIEW_CHARS, Fault, Rows, routes, select, too_large

MAX_DEPTH = 200
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_LARGE = 1 << 22
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"', re.DOTALL)
_NESTED = frozenset((dict, list))
_decode = msgspec.json.Decoder().decode
_decode_lazily = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def preview(record: bytes) -> str:
    return record[: 4 * PREVIEW_CHARS].decode(errors="replace")[:PREVIEW_CHARS]


def parse_records(records: Iterable[tuple[int, bytes | Fault]], wanted: Sequence[str], size: int) -> Rows:
    """Rows from numbered JSON texts. A blank one is no row, and a bad one costs that row alone."""
    numbers: list[int] = []
    objects: list[dict[str, Any]] = []
    faults: dict[int, Fault] = {}
    for number, record in records:
        try:
            value = _decode(record) if len(record) < _LARGE else None  # type: ignore[arg-type]
        except (ValueError, TypeError, RecursionError):
            value = None
        if type(value) is not dict or (
            len(record) > 2 * MAX_DEPTH and not _NESTED.isdisjoint(map(type, value.values())) and _is_too_deep(record)  # type: ignore[arg-type]
        ):
            value = record if isinstance(record, Fault) else _parse_with_care(record, wanted)
            if value is None:
                continue
            if isinstance(value, Fault):
                faults[len(numbers)], value = value, {}
        numbers.append(number)
        objects.append(value)
    names = sorted(set().union(*objects))
    columns = select(wanted, names, lambda name, absent: [each.get(name, absent) for each in objects])
    return Rows(numbers, columns, names, size, faults)


def _parse_with_care(record: bytes, wanted: Sequence[str]) -> dict[str, Any] | Fault | None:
    """The slow path, for what the strict parser refuses and for very large records."""
    if len(record) > MAX_ROW_BYTES:
        return too_large(preview(record))
    record = record.strip().removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a").strip()
    if not record:
        return None
    try:
        if not record.isascii():
            record.decode()
        if _is_too_deep(record):
            return Fault("unreadable", _TOO_DEEP, preview(record))
        value = _wanted_fields(record, wanted) if len(record) >= _LARGE else None
        if value is None:
            value = _mended(json.loads(record.decode()))  # the standard parser takes NaN and lone surrogates
    except UnicodeDecodeError:
        return Fault("unreadable", "not UTF-8", preview(record))
    except (ValueError, RecursionError) as error:
        return Fault("unreadable", f"not JSON: {first_line(error)}", preview(record))
    return value if isinstance(value, dict) else Fault("unreadable", "not a JSON object", preview(record))


def _wanted_fields(record: bytes, wanted: Sequence[str]) -> dict[str, Any] | None:
    """Build objects for the wanted fields only: as objects, JSON can take twenty times its size."""
    try:
        raw = _decode_lazily(record)
        needed = {column for name in wanted for column, _ in routes(name, list(raw))}
        return {name: _decode(value) if name in needed else None for name, value in raw.items()}
    except ValueError:
        return None


def _is_too_deep(record: bytes) -> bool:
    if record.count(b"[") + record.count(b"{") <= MAX_DEPTH:
        return False
    steps = _STRING.sub(b"", record).translate(_BRACKET_STEPS, _NOT_BRACKETS)
    depth = 0
    for start in range(0, len(steps), _LARGE):
        depths = depth + np.cumsum(np.frombuffer(steps[start : start + _LARGE], np.int8), dtype=np.int32)
        if depths.max() > MAX_DEPTH:
            return True
        depth = int(depths[-1])
    return False


_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[{]}")


def _mended(value: Any) -> Any:
    """`value` with each lone surrogate, which UTF-8 cannot hold, made U+FFFD."""
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    return [_mended(item) for item in value] if isinstance(value, list) else value
