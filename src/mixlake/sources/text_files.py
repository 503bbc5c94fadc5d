"""Read a text file as one document, with its path as the key."""

from collections.abc import Iterator, Sequence

from mixlake.sources.files import MAX_ROW_BYTES, InputFile, ReadOptions
from mixlake.sources.json_records import preview
from mixlake.sources.rows import Rows, select, too_large
from mixlake.sources.streams import TextStream, undecodable


def read_text(file: InputFile, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
    data = bytearray()
    with TextStream(file, options) as stream:
        for chunk in stream:
            data += chunk
            if len(data) > MAX_ROW_BYTES:
                break
        faults = {0: too_large(preview(stream.head))} if len(data) > MAX_ROW_BYTES else {}
    try:
        record = {"text": None if faults else data.decode(), "file_path": file.name}
    except UnicodeDecodeError:
        raise undecodable(file) from None
    columns = select(wanted, list(record), lambda name, _: [record[name]])
    yield Rows([1], columns, list(record), len(data), faults, position=file.size)
