"""`bin` and `bin32`: a header, the documents' offsets, then their ids with no separators."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mixlake.export.formats.base import (
    Documents,
    Format,
    ShardContents,
    ShardFault,
    ShardFiles,
    lengths_between,
    read_ids,
    read_numbers,
    write_ids,
)

HEADER_BYTES = 16


def _header(target: ShardFiles) -> list[int]:
    return [target.encoding.vocab_size, target.documents, target.tokens, int(target.encoding.dtype == "uint32")]


def ids_start(documents: int) -> int:
    return HEADER_BYTES + 4 * (documents + 1)


def write(target: ShardFiles, batches: Iterable[Documents]) -> None:
    with open(target.paths[0], "wb") as file:
        file.seek(ids_start(target.documents))
        ends = np.cumsum(np.concatenate(list(write_ids(file, batches, target.encoding))))
        file.seek(0)
        file.write(np.concatenate([_header(target), [0], ends]).astype("<u4").data)


def header_problem(target: ShardFiles) -> str | None:
    header = np.fromfile(target.paths[0], "<u4", 4).tolist()
    if header == _header(target):
        return None
    return f"has the header {header} (vocab_size, n_docs, n_tokens, flags), and the manifest gives {_header(target)}"


def read(target: ShardFiles) -> ShardContents:
    path = target.paths[0]
    if problem := header_problem(target):
        yield ShardFault(problem)
    header, size = np.fromfile(path, "<u4", 5).tolist(), path.stat().st_size
    # Where the header and the manifest disagree, the count that fits the file's size is the one to go by.
    fits = size == ids_start(target.documents) + target.tokens * target.encoding.stored.itemsize
    count = target.documents if fits or len(header) < 5 else header[1]
    if size < ids_start(count):
        yield ShardFault("is cut short within its header and offsets")
        return
    if header[4]:
        yield ShardFault("has a first offset that is not 0")
    yield from read_ids(
        path, ids_start(count), target.encoding, lambda: lengths_between(read_numbers(path, ids_start(0), "<u4", count))
    )


BIN = Format(
    "bin",
    lambda split, number: [f"{'mix' if split == 'train' else 'val'}/shard-{number}.bin"],
    write,
    read,
    header="uint32 vocab_size, n_docs, n_tokens, flags; little-endian",
    offsets="uint32 offsets[n_docs + 1] after the header, cumulative, from 0",
    dtype=lambda _: "uint16",
    masks="beside",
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
