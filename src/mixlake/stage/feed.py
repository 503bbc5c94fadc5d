"""One source being staged: cuts its next task, and takes the results in order."""

import math
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from msgspec import structs

from mixlake.catalog.model import FILE_STRIDE, Stage, TokenizerPin
from mixlake.errors import MixlakeError, SourceError
from mixlake.progress import Meter, Progress
from mixlake.quantities import counted
from mixlake.recipe.model import Source
from mixlake.sources.archives import contents_of
from mixlake.sources.cutter import Cutter
from mixlake.sources.files import FailedChecksum, InputFile, ReadOptions
from mixlake.sources.naming import some
from mixlake.sources.spans import Cutting, Failure, Span, text_size
from mixlake.sources.streams import check_members, is_compressed
from mixlake.stage.columns import staging_options, wanted_columns
from mixlake.stage.reuse import file_read, rolled_back
from mixlake.stage.task import Redact, Staged, Task
from mixlake.stage.tools import Tools
from mixlake.storage.lake_files import LakeFiles

_TASK_SECONDS = 20.0
_HEADROOM = 2.5  # a task that runs out of time costs the tasks after it, so each is sized to take far less
_SMALLEST_TASK = 1 << 18
_FIRST_TOKENS_PER_BYTE = 0.3  # on the high side, so that the first guess reads too little rather than too much


@dataclass(frozen=True)
class Input:
    """What it takes to stage a source."""

    lake: LakeFiles
    scratch: Path
    source: Source
    files: list[InputFile]
    options: ReadOptions
    tokenizer: TokenizerPin
    redact: Redact | None = None


class Feed:
    """`stage` is the source's stage so far, and is replaced as tasks finish."""

    def __init__(self, input: Input, stage: Stage, seconds: float | None, progress: Progress) -> None:
        input = replace(input, options=staging_options(input.source, input.options))
        self.source, self.files, self.stage = input.source, list(input.files), stage
        self.is_remote = any(file.is_remote for file in self.files)
        self.target: float = self.source.tokens or math.inf  # tokens past the gates to have in the stage
        self.tokens = sum(part.tokens for part in stage.parts.read(input.lake))  # and how many it has
        self.fault: MixlakeError | None = None  # what stops the source at its cursor
        self.running: deque[tuple[Task, Future[Staged]]] = deque()
        self.task_bytes: float | None = None  # the text that a task is safely done with in time, once measured
        self._input, self._lake, self._progress = input, input.lake, progress
        self._tools = Tools.of(input.source)
        self._seconds, self._deadline = seconds, math.inf
        self._seen = [0.0, 0.0]  # tokens, and the estimated bytes that gave them
        self._size, self._whole = 0, 0.0
        self._stored_before = [0, *accumulate(file.size for file in self.files)]
        self._text_before = [0, *accumulate(map(text_size, self.files))]
        self._staged_position: int | None = None  # how far into its file the cursor lies, where that is known
        self._meter: Meter | None = None
        self._passed_over: dict[str, list[str]] = {}  # the members of each archive that are no data
        self._cut_up_to: int
        self._start_cutting(stage.cursor)

    def wanted_bytes(self) -> float:
        """An estimate of the text that is still to be handed out; 0 if there is none."""
        index = self._cut_up_to // FILE_STRIDE
        if self.fault or index >= len(self.files) or time.monotonic() > self._deadline:
            return 0
        file = self.files[index]
        left = self._text_before[-1] - self._text_before[index] - text_size(file) * self._position / max(file.size, 1)
        rate = (self._seen[0] + 1) / self._seen[1] if self._seen[1] else _FIRST_TOKENS_PER_BYTE
        underway = sum(span.size for task, _ in self.running for _, span in task.spans)
        return max(0, min(max(left, 1), (self.target - self.tokens) / rate - underway))

    def next_task(self, size: float, whole: float, part_bytes: int) -> Task:
        """A task of about `size` bytes of text, or of up to `whole` if that saves cutting a file."""
        if self._seconds and self._deadline == math.inf:
            self._deadline = time.monotonic() + self._seconds
        if self._meter is None:
            done, total, unit = self._reach(self.stage.cursor // FILE_STRIDE, 0)
            self._meter = self._progress.meter(f"stage {self.source.name}", total, unit, done)
        if self.source.tokens:
            size, whole = (min(each, self.wanted_bytes()) for each in (size, whole))
        room = int(max(_SMALLEST_TASK, size))
        self._size, self._whole = room, whole
        spans = []
        for index, span in self._spans:
            spans.append((index, span))
            room -= span.size
            if room < self._size / 2 or isinstance(span, Failure):
                break
        seconds, input = min(_TASK_SECONDS, self._seconds or math.inf), self._input
        task = Task(
            self._lake,
            self.source,
            input.tokenizer,
            input.options,
            self._cut_up_to,
            tuple(spans),
            seconds,
            part_bytes,
            input.redact,
            self._tools,
        )
        self._cut_up_to, self._position = task.end, 0 if span.last is None else span.position
        return task

    def collect(self) -> bool:
        """Take the finished tasks at the head of the line into the stage. True if there were any."""
        collected = False
        while self.running and self.running[0][1].done():
            task, future = self.running.popleft()
            self._record(task, future.result())
            _discard_spools(task)
            collected = True
        if self._meter and not self.running and not self.wanted_bytes():
            self._meter.finish()
            self._meter = None
            self._warn_of_members()
        return collected

    def check_last_member(self) -> bool:
        """Where the stage ends inside a compressed file, unpack that as far as the checksum that covers its rows.

        False if the checksum fails. The rows are then gone from the stage, and staging meets the fault in its turn.
        """
        stage = self.stage
        if stage.checked != stage.cursor and self._awaits_checksum(stage.cursor):
            file = self.files[stage.cursor // FILE_STRIDE]
            try:
                with self._progress.step(f"check {file.name}"):
                    check_members(file, self._input.options, self._staged_position or file.size)
            except FailedChecksum as error:
                self._discard_unsound(error)
                return False
            except SourceError as error:
                self.fault = error
                return True
        self.stage = structs.replace(stage, checked=stage.cursor)
        return True

    def is_out_of_time(self) -> bool:
        """Whether only the clock keeps it from being read further."""
        unfinished = self.tokens < self.target and not self.stage.exhausted and not self.fault
        return unfinished and time.monotonic() > self._deadline

    def close(self) -> None:
        self._spans.close()
        self._cutter.close()

    def _awaits_checksum(self, cursor: int) -> bool:
        """Whether the cursor lies inside a local compressed file. A remote one would have to be downloaded whole."""
        index, row = divmod(cursor, FILE_STRIDE)
        if not row or self.files[index].is_remote or self.files[index].damage:
            return False
        with suppress(SourceError):
            return is_compressed(self.files[index])
        return True

    def _record(self, task: Task, staged: Staged) -> None:
        if isinstance(staged.fault, FailedChecksum):
            self._discard_unsound(staged.fault)
            return
        stage, lake = self.stage, self._lake
        touched = self.files[stage.files.count : -(-staged.end // FILE_STRIDE)]
        try:  # files are hashed only now, while the workers have tasks to go on with
            read = [file_read(lake, file) for file in touched]
        except SourceError as error:
            read, staged = [], Staged([], task.start, staged.fault or error)
        self.stage = structs.replace(
            stage,
            files=stage.files.extended(lake, read),
            parts=stage.parts.extended(lake, map(lake.trust, staged.parts)),
            cursor=staged.end,
            checked=stage.checked or 0 if self._awaits_checksum(staged.end) else staged.end,
        )
        tokens, size = sum(part.tokens for part in staged.parts), sum(span.size for _, span in task.spans)
        self.tokens += tokens
        self.fault = staged.fault
        index, span = task.spans[-1]
        self._staged_position = span.position if staged.end == task.end else None
        if staged.end == task.end:
            self._seen[0] += tokens
            self._seen[1] += size
            if size and staged.seconds:
                self.task_bytes = size * task.seconds / staged.seconds / _HEADROOM
            if self._meter:
                self._meter.update(self._reach(index, span.position)[0])
        if staged.end != task.end or staged.fault:  # the later tasks no longer join on
            if staged.end < task.end:
                self.task_bytes = size / 4
            self._restart()

    def _discard_unsound(self, error: FailedChecksum) -> None:
        """Go back to before the damaged file, to read it again only as far as it is sound."""
        index = next(at for at, file in enumerate(self.files) if file.location == error.location)
        self.files[index] = replace(self.files[index], damage=error.damage)
        # A remote file's rows count as checked without having been.
        checked = 0 if self.files[index].is_remote else self.stage.checked or 0
        self.stage = rolled_back(self._lake, self.stage, max(index * FILE_STRIDE, checked))
        self.tokens = sum(part.tokens for part in self.stage.parts.read(self._lake))
        self.target, self.fault = max(self.target, self.source.tokens or 0), None
        self._restart()

    def _restart(self) -> None:
        while self.running:
            later, future = self.running.pop()
            future.cancel()
            future.add_done_callback(lambda _, later=later: _discard_spools(later))  # type: ignore[misc]
        self.close()
        self._start_cutting(self.stage.cursor)

    def _reach(self, index: int, position: int) -> tuple[float, float, str]:
        """Progress: in tokens toward a budget, or else in bytes of the files."""
        if self.source.tokens:
            return self.tokens, self.target, "tokens"
        return self._stored_before[index] + position, self._stored_before[-1], "B"

    def _start_cutting(self, cursor: int) -> None:
        input = self._input
        cutting = Cutting(
            input.options, wanted_columns(self.source), input.scratch, lambda: self._size, lambda: self._whole
        )
        self._cutter = Cutter(self.files, cutting, self._bytes_to_fetch)
        self._spans = self._cut_from(cursor)
        self._cut_up_to = cursor
        self._position = 0  # in the file that is being cut

    def _bytes_to_fetch(self) -> float:
        """How far downloads may run ahead, in bytes of text."""
        return self.wanted_bytes() if self.source.tokens else math.inf

    def _cut_from(self, cursor: int) -> Generator[tuple[int, Span], None, None]:
        first, after = divmod(cursor, FILE_STRIDE)
        for index in range(first, len(self.files)):
            self._note_members(self.files[index])
            for span in self._cutter.spans(index, after if index == first else 0):
                yield index, span

    def _note_members(self, file: InputFile) -> None:
        if file.format == "archive" and file.name not in self._passed_over:
            options = self._input.options
            with suppress(SourceError):  # reading meets it again, in its turn
                contents = contents_of(file, options.member_format, options.encoding, options.memory)
                self._passed_over[file.name] = contents.passed_over

    def _warn_of_members(self) -> None:
        names = [f"{archive}/{name}" for archive, members in self._passed_over.items() for name in members]
        self._passed_over = {archive: [] for archive in self._passed_over}
        if names:
            self._progress.warn(
                f"{self.source.label}: passed over {counted(len(names), 'file')} in archives by name or extension: "
                + some(names)
            )


def _discard_spools(task: Task) -> None:
    for _, span in task.spans:
        if span.spool:
            span.spool.unlink(missing_ok=True)
