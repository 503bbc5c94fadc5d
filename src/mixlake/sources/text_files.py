"""Read a text file as one document, or as a benchmark's items, with its path as the key."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from mixlake.sources.files import MAX_ROW_BYTES, InputFile, ReadOptions
from mixlake.sources.json_records import preview
from mixlake.sources.rows import Rows, select, too_large
from mixlake.sources.streams import TextStream, undecodable


def read_text(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    with TextStream(file, options) as stream:
        data = stream.read(MAX_ROW_BYTES)
        faults = {0: too_large(preview(stream.head))} if len(data) > MAX_ROW_BYTES else {}
    try:
        texts = {1: None if faults else data.decode()}
    except UnicodeDecodeError:
        raise undecodable(file) from None
    if options.by_line and not faults:
        texts = {number: line for number, line in enumerate(re.split(r"\r\n?|\n", texts[1] or ""), 1) if line.strip()}
    record: dict[str, list[Any]] = {"text": list(texts.values()), "file_path": [file.name] * len(texts)}
    columns = select(wanted, list(record), lambda name, _: record[name])
    yield Rows(list(texts), columns, list(record), len(data), faults, position=file.size)
