"""Find the records in a JSON file that is one object around an array of them, as in `{"data": […]}`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from mixlake.errors import UsageError
from mixlake.inputs.files import MAX_ROW_BYTES, InputFile
from mixlake.inputs.formats.json_records import Scanner
from mixlake.inputs.formats.streams import TextStream
from mixlake.inputs.rows import routes

_OBJECT = re.compile(rb"\s*\{")
_NEXT_RECORD = re.compile(rb"\}[ \t\r]*\n\s*\{")  # no single JSON value holds this
_KEY = re.compile(rb'\s*"((?:[^"\\]|\\.){0,1000}+)"\s*:\s*')
_RECORDS = re.compile(rb"\[\s*(?=\{)")
_SCANNED_AT_ONCE = 1 << 16
_MOST_FIELDS = 1000  # an object with more fields than this maps keys to records, and is not a wrapper


class _Field(NamedTuple):
    name: str | None  # None stands for the object's closing bracket, at `start`
    start: int  # of its value


def wrapped_array(stream: TextStream, file: InputFile, wanted: Sequence[str]) -> Iterator[bytes] | None:
    """The chunks of the array that holds the records. None if the file's first object is itself a record.

    That object is looked at whole if it could be a row; a larger one is judged by its first 64 MiB.
    """
    opening = _OBJECT.match(stream.head)
    if not opening or not wanted or _NEXT_RECORD.search(stream.head):
        return None
    while True:
        data, fields = stream.head, []
        for field in islice(_fields(data, opening.end() - 1), _MOST_FIELDS):
            if field.name is not None and routes(wanted[0], [field.name]):
                return None
            fields.append(field)
        is_whole = bool(fields) and fields[-1].name is None
        if len(fields) == _MOST_FIELDS or (is_whole and data[fields[-1].start + 1 :].strip(b" \t\r\n\x1a")):
            return None
        if len(data) > MAX_ROW_BYTES or not stream.extend_head(min(4 * len(data), MAX_ROW_BYTES + 1)):
            break
    arrays = [field for field in fields if _has_column(data, field, wanted[0])]
    if len(arrays) > 1:
        raise _several_arrays(file, arrays)
    if not arrays and not any(routes(name, [field.name or "" for field in fields]) for name in wanted):
        # No record seems to have the column. If one array is most of the file, its columns are the ones to tell of.
        ends = [field.start for field in fields[1:]] + [len(data)]
        sized = zip(fields, ends, strict=False)
        arrays = [
            field for field, end in sized if _RECORDS.match(data, field.start) and end - field.start > len(data) / 2
        ]
    return _array_chunks(stream, file, arrays[0], wanted[0]) if arrays else None


def _fields(data: bytes, start: int) -> Iterator[_Field]:
    """The fields of the object that opens at `start`, as far as `data` goes."""
    scanner = Scanner()
    for offset in range(start, len(data), _SCANNED_AT_ONCE):
        places, marks, before, after = scanner.scan(data[offset : offset + _SCANNED_AT_ONCE])
        for at in np.flatnonzero((before == 0) | (after == 0) | ((marks == ord(",")) & (after == 1))).tolist():
            place = offset + int(places[at])
            if after[at] == 0:
                yield _Field(None, place)
                return
            key = _KEY.match(data, place + 1)
            yield _Field(_name(key[1]), key.end()) if key else _Field("", place)


def _name(key: bytes) -> str:
    try:
        return json.loads(b'"%s"' % key)
    except ValueError:
        return ""


def _has_column(data: bytes, field: _Field, column: str) -> bool:
    """Whether the field is an array of records, of which the first has `column`."""
    records = _RECORDS.match(data, field.start)
    inner = islice(_fields(data, records.end()), _MOST_FIELDS) if records else ()
    return any(each.name and routes(column, [each.name]) for each in inner)


def _several_arrays(file: InputFile, fields: Sequence[_Field]) -> UsageError:
    names = " and ".join(f'"{field.name}"' for field in fields[:3])
    return UsageError(f"{file.name} wraps records in several arrays: {names}", "save each as a file of its own")


def _array_chunks(stream: TextStream, file: InputFile, array: _Field, column: str) -> Iterator[bytes]:
    """The array's bytes. What follows it is then checked, so that no record there is missed in silence."""
    scanner, chunks = Scanner(), _from(stream, array.start)
    for chunk in chunks:
        if scanner.depth and scanner.pass_over(chunk, 0):
            yield chunk
            continue
        places, _, _, after = scanner.scan(chunk)
        if not (after == 0).any():
            yield chunk
            continue
        end = int(places[np.argmax(after == 0)]) + 1
        yield chunk[:end]
        rest = bytearray(b"{")
        for fragment in chain([chunk[end:]], chunks):
            rest += fragment
            if len(rest) > MAX_ROW_BYTES:
                raise UsageError(f'{file.name} has over 64 MiB after "{array.name}"', "save that array on its own")
        tail = bytes(rest)
        fields = list(islice(_fields(tail, 0), _MOST_FIELDS))
        if more := [field for field in fields if _has_column(tail, field, column)]:
            raise _several_arrays(file, [array, *more])
        if fields[-1].name is not None or tail[fields[-1].start + 1 :].strip(b" \t\r\n\x1a"):
            raise file.damaged(f'is a JSON file that is cut short, or goes on, after the array "{array.name}"')
        return


def _from(chunks: Iterable[bytes], offset: int) -> Iterator[bytes]:
    """The bytes from `offset` on, in fragments small enough to scan."""
    for chunk in chunks:
        for start in range(offset, len(chunk), 16 * _SCANNED_AT_ONCE):
            yield chunk[start : start + 16 * _SCANNED_AT_ONCE]
        offset = max(0, offset - len(chunk))
