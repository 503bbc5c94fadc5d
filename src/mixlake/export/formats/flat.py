"""`flat`: nanoGPT's one file of bare ids for each split."""

from collections import deque
from collections.abc import Iterable

from mixlake.export.formats.base import Documents, Format, Target, read_ids, write_ids


def write(target: Target, batches: Iterable[Documents]) -> None:
    with open(target.paths[0], "wb") as file:
        deque(write_ids(file, batches, target.encoding), maxlen=0)


FLAT = Format(
    "flat",
    lambda split, _: [f"{split}.bin"],
    write,
    lambda target: read_ids(target.paths[0], 0, target.encoding),
    header="none",
    offsets="none: each document ends with its separator",
    eos="after",
    sharded=False,
    indexed=False,
)
