"""`ds`: the token files of datatrove and nanotron."""

from collections.abc import Iterable, Iterator

import numpy as np

from mixlake.export.formats.base import Documents, Format, Malformed, Target, read_ids, write_ids


def _metadata(target: Target) -> str:
    short, prefixes = float(f"{target.tokens:.3g}"), iter(("k", "M", "G", "T"))
    prefix = ""
    while short >= 1000:
        short, prefix = short / 1000, next(prefixes)
    digits = f"{short:#.3g}".rstrip(".")
    return f"{target.encoding.tokenizer}|{target.encoding.stored.itemsize}\n{target.tokens}\n{digits} {prefix}T"


def write(target: Target, batches: Iterable[Documents]) -> None:
    with open(target.paths[0], "wb") as file:
        ends = np.cumsum(np.concatenate(list(write_ids(file, batches, target.encoding))))
    target.paths[1].write_bytes(ends.astype("<u8").tobytes())
    target.paths[2].write_bytes(_metadata(target).encode())


def read(target: Target) -> Iterator[Documents]:
    yield from read_ids(target.paths[0], 0, target.encoding, np.fromfile(target.paths[1], "<u8"), 1)
    if target.paths[2].read_bytes() != _metadata(target).encode():
        raise Malformed("its tokenizer, token size or count is not the manifest's", 2)


DS = Format(
    "ds",
    lambda split, number: [f"{split}/shard-{number}.ds{suffix}" for suffix in ("", ".index", ".metadata")],
    write,
    read,
    header="none",
    offsets="in .ds.index: uint64 cumulative ends",
    eos="after",
)
