"""The types of attributes' values.

A kind is a DuckDB type's name, a list of one kind, a dict of kinds, or None while every value has been null. That is
what `json_transform` takes, and it can stand in the catalog as it is.
"""

from typing import Any

import pyarrow as pa

Kind = Any

SCALARS = {
    "DOUBLE": pa.float64(),
    "BIGINT": pa.int64(),
    "UBIGINT": pa.uint64(),
    "BOOLEAN": pa.bool_(),
    "VARCHAR": pa.string(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
}


class KindsDiffer(ValueError):
    """Two values cannot stand in one column."""


def merged(first: Kind, second: Kind) -> Kind:
    """The kind that holds the values of both. A field that one lacks is null there."""
    if first is None or second is None or first == second:
        return second if first is None else first
    if isinstance(first, dict) and isinstance(second, dict):
        return {name: merged(first.get(name), second.get(name)) for name in first | second}
    if isinstance(first, list) and isinstance(second, list):
        return [merged(first[0], second[0])]
    raise KindsDiffer(f"from {in_words(first)} to {in_words(second)}")


def in_words(kind: Kind) -> str:
    """A kind as a message calls it."""
    if isinstance(kind, dict | list):
        return "a dict" if isinstance(kind, dict) else "a list"
    words = {"VARCHAR": "text", "BOOLEAN": "true or false", "DATE": "a date", "TIMESTAMP": "a timestamp"}
    return words.get(kind, "a number")


def concrete(kind: Kind) -> Kind:
    """The kind with DOUBLE wherever it is still unknown, since a view needs a type for every column."""
    if isinstance(kind, dict):
        return {name: concrete(each) for name, each in kind.items()}
    return [concrete(kind[0])] if isinstance(kind, list) else kind or "DOUBLE"


def holds_text(kind: Kind) -> bool:
    inner = kind.values() if isinstance(kind, dict) else kind if isinstance(kind, list) else ()
    return kind == "VARCHAR" or any(map(holds_text, inner))


def arrow_type(kind: Kind) -> pa.DataType:
    if isinstance(kind, dict):
        return pa.struct({name: arrow_type(each) for name, each in kind.items()})
    return pa.list_(arrow_type(kind[0])) if isinstance(kind, list) else SCALARS.get(kind, pa.null())


def kind_of(type: pa.DataType) -> Kind:
    """The kind that values of an Arrow type are stored as. Raises KindsDiffer if there is none."""
    types = pa.types
    if types.is_struct(type):
        return {field.name: kind_of(field.type) for field in type}
    if types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type):
        return [kind_of(type.value_type)]
    for name, tests in {
        None: [types.is_null],
        "UBIGINT": [types.is_uint64],
        "BIGINT": [types.is_integer],
        "DOUBLE": [types.is_floating, types.is_decimal],
        "BOOLEAN": [types.is_boolean],
        "VARCHAR": [types.is_string, types.is_large_string, types.is_string_view],
        "DATE": [types.is_date],
        "TIMESTAMP": [types.is_timestamp],
    }.items():
        if any(test(type) for test in tests):
            return name
    raise KindsDiffer(f"to the type {type}")


def conformed(values: pa.Array, kind: Kind) -> pa.Array:
    """Cast the values to a kind that holds them. NaN becomes null, since DuckDB sorts it above every threshold."""
    import pyarrow.compute as pc

    if values.null_count == len(values):
        return pa.nulls(len(values), arrow_type(kind))
    if isinstance(kind, dict):
        own = dict(zip(values.type.names, values.flatten(), strict=True))
        fields = [conformed(own.get(name, pa.nulls(len(values))), each) for name, each in kind.items()]
        return pa.StructArray.from_arrays(fields, list(kind), mask=values.is_null())
    if isinstance(kind, list):
        ends = pc.cumulative_sum(pc.list_value_length(values).fill_null(0).cast(pa.int32()))
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        return pa.ListArray.from_arrays(offsets, conformed(values.flatten(), kind[0]), mask=values.is_null())
    if pa.types.is_decimal(values.type):  # Arrow's own cast divides, and so misses the nearest double
        values = values.cast(pa.string())
    values = values.cast(SCALARS[kind], safe=False)
    return pc.if_else(pc.is_nan(values), None, values) if kind == "DOUBLE" else values
