"""From Python's values to an attribute's."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import pyarrow as pa

from mixlake.catalog.kinds import Kind, KindsDiffer, arrow_type, merged

_DEEPEST = 16


def array_of(values: Sequence[Any]) -> pa.Array:
    """Numbers become doubles, and NaN null. Raises KindsDiffer for values that no one column can hold."""
    if set(map(type, values)) == {float}:
        return pa.array(values, pa.float64(), from_pandas=True)
    plain, kind = _all_plain(values, 0)
    try:
        return pa.array(plain, arrow_type(kind))
    except UnicodeEncodeError:
        raise KindsDiffer("to text with a lone surrogate") from None


def _all_plain(values: Sequence[Any], depth: int) -> tuple[list[Any], Kind]:
    plain, kind = [], None
    for value in values:
        own, own_kind = _plain(value, depth)
        plain.append(own)
        kind = merged(kind, own_kind)
    return plain, kind


def _plain(value: Any, depth: int) -> tuple[Any, Kind]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool | str):
        return value, None if value is None else "BOOLEAN" if isinstance(value, bool) else "VARCHAR"
    if isinstance(value, Real | Decimal):
        try:
            return float(value) if value == value else None, "DOUBLE"
        except OverflowError:
            raise KindsDiffer("to a number too large for a double") from None
    if depth < _DEEPEST and isinstance(value, list | tuple):
        items, kind = _all_plain(value, depth + 1)
        return items, [kind]
    if depth < _DEEPEST and isinstance(value, Mapping) and all(isinstance(name, str) and name for name in value):
        fields = {name: _plain(item, depth + 1) for name, item in value.items()}
        kinds = {name: kind for name, (_, kind) in fields.items()}
        return {name: item for name, (item, _) in fields.items()} or None, kinds or None
    raise KindsDiffer(f"to a {type(value).__name__}")
