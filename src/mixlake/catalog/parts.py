"""Write and read stage files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixlake.catalog.model import Part
from mixlake.catalog.schemas import EXTRA_COLUMNS
from mixlake.storage.files import start_syncing
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.text.urls import URL_START

ROW_GROUP_BYTES = 8 << 20
_TOKEN_IDS = "tokens.list.element"


def write_part(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write a stage file, in plain and dictionary encodings: Spark 3.5 and fastparquet misread or refuse others."""
    # zstd would make the text 0.37 of its size, not 0.54, in half again the time; scans read LZ4 faster too.
    # Token ids take 1.9 bytes as dictionary indexes, and 1.6 with zstd, which takes half again as long.
    compression = dict.fromkeys(schema.names, "zstd") | {"text": "lz4", _TOKEN_IDS: "none"}
    with (
        pa.OSFile(str(path), "wb") as sink,
        pq.ParquetWriter(
            sink,
            schema,
            compression=compression,
            use_dictionary=["source", "file", "gate", "gate_detail", _TOKEN_IDS],
            write_statistics=["source", "ordinal", "n_tokens", "gate"],
            write_page_checksum=True,
            write_page_index=False,
            write_batch_size=1 << 16,
        ) as writer,
    ):
        for group in _row_groups(batches):
            writer.write_table(group, len(group))
            start_syncing(sink.fileno())


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        group.append(batch)
        size += batch.nbytes
        if size >= ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)


@contextmanager
def open_part(lake: LakeFiles, part: Stored) -> Iterator[pq.ParquetFile]:
    """A stage file, whose pages are checked against their checksums as they are read."""
    try:
        with pq.ParquetFile(lake.local(part), page_checksum_verification=True, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        if isinstance(error, MemoryError | PermissionError):
            raise
        raise lake.damaged(part) from error


def read_group(file: pq.ParquetFile, group: int | range, columns: Sequence[str]) -> pa.RecordBatch:
    """One row group, or several as one batch. Those of `EXTRA_COLUMNS` that the file lacks are filled in."""
    groups, names = group if isinstance(group, range) else [group], file.schema_arrow.names
    absent = [name for name in columns if name in EXTRA_COLUMNS and name not in names]
    stored = list(dict.fromkeys([*(name for name in columns if name not in absent), *["key"] * ("url" in absent)]))
    [rows] = file.read_row_groups(groups, stored, use_threads=False).combine_chunks().to_batches()
    for name in absent:
        values = pa.nulls(len(rows), EXTRA_COLUMNS[name])
        if name == "url":  # a key may be one
            values = pc.if_else(pc.match_substring_regex(rows["key"], URL_START), rows["key"], values)
        rows = rows.append_column(name, values)
    return rows.select(columns)


def read_part(lake: LakeFiles, part: Part, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """A stage file's row groups."""
    with open_part(lake, part) as file:
        for group in range(file.num_row_groups):
            yield read_group(file, group, columns)
