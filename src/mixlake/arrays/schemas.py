"""Find one Arrow type for records from many files, whose own types may differ."""

import pyarrow as pa

from mixlake.errors import SourceError


class TypeConflict(SourceError):
    """Records disagree on a field's type. Whoever catches this adds the file or the line."""


def child_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def is_text(kind: pa.DataType) -> bool:
    """Whether a plain type holds strings or bytes."""
    return kind in (pa.large_string(), pa.large_binary())


def plain(kind: pa.DataType, path: str = "") -> pa.DataType:
    """`kind` in a canonical form that does not depend on the file format.

    There is one type each for text, bytes and lists, and the fields of a struct are in order of name.
    """
    if isinstance(kind, pa.BaseExtensionType):
        return plain(kind.storage_type, path)
    if pa.types.is_dictionary(kind):
        return plain(kind.value_type, path)
    if pa.types.is_struct(kind):
        fields = {field.name: plain(field.type, child_path(path, field.name)) for field in kind}
        if len(fields) < kind.num_fields:
            names = [field.name for field in kind]
            raise TypeConflict(f'two fields are named "{child_path(path, max(names, key=names.count))}"')
        return pa.struct(sorted(fields.items()))
    if pa.types.is_map(kind):
        return pa.list_(plain(pa.struct({"key": kind.key_type, "value": kind.item_type}), path))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(plain(kind.value_type, path))
    if kind in (pa.string(), pa.string_view()):
        return pa.large_string()
    if kind in (pa.binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return pa.large_binary()
    return kind


def merged(earlier: pa.DataType, later: pa.DataType, path: str = "") -> pa.DataType:
    """The plain type that holds both. A field that only one side has is null on the other."""
    if earlier == later or pa.types.is_null(later):
        return earlier
    if pa.types.is_struct(earlier) and pa.types.is_struct(later):
        fields = {field.name: field.type for field in earlier}
        for field in later:
            fields[field.name] = merged(fields.get(field.name, pa.null()), field.type, child_path(path, field.name))
        return pa.struct(sorted(fields.items()))
    if pa.types.is_list(earlier) and pa.types.is_list(later):
        return pa.list_(merged(earlier.value_type, later.value_type, path))
    try:
        schemas = [pa.schema({"value": earlier}), pa.schema({"value": later})]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise TypeConflict(f'"{path}" changes from {described(earlier)} to {described(later)}') from None


def described(kind: pa.DataType) -> str:
    """A plain type as a message calls it."""
    if pa.types.is_struct(kind) or pa.types.is_list(kind):
        return "a record" if pa.types.is_struct(kind) else "a list"
    return {pa.large_string(): "text", pa.large_binary(): "bytes"}.get(kind, str(kind))
