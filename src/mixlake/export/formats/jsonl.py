"""`jsonl`: the text in plan order, one document to a line."""

from collections.abc import Iterable

import msgspec
import pyarrow as pa

from mixlake.export.formats.base import Documents, Format, ShardContents, ShardFault, ShardFiles

_BATCH_ROWS = 1024
_COLUMNS = {"text": str, "source": str, "ordinal": int}


def write(target: ShardFiles, batches: Iterable[Documents]) -> None:
    encoder = msgspec.json.Encoder()
    with open(target.paths[0], "wb") as file:
        for batch in batches:
            for rows in batch.rows.to_batches(_BATCH_ROWS):
                file.write(encoder.encode_lines(rows.to_pylist()))


def read(target: ShardFiles) -> ShardContents:
    """The values of further columns come as their JSON."""
    more = target.encoding.more_columns
    line_type = msgspec.defstruct(
        "Line", [*_COLUMNS.items(), *((name, msgspec.Raw) for name in more)], forbid_unknown_fields=True
    )
    decoder = msgspec.json.Decoder(line_type)
    with open(target.paths[0], "rb") as file:
        while lines := file.readlines(1 << 22):
            try:
                found = [decoder.decode(line) for line in lines]
                rows = pa.record_batch(
                    {name: [getattr(line, name) for line in found] for name in _COLUMNS}
                    | {name: [bytes(getattr(line, name)) for line in found] for name in more}
                )
            except (ValueError, OverflowError) as error:
                yield ShardFault(f"has a line that is not an object of {', '.join([*_COLUMNS, *more])}: {error}")
                return
            yield Documents(None, None, rows)


JSONL = Format(
    "jsonl",
    lambda split, number: [f"{split}/shard-{number}.jsonl"],
    write,
    read,
    header="keys text, source, ordinal",
    offsets="none: one line for each document",
    with_ids=False,
    columns=tuple(_COLUMNS),
    is_table=True,
)
