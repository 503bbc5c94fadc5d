"""A source's tasks in the order of their rows: splits its files into new ones, and keeps their work across runs."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress

from mixlake.catalog.model import FILE_STRIDE, PendingParts, files_begun
from mixlake.errors import SourceError
from mixlake.sources.files import InputFile
from mixlake.sources.row_ranges import RowRange, Unreadable
from mixlake.stage.input import SourceInput
from mixlake.stage.reader import end_of
from mixlake.stage.reuse import file_read, is_hashed
from mixlake.stage.task_state import TaskState
from mixlake.storage.digests import digest_of


class TaskQueue:
    """`tasks` cover the rows from the stage's cursor up to `end`, without a gap."""

    def __init__(
        self,
        input: SourceInput,
        files: list[InputFile],
        cursor: int,
        saved: Iterable[PendingParts],
        bytes_wanted: Callable[[], float],
    ) -> None:
        self.tasks: deque[TaskState] = deque()
        self.end = cursor
        self.position = 0  # how far into its stored file `end` lies
        self.saved = {each.start: each for each in saved}  # an earlier run's work that `end` has not reached yet
        self._files = files
        self._splitter = input.splitter(files, bytes_wanted)
        self._ranges = self._ranges_after(cursor)
        self._restore()

    def add(self, size: int, largest_whole: float) -> TaskState:
        """A new task with about `size` bytes of text, or with a file or row group of up to `largest_whole`."""
        self._splitter.size, self._splitter.largest_whole = size, largest_whole
        ranges, room = [], size
        for index, row_range in self._ranges:
            ranges.append((index, row_range))
            room -= row_range.size
            if room < size / 2 or isinstance(row_range, Unreadable) or end_of(index, row_range) in self.saved:
                break
        self.tasks.append(state := TaskState(self.end, ranges, is_long=row_range.size > 2 * size))
        self.end, self.position = state.goal, 0 if row_range.last is None else row_range.position
        self._restore()
        return state

    def close(self) -> None:
        self._ranges.close()
        self._splitter.close()
        for state in self.tasks:
            state.discard()

    def _restore(self) -> None:
        while saved := self.saved.pop(self.end, None):
            self.tasks.append(TaskState.restored(saved))
            self._ranges.close()
            self.end, self.position, self._ranges = saved.end, 0, self._ranges_after(saved.end)

    def _ranges_after(self, cursor: int) -> Generator[tuple[int, RowRange], None, None]:
        first, after = divmod(cursor, FILE_STRIDE)
        for index in range(first, len(self._files)):
            for row_range in self._splitter.ranges(index, after if index == first else 0):
                yield index, row_range


def _files_between(files: list[InputFile], start: int, end: int) -> list[InputFile]:
    """The files that hold the rows after the cursor `start`, up to `end`."""
    return files[start // FILE_STRIDE : files_begun(end)]


def _key(input: SourceInput, stage_key: str, start: int, end: int) -> str:
    """A digest of all that shapes the rows between two cursors. Earlier files play no part in that."""
    read = [file_read(input.lake, file) for file in _files_between(input.files, start, end)]
    erasures = [each.table.sha256 for each in input.redact.lists] if input.redact else []
    return digest_of(stage_key, input.source.damaged_files, erasures, [(each.name, each.digest) for each in read])


def pending_parts(input: SourceInput, stage_key: str, queue: TaskQueue) -> list[PendingParts]:
    """For the catalog: the stage files of the long tasks, which a kill would otherwise cost."""
    found = [each for each in queue.saved.values() if each.start > queue.end]
    for state in (state for state in queue.tasks if state.is_long and state.parts):
        start, end = state.start, state.parts[-1].end
        if all(is_hashed(input.lake, file) for file in _files_between(input.files, start, end)):
            key = _key(input, stage_key, start, end)
            found.append(PendingParts(source=input.source.name, key=key, start=start, parts=tuple(state.parts)))
    return found


def is_reusable(input: SourceInput, stage_key: str, saved: PendingParts) -> bool:
    """Whether these are the stage files that `input` would give today."""
    with suppress(SourceError):  # staging reports a file that cannot be read
        is_current = saved.source == input.source.name and saved.key == _key(input, stage_key, saved.start, saved.end)
        return is_current and all(map(input.lake.is_intact, saved.parts))
    return False
