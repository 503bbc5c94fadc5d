"""What every export format is given, and what it provides."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

READ_TOKENS = 1 << 22


@dataclass(frozen=True)
class Encoding:
    """How ids are stored in one export."""

    tokenizer: str
    vocab_size: int
    dtype: str
    before: tuple[int, ...] = ()  # the separators around each document
    after: tuple[int, ...] = ()

    @property
    def stored(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<")


@dataclass(frozen=True)
class Documents:
    """Consecutive documents, with their separators."""

    ids: np.ndarray | None  # None in a format without tokens
    lengths: np.ndarray | None  # None in a format that does not mark where documents end
    rows: Any = None  # for formats with text: an Arrow table of `text`, `source` and `ordinal`


@dataclass(frozen=True)
class Target:
    """One shard to write or read. `paths` follows the format's `names`."""

    paths: list[Path]
    documents: int
    tokens: int
    encoding: Encoding


class Malformed(Exception):
    """A shard does not have its format's layout. The second argument, if any, is the index of the faulty file."""


@dataclass(frozen=True)
class Format:
    name: str
    names: Callable[[str, str], list[str]]  # a shard's files, from its split and its number; the ids' file first
    write: Callable[[Target, Iterable[Documents]], None]
    read: Callable[[Target], Iterator[Documents]]
    header: str
    offsets: str
    dtype: Callable[[int], str] = lambda vocab_size: "uint16" if vocab_size <= 2**16 else "uint32"
    eos: Literal["before", "after"] | None = None
    sharded: bool = True
    with_text: bool = False
    digits: int = 4
    most_tokens: int = 2**63
    manifest: str = "manifest.json"


def write_ids(file: BinaryIO, batches: Iterable[Documents], encoding: Encoding) -> Iterator[np.ndarray]:
    """Write each batch's ids, and yield its lengths."""
    for batch in batches:
        assert batch.ids is not None and batch.lengths is not None
        file.write(batch.ids.astype(encoding.stored, copy=False).data)
        yield batch.lengths


def read_ids(
    path: Path, start: int, encoding: Encoding, ends: np.ndarray | None, index_file: int = 0
) -> Iterator[Documents]:
    """The ids from byte `start` on, as whole documents if their cumulative `ends` are known."""
    count, odd = divmod(path.stat().st_size - start, encoding.stored.itemsize)
    if ends is not None:
        ends = ends.astype(np.int64)
        if (np.diff(ends, prepend=0) < 0).any():
            raise Malformed("its offsets fall", index_file)
    if odd or (ends is not None and count != (ends[-1] if len(ends) else 0)):
        raise Malformed(f"it is cut or overlong: it holds {max(count, 0):,} ids, which its offsets do not add up to")
    with open(path, "rb") as file:
        file.seek(start)
        done = first = 0
        while done < count if ends is None else first < len(ends):
            if ends is None:
                size, lengths = min(READ_TOKENS, count - done), None
            else:
                last = max(first + 1, int(np.searchsorted(ends, done + READ_TOKENS, "right")))
                size, lengths, first = int(ends[last - 1]) - done, np.diff(ends[first:last], prepend=done), last
            yield Documents(np.fromfile(file, encoding.stored, size), lengths)
            done += size
