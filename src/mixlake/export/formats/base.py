"""What every export format is given, and what it provides."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal

import numpy as np

from mixlake.storage.files import start_syncing

READ_TOKENS = 1 << 22
_READ_NUMBERS = 1 << 18


@dataclass(frozen=True)
class Encoding:
    """How documents are stored in one export."""

    tokenizer: str
    vocab_size: int
    dtype: str
    before: tuple[int, ...] = ()  # the separators around each document
    after: tuple[int, ...] = ()
    more_columns: tuple[str, ...] = ()  # of `kept`, after the format's own
    has_masks: bool = False  # whether some tokens have no loss
    chat_eos: int | None = None  # in a mix with chat templates: the id that is not put after a chat which ends in it
    pack: int | None = None  # the most ids in a row, if documents are packed
    seed: int = 0  # that shuffles packed rows

    @property
    def stored(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<")


@dataclass(frozen=True)
class Documents:
    """Consecutive documents, with their separators."""

    ids: np.ndarray | None  # None in a format without tokens
    lengths: np.ndarray | None  # None in a format that does not mark where documents end
    rows: Any = None  # an Arrow table of the format's `columns` and the `more_columns`, if there are any
    mask: np.ndarray | None = None  # if the encoding has masks: for each id, 1 where it has loss
    ended: np.ndarray | None = None  # with `chat_eos`: for each document, 1 if it ends in that id of itself


@dataclass(frozen=True)
class ShardFiles:
    """One shard to write or read. `paths` follows the format's `names`."""

    paths: list[Path]
    documents: int
    tokens: int
    encoding: Encoding
    documents_before: int = 0  # these two place a stretch of the shard, in a format that is written `in_stretches`
    tokens_before: int = 0
    is_train: bool = True

    @property
    def seed(self) -> int:
        """Validation files do not depend on the recipe's, so that mixes can share them."""
        return self.encoding.seed if self.is_train else 0


@dataclass(frozen=True)
class ShardFault:
    """A way in which a shard departs from its format's layout. Readers yield it and go on as far as they can."""

    problem: str
    file: int = 0  # an index into the target's `paths`


ShardContents = Iterator[Documents | ShardFault]


@dataclass(frozen=True)
class Format:
    """A trainer's files. A split is "train", "val", or a part of validation such as "val/de"."""

    name: str
    # A shard's files, the ids' first, from "train" or "val" and its number, which is "" for a split's only file.
    names: Callable[[str, str], list[str]]
    write: Callable[[ShardFiles, Iterable[Documents]], None]
    read: Callable[[ShardFiles], ShardContents]
    header: str
    offsets: str
    dtype: Callable[[int], str] = lambda vocab_size: "uint16" if vocab_size <= 2**16 else "uint32"
    eos: Literal["before", "after"] | None = None
    sharded: tuple[str, ...] = ("train", "val")  # any other split is one file, or one for each phase
    joins_short_shards: bool = False  # whether a phase's last shard, if under half of the target, joins the one before
    in_stretches: bool = False  # whether several tasks can write one shard, each at its own offsets in the same files
    indexed: bool = True  # whether it records where documents end
    with_ids: bool = True
    columns: tuple[str, ...] = ()  # the stage's columns that it holds beside the ids
    made_columns: tuple[str, ...] = ()  # the columns that it makes of the ids
    is_table: bool = False  # whether it can hold more columns
    reads_all: str | None = None  # a pattern, if its trainer takes every file that matches for a shard
    crops: tuple[int, ...] = ()  # the lengths past which its trainers, by default, leave a document's tokens out
    masks: Literal["beside", "within"] | None = None  # where it has a loss mask, if it can
    digits: int = 4
    most_tokens: int = 2**63
    manifest: str = "manifest.json"

    @property
    def with_text(self) -> bool:
        return "text" in self.columns

    def files(self, split: str, shard: int, shards: int) -> list[str]:
        """The names of a shard's files, in a split of so many `shards`."""
        is_numbered = shards > 1 or split.partition("/")[0] in self.sharded
        return self.named(split, str(shard).zfill(max(self.digits, len(str(shards - 1)))) if is_numbered else "")

    def named(self, split: str, number: str) -> list[str]:
        """Like `names`, for any split. A part of validation has a folder of its own."""
        whole, _, part = split.partition("/")
        if not part:
            return self.names(whole, number)
        paths = map(PurePosixPath, self.names(whole, number))
        return [f"{path.parent.name or whole}/{part}/{path.name}" for path in paths]

    def split_and_number(self, name: str) -> tuple[str, int] | None:
        """The shard that has a file of this name, if any could."""
        for split, number in product(("train", "val", "val/@"), ("#", "")):
            for template in self.named(split, number) if number or split.partition("/")[0] not in self.sharded else ():
                pattern = re.escape(template).replace("@", "(?P<part>[^/]+)").replace(r"\#", "(?P<number>[0-9]{1,18})")
                if found := re.fullmatch(pattern, name):
                    return split.replace("@", found.groupdict().get("part", "")), int(found["number"] if number else 0)
        return None


def numbered(stem: str, number: str) -> str:
    return f"{stem}-{number}" if number else stem


def open_at(path: Path, offset: int) -> BinaryIO:
    """A file to write from `offset` on, in which the other tasks' stretches stay as they are."""
    file = open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb")  # noqa: SIM115
    file.seek(offset)
    return file


def write_ids(file: BinaryIO, batches: Iterable[Documents], encoding: Encoding) -> Iterator[np.ndarray]:
    """Write each batch's ids, and yield its lengths."""
    for batch in batches:
        assert batch.ids is not None and batch.lengths is not None
        file.write(batch.ids.astype(encoding.stored, copy=False).data)
        start_syncing(file.fileno())
        yield batch.lengths


def read_numbers(path: Path, start: int, dtype: np.dtype | str, count: int) -> Iterator[np.ndarray]:
    """`count` numbers of an index from byte `start` on, in chunks: one file may index a whole split."""
    for done in range(0, count, _READ_NUMBERS):
        offset = start + done * np.dtype(dtype).itemsize
        yield np.fromfile(path, dtype, min(_READ_NUMBERS, count - done), offset=offset).astype(np.int64)


def lengths_between(ends: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    last = 0
    for chunk in ends:
        yield np.diff(chunk, prepend=last)
        last = chunk[-1]


def read_ids(
    path: Path,
    start: int,
    encoding: Encoding,
    lengths: Callable[[], Iterator[np.ndarray]] | None = None,
    index_file: int = 0,
) -> ShardContents:
    """The ids from byte `start` on: as whole documents if their `lengths` are sound, else as they come."""
    count, odd = divmod(max(path.stat().st_size - start, 0), encoding.stored.itemsize)
    if odd:
        yield ShardFault("is cut or overlong: it ends within an id")
    sound = True
    if lengths:
        sums = [(int(chunk.sum()), bool((chunk < 0).any())) for chunk in lengths()]
        if any(falls for _, falls in sums):
            sound = False
            yield ShardFault("has falling offsets", index_file)
        if (total := sum(each for each, _ in sums)) != count:
            sound = False
            yield ShardFault(f"is cut or overlong: it holds {count:,} ids, and its offsets end at {total:,}")
    with open(path, "rb") as file:
        file.seek(start)
        chunks = (
            np.fromfile(file, encoding.stored, min(READ_TOKENS, count - at)) for at in range(0, count, READ_TOKENS)
        )
        yield from split_into_documents(chunks, lengths() if lengths and sound else ())


def split_into_documents(chunks: Iterator[np.ndarray], lengths: Iterable[np.ndarray]) -> Iterator[Documents]:
    """A stream of ids as documents of these lengths. Ids that make no whole document come last, without lengths."""
    held = np.empty(0, np.uint16)
    for wanted in lengths:
        while len(wanted):
            ends = np.cumsum(wanted)
            if whole := int(np.searchsorted(ends, len(held), "right")):
                yield Documents(held[: ends[whole - 1]], wanted[:whole])
                held, wanted = held[ends[whole - 1] :], wanted[whole:]
            elif (chunk := next(chunks, None)) is not None:
                held = np.concatenate([held, chunk]) if len(held) else chunk
            else:
                break
    yield from (Documents(chunk, None) for chunk in chain([held], chunks) if len(chunk))
