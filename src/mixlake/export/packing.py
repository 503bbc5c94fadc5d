"""Pack a shard's documents into rows of at most so many ids: best fit, longest first.

The rows follow from the documents' lengths alone, so `verify` and `why` work them out again from the plan.
"""

import tempfile
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from mixlake.export.formats.base import Documents
from mixlake.text.strings import buffers, from_buffers, offsets_of

_BATCH_TOKENS = 1 << 19


@dataclass(frozen=True)
class Packing:
    """A sequence is a document, or a part of one that is longer than a row."""

    lengths: np.ndarray  # of the sequences, in the plan's order
    order: np.ndarray  # their indexes as the rows hold them
    rows: np.ndarray  # where in `order` each row starts, and then its end

    def located(self, offset: int) -> tuple[int, int]:
        """The row of the id at this offset of the rows, and its offset in the plan's order."""
        starts = offsets_of(self.lengths[self.order])
        at = int(starts.searchsorted(offset, "right")) - 1
        row = int(self.rows.searchsorted(at, "right")) - 1
        return row, int(offsets_of(self.lengths)[self.order[at]] + offset - starts[at])


def packing_of(lengths: np.ndarray, most: int, seed: int) -> Packing:
    """`lengths` are those of a shard's documents, with their separators."""
    sizes = _sequences(lengths, most)
    longest_first = np.argsort(-sizes, kind="stable")
    row_of, count = _best_fit(sizes, most)
    # The total makes shards of as many rows differ in their shuffles.
    salt = _mixed(_mixed(np.array([seed % 2**64], np.uint64)) + np.uint64(sizes.sum()))
    keys = _mixed(salt + np.arange(count, dtype=np.uint64))
    row_of = np.argsort(np.argsort(keys, kind="stable"))[row_of]
    return Packing(sizes, longest_first[np.argsort(row_of, kind="stable")], offsets_of(np.bincount(row_of)))


def count_rows(lengths: np.ndarray, most: int) -> int:
    """How many rows documents of these lengths take, in whatever order."""
    return _best_fit(_sequences(lengths, most), most)[1]


def _sequences(lengths: np.ndarray, most: int) -> np.ndarray:
    counts = -(-lengths // most)
    sizes = np.full(counts.sum(), most, np.int64)
    sizes[np.cumsum(counts)[counts > 0] - 1] = (lengths - (counts - 1) * most)[counts > 0]
    return sizes


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's last step. numpy's own generators may change between its releases."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def _best_fit(lengths: np.ndarray, most: int) -> tuple[np.ndarray, int]:
    """The row of each of these lengths, from the longest to the shortest, and the number of rows.

    A row that has taken a sequence is the best fit for the next of that length too, and rows with the same room are
    alike. So the loop takes a few steps for each distinct length, however many sequences there are.
    """
    rooms: list[int] = []  # in order, those that some row has
    rows_with: dict[int, list[int]] = {}
    takers: list[int] = []
    taken: list[int] = []  # how many sequences each of `takers` took
    opened = 0
    sizes, counts = np.unique(lengths, return_counts=True)
    for size, left in zip(sizes[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while left:
            at = bisect_left(rooms, size)
            room = rooms[at] if at < len(rooms) else most
            each = min(room // size, left)
            if room == most:
                rows = list(range(opened, opened := opened + left // each))
            else:
                waiting = rows_with[room]
                rows = waiting[-(left // each) :]
                del waiting[-len(rows) :]
                if not waiting:
                    del rows_with[room], rooms[at]
            takers += rows
            taken += [each] * len(rows)
            left -= each * len(rows)
            if (room := room - each * size) in rows_with:
                rows_with[room] += rows
            elif room:
                rows_with[room] = rows
                insort(rooms, room)
    return np.repeat(np.array(takers, np.int64), np.array(taken, np.int64)), opened


def packed(batches: Iterable[Documents], most: int, seed: int, scratch: Path) -> Iterator[Documents]:
    """A shard's documents as rows."""
    lengths, arrays = _spooled(batches, scratch)
    packing = packing_of(lengths, most, seed)
    sequences, step = [_divided(array, packing.lengths) for array in arrays], max(1, _BATCH_TOKENS // most)
    for first in range(0, len(packing.rows) - 1, step):
        rows = packing.rows[first : first + step + 1]
        order, rows = packing.order[rows[0] : rows[-1]], rows - rows[0]
        ids, *mask = (_joined(each, order, array) for each, array in zip(sequences, arrays, strict=True))
        sizes = packing.lengths[order]
        seq_lengths = pa.ListArray.from_arrays(rows.astype(np.int32), sizes.astype(np.int32))
        yield Documents(ids, np.diff(offsets_of(sizes)[rows]), pa.table({"seq_lengths": seq_lengths}), *mask)


def unpacked(rows: Iterable[Documents], lengths: np.ndarray, most: int, seed: int) -> Iterator[Documents]:
    """The inverse of `packed`, for documents of these `lengths`. Nothing, unless the rows are those that it makes."""
    sizes = [np.empty(0, np.int32)]

    def noted() -> Iterator[Documents]:
        for batch in rows:
            sizes.append(batch.rows["seq_lengths"].flatten().to_numpy())
            yield batch

    packing, (_, arrays) = packing_of(lengths, most, seed), _spooled(noted(), None)
    if not np.array_equal(found := np.concatenate(sizes), packing.lengths[packing.order]):
        return
    sequences, places = [_divided(array, found) for array in arrays], np.argsort(packing.order)
    firsts = offsets_of(-(-lengths // most))
    starts = np.flatnonzero(np.diff(np.cumsum(lengths) // _BATCH_TOKENS, prepend=-1)).tolist()
    for start, end in pairwise([*starts, len(lengths)]):
        order = places[firsts[start] : firsts[end]]
        ids, *mask = (_joined(each, order, array) for each, array in zip(sequences, arrays, strict=True))
        yield Documents(ids, lengths[start:end], None, *mask)


def _spooled(batches: Iterable[Documents], scratch: Path | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """The lengths, and the ids and any mask as mapped files that have no name: a shard may not fit in memory."""
    lengths, types = [np.empty(0, np.int64)], []
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in ("ids", "mask")]
        for batch in batches:
            assert batch.lengths is not None
            arrays = [each for each in (batch.ids, batch.mask) if each is not None]
            lengths, types = [*lengths, batch.lengths], [each.dtype for each in arrays]
            for file, array in zip(files, arrays, strict=False):
                file.write(array.data)
        maps = [
            np.asarray(np.memmap(file, dtype, "r")) if file.tell() else np.empty(0, dtype)
            for file, dtype in zip(files, types, strict=False)
        ]
    return np.concatenate(lengths).astype(np.int64), maps


def _divided(values: np.ndarray, lengths: np.ndarray) -> pa.Array:
    return from_buffers(values.view(np.uint8), offsets_of(lengths) * values.itemsize, pa.large_binary())


def _joined(sequences: pa.Array, order: np.ndarray, like: np.ndarray) -> np.ndarray:
    return buffers(sequences.take(order))[0].view(like.dtype)
