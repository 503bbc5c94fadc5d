"""`megatron`: the indexed dataset of Megatron-LM and NeMo, one `.bin` and `.idx` for each split or phase."""

import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from mixlake.export.formats.base import (
    Documents,
    Format,
    ShardContents,
    ShardFault,
    ShardFiles,
    numbered,
    open_at,
    read_ids,
    read_numbers,
    write_ids,
)

_HEADER = struct.Struct("<9sQBQQ")
_DTYPE_CODES = {"uint16": 8, "int32": 4}


def _header(target: ShardFiles, count: int) -> bytes:
    return _HEADER.pack(b"MMIDIDX\0\0", 1, _DTYPE_CODES[target.encoding.dtype], count, count + 1)


def write(target: ShardFiles, batches: Iterable[Documents]) -> None:
    count, done, tokens = target.documents, target.documents_before, target.tokens_before
    with (
        open_at(target.paths[0], tokens * target.encoding.stored.itemsize) as data,
        open_at(target.paths[1], 0) as index,
    ):
        if not done:
            index.write(_header(target, count))
        for lengths in write_ids(data, batches, target.encoding):
            starts = tokens + np.cumsum(lengths) - lengths
            sections = (
                (4 * done, lengths.astype("<i4")),
                (4 * count + 8 * done, (starts * target.encoding.stored.itemsize).astype("<i8")),
                (12 * count + 8 * (done + 1), np.arange(done + 1, done + len(lengths) + 1, dtype="<i8")),
            )
            for offset, values in sections:  # the leading 0 of the last section is the gap that these leave
                index.seek(_HEADER.size + offset)
                index.write(values.data)
            done, tokens = done + len(lengths), tokens + int(lengths.sum())


def read(target: ShardFiles) -> ShardContents:
    data, index = target.paths
    count, odd = divmod(index.stat().st_size - _HEADER.size - 8, 20)
    with open(index, "rb") as file:
        if odd or count < 0 or file.read(_HEADER.size) != _header(target, count):
            yield ShardFault("has a header that does not fit its size and the manifest's dtype", 1)
            yield from read_ids(data, 0, target.encoding)
            return
    lengths = partial(read_numbers, index, _HEADER.size, "<i4", count)
    tokens, follow = 0, True
    for sizes, starts in zip(lengths(), read_numbers(index, _HEADER.size + 4 * count, "<i8", count), strict=True):
        follow &= np.array_equal(starts, (tokens + np.cumsum(sizes) - sizes) * target.encoding.stored.itemsize)
        tokens += int(sizes.sum())
    if not follow:
        yield ShardFault("has offsets that fall, or do not follow from its lengths", 1)
    done, in_order = 0, True
    for marks in read_numbers(index, _HEADER.size + 12 * count, "<i8", count + 1):
        in_order &= np.array_equal(marks, np.arange(done, done + len(marks)))
        done += len(marks)
    if not in_order:
        yield ShardFault("does not number its documents from 0 to N", 1)
    yield from read_ids(data, 0, target.encoding, lengths, 1)


def remove_cache(index: Path) -> None:
    """Delete the sample indexes that Megatron-LM has made of the `.idx` file of this name.

    It finds them again by the path alone, so it would cut another export's documents at the old one's lengths.
    """
    prefix = index.with_suffix("")
    for cache in list(prefix.glob("cache/*_indices")):
        for path in (*cache.glob("*_index.npy"), *cache.glob("*-description.txt")):
            path.unlink()
        for folder in (cache, cache.parent, prefix):
            with suppress(OSError):  # it holds something else too
                folder.rmdir()


MEGATRON = Format(
    "megatron",
    lambda split, number: [f"{numbered(split, number)}.{suffix}" for suffix in ("bin", "idx")],
    write,
    read,
    header="none in .bin; .idx starts MMIDIDX\\0\\0, uint64 1, uint8 dtype, uint64 N, uint64 N + 1",
    offsets="in .idx: int32 lengths, int64 byte offsets, int64 0…N",
    dtype=lambda vocab_size: "uint16" if vocab_size < 65_500 else "int32",
    eos="after",
    sharded=(),
    in_stretches=True,
)
