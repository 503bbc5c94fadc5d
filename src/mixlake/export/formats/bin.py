"""`bin` and `bin32`: a header, the documents' offsets, then their ids with no separators."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from mixlake.export.formats.base import Documents, Format, Malformed, Target, read_ids, write_ids

HEADER_BYTES = 16


def _header(target: Target) -> list[int]:
    return [target.encoding.vocab_size, target.documents, target.tokens, int(target.encoding.dtype == "uint32")]


def ids_start(documents: int) -> int:
    return HEADER_BYTES + 4 * (documents + 1)


def write(target: Target, batches: Iterable[Documents]) -> None:
    with open(target.paths[0], "wb") as file:
        file.seek(ids_start(target.documents))
        ends = np.cumsum(np.concatenate(list(write_ids(file, batches, target.encoding))))
        file.seek(0)
        file.write(np.concatenate([_header(target), [0], ends]).astype("<u4").data)


def check_header(target: Target) -> None:
    header = np.fromfile(target.paths[0], "<u4", 4).tolist()
    if header != _header(target):
        raise Malformed(
            f"its header (vocab_size, n_docs, n_tokens, flags) is {header}; the manifest gives {_header(target)}"
        )


def read(target: Target) -> Iterator[Documents]:
    path = target.paths[0]
    header = np.fromfile(path, "<u4", 4)
    if len(header) < 4 or path.stat().st_size < ids_start(int(header[1])):
        raise Malformed("it is cut short within its header and offsets")
    offsets = np.fromfile(path, "<u4", int(header[1]) + 1, offset=HEADER_BYTES)
    if offsets[0]:
        raise Malformed("its first offset is not 0")
    yield from read_ids(path, ids_start(int(header[1])), target.encoding, offsets[1:])
    check_header(target)


BIN = Format(
    "bin",
    lambda split, number: [f"{'mix' if split == 'train' else 'val'}/shard-{number}.bin"],
    write,
    read,
    header="uint32 vocab_size, n_docs, n_tokens, flags; little-endian",
    offsets="uint32 offsets[n_docs + 1] after the header, cumulative, from 0",
    dtype=lambda _: "uint16",
    most_tokens=2**32 - 1,
)
# Readers of `bin` ignore the flags, so every name differs: they must find nothing rather than misread it.
BIN32 = replace(
    BIN,
    name="bin32",
    names=lambda split, number: [f"{'mix' if split == 'train' else 'val'}32/shard-{number}.bin32"],
    dtype=lambda _: "uint32",
    manifest="manifest32.json",
)
