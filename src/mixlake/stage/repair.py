"""Make damaged stage files again from their source."""

from contextlib import closing
from dataclasses import replace
from math import inf

from mixlake.catalog.model import FILE_STRIDE, Part, Stage, files_begun
from mixlake.progress import Progress
from mixlake.sources.row_ranges import RowRange
from mixlake.stage.input import SourceInput
from mixlake.stage.mailbox import Mailbox
from mixlake.stage.reader import end_of
from mixlake.stage.task import Staged, Task, stage_task

_RANGE_BYTES = 8 << 20


def remake_damaged(input: SourceInput, stage: Stage, progress: Progress) -> tuple[dict[str, Part], int]:
    """New files for the stage's damaged ones, by their ids, and the cursor up to which the stage is then whole."""
    parts = stage.parts.read(input.lake)
    broken = [index for index, part in enumerate(parts) if not input.lake.is_intact(part)]
    remade: dict[str, Part] = {}
    for done, index in enumerate(broken):
        progress.warn(f"{input.source.label}: {parts[index].path} is damaged or missing, so its rows are staged again")
        start = parts[index - 1].end if index else 0
        # This process makes them one by one, so where most are damaged the workers are sooner done with all.
        # A user's function must not run in this process at all.
        worth_it = 2 * (len(broken) - done) <= len(parts) - index and not input.source.clean.functions
        if (part := restage_part(input, start, parts[index]) if worth_it else None) is None:
            return remade, start
        remade[parts[index].id] = input.lake.trust(part)
    return remade, stage.cursor


def restage_part(input: SourceInput, start: int, part: Part) -> Part | None:
    """A new stage file with the rows of `part`, which follow the cursor `start`. None if they cannot be had."""
    ranges: list[tuple[int, RowRange]] = []
    with closing(input.splitter(input.files)) as splitter:
        splitter.size, splitter.largest_whole = _RANGE_BYTES, inf
        for index in range(start // FILE_STRIDE, files_begun(part.end)):
            for row_range in splitter.ranges(index, max(0, start - index * FILE_STRIDE)):
                is_beyond = end_of(index, row_range) > part.end
                ranges.append((index, replace(row_range, last=part.end % FILE_STRIDE) if is_beyond else row_range))
                if end_of(index, row_range) >= part.end:
                    break
    with closing(Mailbox[Staged].open(input.scratch)) as mailbox:
        staged = stage_task(Task(input.settings, start, ranges, mailbox))
    made = [(each.end, each.rows, each.tokens) for each in staged.parts]
    # After an error, staging meets it again and reports it.
    return staged.parts[0] if made == [(part.end, part.rows, part.tokens)] and not staged.error else None
