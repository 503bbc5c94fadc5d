"""Fit a spec to the records' type, before any record is read."""

from collections.abc import Iterator

import pyarrow as pa

from mixlake.arrays.packing.spec import EMPTY_LIST, Field, PackSpec, heading
from mixlake.arrays.schemas import child_path, described, is_text
from mixlake.errors import UsageError, suggestion
from mixlake.recipe.fields import keys_of


def fitted_type(kind: pa.DataType, spec: PackSpec) -> pa.DataType:
    """`kind` with a type for each field that is always null. Refuses a key of the spec that does not suit its field."""
    kind = _completed(kind, spec, "")
    found = {path: (leaf, listed) for path, leaf, listed in _paths(kind, "") if path}
    for path in spec.fields:
        if path not in found:
            raise UsageError(f"{heading(path)} names no field of the input", suggestion(path, found))
    for path, (leaf, listed) in found.items():
        _check(path, spec.of(path), leaf, listed)
    return kind


def _completed(kind: pa.DataType, spec: PackSpec, path: str, listed: bool = False) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, _completed(each.type, spec, child_path(path, each.name))) for each in kind])
    if pa.types.is_list(kind):
        return pa.list_(_completed(kind.value_type, spec, path, listed=True))
    if not pa.types.is_null(kind):
        return kind
    field = spec.of(path)
    if field.tokenize or field.hash or isinstance(field.fill, str):
        leaf = pa.large_string()
    else:
        leaf = pa.scalar(field.fill).type if isinstance(field.fill, float | bool) else pa.int64()
    wants_list = field.fill == EMPTY_LIST or field.bitmask or (field.width and not _stays_text(field, leaf))
    return pa.list_(leaf) if wants_list and not listed else leaf


def _paths(kind: pa.DataType, path: str, listed: bool = False) -> Iterator[tuple[str, pa.DataType, bool]]:
    """Each path, the type below its lists, and whether it has any."""
    if pa.types.is_list(kind):
        yield from _paths(kind.value_type, path, listed=True)
        return
    yield path, kind, listed
    for field in kind if pa.types.is_struct(kind) else ():
        yield from _paths(field.type, child_path(path, field.name))


def _stays_text(field: Field, leaf: pa.DataType) -> bool:
    """Whether each value becomes a list of its own, of tokens or of bytes."""
    return is_text(leaf) and (field.tokenize or not field.hash)


def is_number(field: Field, kind: pa.DataType) -> bool:
    """Whether each value of this type becomes one number."""
    return not pa.types.is_nested(kind) and not _stays_text(field, kind)


def _check(path: str, field: Field, leaf: pa.DataType, listed: bool) -> None:
    def refuse(problem: str, way_out: str = "") -> UsageError:
        holds = f"{'lists, each item ' if listed else ''}{described(leaf)}"
        return UsageError(f'{problem}, and "{path}" holds {holds}', way_out or f"correct that in {heading(path)}")

    if pa.types.is_struct(leaf):
        for key in keys_of(Field):
            if getattr(field, key) != getattr(Field, key) and not (
                key == "fill" and listed and field.fill == EMPTY_LIST
            ):
                inner = child_path(path, next((each.name for each in leaf), "name"))
                raise refuse(f"{key} is for a field of values", f"set it for a field inside, as in {heading(inner)}")
        return
    if pa.types.is_nested(leaf) or pa.types.is_interval(leaf):
        raise refuse("pack has no array for this type", "convert or remove that field before packing")
    text = is_text(leaf)
    whole = field.hash or pa.types.is_integer(leaf) or pa.types.is_temporal(leaf) or getattr(leaf, "scale", 1) == 0
    unsuited = {
        "tokenize needs text": field.tokenize and leaf != pa.large_string(),
        "hash needs text or bytes": field.hash and not text,
        "dtype needs numbers, tokenize or hash": text
        and not (field.tokenize or field.hash)
        and field.dtype not in (None, "uint8"),
        "modulo needs whole numbers or hash": field.modulo and not whole,
        "bitmask needs lists of numbers": field.bitmask and not (listed and is_number(field, leaf)),
        "width needs lists, text or tokens": field.width and not (listed or _stays_text(field, leaf)),
        "fill = [] needs lists": field.fill == EMPTY_LIST and not listed,
        f"fill must be {'text in quotes' if text else 'a number'}": field.fill not in (None, EMPTY_LIST)
        and isinstance(field.fill, str) != text,
    }
    for problem, applies in unsuited.items():
        if applies:
            raise refuse(problem)
