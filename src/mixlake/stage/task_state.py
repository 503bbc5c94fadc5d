"""The coordinator's record of a task, from its submission until the stage has taken all of its files."""

from concurrent.futures import Executor, Future
from dataclasses import replace

from mixlake.catalog.model import Part
from mixlake.errors import MixlakeError
from mixlake.inputs.files import FailedChecksum
from mixlake.stage.copying import copy_task
from mixlake.stage.mailbox import Mailbox
from mixlake.stage.reader import Ranges, end_of
from mixlake.stage.shelf import Run
from mixlake.stage.task import FIRST_TOKENS_PER_BYTE, Settings, Staged, Task, stage_task


class TaskState:
    """It is running, or paused because it stopped early, or has failed, or is done. A paused one can be run again."""

    def __init__(self, start: int, ranges: Ranges, is_long: bool) -> None:
        self.ranges = ranges
        self.known_rows: Run | None = None  # set if it takes its rows from the shelf, and reads none
        self.is_long = is_long  # whether it takes several stage files
        self.start = self.end = start  # `parts` hold the rows after the first of these cursors, up to the second
        self.goal = end_of(*ranges[-1]) if ranges else start
        self.parts: list[Part] = []  # finished, and not yet in the stage
        self.tokens = 0  # the tokens past the gates in `parts`
        self.size_left: float = sum(each.size for _, each in ranges)
        self.error: MixlakeError | None = None  # what stops the source at `end`
        self.future: Future[Staged] | None = None  # None unless it is running
        self._mailbox: Mailbox[Staged] | None = None  # None once it has been told to stop
        self._reported = Staged(start)

    @classmethod
    def known(cls, run: Run) -> "TaskState":
        """For rows that the lake has: a task that is done, or else one that copies them."""
        state = cls(run.start, (), is_long=False)
        state.goal, state.known_rows = run.end, run
        if run.is_in_place:
            state.end, state.parts = run.end, [run.part] if run.part else []
            state.tokens = sum(part.tokens for part in state.parts)
        elif run.part:
            state.size_left = run.part.tokens / FIRST_TOKENS_PER_BYTE
        return state

    @property
    def is_paused(self) -> bool:
        return not self.future and not self.error and self.end < self.goal

    def run(self, task: Task, executor: Executor) -> None:
        self._mailbox, self._reported = task.mailbox, Staged(task.start)
        self.future = executor.submit(stage_task, task)

    def copy(self, settings: Settings, executor: Executor) -> None:
        assert self.known_rows
        self.future = executor.submit(copy_task, settings, self.known_rows)

    def warnings(self) -> list[str]:
        return self._mailbox.warnings() if self._mailbox else []

    def poll(self) -> Staged | None:
        """Take the task's result, or else its latest report. Returns what is new in that."""
        assert self.future
        if self.future.done():
            staged, self.future = self.future.result(), None
            # A task that was told to stop may report its cancelled downloads as an error.
            is_wanted = self._mailbox or isinstance(staged.error, FailedChecksum)
            staged = staged if is_wanted else replace(staged, error=None)
            self.stop()
        elif (report := self._mailbox and self._mailbox.latest()) and report.end > self.end:
            staged, self.is_long = report, True
        else:
            return None
        old = self._reported
        # Dask may run a task twice at once, if it takes a live worker for dead. The run that was seen first counts.
        if staged.parts[: len(old.parts)] != old.parts:
            return None
        new = staged.parts[len(old.parts) :]
        self._reported, self.end, self.error, self.size_left = staged, staged.end, staged.error, staged.size_left
        self.parts += new
        self.tokens += sum(part.tokens for part in new)
        return replace(
            staged,
            parts=new,
            values=staged.values[len(old.values) :],
            size_read=staged.size_read - old.size_read,
            seconds=staged.seconds - old.seconds,
        )

    def hand_over(self) -> None:
        """Forget the stage files that the stage has taken."""
        self.parts, self.tokens, self.start = [], 0, self.end

    def stop(self) -> None:
        """Tell the worker to end the task after its present batch."""
        if self._mailbox:
            self._mailbox.close()
            self._mailbox = None

    def discard(self) -> None:
        self.stop()
        for _, row_range in self.ranges:
            if row_range.spool:
                row_range.spool.unlink(missing_ok=True)
