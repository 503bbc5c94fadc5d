"""A row of digests for each document, kept on disk, so that SQL can compare any number of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from mixlake.catalog.snapshots import Tables
from mixlake.export.documents import ExportInput, documents_of, separated
from mixlake.export.formats.base import Documents, Encoding, Format
from mixlake.messages.progress import Progress
from mixlake.text.strings import buffers, offsets_of, range_hashes

_SCHEMA = pa.schema(
    [
        ("split", pa.string()),
        ("shard", pa.int64()),
        ("position", pa.int64()),
        ("n_tokens", pa.int64()),
        ("tokens", pa.uint64()),
        ("loss", pa.uint64()),  # of the mask, and of whether a chat is marked as ended
        ("text", pa.uint64()),
        ("others", pa.uint64()),  # of the columns that --columns added
        ("source", pa.string()),
        ("ordinal", pa.int64()),
        ("piece", pa.int32()),
    ]
)


@contextmanager
def digest_file(path: Path) -> Iterator[pq.ParquetWriter]:
    with pq.ParquetWriter(path, _SCHEMA, use_dictionary=["split", "shard", "source"]) as writer:
        yield writer


def digests_of(
    documents: Documents, format: Format, encoding: Encoding, split: str, shard: int, position: int
) -> pa.RecordBatch:
    """The rows for documents of an export. Their separators are left out."""
    columns = {} if documents.rows is None else _of_columns(documents.rows, encoding, format.name == "jsonl")
    if documents.ids is not None and documents.lengths is not None:
        offsets = offsets_of(documents.lengths)
        if _has_chats(encoding):
            columns |= _of_chats(documents)
        else:
            columns |= _of_tokens(documents.ids, offsets[:-1] + len(encoding.before), offsets[1:] - len(encoding.after))
    count = len(next(iter(columns.values())))
    places = np.arange(position, position + count)
    return _batch(columns | {"split": pa.repeat(split, count), "shard": np.full(count, shard), "position": places})


def digest_stage(tables: Tables, origin: ExportInput, path: Path, progress: Progress) -> None:
    """Write the rows for the staged documents, with their ids as the export stores them."""
    parts, dtype = tables.all_parts, origin.encoding.stored
    with digest_file(path) as writer, progress.step("reading the lake", len(parts), "stage files") as meter:
        for source, _, part in tables.stage_files():
            for batch in documents_of(origin, part):
                columns = _of_columns(batch, origin.encoding)
                if _has_chats(origin.encoding):
                    documents = separated(batch, origin)
                    # Where the shards have separators, those show which chats have ended.
                    documents = replace(documents, ended=None) if origin.encoding.after else documents
                    columns |= _of_chats(documents)
                else:
                    data, offsets = buffers(batch["tokens"])
                    offsets //= dtype.itemsize
                    columns |= _of_tokens(data.view(dtype), offsets[:-1], offsets[1:])
                identity = {"source": pa.repeat(source, len(batch)), "piece": batch["piece"]}
                writer.write_batch(_batch(columns | identity))
            meter.advance()


def _has_chats(encoding: Encoding) -> bool:
    return encoding.has_masks or encoding.chat_eos is not None


def _of_chats(documents: Documents) -> dict[str, Any]:
    """Not every document has the same separators here, so those are digested too."""
    assert documents.ids is not None and documents.lengths is not None
    offsets = offsets_of(documents.lengths)
    starts, ends = offsets[:-1], offsets[1:]
    loss = np.zeros(len(starts), np.uint64) if documents.mask is None else range_hashes(documents.mask, starts, ends)
    if documents.ended is not None and len(documents.ended) == len(loss):
        loss ^= documents.ended.astype(np.uint64)
    return _of_tokens(documents.ids, starts, ends) | {"loss": loss}


def _of_tokens(ids: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> dict[str, Any]:
    return {"n_tokens": ends - starts, "tokens": range_hashes(ids, starts, ends)}


def _of_columns(rows: pa.RecordBatch, encoding: Encoding, others_are_json: bool = False) -> dict[str, Any]:
    columns = {name: rows[name] for name in ("source", "ordinal") if name in rows.schema.names}
    if "text" in rows.schema.names:
        data, offsets = buffers(rows["text"])
        columns["text"] = range_hashes(data, offsets[:-1], offsets[1:])
    if encoding.more_columns:
        values = [rows[name].to_pylist() for name in encoding.more_columns]
        encoded = values if others_are_json else [list(map(msgspec.json.encode, column)) for column in values]
        columns["others"] = np.array([xxh3_64_intdigest(b",".join(row)) for row in zip(*encoded, strict=True)], "u8")
    return columns


def _batch(columns: dict[str, Any]) -> pa.RecordBatch:
    count = len(next(iter(columns.values())))
    return pa.record_batch([columns.get(each.name, pa.nulls(count, each.type)) for each in _SCHEMA], schema=_SCHEMA)
