"""The coordinator's side of staging one source: submits its tasks, and appends their stage files in order."""

import math
import time
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from msgspec import structs

from mixlake.catalog.model import FILE_STRIDE, PendingParts, Stage, files_begun
from mixlake.errors import MixlakeError, SourceError
from mixlake.progress import Meter, Progress
from mixlake.quantities import counted, show_size
from mixlake.sources.files import FailedChecksum, InputFile
from mixlake.sources.naming import first_few
from mixlake.sources.remote.files import RemoteFile
from mixlake.sources.splitting import is_packed, text_size
from mixlake.sources.streams import check_members, is_compressed, zstd_window
from mixlake.stage.input import SourceInput
from mixlake.stage.mailbox import Mailbox
from mixlake.stage.reader import SMALLEST_READ, passed_over_in
from mixlake.stage.reuse import file_read, is_hashed, rolled_back
from mixlake.stage.task import FIRST_TOKENS_PER_BYTE, Staged, Task
from mixlake.stage.task_queue import TaskQueue, pending_parts
from mixlake.stage.task_state import TaskState

_READ_BEYOND = 1.05  # a long task reads a little more than is wanted, since going on means unpacking its start again
_USUAL_WINDOW = 128 << 20  # the largest that zstd unpacks unless it is told to


class Stager:
    """`stage` is the source's stage so far, and is replaced as tasks report. `saved` is an earlier run's work."""

    def __init__(
        self, input: SourceInput, stage: Stage, saved: Iterable[PendingParts], seconds: float | None, progress: Progress
    ) -> None:
        self.source, self.files, self.stage = input.source, list(input.files), stage
        self.is_remote = any(file.is_remote for file in self.files)
        self.target: float = self.source.tokens or math.inf  # tokens past the gates to have in the stage
        self.tokens = sum(part.tokens for part in stage.parts.read(input.lake))  # and how many it has
        self.error: MixlakeError | None = None  # what stops the source at its cursor
        self.bytes_per_second: float | None = None  # of one worker, once measured
        self._input, self._lake, self._progress = input, input.lake, progress
        self._seconds, self._deadline = seconds, math.inf
        self._tokens_seen, self._bytes_seen = 0, 0.0  # the estimated bytes that gave those tokens
        self._text_before = [0, *accumulate(map(text_size, self.files))]
        self._packed_files = sum(map(is_packed, self.files))
        self._positions: dict[int, int] = {}  # by a file's index, how far into it this run has staged
        self._stored_bytes_done = sum(file.size for file in self.files[: stage.cursor // FILE_STRIDE])
        self._meter: Meter | None = None
        self._passed_over: dict[str, None] = {}  # the members of archives that are not data
        self._spooled_files: set[InputFile] = set()  # those that this process has read for the workers
        self._queue = TaskQueue(input, self.files, stage.cursor, saved, self._bytes_to_download)
        self._append_finished()

    # Handing out work

    def wanted_bytes(self) -> float:
        """An estimate of the text that is still to be handed out; 0 if there is none."""
        queue, (paused, tokens) = self._queue, self._next_work()
        if tokens <= 0 or self.error or time.monotonic() > self._deadline:
            return 0
        left = max(paused.size_left, 1) if paused else 0.0
        if (index := queue.end // FILE_STRIDE) < len(self.files):
            file = self.files[index]
            split = text_size(file) * queue.position / max(file.size, 1)
            left += max(1, self._text_before[-1] - self._text_before[index] - split)
        return min(left, tokens / self._tokens_per_byte)

    def has_room(self, most_tasks: int) -> bool:
        """Whether it may submit a task. Finished ones count until the stage reaches them."""
        return len(self._queue.tasks) < most_tasks or self._next_work()[0] is not None

    def submit(self, executor: Executor, size: float, fair_share: float, workers: int, part_bytes: int) -> None:
        """Submit a task of about `size` bytes of text. `fair_share` is one worker's share of all the work left."""
        if self._seconds and self._deadline == math.inf:
            self._deadline = time.monotonic() + self._seconds
        if self._meter is None:
            total = self.target if self.source.tokens else sum(file.size for file in self.files)
            unit = "tokens" if self.source.tokens else "B"
            self._meter = self._progress.meter(f"stage {self.source.name}", total, unit, self._done())
        state, tokens = self._next_work()
        state = state or self._new_task(size, fair_share, workers)
        files = {index: each.file for index, each in state.ranges if index * FILE_STRIDE >= state.end}
        task = Task(
            self._input.settings,
            state.end,
            state.ranges,
            Mailbox.open(self._input.scratch),
            unhashed=frozenset(index for index, file in files.items() if not is_hashed(self._lake, file)),
            part_bytes=part_bytes,
            # A short task was sized for the budget. It stops early only if its size was a very bad guess.
            tokens=tokens * _READ_BEYOND if state.is_long else max(tokens, state.size_left),
            seconds=self._seconds or math.inf,
        )
        state.run(task, executor)

    def running(self) -> list[TaskState]:
        return [state for state in self._queue.tasks if state.future]

    @property
    def _tokens_per_byte(self) -> float:
        return (self._tokens_seen + 1) / self._bytes_seen if self._bytes_seen else FIRST_TOKENS_PER_BYTE

    def _next_work(self) -> tuple[TaskState | None, float]:
        """The first paused task, or None for a new one; and the tokens expected to be lacking where that starts."""
        lacking, rate = self.target - self.tokens, self._tokens_per_byte
        for state in self._queue.tasks:
            lacking -= state.tokens
            if state.error:
                return None, 0
            if state.is_paused:
                return state, lacking
            lacking -= state.size_left * rate
        return None, lacking

    def _bytes_to_download(self) -> float:
        return self.wanted_bytes() if self.source.tokens else math.inf

    def _new_task(self, size: float, fair_share: float, workers: int) -> TaskState:
        if self.source.tokens:
            size, fair_share = (min(each, self.wanted_bytes()) for each in (size, fair_share))
        if self._window > _USUAL_WINDOW and self._window * workers > self._input.options.memory / 2:
            largest_whole, why = 0.0, f"its zstd window of {show_size(self._window)} is too large for --memory"
        else:
            largest_whole = math.inf if self._packed_files >= workers else fair_share
            why = f"it has fewer compressed files ({self._packed_files}) than there are workers ({workers})"
            why = why if self._packed_files else "its files can be read only from their start"
        state = self._queue.add(int(max(SMALLEST_READ, size)), largest_whole)
        for file in {each.file for _, each in state.ranges if each.spool} - self._spooled_files:
            if not self._spooled_files:
                self._progress.note(f"{self.source.label} goes through one reader, because {why}")
            self._spooled_files.add(file)
            self._passed_over |= dict.fromkeys(passed_over_in(file, self._input.options))
        return state

    @cached_property
    def _window(self) -> int:
        """The memory that unpacking a file takes, going by the first."""
        with suppress(SourceError):
            return zstd_window(self.files[0])
        return 0

    # Taking results

    def collect(self, with_reports: bool) -> None:
        """Take the results of the finished tasks, and if asked the reports of the running ones."""
        for state in self.running():
            if state.future and (with_reports or state.future.done()):
                for text in state.warnings() if self.is_remote else ():
                    self._progress.warn(f"{self.source.label}: {text}")
                start = state.end
                if new := state.poll():
                    if isinstance(new.error, FailedChecksum):
                        self._discard_damaged(new.error)
                        break
                    self._note(start, new)
        self._append_finished()
        tasks = self._queue.tasks
        is_stuck = self.error or (tasks and tasks[0].is_paused and not self.wanted_bytes())
        for state in tasks:
            if is_stuck or (state.is_long and self.tokens >= self.target):
                state.stop()
        if self._meter:
            if self._meter.done != self._done():
                self._meter.update(self._done())
            if not self.running() and not self.wanted_bytes():
                self._meter.finish()
                self._meter = None
                self._warn_of_members()

    def pending_parts(self) -> list[PendingParts]:
        return pending_parts(self._input, self.stage.key, self._queue)

    def can_grow(self) -> bool:
        """Whether a higher target would have it read further."""
        return not self.stage.exhausted and not self.error and time.monotonic() <= self._deadline

    def is_out_of_time(self) -> bool:
        """Whether only the clock keeps it from being read further."""
        unfinished = self.tokens < self.target and not self.stage.exhausted and not self.error
        return unfinished and time.monotonic() > self._deadline

    def close(self) -> None:
        """Stop the tasks and the downloads."""
        self._queue.close()

    def _note(self, start: int, new: Staged) -> None:
        """Note what a task has done since the cursor `start`."""
        for index, digest in new.digests.items():
            if not is_hashed(self._lake, file := self.files[index]):
                self._lake.digests.remember(file.location, file.stamp, digest)
        for part in new.parts:
            self._lake.trust(part)
        self._passed_over |= dict.fromkeys(new.passed_over)
        if new.size_read > 0 and new.seconds > 0:
            self._tokens_seen += sum(part.tokens for part in new.parts)
            self._bytes_seen += new.size_read
            self.bytes_per_second = new.size_read / new.seconds
        for index in range(start // FILE_STRIDE, files_begun(new.end)):
            before = self._positions.get(index, 0)
            position = self.files[index].size if index < new.end // FILE_STRIDE else new.position
            self._positions[index] = max(before, position)
            self._stored_bytes_done += self._positions[index] - before

    def _append_finished(self) -> None:
        """Move into the stage whatever now follows its cursor."""
        while (tasks := self._queue.tasks) and not self.error:
            state, stage, lake = tasks[0], self.stage, self._lake
            if state.end > stage.cursor:
                try:
                    read = [file_read(lake, file) for file in self.files[stage.files.count : files_begun(state.end)]]
                except SourceError as error:
                    self.error = error
                    return
                self.tokens += state.tokens
                self.stage = structs.replace(
                    stage,
                    files=stage.files.extended(lake, read),
                    parts=stage.parts.extended(lake, state.take_parts()),
                    cursor=state.end,
                    checked=stage.checked if self._awaits_checksum(state.end) else state.end,
                )
            self.error = state.error
            if state.future or state.is_paused:
                return
            tasks.popleft().discard()
            if state.end > state.goal:  # it has salvaged a file, and later tasks may have rows from past the damage
                self._restart(self.pending_parts())

    def _restart(self, saved: Iterable[PendingParts]) -> None:
        """Give up every task, and split the files again from the stage's cursor."""
        self._queue.close()
        self._queue = TaskQueue(self._input, self.files, self.stage.cursor, saved, self._bytes_to_download)

    def _done(self) -> float:
        """Progress: in tokens toward a budget, or else in bytes of the files."""
        if self.source.tokens:
            return self.tokens + sum(state.tokens for state in self._queue.tasks)
        return self._meter.total or 0 if self._meter and self.stage.exhausted else self._stored_bytes_done

    def _warn_of_members(self) -> None:
        names, self._passed_over = sorted(self._passed_over), {}
        if names:
            self._progress.warn(
                f"{self.source.label}: passed over {counted(len(names), 'file')} in archives by name or extension: "
                + first_few(names)
            )

    # Checksums of compressed files

    def unchecked_bytes(self) -> int:
        """If the stage ends inside a compressed file before the checksum that covers its rows, that file's text."""
        stage = self.stage
        is_unchecked = stage.checked != stage.cursor and self._awaits_checksum(stage.cursor)
        return text_size(self.files[stage.cursor // FILE_STRIDE]) if is_unchecked else 0

    def start_check(self, executor: Executor) -> Future[None]:
        """Have a worker unpack that file as far as the checksum."""
        index = self.stage.cursor // FILE_STRIDE
        if isinstance(file := self.files[index], RemoteFile):
            self._progress.note(
                f"{self.source.label}: reading {file.name} past the budget, as far as the checksum of its rows; "
                'damaged_files = "salvage" would take them unchecked'
            )
            file = file.for_worker()
        return executor.submit(check_members, file, self._input.options, self._positions.get(index) or file.size)

    def finish_check(self, check: Future[None] | None) -> bool:
        """False if the checksum fails. Its rows are then gone from the stage, and staging must go on to the error."""
        if check:
            try:
                with self._progress.step(f"check {self.files[self.stage.cursor // FILE_STRIDE].name}"):
                    check.result()
            except FailedChecksum as error:
                self._discard_damaged(error)
                self._append_finished()
                return False
            except SourceError as error:
                self.error = error
                return True
        self.stage = structs.replace(self.stage, checked=self.stage.cursor)
        return True

    def _awaits_checksum(self, cursor: int) -> bool:
        """Whether the cursor lies inside a compressed file. Salvage does without downloading the rest of one."""
        index, row = divmod(cursor, FILE_STRIDE)
        if not row or self.files[index].damage or (self.files[index].is_remote and self.source.damaged_files != "stop"):
            return False
        if self.files[index].format == "parquet":
            return False
        with suppress(SourceError):
            return is_compressed(self.files[index])
        return True

    def _discard_damaged(self, error: FailedChecksum) -> None:
        """Forget the rows of the damaged file, to read it again only as far as its checksums pass."""
        index = next(at for at, file in enumerate(self.files) if file.location == error.location)
        self.files[index] = replace(self.files[index], damage=error.damage)
        first, last = index * FILE_STRIDE, (index + 1) * FILE_STRIDE
        others = [each for each in self.pending_parts() if each.end <= first or each.start >= last]
        if self.stage.cursor > first:
            # Under salvage, a remote file's rows count as checked without having been.
            checked = 0 if self.files[index].is_remote else self.stage.checked
            self.stage = rolled_back(self._lake, self.stage, max(first, checked))
            self.tokens = sum(part.tokens for part in self.stage.parts.read(self._lake))
            self.target = max(self.target, self.source.tokens or 0)
        self.error = None
        self._restart(others)
