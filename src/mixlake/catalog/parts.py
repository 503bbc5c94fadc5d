"""Write and read stage files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.catalog.store import damaged

_ROW_GROUP_BYTES = 8 << 20
_TOKENS = "tokens.list.element"


def write_part(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    leaves = [_TOKENS if name == "tokens" else name for name in schema.names]
    # Ids split by byte compress without entropy coding: level -1 is a quarter larger than level 1,
    # but twice as fast to write and three times as fast to read.
    with pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        compression_level={name: -1 if name == _TOKENS else 1 for name in leaves},
        use_dictionary=["source", "file", "gate", "gate_detail"],
        column_encoding={_TOKENS: "BYTE_STREAM_SPLIT", "ordinal": "DELTA_BINARY_PACKED", "row": "DELTA_BINARY_PACKED"},
        write_statistics=["source", "ordinal", "n_tokens", "gate"],
        write_page_checksum=True,
        write_batch_size=1 << 16,
    ) as writer:
        group: list[pa.RecordBatch] = []
        size = 0
        for batch in batches:
            group.append(batch)
            size += batch.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def read_part(lake: Path, path: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """A stage file's row groups, each checked against its pages' checksums."""
    try:
        with pq.ParquetFile(lake / path, page_checksum_verification=True, pre_buffer=False) as part:
            for group in range(part.num_row_groups):
                yield from part.read_row_group(group, columns, use_threads=False).select(columns).to_batches()
    except (pa.ArrowException, OSError, KeyError) as error:
        if isinstance(error, MemoryError | PermissionError):
            raise
        raise damaged(lake, path) from error
