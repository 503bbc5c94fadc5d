"""Read Parquet and Arrow IPC files, and only the columns that are wanted."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.errors import first_line
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.formats.signatures import refuse_wrong_format
from mixlake.inputs.rows import BATCH_BYTES, BATCH_ROWS, EVERY_COLUMN, Rows, routes, select

# Dictionary encoding hides a row's real size, so a batch is kept short even when its rows look small.
_MAX_PARQUET_ROWS = 1024


@contextmanager
def _opened(file: InputFile, kind: str) -> Iterator[Any]:
    with file.open() as raw:
        head = raw.read(512)
        raw.seek(0)
        if not head.startswith(b"PAR1") or kind != "a Parquet":
            refuse_wrong_format(file, head)
        try:
            yield raw
        except (pa.ArrowException, OSError, ValueError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise file.damaged(f"is cut short, damaged or not {kind} file: {first_line(error)}") from None


@contextmanager
def open_parquet(file: InputFile) -> Iterator[pq.ParquetFile]:
    """A streaming reader. Arrow's errors inside the block are reported as damage to `file`."""
    with _opened(file, "a Parquet") as raw:
        yield pq.ParquetFile(raw, buffer_size=BATCH_BYTES, pre_buffer=False, page_checksum_verification=True)


def needed_columns(schema: pa.Schema, wanted: Sequence[str]) -> list[str]:
    """The top-level columns that hold the wanted ones."""
    wanted = schema.names if EVERY_COLUMN in wanted else wanted
    return list(dict.fromkeys(found[0][0] for name in wanted if (found := routes(name, schema.names))))


def chunks_of(metadata: pq.FileMetaData, group: int, columns: Sequence[str]) -> list[pq.ColumnChunkMetaData]:
    """A row group's chunks of these top-level columns."""
    row_group, prefixes = metadata.row_group(group), tuple(f"{name}." for name in columns)
    # The schema's paths were checked on opening; a chunk's own copy of its path may be damaged.
    leaves = range(min(row_group.num_columns, metadata.num_columns))
    return [row_group.column(leaf) for leaf in leaves if f"{metadata.schema.column(leaf).path}.".startswith(prefixes)]


def read_parquet(
    file: InputFile, options: ReadOptions, wanted: Sequence[str], groups: range | None = None
) -> Iterator[Rows]:
    """The rows of a Parquet file, or of its row groups `groups`. Only the columns that are wanted are read."""
    with open_parquet(file) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
        columns = needed_columns(schema, wanted)
        groups = range(metadata.num_row_groups) if groups is None else groups
        first = 1 + sum(metadata.row_group(group).num_rows for group in range(groups.start))
        for group in groups:
            if first + (count := metadata.row_group(group).num_rows) - 1 <= options.skip_rows and count > 0:
                first += count
                continue
            size = sum(chunk.total_uncompressed_size for chunk in chunks_of(metadata, group, columns))
            step = max(1, min(_MAX_PARQUET_ROWS, count * BATCH_BYTES // max(size, 1)))
            for batch in parquet.iter_batches(step, row_groups=[group], columns=columns, use_threads=False):
                rows = _rows(batch, first, schema, wanted, options)
                first += len(rows)
                rows.position = file.size * (first - 1) // max(metadata.num_rows, 1)
                yield rows


def read_arrow(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    """The rows of an Arrow IPC file or stream."""
    with _opened(file, "an Arrow") as raw:
        is_file = raw.read(6) == b"ARROW1"
        raw.seek(0)
        # A record batch may be larger than the memory, so a local file is mapped rather than read.
        is_local = type(file) is InputFile
        data = pa.BufferReader(mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)) if is_local else raw
        reader = pa.ipc.open_file(data) if is_file else pa.ipc.open_stream(data)
        columns = needed_columns(reader.schema, wanted)
        first = 1
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        for done, whole in enumerate(batches, 1):
            batch = whole.select([whole.schema.names.index(name) for name in columns])
            _validate(batch)
            step = max(1, min(BATCH_ROWS, len(whole) * BATCH_BYTES // max(batch.nbytes, 1)))
            for start in range(0, len(whole), step):
                rows = _rows(batch.slice(start, step), first, reader.schema, wanted, options)
                first += len(rows)
                rows.position = file.size * done // reader.num_record_batches if is_file else data.tell()
                yield rows


def _validate(batch: pa.RecordBatch) -> None:
    """Arrow trusts a file's offsets, and would crash on damaged ones. Bad UTF-8 is left to cost only its row."""
    batch.validate()
    for column in batch.columns:
        try:
            column.validate(full=True)
        except pa.ArrowInvalid as error:
            if "UTF8" not in str(error) or pa.types.is_nested(column.type) or pa.types.is_dictionary(column.type):
                raise


def _rows(batch: pa.RecordBatch, first: int, schema: pa.Schema, wanted: Sequence[str], options: ReadOptions) -> Rows:
    names = batch.schema.names
    columns = select(wanted, names, lambda name, _: _values(batch.column(names.index(name))))
    for name in wanted:  # a nested column exists by its type, even where all its rows are null
        if name not in columns and any(_has(schema.types[schema.names.index(c)], s) for c, s in routes(name, names)):
            columns[name] = [None] * len(batch)
    arrays = {name: array for name in options.arrow_columns if (array := _array(batch, name)) is not None}
    return Rows(list(range(first, first + len(batch))), columns, schema.names, batch.nbytes, arrays=arrays)


def _array(batch: pa.RecordBatch, name: str) -> pa.Array | None:
    """A column or a struct's field, in the type that its Python values would get. None if that is not plain."""
    found = routes(name, batch.schema.names)
    if len(found) != 1:
        return None
    array = batch.column(batch.schema.names.index(found[0][0]))
    for step in found[0][1]:
        if not pa.types.is_struct(array.type) or array.type.get_field_index(step) < 0:
            return None
        array = array.flatten()[array.type.get_field_index(step)]
    if (kind := _plain_type(array.type)) is None:
        return None
    try:
        array = array.cast(kind)
        array.validate(full=True)
    except pa.ArrowException:  # text that is not UTF-8, or a number or a time that does not fit
        return None
    return array


def _plain_type(kind: pa.DataType) -> pa.DataType | None:
    types = pa.types
    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if types.is_list(kind) or types.is_large_list(kind):
        return (inner := _plain_type(kind.value_type)) and pa.list_(inner)
    if types.is_integer(kind) or types.is_floating(kind):
        return pa.int64() if types.is_integer(kind) else pa.float64()
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return kind if types.is_boolean(kind) or types.is_date32(kind) else None


def _has(kind: pa.DataType, steps: list[str]) -> bool:
    for step in steps:
        if pa.types.is_struct(kind) and kind.get_field_index(step) >= 0:
            kind = kind.field(step).type
        elif hasattr(kind, "value_field") and step.isdigit():
            kind = kind.value_type
        else:
            return False
    return True


def _values(array: pa.Array) -> list[Any]:
    try:
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if "[ns" in str(array.type):
            array = array.cast(_in_microseconds(array.type), safe=False)
        return array.to_pylist(maps_as_pydicts="lossy") if pa.types.is_nested(array.type) else array.to_pylist()
    except (ValueError, OverflowError):  # invalid UTF-8, or a time that Python's types cannot hold
        return [_value(scalar) for scalar in array]


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    """What Arrow makes of nanoseconds depends on whether pandas is loaded, and a row's values must not."""
    if getattr(kind, "unit", None) == "ns":
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_in_microseconds(kind.key_type), _in_microseconds(kind.item_type))
    return pa.large_list(_in_microseconds(kind.value_type)) if hasattr(kind, "value_field") else kind


def _value(scalar: pa.Scalar) -> Any:
    try:
        return scalar.as_py()
    except UnicodeDecodeError as error:
        return error.object
    except (ValueError, OverflowError):
        return scalar.value if pa.types.is_temporal(scalar.type) else None
