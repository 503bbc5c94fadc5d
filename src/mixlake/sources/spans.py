"""Cut a file into spans that workers can read on their own, so that one large file uses every core.

Plain JSON Lines and Parquet are cut where they lie. What can only be read from its start, such as a
compressed file, goes to one worker whole, or else is read once here and handed over through spool files.
"""

import os
import pickle
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, TypeVar

from mixlake.errors import MixlakeError, detached
from mixlake.sources.arrow_files import chunks_of, needed_columns, open_parquet, read_parquet
from mixlake.sources.files import InputFile, IsArchive, ReadOptions
from mixlake.sources.json_files import LineBlock, has_a_record_a_line, line_blocks, parse_lines
from mixlake.sources.naming import is_named_compressed
from mixlake.sources.reading import read_rows, with_partitions
from mixlake.sources.rows import BATCH_BYTES, BadRow, Rows
from mixlake.sources.streams import TextStream
from mixlake.sources.warc_files import Records, record_batches
from mixlake.storage.files import temporary

T = TypeVar("T")
Batch = TypeVar("Batch", Rows, Records)
Block = TypeVar("Block", Rows, Records, LineBlock)

_USUAL_COMPRESSION = 3
_COST_OF_A_FILE = 16_000  # opening one takes as long as staging this many bytes


@dataclass(frozen=True)
class Cutting:
    options: ReadOptions
    wanted: Sequence[str]
    scratch: Path
    size: Callable[[], int]  # the bytes of text that the next span should hold
    whole: Callable[[], float] = lambda: 0  # a file of up to this many may be one span, which saves reading it here


@dataclass(frozen=True, kw_only=True)
class Span:
    """The rows of `file` after row `after`, up to row `last`, or to the end if that is None. This base has none."""

    file: InputFile
    after: int
    last: int | None = None
    size: int = 0  # bytes of text, estimated
    position: int = 0  # how far into the stored file it reaches
    spool: Path | None = None  # a scratch file to delete once the span is staged

    def fetched(self) -> "Span":
        """This span with its bytes at hand. Several are fetched at once, ahead of the workers."""
        return self

    def rows(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        for rows in self._read(options, wanted):
            start = bisect_right(rows.numbers, self.after)
            if start < len(rows):
                yield with_partitions(rows.tail(start) if start else rows, self.file, wanted)

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        return iter(())


@dataclass(frozen=True, kw_only=True)
class WholeFile(Span):
    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        return read_rows(self.file, options, wanted)


@dataclass(frozen=True, kw_only=True)
class RowGroups(Span):
    groups: range

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        return read_parquet(self.file, options, wanted, self.groups)


@dataclass(frozen=True, kw_only=True)
class Lines(Span):
    """`size` bytes of whole JSON lines, at `offset` in the spool or else in the file."""

    first: int
    offset: int

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        with self.spool.open("rb") if self.spool else self.file.open() as raw:
            raw.seek(self.offset)
            chunks = (raw.read(min(BATCH_BYTES, left)) for left in range(self.size, 0, -BATCH_BYTES))
            for block in line_blocks(chunks, self.first):
                yield from parse_lines(block, wanted)


@dataclass(frozen=True, kw_only=True)
class LongLine(Span):
    block: LineBlock

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        return parse_lines(self.block, wanted)


@dataclass(frozen=True, kw_only=True)
class SpooledRows(Span):
    """Rows that were read while cutting; or a WARC's records, whose pages the worker decodes."""

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        assert self.spool
        with self.spool.open("rb") as spool:
            while spool.peek(1):
                batch = pickle.load(spool)
                yield from batch.rows(options, wanted) if isinstance(batch, Records) else [batch]


@dataclass(frozen=True, kw_only=True)
class Failure(Span):
    """A fault met while cutting. It is raised in its turn, since a budget may be met before it."""

    error: MixlakeError

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        raise self.error


def text_size(file: InputFile) -> int:
    """A guess at the work that a file is, in bytes of text."""
    packed = file.format == "parquet" or is_named_compressed(file.name) or file.name.endswith((".zip", ".tgz"))
    return max(_COST_OF_A_FILE, file.size * (_USUAL_COMPRESSION if packed else 1))


def is_one_row(file: InputFile, options: ReadOptions) -> bool:
    return file.format == "html" or (file.format == "text" and not options.separator)


def cut(file: InputFile, after: int, cutting: Cutting) -> Iterator[Span]:
    """Spans for the rows of `file` after row `after`. The last one reaches the end of the file."""
    most = cutting.size() if file.format == "parquet" else max(cutting.size(), cutting.whole())
    if is_one_row(file, cutting.options) or (not after and text_size(file) <= most):
        yield WholeFile(file=file, after=after, size=text_size(file), position=file.size)
        return
    cutter = _cut_parquet if file.format == "parquet" else cut_stream
    yield from to_the_end(cutter(file, after, cutting), file, after)


def to_the_end(spans: Iterator[Span], file: InputFile, after: int) -> Iterator[Span]:
    """`spans`, and then one that marks the end of the file or holds the fault that came first."""
    try:
        for span in spans:
            yield span
            after = span.last or after
    except MixlakeError as error:
        yield Failure(file=file, after=after, error=detached(error), position=file.size)
    else:
        yield Span(file=file, after=after, position=file.size)


def _cut_parquet(file: InputFile, after: int, cutting: Cutting) -> Iterator[Span]:
    with open_parquet(file) as parquet:
        metadata, columns = parquet.metadata, needed_columns(parquet.schema_arrow, cutting.wanted)
    last = 0
    for group in range(metadata.num_row_groups):
        last += metadata.row_group(group).num_rows
        if last <= after:
            continue
        size = sum(chunk.total_uncompressed_size for chunk in chunks_of(metadata, group, columns))
        groups = range(group, group + 1)
        if size > 2 * cutting.size():
            yield from spool_rows(read_parquet(file, cutting.options, cutting.wanted, groups), file, after, cutting)
        else:
            position = file.size * last // metadata.num_rows
            yield RowGroups(file=file, after=after, last=last, size=size, position=position, groups=groups)
        after = last


def cut_stream(file: InputFile, after: int, cutting: Cutting) -> Iterator[Span]:
    """Cut a file by reading it from its start."""
    with suppress(IsArchive):
        if file.format == "warc":
            yield from spool_rows(record_batches(file, cutting.options), file, after, cutting)
            return
        if file.format in ("json", "jsonl"):
            with TextStream(file, cutting.options) as stream:
                if has_a_record_a_line(stream, file, cutting.wanted):
                    yield from _cut_lines(stream, file, after, cutting)
                    return
    yield from cut_rows(file, after, cutting)


def _cut_lines(stream: TextStream, file: InputFile, after: int, cutting: Cutting) -> Iterator[Span]:
    in_place = stream.plain_offset is not None and not file.is_remote
    offset = stream.plain_offset or 0

    def unread() -> Iterator[LineBlock]:
        nonlocal offset
        for block in line_blocks(stream):
            if block.first + block.lines - 1 > after:
                yield block
            else:
                offset += block.size

    def spool_block(block: LineBlock, spool: BinaryIO) -> None:
        spool.write(block.data)  # type: ignore[arg-type]

    faults: list[MixlakeError] = []
    for too_long, blocks in groupby(_until_fault(unread(), faults), lambda block: isinstance(block.data, BadRow)):
        for block in blocks:
            start = max(after, block.first - 1)
            if too_long:
                size = block.size
                yield LongLine(file=file, after=start, last=block.first, position=stream.position(), block=block)
            else:
                spool, final, size = _take(block, blocks, cutting, None if in_place else spool_block)  # noqa: B031
                yield Lines(
                    file=file,
                    after=start,
                    last=final.first + final.lines - 1,
                    size=size,
                    position=stream.position(),
                    spool=spool,
                    first=block.first,
                    offset=offset if in_place else 0,
                )
            offset += size
    if faults:
        raise faults[0]


def cut_rows(file: InputFile, after: int, cutting: Cutting) -> Iterator[Span]:
    return spool_rows(read_rows(file, cutting.options, cutting.wanted), file, after, cutting)


def spool_rows(batches: Iterator[Batch], file: InputFile, after: int, cutting: Cutting) -> Iterator[Span]:
    faults: list[MixlakeError] = []
    unread = _until_fault((rows for rows in batches if rows.numbers[-1] > after), faults)
    for rows in unread:
        spool, final, size = _take(rows, unread, cutting, pickle.dump)
        start = max(after, rows.numbers[0] - 1)
        yield SpooledRows(
            file=file, after=start, last=final.numbers[-1], size=size, position=final.position, spool=spool
        )
    if faults:
        raise faults[0]


def _until_fault(items: Iterator[T], faults: list[MixlakeError]) -> Generator[T, None, None]:
    """End quietly at a fault, and note it, so that what came before it still makes a span."""
    try:
        yield from items
    except MixlakeError as error:
        faults.append(error)


def _take(
    first: Block, rest: Iterator[Block], cutting: Cutting, write: Callable[[Block, BinaryIO], None] | None
) -> tuple[Path | None, Block, int]:
    """Consume a span's worth of blocks, into a spool if there is a way to `write` them."""
    path = temporary(cutting.scratch) if write else None
    block, size, wanted = first, 0, cutting.size()
    with open(path or os.devnull, "wb") as spool:
        while True:
            if write:
                write(block, spool)
            size += block.size
            following = next(rest, None) if size < wanted else None
            if following is None:
                return path, block, size
            block = following
