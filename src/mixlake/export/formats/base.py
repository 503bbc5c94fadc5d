"""What every export format is given, and what it provides."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from mixlake.storage.files import start_syncing

READ_TOKENS = 1 << 22
_READ_NUMBERS = 1 << 18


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


@dataclass(frozen=True)
class Flaw:
    """A way in which a shard departs from its format's layout. Readers yield it and go on as far as they can."""

    problem: str
    file: int = 0  # an index into the target's `paths`


Found = Iterator[Documents | Flaw]


@dataclass(frozen=True)
class Format:
    name: str
    names: Callable[[str, str], list[str]]  # a shard's files, from its split and its number; the ids' file first
    write: Callable[[Target, Iterable[Documents]], None]
    read: Callable[[Target], Found]
    header: str
    offsets: str
    dtype: Callable[[int], str] = lambda vocab_size: "uint16" if vocab_size <= 2**16 else "uint32"
    eos: Literal["before", "after"] | None = None
    sharded: bool = True
    indexed: bool = True  # whether it records where documents end
    with_text: bool = False
    digits: int = 4
    most_tokens: int = 2**63
    manifest: str = "manifest.json"

    def files(self, split: str, shard: int, shards: int) -> list[str]:
        """The names of a shard's files, in a split of so many `shards`."""
        return self.names(split, str(shard).zfill(max(self.digits, len(str(shards - 1)))))


def write_ids(file: BinaryIO, batches: Iterable[Documents], encoding: Encoding) -> Iterator[np.ndarray]:
    """Write each batch's ids, and yield its lengths."""
    for batch in batches:
        assert batch.ids is not None and batch.lengths is not None
        file.write(batch.ids.astype(encoding.stored, copy=False).data)
        start_syncing(file.fileno())
        yield batch.lengths


def read_numbers(path: Path, start: int, dtype: np.dtype | str, count: int) -> Iterator[np.ndarray]:
    """`count` numbers of an index from byte `start` on, in pieces: one file may index a whole split."""
    for done in range(0, count, _READ_NUMBERS):
        offset = start + done * np.dtype(dtype).itemsize
        yield np.fromfile(path, dtype, min(_READ_NUMBERS, count - done), offset=offset).astype(np.int64)


def lengths_between(ends: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    last = 0
    for piece in ends:
        yield np.diff(piece, prepend=last)
        last = piece[-1]


def read_ids(
    path: Path,
    start: int,
    encoding: Encoding,
    lengths: Callable[[], Iterator[np.ndarray]] | None = None,
    index_file: int = 0,
) -> Found:
    """The ids from byte `start` on: as whole documents if their `lengths` are sound, else as they come."""
    count, odd = divmod(max(path.stat().st_size - start, 0), encoding.stored.itemsize)
    if odd:
        yield Flaw("is cut or overlong: it ends within an id")
    sound = True
    if lengths:
        sums = [(int(piece.sum()), bool((piece < 0).any())) for piece in lengths()]
        if any(falls for _, falls in sums):
            sound = False
            yield Flaw("has falling offsets", index_file)
        if (total := sum(each for each, _ in sums)) != count:
            sound = False
            yield Flaw(f"is cut or overlong: it holds {count:,} ids, and its offsets end at {total:,}")
    with open(path, "rb") as file:
        file.seek(start)
        pieces = (
            np.fromfile(file, encoding.stored, min(READ_TOKENS, count - at)) for at in range(0, count, READ_TOKENS)
        )
        yield from cut(pieces, lengths() if lengths and sound else ())


def cut(pieces: Iterator[np.ndarray], lengths: Iterable[np.ndarray]) -> Iterator[Documents]:
    """A stream of ids as documents of these lengths. Ids that make no whole document come last, without lengths."""
    held = np.empty(0, np.uint16)
    for wanted in lengths:
        while len(wanted):
            ends = np.cumsum(wanted)
            if whole := int(np.searchsorted(ends, len(held), "right")):
                yield Documents(held[: ends[whole - 1]], wanted[:whole])
                held, wanted = held[ends[whole - 1] :], wanted[whole:]
            elif (piece := next(pieces, None)) is not None:
                held = np.concatenate([held, piece]) if len(held) else piece
            else:
                break
    yield from (Documents(piece, None) for piece in chain([held], pieces) if len(piece))
