"""`flat`: nanoGPT's one file of bare ids for each split or phase."""

import pickle
from collections import deque
from collections.abc import Iterable

from mixlake.export.formats.base import Documents, Format, ShardFiles, numbered, open_at, read_ids, write_ids

META = "meta.pkl"


def meta(vocab_size: int) -> bytes:
    """Without this file, nanoGPT takes the vocabulary for GPT-2's."""
    return pickle.dumps({"vocab_size": vocab_size}, protocol=4)


def write(target: ShardFiles, batches: Iterable[Documents]) -> None:
    with open_at(target.paths[0], target.tokens_before * target.encoding.stored.itemsize) as file:
        deque(write_ids(file, batches, target.encoding), maxlen=0)


FLAT = Format(
    "flat",
    lambda split, number: [f"{numbered(split, number)}.bin"],
    write,
    lambda target: read_ids(target.paths[0], 0, target.encoding),
    header="none",
    offsets="none: each document ends with its separator",
    eos="after",
    sharded=(),
    in_stretches=True,
    indexed=False,
)
