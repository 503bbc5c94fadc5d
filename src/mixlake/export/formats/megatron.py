"""`megatron`: the indexed dataset of Megatron-LM and NeMo, one `.bin` and `.idx` for each split."""

import struct
from collections.abc import Iterable, Iterator

import numpy as np

from mixlake.export.formats.base import Documents, Format, Malformed, Target, read_ids, write_ids

_HEADER = struct.Struct("<9sQBQQ")
_DTYPE_CODES = {"uint16": 8, "int32": 4}


def _header(target: Target, count: int) -> bytes:
    return _HEADER.pack(b"MMIDIDX\0\0", 1, _DTYPE_CODES[target.encoding.dtype], count, count + 1)


def write(target: Target, batches: Iterable[Documents]) -> None:
    count, done, tokens = target.documents, 0, 0
    with open(target.paths[0], "wb") as data, open(target.paths[1], "wb") as index:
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


def read(target: Target) -> Iterator[Documents]:
    path = target.paths[1]
    count, odd = divmod(path.stat().st_size - _HEADER.size - 8, 20)
    with open(path, "rb") as index:
        if odd or count < 0 or index.read(_HEADER.size) != _header(target, count):
            raise Malformed("its header does not fit its size and the manifest's dtype", 1)
        lengths, starts, marks = (
            np.fromfile(index, kind, n) for kind, n in (("<i4", count), ("<i8", count), ("<i8", count + 1))
        )
    ends = np.cumsum(lengths, dtype=np.int64)
    if (starts != (ends - lengths) * target.encoding.stored.itemsize).any() or (marks != np.arange(count + 1)).any():
        raise Malformed("its offsets do not follow from its lengths", 1)
    yield from read_ids(target.paths[0], 0, target.encoding, ends, 1)


MEGATRON = Format(
    "megatron",
    lambda split, _: [f"{split}.bin", f"{split}.idx"],
    write,
    read,
    header="none in .bin; .idx starts MMIDIDX\\0\\0, uint64 1, uint8 dtype, uint64 N, uint64 N + 1",
    offsets="in .idx: int32 lengths, int64 byte offsets, int64 0…N",
    dtype=lambda vocab_size: "uint16" if vocab_size < 65_500 else "int32",
    eos="after",
    sharded=False,
)
