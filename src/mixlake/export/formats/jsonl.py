"""`jsonl`: the text in plan order, one document to a line."""

from collections.abc import Iterable

import msgspec
import pyarrow as pa

from mixlake.export.formats.base import Documents, Flaw, Format, Found, Target

_BATCH_ROWS = 1024


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    source: str
    ordinal: int


def write(target: Target, batches: Iterable[Documents]) -> None:
    encoder = msgspec.json.Encoder()
    with open(target.paths[0], "wb") as file:
        for batch in batches:
            for rows in batch.rows.to_batches(_BATCH_ROWS):
                file.write(encoder.encode_lines(rows.to_pylist()))


def read(target: Target) -> Found:
    decoder = msgspec.json.Decoder(_Line)
    with open(target.paths[0], "rb") as file:
        while lines := file.readlines(1 << 22):
            try:
                rows = pa.RecordBatch.from_pylist([msgspec.structs.asdict(decoder.decode(line)) for line in lines])
            except (ValueError, OverflowError) as error:
                yield Flaw(f"has a line that is not an object of text, source and ordinal: {error}")
                return
            yield Documents(None, None, rows)


JSONL = Format(
    "jsonl",
    lambda split, number: [f"{split}/shard-{number}.jsonl"],
    write,
    read,
    header="keys text, source, ordinal",
    offsets="none: one line for each document",
    with_text=True,
)
