"""A row of digests for each document, kept on disk, so that SQL can compare any number of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.catalog.parts import read_part
from mixlake.catalog.snapshots import Tables
from mixlake.export.formats.base import Documents, Encoding
from mixlake.runtime.progress import Progress
from mixlake.text.strings import buffers, offsets_of, range_hashes

_SCHEMA = pa.schema(
    [
        ("split", pa.string()),
        ("shard", pa.int64()),
        ("position", pa.int64()),
        ("n_tokens", pa.int64()),
        ("tokens", pa.uint64()),
        ("text", pa.uint64()),
        ("source", pa.string()),
        ("ordinal", pa.int64()),
    ]
)


@contextmanager
def digest_file(path: Path) -> Iterator[pq.ParquetWriter]:
    with pq.ParquetWriter(path, _SCHEMA, use_dictionary=["split", "shard", "source"]) as writer:
        yield writer


def digests_of(documents: Documents, encoding: Encoding, split: str, shard: int, position: int) -> pa.RecordBatch:
    """The rows for documents of an export. Their separators are left out."""
    columns = {} if documents.rows is None else _of_text(documents.rows)
    if documents.ids is not None and documents.lengths is not None:
        offsets = offsets_of(documents.lengths)
        columns |= _of_tokens(documents.ids, offsets[:-1] + len(encoding.before), offsets[1:] - len(encoding.after))
    count = len(next(iter(columns.values())))
    places = np.arange(position, position + count)
    return _batch(columns | {"split": pa.repeat(split, count), "shard": np.full(count, shard), "position": places})


def digest_stage(tables: Tables, encoding: Encoding, with_text: bool, path: Path, progress: Progress) -> None:
    """Write the rows for every staged document, with its ids as the export stores them."""
    parts = tables.all_parts
    names = ["source", "ordinal", "tokens", *["text"] * with_text]
    with digest_file(path) as writer, progress.step("reading the lake", len(parts), "stage files") as meter:
        for part in parts:
            for batch in read_part(tables.lake, part, names):
                ids = batch["tokens"].values.to_numpy().astype(encoding.stored, copy=False)
                offsets = batch["tokens"].offsets.to_numpy().astype(np.int64)
                columns = _of_text(batch) if with_text else {name: batch[name] for name in ("source", "ordinal")}
                writer.write_batch(_batch(columns | _of_tokens(ids, offsets[:-1], offsets[1:])))
            meter.advance()


def _of_tokens(ids: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> dict[str, Any]:
    return {"n_tokens": ends - starts, "tokens": range_hashes(ids, starts, ends)}


def _of_text(rows: pa.RecordBatch) -> dict[str, Any]:
    data, offsets = buffers(rows["text"])
    return {"text": range_hashes(data, offsets[:-1], offsets[1:]), "source": rows["source"], "ordinal": rows["ordinal"]}


def _batch(columns: dict[str, Any]) -> pa.RecordBatch:
    count = len(next(iter(columns.values())))
    return pa.record_batch([columns.get(each.name, pa.nulls(count, each.type)) for each in _SCHEMA], schema=_SCHEMA)
