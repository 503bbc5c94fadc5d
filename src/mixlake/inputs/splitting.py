"""Divide a source's files into ranges of rows for the workers.

Parquet and local, plain JSON Lines are divided where they lie. What can only be read from its start, such as a
compressed file, goes to one worker whole if the caller allows that. Otherwise it is read once here, and its rows are
handed over in scratch files (spools).
"""

import math
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, TypeVar

from mixlake.errors import MixlakeError, detached
from mixlake.inputs.files import InputFile, IsArchive, ReadOptions
from mixlake.inputs.find.naming import is_named_compressed
from mixlake.inputs.formats.arrow_files import chunks_of, needed_columns, open_parquet, read_parquet
from mixlake.inputs.formats.json_files import LineBlock, has_a_record_a_line, line_blocks
from mixlake.inputs.formats.streams import TextStream
from mixlake.inputs.formats.warc_files import Records, record_batches
from mixlake.inputs.reading import read_rows
from mixlake.inputs.remote.files import RemoteFile
from mixlake.inputs.remote.prefetch import Prefetcher
from mixlake.inputs.row_ranges import Lines, LongLine, RowGroups, RowRange, SpooledRows, Unreadable, WholeFile
from mixlake.inputs.rows import BadRow, Rows
from mixlake.storage.files import temporary

T = TypeVar("T")
Spoolable = TypeVar("Spoolable", Rows, Records)
Block = TypeVar("Block", Rows, Records, LineBlock)

_USUAL_COMPRESSION = 3
_COST_OF_A_FILE = 16_000  # opening one takes as long as staging this many bytes


def is_packed(file: InputFile) -> bool:
    """Whether its name or format says that it is compressed."""
    return file.format == "parquet" or is_named_compressed(file.name) or file.name.endswith((".zip", ".tgz"))


def text_size(file: InputFile) -> int:
    """A guess at the work that a file is, in bytes of text."""
    return max(_COST_OF_A_FILE, file.size * (_USUAL_COMPRESSION if is_packed(file) else 1))


class Splitter:
    """`size` and `largest_whole` may be changed between one range and the next.

    `bytes_wanted` estimates the text that is still needed, which bounds how far downloads run ahead.
    """

    def __init__(
        self,
        files: Sequence[InputFile],
        options: ReadOptions,
        columns: Sequence[str],
        scratch: Path,
        bytes_wanted: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self.size: float = math.inf  # the bytes of text that a range should hold
        self.largest_whole: float = 0  # a file or row group with up to this much text is left to one worker
        self._files, self._options, self._columns, self._scratch = files, options, columns, scratch
        self._prefetcher = Prefetcher(columns, bytes_wanted)

    def ranges(self, index: int, after: int) -> Iterator[RowRange]:
        """Ranges for the rows of a file after row `after`. The last one reaches the end of the file."""
        file, sent = self._files[index], None
        if not isinstance(file, RemoteFile):
            yield from self._ranges(index, after)
            return
        try:
            for row_range in self._ranges(index, after):
                sent = sent or file.for_worker()  # not before now, when its footer and its link are known
                yield replace(row_range, file=sent)
        finally:
            file.cache.forget()

    def close(self) -> None:
        """Cancel the downloads."""
        self._prefetcher.close()

    def _ranges(self, index: int, after: int) -> Iterator[RowRange]:
        file = self._files[index]
        can_seek = not isinstance(file, RemoteFile) or file.has_ranges
        by_groups, size = file.format == "parquet" and can_seek, text_size(file)
        # A server that has no ranges may not tell a file's size either.
        fits = (size if can_seek else math.inf) <= max(self.size, 0 if by_groups else self.largest_whole)
        if fits or file.format == "html" or (file.format == "text" and not self._options.separator):
            yield WholeFile(file=file, after=after, size=size, position=file.size)
            return
        try:
            for row_range in self._row_groups(index, after) if by_groups else self._from_the_start(file, after):
                yield row_range
                after = row_range.last or after
        except MixlakeError as error:
            yield Unreadable(file=file, after=after, error=detached(error), position=file.size)
        else:
            yield RowRange(file=file, after=after, position=file.size)

    def _row_groups(self, index: int, after: int) -> Iterator[RowRange]:
        """Small row groups are gathered, so that a worker parses the footer once for many."""
        file = self._files[index]
        self._prefetcher.fetch_footers(self._files, index, larger_than=self.size / _USUAL_COMPRESSION)
        with open_parquet(file) as parquet:
            metadata, columns = parquet.metadata, needed_columns(parquet.schema_arrow, self._columns)
        gathered: RowGroups | None = None
        last = 0
        for group in range(metadata.num_row_groups):
            last += metadata.row_group(group).num_rows
            if last <= after:
                continue
            chunks = chunks_of(metadata, group, columns)
            size, groups = sum(chunk.total_uncompressed_size for chunk in chunks), range(group, group + 1)
            if gathered and max(gathered.size, size) >= self.size / 2:
                yield gathered
                gathered = None
            position = file.size * last // max(metadata.num_rows, 1)
            if gathered:
                groups = range(gathered.groups.start, groups.stop)
                gathered = replace(gathered, last=last, size=gathered.size + size, position=position, groups=groups)
            elif size <= max(2 * self.size, self.largest_whole):
                gathered = RowGroups(file=file, after=after, last=last, size=size, position=position, groups=groups)
            else:
                streamed = self._prefetcher.streamed(file, chunks)
                yield from self._spooled(read_parquet(streamed, self._options, self._columns, groups), file, after)
            after = last
        if gathered:
            yield gathered

    def _from_the_start(self, file: InputFile, after: int) -> Iterator[RowRange]:
        streamed = self._prefetcher.streamed(file)
        with suppress(IsArchive):
            if file.format == "warc":
                yield from self._spooled(record_batches(streamed, self._options), file, after)
                return
            if file.format in ("json", "jsonl"):
                with TextStream(streamed, self._options) as stream:
                    if has_a_record_a_line(stream, file, self._columns):
                        yield from self._lines(stream, file, after)
                        return
        yield from self._spooled(read_rows(streamed, self._options, self._columns), file, after)

    def _lines(self, stream: TextStream, file: InputFile, after: int) -> Iterator[RowRange]:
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

        errors: list[MixlakeError] = []
        for too_long, blocks in groupby(_until_error(unread(), errors), lambda block: isinstance(block.data, BadRow)):
            for block in blocks:
                start = max(after, block.first - 1)
                if too_long:
                    size = block.size
                    yield LongLine(file=file, after=start, last=block.first, position=stream.position(), block=block)
                else:
                    spool, final, size = self._take(block, blocks, None if in_place else spool_block)  # noqa: B031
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
        if errors:
            raise errors[0]

    def _spooled(self, batches: Iterator[Spoolable], file: InputFile, after: int) -> Iterator[RowRange]:
        errors: list[MixlakeError] = []
        unread = _until_error((rows for rows in batches if rows.numbers[-1] > after), errors)
        for rows in unread:
            spool, final, size = self._take(rows, unread, pickle.dump)
            start = max(after, rows.numbers[0] - 1)
            yield SpooledRows(
                file=file, after=start, last=final.numbers[-1], size=size, position=final.position, spool=spool
            )
        if errors:
            raise errors[0]

    def _take(
        self, first: Block, rest: Iterator[Block], write: Callable[[Block, BinaryIO], None] | None
    ) -> tuple[Path | None, Block, int]:
        """Consume one range's blocks, into a spool if there is a way to `write` them.

        Returns the spool, the last block, and the size of them all.
        """
        path = temporary(self._scratch) if write else None
        block, size = first, 0
        with open(path or os.devnull, "wb") as spool:
            while True:
                if write:
                    write(block, spool)
                size += block.size
                following = next(rest, None) if size < self.size else None
                if following is None:
                    return path, block, size
                block = following


def _until_error(items: Iterator[T], errors: list[MixlakeError]) -> Iterator[T]:
    """End quietly at an error, and note it, so that the rows before it still make a range."""
    try:
        yield from items
    except MixlakeError as error:
        errors.append(error)
