"""Make damaged stage files again from their source."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from mixlake.catalog.model import FILE_STRIDE, Part, Stage
from mixlake.errors import SourceError
from mixlake.progress import Progress
from mixlake.sources.files import ReadOptions
from mixlake.sources.rows import Rows
from mixlake.sources.spans import Cutting, Span, cut
from mixlake.stage.columns import wanted_columns
from mixlake.stage.feed import Input
from mixlake.stage.task import Task, stage_task
from mixlake.stage.tools import Tools

_RESTAGED_SPAN = 8 << 20


def remake_damaged(input: Input, stage: Stage, progress: Progress) -> tuple[dict[str, Part], int]:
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


def restage_part(input: Input, start: int, part: Part) -> Part | None:
    """A new stage file with the rows of `part`, which follow the cursor `start`. None if they cannot be had."""
    cutting = Cutting(input.options, wanted_columns(input.source), input.scratch, lambda: _RESTAGED_SPAN)
    spans: list[tuple[int, Span]] = []
    try:
        for index in range(start // FILE_STRIDE, -(-part.end // FILE_STRIDE)):
            last = part.end - index * FILE_STRIDE
            for span in cut(input.files[index], max(0, start - index * FILE_STRIDE), cutting):
                spans.append((index, span.fetched()))
                if last < FILE_STRIDE and (span.last is None or span.last >= last):
                    whole = spans[-1][1]
                    spans[-1] = index, _Head(file=span.file, after=span.after, last=last, spool=whole.spool, of=whole)
                    break
        staged = stage_task(
            Task(
                input.lake,
                input.source,
                input.tokenizer,
                input.options,
                start,
                tuple(spans),
                inf,
                inf,
                input.redact,
                Tools.of(input.source),
            )
        )
    except SourceError:
        return None  # staging meets the fault again, and reports it in its turn
    finally:
        for spool in filter(None, (span.spool for _, span in spans)):
            spool.unlink(missing_ok=True)
    same = not staged.fault and [(each.end, each.rows, each.tokens) for each in staged.parts] == [
        (part.end, part.rows, part.tokens)
    ]
    return staged.parts[0] if same else None


@dataclass(frozen=True, kw_only=True)
class _Head(Span):
    """Another span's rows up to `last`."""

    of: Span

    def rows(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        assert self.last
        for rows in self.of.rows(options, wanted):
            if stop := bisect_right(rows.numbers, self.last):
                yield rows.between(0, stop)
            if rows.numbers[-1] >= self.last:
                return
