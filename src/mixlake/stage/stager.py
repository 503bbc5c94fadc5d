"""The coordinator's side of staging one source: submits its tasks, and appends their stage files in order."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from msgspec import structs

from mixlake.catalog.model import FILE_STRIDE, Computed, Stage, files_begun
from mixlake.errors import MixlakeError, SourceError
from mixlake.inputs.files import FailedChecksum, InputFile
from mixlake.inputs.find.naming import first_few
from mixlake.inputs.formats.streams import check_members, is_compressed, zstd_window
from mixlake.inputs.remote.files import RemoteFile
from mixlake.inputs.splitting import is_packed, text_size
from mixlake.messages.progress import Meter, Progress
from mixlake.messages.quantities import counted, show_size
from mixlake.stage.identity import file_read, is_hashed
from mixlake.stage.input import SourceInput
from mixlake.stage.mailbox import Mailbox
from mixlake.stage.reader import SMALLEST_READ, passed_over_in
from mixlake.stage.shelf import Shelf
from mixlake.stage.task import FIRST_TOKENS_PER_BYTE, Redact, Scoring, Staged, Task
from mixlake.stage.task_queue import TaskQueue
from mixlake.stage.task_state import TaskState

_READ_BEYOND = 1.05  # a long task reads a little more than is wanted, since going on means unpacking its start again
_USUAL_WINDOW = 128 << 20  # the largest that zstd unpacks unless it is told to


class Stager:
    """`stage` is the source's stage so far, and is replaced as tasks report. It takes what it can from `known`."""

    def __init__(self, input: SourceInput, known: Iterable[Stage], seconds: float | None, progress: Progress) -> None:
        self.source, self.files = input.source, input.files
        self.is_remote = any(file.is_remote for file in self.files)
        self.target: float = self.source.tokens or math.inf  # tokens past the gates to have in the stage
        self.error: MixlakeError | None = None  # what stops the source where its stage ends
        self.bytes_per_second: float | None = None  # the pace of one worker, once it is measured
        self.scoring: Callable[[], Scoring] | None = None  # for the tasks that are submitted from now on
        self.values: list[tuple[str, Computed]] = []  # the attribute values that tasks have given, by key
        self._input, self._lake, self._progress = input, input.lake, progress
        self._seconds, self._deadline = seconds, math.inf
        self._tokens_seen, self._bytes_seen = 0, 0.0  # what its tasks have staged, and from about how much text
        self._text_before = [0, *accumulate(map(text_size, self.files))]
        self._packed_files = sum(map(is_packed, self.files))
        self._positions: dict[int, int] = {}  # by a file's index, how far into it the stage has got
        self._stored_bytes_done = 0
        self._meter: Meter | None = None
        self._passed_over: dict[str, None] = {}  # the members of archives that are not data
        self._spooled_files: set[InputFile] = set()  # those that this process has read for the workers
        self._assemble(input.blank, known)

    def reassemble(self, known: Iterable[Stage], redact: Redact) -> None:
        """Give up every task, and put the stage together again from `known`, as after an erasure."""
        self._queue.close()
        self._input, self.error = replace(self._input, redact=redact), None
        self._assemble(self._input.blank, known)

    def _assemble(self, stage: Stage, known: Iterable[Stage]) -> None:
        """Go on from `stage` with what is on the shelf."""
        self.stage, self.shelf = stage, Shelf(self._input, known)
        self.tokens = sum(part.tokens for part in stage.parts.read(self._lake))  # past the gates, in the stage
        self._queue = TaskQueue(self._input, self.shelf, stage.cursor, self._bytes_to_download)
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
        own = sum(not (state.known_rows and state.known_rows.is_in_place) for state in self._queue.tasks)
        return own < most_tasks or self._next_work()[0] is not None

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
        if state.known_rows:
            state.copy(self._input.settings, executor)
            return
        files = {index: each.file for index, each in state.ranges if index * FILE_STRIDE >= state.end}
        task = Task(
            self._input.settings,
            state.end,
            state.ranges,
            Mailbox.open(self._input.scratch),
            self.scoring,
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
        # Nothing after an error, or after a paused task that will not go on, can reach the stage.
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

    def stages(self) -> list[Stage]:
        """The stage, and one for what each long task has done further on, which a kill would otherwise cost."""
        found, lake = [self.stage], self._lake
        for state in (state for state in self._queue.tasks if state.is_long and state.parts):
            files = self.files[state.start // FILE_STRIDE : files_begun(state.end)]
            if all(is_hashed(lake, file) for file in files):
                found.append(self._extended(structs.replace(self._input.blank, start=state.start), state, files))
        return found

    def _extended(self, stage: Stage, state: TaskState, files: Sequence[InputFile]) -> Stage:
        """`stage` with a task's stage files, and with the input `files` that those begin."""
        run, lake = state.known_rows, self._lake
        is_checked = (run and run.is_checked) or not self._awaits_checksum(state.end)
        return structs.replace(
            stage,
            files=stage.files.extended(lake, [file_read(lake, file) for file in files]),
            parts=stage.parts.extended(lake, state.parts),
            cursor=state.end,
            checked=state.end if is_checked else stage.checked,
            salvaging=stage.salvaging or (run.is_salvaged if run else self.source.damaged_files == "salvage"),
        )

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
        for stored in filter(None, (*new.parts, *(each.table for _, each in new.values))):
            self._lake.trust(stored)
        self.values += new.values
        self._passed_over |= dict.fromkeys(new.passed_over)
        if new.size_read > 0 and new.seconds > 0:
            self._tokens_seen += sum(part.tokens for part in new.parts)
            self._bytes_seen += new.size_read
            self.bytes_per_second = new.size_read / new.seconds
        self._note_positions(start, new.end, new.position)

    def _note_positions(self, start: int, end: int, position: int) -> None:
        """Count the input between two ordinals as done. The second lies `position` bytes into its file."""
        for index in range(start // FILE_STRIDE, files_begun(end)):
            before = self._positions.get(index, 0)
            self._positions[index] = max(before, self.files[index].size if index < end // FILE_STRIDE else position)
            self._stored_bytes_done += self._positions[index] - before

    def _append_finished(self) -> None:
        """Move into the stage whatever now follows it."""
        while (tasks := self._queue.tasks) and not self.error:
            state, stage = tasks[0], self.stage
            if state.end > stage.cursor:
                try:
                    self.stage = self._extended(stage, state, self.files[stage.files.count : files_begun(state.end)])
                except SourceError as error:
                    self.error = error
                    return
                self._note_positions(stage.cursor, state.end, 0)
                self.tokens += state.tokens
                state.hand_over()
            self.error = state.error
            if state.future or state.is_paused:
                return
            tasks.popleft().discard()
            if state.end > state.goal:  # it has salvaged a file, and later tasks may have rows from past the damage
                self._start_again(self.stage)

    def _start_again(self, stage: Stage) -> None:
        """Give up every task, and go on from `stage` with all that has been staged."""
        known = [*self.stages(), *self.shelf.stages]
        self._queue.close()
        self._assemble(stage, known)

    def _done(self) -> float:
        """Progress: in tokens toward a budget, or else in bytes of the files."""
        if self.source.tokens:
            return self.tokens + sum(state.tokens for state in self._queue.tasks)
        if self._meter and self.stage.exhausted:
            return self._meter.total or 0
        return self._stored_bytes_done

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
        """Do without the rows of the damaged file, and read it again only as far as its checksums pass."""
        self.files = [
            replace(file, damage=error.damage) if file.location == error.location else file for file in self.files
        ]
        self._input, self.error = replace(self._input, files=self.files), None
        self.target = max(self.target, self.source.tokens or 0)
        self._start_again(self._input.blank)
