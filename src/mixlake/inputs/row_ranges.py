"""Ranges of a file's rows that a worker can read on its own. `splitting.py` makes them."""

import pickle
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mixlake.errors import MixlakeError
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.formats.arrow_files import read_parquet
from mixlake.inputs.formats.json_files import LineBlock, line_blocks, parse_lines
from mixlake.inputs.formats.warc_files import Records
from mixlake.inputs.reading import read_rows, with_partitions
from mixlake.inputs.rows import BATCH_BYTES, Rows


@dataclass(frozen=True, kw_only=True)
class RowRange:
    """The rows of `file` after row `after`, up to row `last`, or to the end if that is None.

    This base class has no rows. It marks the end of a file that was split.
    """

    file: InputFile
    after: int
    last: int | None = None
    size: int = 0  # bytes of text, estimated
    position: int = 0  # how far into the stored file it reaches
    spool: Path | None = None  # a scratch file that holds its rows; delete it once they are staged

    def rows(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        for rows in self._read(replace(options, skip_rows=self.after) if self.after else options, wanted):
            start = bisect_right(rows.numbers, self.after)
            stop = len(rows) if self.last is None else bisect_right(rows.numbers, self.last)
            if start < stop:
                yield with_partitions(
                    rows.between(start, stop) if stop - start < len(rows) else rows, self.file, wanted
                )
            if self.last is not None and rows.numbers[-1] >= self.last:
                return

    def share_up_to(self, rows: Rows) -> float:
        """How much of the range has been read once `rows` have, from 0 to 1."""
        if self.last is None:
            return min(1, rows.position / max(self.file.size, 1))
        return (rows.numbers[-1] - self.after) / (self.last - self.after)

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        return iter(())


@dataclass(frozen=True, kw_only=True)
class WholeFile(RowRange):
    """The worker reads the file from its start."""

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        return read_rows(self.file, options, wanted)


@dataclass(frozen=True, kw_only=True)
class RowGroups(RowRange):
    groups: range

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        return read_parquet(self.file, options, wanted, self.groups)


@dataclass(frozen=True, kw_only=True)
class Lines(RowRange):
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
class LongLine(RowRange):
    """A line that is too long to keep."""

    block: LineBlock

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        return parse_lines(self.block, wanted)


@dataclass(frozen=True, kw_only=True)
class SpooledRows(RowRange):
    """Rows that were read while splitting; or a WARC's records, whose pages the worker decodes."""

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        assert self.spool
        with self.spool.open("rb") as spool:
            while spool.peek(1):
                batch = pickle.load(spool)
                yield from batch.rows(options, wanted) if isinstance(batch, Records) else [batch]


@dataclass(frozen=True, kw_only=True)
class Unreadable(RowRange):
    """The rest of a file whose splitting failed. The error is raised on reading, since a budget may be met before."""

    error: MixlakeError

    def _read(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        raise self.error
