"""`parquet`: text and tokens in plan order, for `datasets` and nanochat."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.errors import first_line
from mixlake.export.formats.base import Documents, Flaw, Format, Found, Target
from mixlake.text.strings import offsets_of

_GROUP_ROWS = 1024  # nanochat deals row groups of this size out to its ranks
_GROUP_TOKENS = 4_000_000


def _schema(target: Target) -> pa.Schema:
    tokens = pa.list_(pa.from_numpy_dtype(np.dtype(target.encoding.dtype)))
    return pa.schema([("text", pa.string()), ("source", pa.string()), ("ordinal", pa.int64()), ("tokens", tokens)])


def _group_size(lengths: np.ndarray) -> int:
    return min(_GROUP_ROWS, int(np.searchsorted(np.cumsum(lengths[:_GROUP_ROWS]), _GROUP_TOKENS)) + 1)


def _row_groups(batches: Iterable[Documents], schema: pa.Schema) -> Iterator[pa.Table]:
    """Groups that depend on the documents alone: how they arrive in batches depends on the memory at hand."""
    held, lengths = schema.empty_table(), np.empty(0, np.int64)
    for batch in batches:
        assert batch.lengths is not None
        tokens = pa.LargeListArray.from_arrays(offsets_of(batch.lengths), batch.ids)
        held = pa.concat_tables([held, batch.rows.append_column("tokens", tokens).cast(schema)])
        lengths = np.concatenate([lengths, batch.lengths])
        while (size := _group_size(lengths)) <= len(held):
            yield held.slice(0, size).combine_chunks()
            held, lengths = held.slice(size), lengths[size:]
    if len(held):
        yield held.combine_chunks()


def write(target: Target, batches: Iterable[Documents]) -> None:
    schema = _schema(target)
    options = {"compression": "zstd", "use_dictionary": ["source"], "write_statistics": ["source", "ordinal"]}
    with pq.ParquetWriter(target.paths[0], schema, **options) as writer:
        for group in _row_groups(batches, schema):
            writer.write_table(group)


def read(target: Target) -> Found:
    try:
        with pq.ParquetFile(target.paths[0], pre_buffer=False) as file:
            if not file.schema_arrow.equals(_schema(target)):
                yield Flaw("does not have the columns text, source, ordinal and tokens")
                return
            for group in range(file.num_row_groups):
                for batch in file.read_row_group(group).to_batches():
                    batch.validate(full=True)
                    ids, lengths = batch["tokens"].flatten(), batch["tokens"].value_lengths()
                    if ids.null_count or any(column.null_count for column in batch.columns):
                        yield Flaw("holds a null")
                        return
                    yield Documents(ids.to_numpy(), lengths.to_numpy(), batch.select(["text", "source", "ordinal"]))
    except (pa.ArrowException, OSError, ValueError) as error:
        yield Flaw(f"cannot be read as Parquet: {first_line(error)}")


PARQUET = Format(
    "parquet",
    lambda split, number: [f"{split}/shard-{number}.parquet"],
    write,
    read,
    header="columns text, source, ordinal, tokens",
    offsets="none: one row for each document",
    with_text=True,
)
