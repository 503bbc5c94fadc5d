"""A source's tasks in the order of their rows. What the shelf has is taken from there, and the rest is split up."""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import replace

from mixlake.catalog.model import FILE_STRIDE
from mixlake.inputs.row_ranges import RowRange, Unreadable
from mixlake.stage.input import SourceInput
from mixlake.stage.reader import end_of
from mixlake.stage.shelf import Run, Shelf
from mixlake.stage.task_state import TaskState


class TaskQueue:
    """`tasks` cover the rows from the stage's end up to `end`, without a gap."""

    def __init__(self, input: SourceInput, shelf: Shelf, start: int, bytes_wanted: Callable[[], float]) -> None:
        self.tasks: deque[TaskState] = deque()
        self.end = start
        self.position = 0  # how far into its stored file `end` lies
        self._files, self._shelf = input.files, shelf
        self._splitter = input.splitter(input.files, bytes_wanted)
        self._ranges = self._ranges_after(start)
        self._take_what_is_in_place()

    def add(self, size: int, largest_whole: float) -> TaskState:
        """A new task with about `size` bytes of text, or with a file or row group of up to `largest_whole`."""
        run = self._shelf.run_at(self.end)
        state = self._take(run) if run else self._split(size, largest_whole)
        self._take_what_is_in_place()
        return state

    def close(self) -> None:
        self._ranges.close()
        self._splitter.close()
        for state in self.tasks:
            state.discard()

    def _split(self, size: int, largest_whole: float) -> TaskState:
        self._splitter.size, self._splitter.largest_whole = size, largest_whole
        ranges, room, end, is_cut = [], size, self.end, False
        for index, row_range in self._ranges:
            known = self._shelf.next_start(end)
            # The range is cut short where rows begin that the shelf has.
            is_cut = known is not None and known < end_of(index, row_range) and not isinstance(row_range, Unreadable)
            if is_cut:
                row_range = replace(row_range, last=(known or 0) % FILE_STRIDE)
            ranges.append((index, row_range))
            room, end = room - row_range.size, end_of(index, row_range)
            if is_cut or room < size / 2 or isinstance(row_range, Unreadable) or self._shelf.run_at(end):
                break
        self.tasks.append(state := TaskState(self.end, ranges, is_long=row_range.size > 2 * size))
        self.end, self.position = end, 0 if row_range.last is None else row_range.position
        if is_cut:
            self._skip_to(end)
        return state

    def _take(self, run: Run) -> TaskState:
        self.tasks.append(state := TaskState.known(run))
        self._skip_to(run.end)
        return state

    def _take_what_is_in_place(self) -> None:
        while (run := self._shelf.run_at(self.end)) and run.is_in_place:
            self._take(run)

    def _skip_to(self, cursor: int) -> None:
        self._ranges.close()
        self.end, self.position, self._ranges = cursor, 0, self._ranges_after(cursor)

    def _ranges_after(self, cursor: int) -> Generator[tuple[int, RowRange], None, None]:
        first, after = divmod(cursor, FILE_STRIDE)
        for index in range(first, len(self._files)):
            for row_range in self._splitter.ranges(index, after if index == first else 0):
                yield index, row_range
