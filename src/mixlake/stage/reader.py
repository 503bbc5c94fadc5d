"""Read a task's ranges of rows in batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from mixlake.catalog.model import FILE_STRIDE
from mixlake.errors import MixlakeError, SourceError, UsageError
from mixlake.inputs.files import DamagedFile, FailedChecksum, InputFile, ReadOptions
from mixlake.inputs.formats.archives import contents_of
from mixlake.inputs.reading import require_needs, rest_of_file
from mixlake.inputs.row_ranges import RowRange
from mixlake.inputs.rows import Rows
from mixlake.recipe.model import Source
from mixlake.stage.batch import Batch
from mixlake.stage.columns import needs_of_every_file, wanted_columns
from mixlake.stage.extract import mark_html

Ranges = Sequence[tuple[int, RowRange]]  # consecutive ranges of a source, each with its file's index

SMALLEST_READ = 1 << 18  # bytes of text; reading less for a budget's sake would save nothing


def end_of(index: int, row_range: RowRange) -> int:
    """The cursor after a range of the file with this index."""
    return (index + 1) * FILE_STRIDE if row_range.last is None else index * FILE_STRIDE + row_range.last


def passed_over_in(file: InputFile, options: ReadOptions) -> list[str]:
    """The members of an archive that are not data."""
    if file.format == "archive":
        with suppress(SourceError, UsageError):  # reading reports it
            contents = contents_of(file, options.member_format, options.encoding, options.memory)
            return [f"{file.name}/{name}" for name in contents.passed_over]
    return []


class BatchReader:
    """Reads the rows after the cursor `start`. Its attributes describe the batches that it has handed out."""

    def __init__(self, source: Source, options: ReadOptions, start: int) -> None:
        self.cursor = start
        self.position = 0  # the cursor lies at most this many bytes into its stored file
        self.size_read = 0.0  # the estimated bytes of text in the rows that it has read
        self.size_skipped = 0.0  # the estimated bytes of text in the rows before `start`, which it passes over
        self.error: MixlakeError | None = None  # what ended the reading
        self.has_ended = False
        self.passed_over: list[str] = []  # the members of archives that are not data
        self._source, self._options, self._columns = source, options, wanted_columns(source)

    def batches(self, ranges: Ranges, bytes_wanted: Callable[[], float] = lambda: math.inf) -> Iterator[Batch]:
        """Batches that are full, or that hold as much as is still wanted."""
        batch = Batch()
        try:
            for index, row_range in ranges:
                if self.cursor >= end_of(index, row_range):  # staged already, or the rest of a salvaged file
                    self.size_skipped += row_range.size
                    continue
                after, share = max(row_range.after, self.cursor - index * FILE_STRIDE), 0.0
                # A range that starts inside its file's stream, or was begun before, spends its first bytes skipping.
                is_skipping = after > (row_range.after if row_range.last else 0)
                for rows, cursor in self._rows(index, replace(row_range, after=after) if is_skipping else row_range):
                    if len(batch) and not batch.has_room_for(rows):
                        yield batch
                        batch = Batch()
                    batch.add(rows, row_range.file.name, index)
                    self.cursor, self.position = cursor, rows.position or row_range.position
                    before, share = share, max(share, min(1, row_range.share_up_to(rows)))
                    if is_skipping:
                        self.size_skipped, is_skipping = self.size_skipped + share * row_range.size, False
                    else:
                        self.size_read += (share - before) * row_range.size
                    if batch.size >= max(SMALLEST_READ, bytes_wanted()):
                        yield batch
                        batch = Batch()
                self.cursor, self.position = max(self.cursor, end_of(index, row_range)), row_range.position
                self.size_read += (1 - share) * row_range.size
        except (SourceError, UsageError) as error:
            self.error = error
        self.has_ended = True
        if len(batch):
            yield batch

    def _rows(self, index: int, row_range: RowRange) -> Iterator[tuple[Rows, int]]:
        """The range's rows, each time with the cursor after them."""
        source, file = self._source, row_range.file
        needs = needs_of_every_file(source)
        last, checked = row_range.after, not needs
        try:
            for rows in row_range.rows(self._options, self._columns):
                # An oversized row tells nothing of the columns, and looking for them would read it once more.
                if not checked and sum(each.gate == "too_large" for each in rows.bad_rows.values()) < len(rows):
                    if len(rows.bad_rows) == len(rows) or any(rows.columns.keys().isdisjoint(need) for need in needs):
                        self._require(file, needs)
                    checked = True
                if not last and not row_range.spool:  # whoever has opened an archive has its list at hand
                    self.passed_over += passed_over_in(file, self._options)
                last = rows.numbers[-1]
                mark_html(rows, file, source)
                yield rows, index * FILE_STRIDE + last
        except DamagedFile as error:
            if source.damaged_files != "salvage" or isinstance(error, FailedChecksum):
                raise
            yield Rows([error.row or last + 1], {}, [], 0, {0: rest_of_file(error)}), (index + 1) * FILE_STRIDE

    def _require(self, file: InputFile, needs: dict[tuple[str, ...], str]) -> None:
        try:
            require_needs(file, self._options, needs)
        except DamagedFile:
            if self._source.damaged_files != "salvage":
                raise
