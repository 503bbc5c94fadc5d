"""`olmo`: the token arrays of OLMo-core. Despite their name, they have no npy header."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mixlake.errors import first_line
from mixlake.export.formats.base import Documents, Format, ShardContents, ShardFault, ShardFiles, read_ids, write_ids


def write(target: ShardFiles, batches: Iterable[Documents]) -> None:
    with open(target.paths[0], "wb") as file:
        ends = np.cumsum(np.concatenate(list(write_ids(file, batches, target.encoding)))).tolist()
    lines = "".join(f"{start},{end}\n" for start, end in zip([0, *ends[:-1]], ends, strict=True))
    target.paths[1].write_bytes(gzip.compress(lines.encode(), 1, mtime=0))


def _lengths(index: Path) -> Iterator[np.ndarray]:
    """Raises ValueError unless each line is `start,end` and starts where the one before it ends."""
    last = 0
    with gzip.open(index) as file:
        while lines := file.readlines(1 << 20):
            starts, ends = np.array([line.split(b",") for line in lines]).astype(np.int64).T
            if starts.tolist() != [last, *ends[:-1].tolist()]:
                raise ValueError("a document does not start where the one before it ends")
            last = int(ends[-1])
            yield ends - starts


def read(target: ShardFiles) -> ShardContents:
    data, index = target.paths
    try:
        lengths = list(_lengths(index))
    except (OSError, EOFError, zlib.error, ValueError, OverflowError) as error:
        yield ShardFault(f"is not a gzipped list of start,end: {first_line(error)}", 1)
        yield from read_ids(data, 0, target.encoding)
        return
    yield from read_ids(data, 0, target.encoding, lambda: iter(lengths), 1)


OLMO = Format(
    "olmo",
    lambda split, number: [f"{split}/shard-{number}.{suffix}" for suffix in ("npy", "csv.gz")],
    write,
    read,
    header="none",
    offsets="in .csv.gz: a line of start,end for each document, in tokens, the end exclusive",
    eos="after",
    masks="beside",
)
