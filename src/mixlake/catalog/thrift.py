"""Thrift's compact protocol, in which Parquet writes its page headers and its footer.

A struct is a dict from field id to (kind, value), so that one can be read, edited and written back
without knowing its other fields. A list's value is (kind of its items, items).
"""

from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST = range(1, 10)
STRUCT = 12

Struct = dict[int, tuple[int, Any]]


def encode(struct: Struct) -> bytes:
    out = bytearray()
    _put(out, STRUCT, struct)
    return bytes(out)


def decode(data: bytes, at: int = 0) -> tuple[Struct, int]:
    """The struct that starts at `at`, and where it ends. Bytes that are none raise ValueError."""
    try:
        return _get(data, at, STRUCT)
    except (IndexError, RecursionError):
        raise ValueError("not a Thrift struct") from None


def _put_count(out: bytearray, number: int) -> None:
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)


def _put(out: bytearray, kind: int, value: Any) -> None:
    if kind in (I16, I32, I64):
        _put_count(out, value << 1 ^ value >> 63)
    elif kind == STRUCT:
        last = 0
        for field, (own, item) in sorted(value.items()):
            out.append((field - last) << 4 | own if field - last < 16 else own)
            if field - last >= 16:
                _put(out, I16, field)
            if own not in (TRUE, FALSE):  # a field's kind already says which
                _put(out, own, item)
            last = field
        out.append(0)
    elif kind == LIST:
        own, items = value
        out.append(min(len(items), 15) << 4 | own)
        if len(items) >= 15:
            _put_count(out, len(items))
        for item in items:
            _put(out, own, item)
    else:
        if kind == BINARY:
            _put_count(out, len(value))
        out += value


def _get_count(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1


def _get(data: bytes, at: int, kind: int) -> tuple[Any, int]:
    if kind in (I16, I32, I64):
        number, at = _get_count(data, at)
        return number >> 1 ^ -(number & 1), at
    if kind == STRUCT:
        struct: Struct = {}
        field = 0
        while head := data[at]:
            own = head & 15
            field, at = (field + (head >> 4), at + 1) if head >> 4 else _get(data, at + 1, I16)
            item, at = (None, at) if own in (TRUE, FALSE) else _get(data, at, own)
            struct[field] = own, item
        return struct, at + 1
    if kind == LIST:
        own, items = data[at] & 15, []
        count, at = (data[at] >> 4, at + 1) if data[at] >> 4 < 15 else _get_count(data, at + 1)
        for _ in range(count):
            item, at = _get(data, at, own)
            items.append(item)
        return (own, items), at
    if kind not in (TRUE, FALSE, BYTE, DOUBLE, BINARY):
        raise ValueError(f"Parquet has no Thrift value of kind {kind}")
    size, at = _get_count(data, at) if kind == BINARY else (8 if kind == DOUBLE else 1, at)
    if at + size > len(data):
        raise IndexError
    return data[at : at + size], at + size
