"""Write and read stage files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import structs

from mixlake.catalog.model import Part
from mixlake.catalog.schemas import EXTRA_COLUMNS, stage_schema
from mixlake.storage.files import start_syncing
from mixlake.storage.lake_files import LakeFiles, Stored
from mixlake.storage.locks import in_turn
from mixlake.text.signatures import signatures_of
from mixlake.text.strings import offsets_of, range_hashes
from mixlake.text.urls import URL_START

ROW_GROUP_BYTES = 8 << 20
# Writing a row group takes four times its size in memory, so the workers write such huge documents one at a time.
_HUGE_GROUP_BYTES = 64 << 20
# The columns from which `_filled_in` works out each of these, for a stage file that lacks it.
_MADE_FROM = {
    "url": ("key",),
    "signature": ("text",),
    "n_loss_tokens": ("n_tokens",),
    "piece_hashes": ("piece_tokens", "tokens"),
}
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
            with in_turn(path.parents[1]) if group.nbytes > _HUGE_GROUP_BYTES else nullcontext():
                writer.write_table(group, len(group))
            start_syncing(sink.fileno())


def store_part(lake: LakeFiles, source: str, start: int, batches: Iterable[pa.RecordBatch]) -> Part | None:
    """A stage file of these rows, which follow the ordinal `start`. It ends at its last row. None without rows."""
    rest = filter(len, batches)
    if (first := next(rest, None)) is None:
        return None
    totals: dict[str, Any] = dict.fromkeys(("rows", "tokens", "text_bytes", "erased"), 0)

    def counted() -> Iterator[pa.RecordBatch]:
        for rows in chain([first], rest):
            totals["rows"] += len(rows)
            totals["tokens"] += passed_tokens(rows)
            totals["text_bytes"] += rows["text"].nbytes
            totals["erased"] += rows["text_hash"].null_count
            totals["end"] = rows["ordinal"][-1].as_py()
            yield rows

    stored = lake.add(f"parts/{source}/part-{start:016d}", lambda path: write_part(path, first.schema, counted()))
    extra_columns = tuple(name for name in first.schema.names if name in EXTRA_COLUMNS)
    return Part(**structs.asdict(stored), **totals, extra_columns=extra_columns)


def passed_tokens(rows: pa.RecordBatch) -> int:
    """The tokens of the rows that passed the gates."""
    return pc.sum(rows["n_tokens"].filter(rows["gate"].is_null())).as_py() or 0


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
    made_from = (each for name in absent for each in _MADE_FROM.get(name, ()) if each in names)
    stored = list(dict.fromkeys([*(name for name in columns if name not in absent), *made_from]))
    [rows] = file.read_row_groups(groups, stored, use_threads=False).combine_chunks().to_batches()
    for name in absent:
        rows = rows.append_column(name, _filled_in(name, rows))
    return rows.select(columns)


def _filled_in(name: str, rows: pa.RecordBatch) -> pa.Array:
    if name == "url":  # a key that is a URL stands in for it
        return pc.if_else(pc.match_substring_regex(rows["key"], URL_START), rows["key"], None)
    if name == "n_loss_tokens":
        return rows["n_tokens"]
    if name == "signature":
        return signatures_of(rows["text"].fill_null(""))
    values: list[list[int] | None] = [None] * len(rows)
    if name == "piece_hashes" and "piece_tokens" in rows.schema.names:
        for row in pc.indices_nonzero(pc.and_(rows["piece_tokens"].is_valid(), rows["tokens"].is_valid())).to_pylist():
            bounds = offsets_of(rows["piece_tokens"][row].values.to_numpy())
            values[row] = range_hashes(rows["tokens"][row].values.to_numpy(), bounds[:-1], bounds[1:]).tolist()
    return pa.array(values, EXTRA_COLUMNS[name])


def read_part(lake: LakeFiles, part: Part, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """A stage file's row groups."""
    with open_part(lake, part) as file:
        for group in range(file.num_row_groups):
            yield read_group(file, group, columns)


def whole_rows_of(lake: LakeFiles, part: Part, after: int = 0, last: int = 2**63) -> Iterator[pa.RecordBatch]:
    """The rows after the ordinal `after` and up to `last`, with every column, as `store_part` takes them."""
    with open_part(lake, part) as file:
        id_type = file.schema_arrow.field("tokens").type.value_type.to_pandas_dtype()
        schema = stage_schema(id_type, dict.fromkeys([*part.extra_columns, "signature"]))
        for group in range(file.num_row_groups):
            first, end = (
                read_group(file, group, ["ordinal"])[0].to_numpy().searchsorted([after, min(last, part.end)], "right")
            )
            if first < end:
                yield read_group(file, group, schema.names).slice(first, end - first).cast(schema)


def read_table(lake: LakeFiles, stored: Stored) -> pa.Table:
    """A whole table of the lake, which must be intact."""
    lake.require_intact(stored)
    with open_part(lake, stored) as file:
        return file.read(use_threads=False)
