"""`ds`: the token files of datatrove and nanotron."""

from collections.abc import Iterable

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


def _metadata(target: ShardFiles) -> str:
    short, prefixes = float(f"{target.tokens:.3g}"), iter(("k", "M", "G", "T", "P", "E"))
    prefix = ""
    while short >= 1000:
        short, prefix = short / 1000, next(prefixes)
    digits = f"{short:#.3g}".rstrip(".")
    return f"{target.encoding.tokenizer}|{target.encoding.stored.itemsize}\n{target.tokens}\n{digits} {prefix}T"


def write(target: ShardFiles, batches: Iterable[Documents]) -> None:
    with open(target.paths[0], "wb") as file:
        ends = np.cumsum(np.concatenate(list(write_ids(file, batches, target.encoding))))
    target.paths[1].write_bytes(ends.astype("<u8").tobytes())
    target.paths[2].write_bytes(_metadata(target).encode())


def read(target: ShardFiles) -> ShardContents:
    data, index, metadata = target.paths
    count, odd = divmod(index.stat().st_size, 8)
    if odd:
        yield ShardFault("is cut or overlong: it ends within an offset", 1)
    yield from read_ids(data, 0, target.encoding, lambda: lengths_between(read_numbers(index, 0, "<u8", count)), 1)
    if metadata.read_bytes() != _metadata(target).encode():
        yield ShardFault("gives another tokenizer, token size or count than the manifest", 2)


DS = Format(
    "ds",
    lambda split, number: [f"{split}/shard-{number}.ds{suffix}" for suffix in ("", ".index", ".metadata")],
    write,
    read,
    header="none",
    offsets="in .ds.index: uint64 cumulative ends",
    eos="after",
)
