"""`llmc`: the shards of llm.c and modded-nanogpt."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from mixlake.export.formats.base import Documents, Format, ShardContents, ShardFault, ShardFiles, read_ids, write_ids

MODDED_CROPS = (896, 2048)  # modded-nanogpt crops to the first for a third of its steps, and then to the second
_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


def _header(target: ShardFiles) -> bytes:
    return np.array([*_MAGIC_AND_VERSION[target.encoding.dtype], target.tokens, *[0] * 253]).astype("<i4").tobytes()


def write(target: ShardFiles, batches: Iterable[Documents]) -> None:
    with open(target.paths[0], "wb") as file:
        file.write(_header(target))
        deque(write_ids(file, batches, target.encoding), maxlen=0)


def read(target: ShardFiles) -> ShardContents:
    with open(target.paths[0], "rb") as file:
        if file.read(1024) != _header(target):
            yield ShardFault("has a header whose magic, version or count does not fit the manifest")
    yield from read_ids(target.paths[0], 1024, target.encoding)


LLMC = Format(
    "llmc",
    lambda split, number: [f"mix_{split}_{number}.bin"],
    write,
    read,
    header="256 int32: magic, version, token count, zeros",
    offsets="none: each document starts with its separator",
    eos="before",
    joins_short_shards=True,  # llm.c aborts on a shard that is shorter than a batch
    indexed=False,
    crops=MODDED_CROPS,
    digits=6,
    most_tokens=2**31 - 1,
)
