"""The two export tasks. `gather` partitions stage files' documents into buckets; `write` turns buckets into shards."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from mixlake.catalog.model import Part
from mixlake.errors import DamageError
from mixlake.export.documents import ENDED, ExportInput, documents_of, separated
from mixlake.export.formats.base import Documents, ShardFiles
from mixlake.export.layout import Bucket, Shard
from mixlake.export.options import format_for
from mixlake.export.stretches import Stretch
from mixlake.storage.files import atomic, drafting
from mixlake.storage.output import Written
from mixlake.text.strings import buffers

_SLICE_ROWS = 4096
_SLICE_BYTES = 2 << 20
# The column with each document's place in the stream. The space keeps it apart from every attribute's name.
_PLACE = "the place"

Buckets = Path | Callable[[int], pa.RecordBatch]  # a record batch for each bucket: in an Arrow file, or from memory


@dataclass(frozen=True)
class Destination:
    origin: ExportInput
    out: Path
    format_name: str
    bounds: Path  # a .npy of each bucket's first and last-plus-one place


@dataclass(frozen=True)
class GatherTask:
    parts: list[Part]
    route: Path  # a .npz with each part's planned ordinals, pieces, places and lengths
    spool: Path | None  # None keeps it in memory
    buckets: range | None = None  # if only these are wanted; the others are left empty


@dataclass(frozen=True)
class WriteTask:
    shards: list[Shard]
    buckets: list[tuple[int, Bucket]]
    stretch: Stretch | None = None  # if it writes only that much of its one shard

    @property
    def tokens(self) -> int:
        return self.stretch.tokens if self.stretch else sum(shard.tokens for shard in self.shards)


def gather(destination: Destination, task: GatherTask) -> Buckets:
    """Partition the documents into one record batch for each bucket."""
    origin = destination.origin
    parts, rows, places, total = [], [], [], 0
    with np.load(task.route) as route:
        for index, stored in enumerate(task.parts):
            planned, piece, place, lengths = route[str(index)]
            if not (batches := list(documents_of(origin, stored))):
                raise origin.lake.damaged(stored)
            part = _concatenated(batches)
            ordinals, sizes = part["ordinal"].to_numpy(), np.diff(buffers(part["tokens"])[1])
            at = (np.searchsorted(ordinals, planned) + piece).clip(max=len(part) - 1)
            if ENDED in origin.of_tokens:
                lengths = lengths + len(origin.encoding.after) * part[ENDED].to_numpy(zero_copy_only=False)[at]
            if (ordinals[at] != planned).any() or (sizes[at] != lengths * origin.encoding.stored.itemsize).any():
                raise origin.lake.damaged(stored)
            parts.append(part.select([*origin.columns, *origin.of_tokens]))
            rows.append(total + at)
            places.append(place)
            total += len(part)
    documents = _concatenated(parts)
    del parts, part, batches
    order = np.argsort(place := np.concatenate(places))
    row, place = np.concatenate(rows)[order], place[order]
    buckets = np.searchsorted(place, np.load(destination.bounds)).tolist()

    def partitioned(bucket: int) -> pa.RecordBatch:
        start, end = buckets[bucket] if task.buckets is None or bucket in task.buckets else (0, 0)
        return documents.take(row[start:end]).append_column(_PLACE, pa.array(place[start:end]))

    if task.spool is None:
        return partitioned
    schema = documents.schema.append(pa.field(_PLACE, pa.int64()))
    with atomic(task.spool) as draft, pa.OSFile(str(draft), "wb") as file, pa.ipc.new_file(file, schema) as writer:
        for bucket in range(len(buckets)):
            writer.write_batch(partitioned(bucket))
    return task.spool


def _concatenated(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def write(destination: Destination, spools: Path | list[Buckets], task: WriteTask) -> dict[str, Written]:
    """Write the job's shards, and give the checksum of each file that is finished.

    Spools on disk come as a text file that lists them, since their names would be much to send with every task.
    """
    format = format_for(destination.format_name, destination.origin.encoding)
    listed = [spools.parent / name for name in spools.read_text().split()] if isinstance(spools, Path) else spools
    loaded: tuple[int, pa.RecordBatch, np.ndarray] | None = None

    def batches(shard: Shard) -> Iterator[Documents]:
        nonlocal loaded
        for index, bucket in task.buckets:
            if loaded is None or loaded[0] != index:
                loaded = None  # frees the last bucket first
                loaded = index, *_load(destination, listed, index, bucket)
            _, documents, order = loaded
            order = order[max(shard.start - bucket.start, 0) : shard.end - bucket.start]
            step = max(1, min(_SLICE_ROWS, _SLICE_BYTES * len(documents) // max(documents.nbytes, 1)))
            for start in range(0, len(order), step):
                yield separated(documents.take(order[start : start + step]), destination.origin)

    if task.stretch:
        if not task.stretch.receipt.exists():
            format.write(task.stretch.target, batches(task.shards[0]))
            task.stretch.record()
        return {}
    written = {}
    for shard in task.shards:
        with ExitStack() as stack:
            drafts = [stack.enter_context(drafting((destination.out / name).parent)) for name in shard.names]
            encoding, is_train = destination.origin.encoding, shard.split == "train"
            target = ShardFiles(drafts, shard.end - shard.start, shard.tokens, encoding, is_train=is_train)
            format.write(target, batches(shard))
            for draft, name in zip(drafts, shard.names, strict=True):
                written[name] = Written.of(draft, destination.out / name)
    return written


def _load(
    destination: Destination, spools: Sequence[Buckets], index: int, bucket: Bucket
) -> tuple[pa.RecordBatch, np.ndarray]:
    """A bucket's documents, and the order that puts them in their places."""
    documents = _concatenated([_bucket_in(spool, index) for spool in spools])
    places = documents[_PLACE].to_numpy()
    order = np.argsort(places)
    if not np.array_equal(places[order], np.arange(bucket.start, bucket.end)):
        work = destination.bounds.parent
        raise DamageError(f"the work files in {work} are damaged", "delete that folder and export again")
    return documents, order


def _bucket_in(spool: Buckets, index: int) -> pa.RecordBatch:
    if callable(spool):
        return spool(index)
    with pa.OSFile(str(spool)) as file:
        return pa.ipc.open_file(file).get_batch(index)
