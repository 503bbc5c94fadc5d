"""Parse JSON records, one row each."""

import codecs
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from mixlake.errors import first_line
from mixlake.inputs.files import MAX_ROW_BYTES
from mixlake.inputs.rows import BadRow, Rows, preview, routes, select, too_large

MAX_DEPTH = 200
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_LARGE = 1 << 22  # of a record with this many bytes, only the wanted fields are parsed
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRUCTURE = b'"[]{},'
_IS_STRUCTURE = bytes(byte in _STRUCTURE for byte in range(256))
_NEITHER_QUOTE_NOR_BRACKET = bytes(byte for byte in range(256) if byte not in _STRUCTURE[:-1])
_STEPS = bytes(((byte in b"[{") - (byte in b"]}")) % 256 for byte in range(256))  # as int8; 0 for a quote
# Same-length stand-ins for what only the standard parser takes.
_STAND_INS = {b"NaN": b"111", b"Infinity": b"11111111", b"\\ud": b"\\u0", b"\\uD": b"\\u0"}
_NESTED = frozenset((dict, list))
_decode = msgspec.json.Decoder().decode
_decode_lazily = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def parse_records(records: Iterable[tuple[int, bytes | BadRow]], wanted: Sequence[str], size: int) -> Rows:
    """Rows from numbered JSON texts. A blank one is no row, and a bad one costs that row alone."""
    numbers: list[int] = []
    objects: list[dict[str, Any]] = []
    bad_rows: dict[int, BadRow] = {}
    for number, record in records:
        try:
            value = _decode(record) if len(record) < _LARGE else None  # type: ignore[arg-type]
        except (ValueError, TypeError, RecursionError):
            value = None
        if type(value) is not dict or (
            len(record) > 2 * MAX_DEPTH and not _NESTED.isdisjoint(map(type, value.values())) and _is_too_deep(record)  # type: ignore[arg-type]
        ):
            value = record if isinstance(record, BadRow) else _parse_with_care(record, wanted)
            if value is None:
                continue
            if isinstance(value, BadRow):
                bad_rows[len(numbers)], value = value, {}
        numbers.append(number)
        objects.append(value)
    names = sorted(set().union(*objects))
    columns = select(wanted, names, lambda name, absent: [each.get(name, absent) for each in objects])
    return Rows(numbers, columns, names, size, bad_rows)


def _parse_with_care(record: bytes, wanted: Sequence[str]) -> dict[str, Any] | BadRow | None:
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
            return BadRow("unreadable", _TOO_DEEP, preview(record))
        value = _wanted_fields(record, wanted) if len(record) >= _LARGE else _parse_leniently(record)
    except UnicodeDecodeError:
        return BadRow("unreadable", "not UTF-8", preview(record))
    except (ValueError, RecursionError) as error:
        return BadRow("unreadable", f"not JSON: {first_line(error)}", preview(record))
    return value if isinstance(value, dict) else BadRow("unreadable", "not a JSON object", preview(record))


def _parse_leniently(text: bytes) -> Any:
    try:
        return _decode(text)
    except ValueError:
        return _mended(json.loads(text.decode()))  # the standard parser takes NaN and lone surrogates


def _wanted_fields(record: bytes, wanted: Sequence[str]) -> dict[str, Any] | None:
    """Build objects for the wanted fields only: as objects, JSON can take twenty times its size."""
    if not record.startswith(b"{"):
        return None
    strict = record
    try:
        fields = _decode_lazily(strict)
    except ValueError:
        for odd, stand_in in _STAND_INS.items():
            strict = strict.replace(odd, stand_in)
        fields = _decode_lazily(strict)
    values = dict.fromkeys(fields)
    for name in {column for each in wanted for column, _ in routes(each, list(fields))}:
        start = _address(fields[name]) - _address(strict)  # a field is a view, at the same place as in `record`
        values[name] = _parse_leniently(record[start : start + len(fields[name])])
    return values


def _address(buffer: Any) -> int:
    return np.frombuffer(buffer, np.uint8).ctypes.data


def _is_too_deep(record: bytes) -> bool:
    if record.count(b"[") + record.count(b"{") <= MAX_DEPTH:
        return False
    scanner = Scanner()
    chunks = (record[start : start + _LARGE] for start in range(0, len(record), _LARGE))
    return any(scanner.depths(chunk).max() > MAX_DEPTH for chunk in chunks)


@dataclass
class Scanner:
    """Follows the brackets outside strings, a chunk at a time, so that a huge record costs no Python loop."""

    depth: int = 0
    in_string: bool = False
    escaping: bool = False

    def scan(self, chunk: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The places of the brackets and commas, the bytes themselves, and the depth before and after each."""
        chunk = self._without_escapes(chunk)
        places = np.flatnonzero(np.frombuffer(chunk.translate(_IS_STRUCTURE), bool))
        marks = np.frombuffer(chunk, np.uint8)[places]
        outside = self._outside(marks == ord('"'))
        places, marks = places[outside], marks[outside]
        depths = self._walk(np.frombuffer(marks.tobytes().translate(_STEPS), np.int8))
        return places, marks, depths[:-1], depths[1:]

    def depths(self, chunk: bytes) -> np.ndarray:
        """The depth at the start and after each bracket. Several times quicker than `scan`."""
        steps = np.frombuffer(self._without_escapes(chunk).translate(_STEPS, _NEITHER_QUOTE_NOR_BRACKET), np.int8)
        return self._walk(steps * self._outside(steps == 0) if self.in_string or not steps.all() else steps)

    def pass_over(self, chunk: bytes, floor: int) -> bool:
        """Move past `chunk`, but only if all of it lies deeper than `floor`."""
        trial = replace(self)
        if deeper := bool(trial.depths(chunk).min() > floor):
            vars(self).update(vars(trial))
        return deeper

    def _without_escapes(self, chunk: bytes) -> bytes:
        if self.escaping and chunk[:1] in (b"\\", b'"'):
            chunk = b"_" + chunk[1:]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self.escaping = chunk.endswith(b"\\") if chunk else self.escaping
        return chunk

    def _outside(self, quotes: np.ndarray) -> np.ndarray:
        inside = np.logical_xor.accumulate(quotes) ^ self.in_string
        self.in_string = bool(inside[-1]) if len(inside) else self.in_string
        return ~(inside | quotes)

    def _walk(self, steps: np.ndarray) -> np.ndarray:
        depths = np.empty(len(steps) + 1, np.int64)
        depths[0], depths[1:] = self.depth, steps
        self.depth = int(np.cumsum(depths, out=depths)[-1])
        return depths


def _mended(value: Any) -> Any:
    """`value` with each lone surrogate, which UTF-8 cannot hold, made U+FFFD."""
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    return [_mended(item) for item in value] if isinstance(value, list) else value
