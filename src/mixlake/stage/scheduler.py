"""Keep the workers fed with the sources' tasks."""

from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, ThreadPoolExecutor, wait
from dataclasses import replace

from mixlake.errors import SourceError, detached
from mixlake.recipe.model import Source
from mixlake.sources.files import InputFile
from mixlake.sources.spans import Failure, Span, text_size
from mixlake.stage.feed import Feed
from mixlake.stage.task import Staged, Task, stage_task
from mixlake.workers.executors import WORTH_PROCESSES, Workers

_LARGEST_TASK = 64 << 20  # a second or two of work, and a stage file of about 60 MB
_LARGEST_WHOLE = 512 << 20  # of a file that one worker reads from end to end
_FIRST_TASK = 16 << 20  # until a task has been timed: what the slowest tokenizers manage in one task
_TAIL_TASK = 3 << 20  # tasks shrink toward this near the end, so that the workers finish together
_FETCHES = 8  # tasks of a remote source that download at once


def warm_up(workers: Workers, unread: Sequence[tuple[Source, Sequence[InputFile]]]) -> None:
    """Start the workers that these sources will need, so that they load while the tokenizer is fetched."""
    workers.executor(sum(min(sum(map(text_size, files)), 4 * (source.tokens or 2**60)) for source, files in unread))


def stage_until_fed(feeds: Sequence[Feed], workers: Workers) -> Generator[bool, None, None]:
    """Stage until each feed has its target, has run out, or has met a fault. Earlier feeds go first.

    It yields whenever the feeds' stages may be committed: True when a remote source has just ended.
    """
    # A user's function may end its process, so it never runs in this one.
    runs_code = any(feed.source.clean.functions and feed.wanted_bytes() for feed in feeds)
    executor = workers.executor(int(sum(feed.wanted_bytes() for feed in feeds)) + WORTH_PROCESSES * runs_code)
    largest = min(_LARGEST_TASK, workers.resources.memory // 32)  # an export holds whole stage files
    fetchers = ThreadPoolExecutor(_FETCHES + workers.count)
    try:
        while True:
            hungry = next((feed for feed in feeds if feed.wanted_bytes()), None)
            running = [future for feed in feeds for _, future in feed.running]
            unfinished = [future for future in running if not future.done()]
            width = workers.count + (_FETCHES if hungry and hungry.is_remote else workers.count)
            if hungry and len(unfinished) < width and len(running) < 4 * width:
                wanted = sum(feed.wanted_bytes() for feed in feeds)
                in_time = hungry.task_bytes or min(
                    (feed.task_bytes for feed in feeds if feed.task_bytes), default=_FIRST_TASK
                )
                size = min(largest, in_time, max(_TAIL_TASK, wanted / width))
                task = hungry.next_task(size, min(_LARGEST_WHOLE, in_time, wanted / workers.count), largest * 5 // 4)
                if hungry.is_remote:
                    hungry.running.append((task, fetchers.submit(_fetch_and_stage, task, executor)))
                else:
                    hungry.running.append((task, executor.submit(stage_task, task)))
            elif not running:
                return
            elif not any(feed.running and feed.running[0][1].done() for feed in feeds):
                wait(unfinished, timeout=1, return_when=FIRST_COMPLETED)
            collected = [feed for feed in feeds if feed.collect()]
            yield any(feed.is_remote and not feed.running and not feed.wanted_bytes() for feed in collected)
    finally:
        fetchers.shutdown(wait=False, cancel_futures=True)


def _fetch_and_stage(task: Task, executor: Executor) -> Staged:
    spans: list[tuple[int, Span]] = []
    for index, span in task.spans:
        try:
            spans.append((index, span.fetched()))
        except SourceError as error:  # the spans before it may be enough for the budget
            spans.append((index, Failure(file=span.file, after=span.after, error=detached(error))))
            break
    return executor.submit(stage_task, replace(task, spans=tuple(spans))).result()
