"""Write and read stage files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.catalog import thrift
from mixlake.catalog.store import damaged
from mixlake.catalog.token_pages import read_chunk, write_chunk
from mixlake.runtime.files import start_syncing
from mixlake.text.strings import offsets_of

_ROW_GROUP_BYTES = 8 << 20


def write_part(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Arrow writes the file with no tokens. Their pages follow each row group, and the footer is pointed at them."""
    column, chunks = schema.get_field_index("tokens"), []
    with (
        pa.OSFile(str(path), "wb") as sink,
        pq.ParquetWriter(
            sink,
            schema,
            # zstd would make the text 0.37 of its size, not 0.54, in half again the time; scans read LZ4 faster too.
            compression={name: "lz4" if name == "text" else "zstd" for name in schema.names},
            use_dictionary=["source", "file", "gate", "gate_detail"],
            column_encoding={"ordinal": "DELTA_BINARY_PACKED", "row": "DELTA_BINARY_PACKED"},
            write_statistics=["source", "ordinal", "n_tokens", "gate"],
            write_page_checksum=True,
            write_page_index=False,
            write_batch_size=1 << 16,
        ) as writer,
    ):
        for group in _row_groups(batches):
            field = schema.field(column)
            writer.write_table(group.set_column(column, field, pa.nulls(len(group), field.type)), len(group))
            chunks.append(write_chunk(sink, group["tokens"].chunks))
            start_syncing(sink.fileno())
    _replace_chunks(path, column, chunks)


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        group.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)


def _replace_chunks(path: Path, column: int, chunks: Sequence[thrift.Struct]) -> None:
    """Write the footer again, with these chunks for `column`. The numbers are parquet.thrift's field ids."""
    with open(path, "r+b") as file:
        file.seek(-8, os.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        start = file.seek(-8 - size, os.SEEK_END)
        footer, _ = thrift.decode(file.read(size))
        for group, chunk in zip(footer[4][1][1], chunks, strict=True):
            entry = group[1][1][1][column]
            old = entry[3][1]
            entry[3] = thrift.STRUCT, {1: old[1], 3: old[3]} | chunk  # its type and path stay
            for total, own in ((2, 6), (6, 7)):  # the bytes unpacked, and as stored
                group[total] = thrift.I64, group[total][1] + chunk[own][1] - old[own][1]
        data = thrift.encode(footer)
        file.seek(start)
        file.write(data + len(data).to_bytes(4, "little") + b"PAR1")
        file.truncate()


@contextmanager
def open_part(lake: Path, path: str) -> Iterator[pq.ParquetFile]:
    """A stage file, whose pages are checked against their checksums as they are read."""
    try:
        with pq.ParquetFile(lake / path, page_checksum_verification=True, pre_buffer=False) as part:
            yield part
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        if isinstance(error, MemoryError | PermissionError):
            raise
        raise damaged(lake, path) from error


def read_part(lake: Path, path: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """A stage file's row groups."""
    with open_part(lake, path) as part:
        for group in range(part.num_row_groups):
            yield from part.read_row_group(group, columns, use_threads=False).select(columns).to_batches()


def read_tokens(lake: Path, path: str) -> tuple[np.ndarray, np.ndarray]:
    """All the ids of a stage file end to end, and each row's offset into them. Far quicker than `read_part`."""
    with open_part(lake, path) as part, open(lake / path, "rb") as file:
        schema, metadata = part.schema_arrow, part.metadata
        offsets = offsets_of(part.read(["n_tokens"], use_threads=False)["n_tokens"].fill_null(0).to_numpy())
        ids, done = np.empty(offsets[-1], schema.field("tokens").type.value_type.to_pandas_dtype()), 0
        for group in range(metadata.num_row_groups):
            chunk = metadata.row_group(group).column(schema.get_field_index("tokens"))
            file.seek(chunk.data_page_offset)
            done += read_chunk(file.read(chunk.total_compressed_size), ids[done:])
        if done != len(ids):
            raise ValueError("n_tokens does not count the tokens")
        return ids, offsets
