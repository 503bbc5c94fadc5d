"""The two export tasks. `gather` deals stage files' documents into buckets; `write` turns buckets into shards.

Tokens travel as one binary value for each document, because Arrow moves those with one copy each,
and a list's elements one by one.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.catalog.parts import read_part
from mixlake.catalog.store import damaged
from mixlake.errors import DamageError
from mixlake.export.formats.base import Documents, Encoding, Target
from mixlake.export.layout import Bucket, Shard
from mixlake.export.marker import Written
from mixlake.export.options import FORMATS
from mixlake.runtime.files import drafting, settle, sha256_of, stamp_of
from mixlake.text.strings import buffers, from_buffers

_SLICE_ROWS = 4096
_SLICE_BYTES = 4 << 20


@dataclass(frozen=True)
class Destination:
    lake: Path
    out: Path
    format_name: str
    encoding: Encoding
    bounds: Path  # a .npy of each bucket's first and last-plus-one place
    durable: bool  # whether a later run may trust the spools that this one leaves


@dataclass(frozen=True)
class GatherTask:
    parts: list[str]
    route: Path  # a .npz with each part's planned ordinals, places and lengths
    spool: Path


@dataclass(frozen=True)
class WriteTask:
    shards: list[Shard]
    buckets: list[tuple[int, Bucket]]
    spools: Path  # a text file that lists them


def token_bytes(tokens: pa.ListArray, dtype: np.dtype) -> pa.Array:
    """Each list of ids as one binary value."""
    ids = tokens.values.to_numpy().astype(dtype, copy=False)
    return from_buffers(
        ids.view(np.uint8), tokens.offsets.to_numpy().astype(np.int64) * dtype.itemsize, pa.large_binary()
    )


def gather(destination: Destination, task: GatherTask) -> None:
    """Write a spool with one record batch for each bucket."""
    extra = ["text", "source"] if FORMATS[destination.format_name].with_text else []
    dtype = destination.encoding.stored
    groups: list[pa.RecordBatch] = []
    rows, places, total = [], [], 0
    with np.load(task.route) as route:
        for index, path in enumerate(task.parts):
            planned, place, lengths = route[str(index)]
            found = 0
            for batch in read_part(destination.lake, path, ["ordinal", "tokens", *extra]):
                ordinals, tokens = batch["ordinal"].to_numpy(), token_bytes(batch["tokens"], dtype)
                wanted = slice(np.searchsorted(planned, ordinals[0]), np.searchsorted(planned, ordinals[-1], "right"))
                at = np.searchsorted(ordinals, planned[wanted])
                sizes = np.diff(buffers(tokens)[1])[at]
                found += int(((ordinals[at] == planned[wanted]) & (sizes == lengths[wanted] * dtype.itemsize)).sum())
                columns = {"tokens": tokens}
                if extra:
                    columns |= {
                        "text": batch["text"].cast(pa.large_string()),
                        "source": batch["source"],
                        "ordinal": ordinals,
                    }
                groups.append(pa.record_batch(columns))
                rows.append(total + at)
                places.append(place[wanted])
                total += len(batch)
            if found != len(planned):
                raise damaged(destination.lake, path)
    documents = pa.concat_batches(groups)
    del groups
    order = np.argsort(place := np.concatenate(places))
    row, place = np.concatenate(rows)[order], place[order]
    schema = documents.schema.append(pa.field("place", pa.int64()))
    with drafting(task.spool.parent) as draft:
        with pa.OSFile(str(draft), "wb") as file, pa.ipc.new_file(file, schema) as writer:
            for start, end in np.searchsorted(place, np.load(destination.bounds)):
                writer.write_batch(documents.take(row[start:end]).append_column("place", pa.array(place[start:end])))
        settle(draft, task.spool) if destination.durable else draft.replace(task.spool)


def write(destination: Destination, task: WriteTask) -> dict[str, Written]:
    """Write the job's shards, and give each file's checksum."""
    format, spools = FORMATS[destination.format_name], task.spools.read_text().split()
    loaded: tuple[int, pa.RecordBatch, np.ndarray] | None = None

    def batches(shard: Shard) -> Iterator[Documents]:
        nonlocal loaded
        for index, bucket in task.buckets:
            if loaded is None or loaded[0] != index:
                loaded = None  # frees the last bucket first
                loaded = index, *_load([task.spools.parent / name for name in spools], index, bucket)
            _, documents, order = loaded
            order = order[max(shard.start - bucket.start, 0) : shard.end - bucket.start]
            step = max(1, min(_SLICE_ROWS, _SLICE_BYTES * len(documents) // max(documents.nbytes, 1)))
            for start in range(0, len(order), step):
                yield _separated(documents.take(order[start : start + step]), destination.encoding)

    written = {}
    for shard in task.shards:
        with ExitStack() as stack:
            drafts = [stack.enter_context(drafting((destination.out / name).parent)) for name in shard.names]
            format.write(Target(drafts, shard.end - shard.start, shard.tokens, destination.encoding), batches(shard))
            for draft, name in zip(drafts, shard.names, strict=True):
                sha256, size = sha256_of(draft), draft.stat().st_size
                settle(draft, destination.out / name)
                written[name] = Written(sha256, size, stamp_of(destination.out / name))
    return written


def _load(spools: list[Path], index: int, bucket: Bucket) -> tuple[pa.RecordBatch, np.ndarray]:
    """A bucket's documents, and the order that puts them in their places."""
    pieces = []
    for spool in spools:
        with pa.OSFile(str(spool)) as file:
            pieces.append(pa.ipc.open_file(file).get_batch(index))
    documents = pa.concat_batches(pieces)
    places = documents["place"].to_numpy()
    order = np.argsort(places)
    if not np.array_equal(places[order], np.arange(bucket.start, bucket.end)):
        raise DamageError(f"the work files in {spools[0].parent} are damaged", "delete that folder and export again")
    return documents, order


def _separated(documents: pa.RecordBatch, encoding: Encoding) -> Documents:
    tokens = documents["tokens"]
    if encoding.before or encoding.after:
        before, after, nothing = (
            pa.scalar(np.array(ids, encoding.stored).tobytes(), tokens.type)
            for ids in (encoding.before, encoding.after, ())
        )
        tokens = pc.binary_join_element_wise(before, tokens, after, nothing)
    data, offsets = buffers(tokens)
    rows = pa.table(documents.select(["text", "source", "ordinal"])) if "text" in documents.schema.names else None
    return Documents(data.view(encoding.stored), np.diff(offsets) // encoding.stored.itemsize, rows)
