"""Read JSON Lines into Arrow batches of one type.

Arrow guesses a type for each block that it parses. A key may first appear on the last line, and a
64-bit seed would be guessed as a float and rounded. So one pass over every file infers the type,
and a second one reads with it.
"""

import codecs
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pj

from mixlake.arrays.schemas import TypeConflict, child_path, merged, plain
from mixlake.errors import SourceError, first_line
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.formats.json_files import line_blocks, shape_of
from mixlake.inputs.formats.json_records import parse_records
from mixlake.inputs.formats.streams import TextStream
from mixlake.inputs.rows import preview

_EXACT_IN_FLOAT = 2**53
_LONG_INTEGER = re.compile(rb"[:,\[]\s*(-?\d{16,20})\s*(?=[,\]}])")
_ONE_TYPE = "give the field one type in every record"


class TypeInference:
    """Infers the records' type from the files that it is given."""

    def __init__(self) -> None:
        self.kind = pa.struct([])
        self.long_integers: dict[str, pa.DataType] = {}  # by path: fields that a float would round

    def add(self, file: InputFile, options: ReadOptions) -> Iterator[int]:
        """Read `file`, yielding how many of its bytes are done."""
        for first, data, position in _blocks(file, options):
            with _naming_the_line(file, first, data, self._widened):
                table, self.kind = self._widened(data)
            for name, column in zip(table.column_names, table.columns, strict=True):
                self._find_long_integers(column.combine_chunks(), name, data)
            yield position

    def _widened(self, data: bytes) -> tuple[pa.Table, pa.DataType]:
        table = _parse(None, data)
        # JSON has no times: they are strings that Arrow took for times.
        kind = retyped(pa.struct(table.schema), lambda _, leaf: pa.string() if pa.types.is_timestamp(leaf) else leaf)
        return table, merged(self.kind, plain(kind))

    def _find_long_integers(self, array: pa.Array, path: str, data: bytes) -> None:
        if pa.types.is_struct(array.type):
            for field, child in zip(array.type, array.flatten(), strict=True):
                self._find_long_integers(child, child_path(path, field.name), data)
        elif pa.types.is_list(array.type):
            self._find_long_integers(array.flatten(), path, data)
        elif array.type in (pa.int64(), pa.float64()) and self.long_integers.get(path) != pa.uint64():
            least, most = (bound or 0 for bound in pc.min_max(array).as_py().values())
            if max(-least, most) < _EXACT_IN_FLOAT:
                return
            if array.type == pa.int64():
                self.long_integers[path] = pa.int64()
                return
            written = np.array([float(digits) for digits in _LONG_INTEGER.findall(data)])
            written = written[(abs(written) >= _EXACT_IN_FLOAT) & np.isin(written, array.drop_null().to_numpy())]
            if len(written):
                self.long_integers[path] = pa.uint64() if written.max() >= 2**63 else pa.int64()


def retyped(kind: pa.DataType, change: Callable[[str, pa.DataType], pa.DataType], path: str = "") -> pa.DataType:
    """`kind` with each leaf's type replaced by `change(path, type)`."""
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, retyped(each.type, change, child_path(path, each.name))) for each in kind])
    if pa.types.is_list(kind):
        return pa.list_(retyped(kind.value_type, change, path))
    return change(path, kind)


def read_lines(file: InputFile, options: ReadOptions, kind: pa.DataType) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Batches of the type that a `TypeInference` found, each with how many of the file's bytes are done."""
    parse = partial(_parse, pa.schema(kind))
    for first, data, position in _blocks(file, options):
        with _naming_the_line(file, first, data, parse):
            table = parse(data)
        for batch in table.to_batches():
            yield batch, position


def _blocks(file: InputFile, options: ReadOptions) -> Iterator[tuple[int, bytes, int]]:
    with TextStream(file, options) as stream:
        ending = b"\n" if b"\n" in stream.head else b"\r"  # JSON holds neither inside a string
        if (shape := shape_of(stream.head.replace(ending, b"\n"))) != "lines":
            raise SourceError(
                f"{file.name} is {'a JSON array' if shape == 'array' else 'indented JSON'}, not JSON Lines",
                f"write one record on each line: `jq -c '{'.[]' if shape == 'array' else '.'}'` does that",
            )
        for block in line_blocks(stream if ending == b"\n" else (chunk.replace(ending, b"\n") for chunk in stream)):
            if not isinstance(block.data, bytes):
                raise SourceError(f"line {block.first:,} of {file.name} is over 64 MiB", "split it, or use Parquet")
            data = block.data
            if codecs.BOM_UTF8[:1] in data:  # files that were joined with `cat` bring their byte-order marks along
                data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n").removeprefix(codecs.BOM_UTF8)
            yield block.first, data.removesuffix(b"\x1a"), stream.position()


def _parse(schema: pa.Schema | None, data: bytes) -> pa.Table:
    return pj.read_json(
        pa.BufferReader(data or b"\n"),
        pj.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pj.ParseOptions(explicit_schema=schema, unexpected_field_behavior="infer" if schema is None else "error"),
    )


@contextmanager
def _naming_the_line(file: InputFile, first: int, data: bytes, attempt: Callable[[bytes], object]) -> Iterator[None]:
    """Arrow does not say which line it refused, so find the shortest run of lines that `attempt` fails on."""

    def failure(count: int) -> Exception | None:
        try:
            attempt(b"\n".join(lines[:count]) + b"\n")
        except (pa.ArrowInvalid, TypeConflict) as error:
            return error
        return None

    try:
        yield
    except (pa.ArrowInvalid, TypeConflict) as error:
        lines = data.split(b"\n")
        index = bisect_left(range(1, len(lines)), True, key=lambda count: failure(count) is not None)
        cause, way_out = _explained(failure(index + 1) or error, lines[index])
        raise SourceError(f"line {first + index:,} of {file.name}: {cause}", preview(lines[index]), way_out) from None


def _explained(error: Exception, line: bytes) -> tuple[str, str]:
    """The cause and the way out, for Arrow's error about this line."""
    message = first_line(error)
    if isinstance(error, TypeConflict):
        return message, _ONE_TYPE
    if fault := parse_records([(0, line)], [], len(line)).bad_rows.get(0):
        return fault.detail, "mend or remove that line"
    if column := re.search(r"Column\(/(.*)\) (changed from \w+ to \w+|was specified twice)", message):
        path = column[1].replace("/[]", "").replace("/", ".")
        if "twice" in column[2]:
            return f'"{path}" is given twice', "remove one of them"
        return f'"{path}" {column[2].replace("changed", "changes")}', _ONE_TYPE
    if number := re.search(r"convert JSON to (u?int64), couldn't parse:(.*)", message):
        return (
            f"{number[2]} does not fit {number[1]}, and its field has whole numbers that a float would round",
            'write that field as text, or set its dtype = "float64" to allow rounding',
        )
    if "BIGINT" in message:
        return "a whole number needs more than 64 bits", "write that field as text"
    if re.search(rb"[:,\[]\s*(NaN|-?Infinity)", line):
        return "NaN and Infinity are not JSON", "write null instead, and set fill = nan for that field"
    return message, "mend or remove that line"
