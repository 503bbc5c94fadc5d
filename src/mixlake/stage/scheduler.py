"""Keep the workers busy with the sources' tasks."""

import time
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait

from mixlake.inputs.files import InputFile
from mixlake.inputs.splitting import text_size
from mixlake.recipe.model import Source
from mixlake.stage.stager import Stager
from mixlake.workers.executors import WORTH_PROCESSES, Workers

# A task's size, in bytes of text. A file that cannot be divided makes a longer one.
_LARGEST_TASK = 64 << 20  # a second or two of work, and a stage file of about 60 MB
_FIRST_TASK = 16 << 20  # used until a task has been timed; the slowest tokenizers do this in `_TASK_SECONDS`
_TAIL_TASK = 3 << 20  # tasks shrink toward this near the end, so that the workers finish together
_BYTES_PER_TOKEN = 4  # about what English text takes
_TASK_SECONDS = 8.0  # once a source has been timed, its tasks are sized to take at most this long
_TASKS_AHEAD = 8  # for each worker, how many tasks may be waiting for an earlier one of their source
_POLL_SECONDS = 1.0  # how often running tasks' reports are read


def warm_up(workers: Workers, unread: Sequence[tuple[Source, Sequence[InputFile]]]) -> None:
    """Start the workers that these sources will need, so that they load while the tokenizer is fetched."""
    sizes = (min(sum(map(text_size, files)), _BYTES_PER_TOKEN * (source.tokens or 2**60)) for source, files in unread)
    workers.executor(sum(sizes))


def stage_to_targets(stagers: Sequence[Stager], workers: Workers) -> Generator[bool, None, None]:
    """Stage until each source has its target, has run out, or has met an error. Earlier sources go first.

    It yields whenever the stages may be committed: True when a remote source has just ended.
    """
    wanted = {stager: size for stager in stagers if (size := stager.wanted_bytes())}  # those with work left
    # A user's function may end its process, so it never runs in this one.
    runs_code = any(stager.source.clean.functions for stager in wanted)
    executor = workers.executor(int(sum(wanted.values())) + WORTH_PROCESSES * runs_code)
    largest = min(_LARGEST_TASK, workers.resources.memory // 32)  # an export holds whole stage files
    started: dict[Stager, None] = {}
    in_time: float = _FIRST_TASK  # what a worker does in `_TASK_SECONDS`, going by the source that was last timed
    next_poll = time.monotonic() + _POLL_SECONDS
    while wanted:
        count = workers.count
        running = [state for stager in started for state in stager.running()]
        # Each worker has a short task waiting behind the one that it runs, but nothing waits behind a long one.
        has_room = sum(1 + state.is_long for state in running) < 2 * count
        ready = (stager for stager, size in wanted.items() if size and stager.has_room(_TASKS_AHEAD * count))
        if has_room and (stager := next(ready, None)):
            started[stager] = None
            in_time = stager.bytes_per_second * _TASK_SECONDS if stager.bytes_per_second else in_time
            fair_share = sum(wanted.values()) / count
            size = min(largest, in_time, max(_TAIL_TASK, fair_share / 2))
            if stager.wanted_bytes():  # its time may have run out meanwhile
                # A stage file has room for a quarter more, so that a task that is a little too large still makes one.
                stager.submit(executor, size, fair_share, count, part_bytes=largest * 5 // 4)
        else:
            wait([state.future for state in running if state.future], _POLL_SECONDS, FIRST_COMPLETED)
        if is_poll_due := time.monotonic() >= next_poll:
            next_poll = time.monotonic() + _POLL_SECONDS
        has_remote_ended = False
        for stager in list(started):
            stager.collect(with_reports=is_poll_due)
            wanted[stager] = stager.wanted_bytes()
            if not wanted[stager] and not stager.running():
                del wanted[stager], started[stager]
                has_remote_ended |= stager.is_remote
        yield has_remote_ended


def check_last_frames(stagers: Sequence[Stager], workers: Workers) -> bool:
    """Unpack each compressed file inside which a stage ends up to its checksum. False if one of those fails."""
    sizes = {stager: stager.unchecked_bytes() for stager in stagers}
    executor = workers.executor(sum(sizes.values()) // 10)  # unpacking takes about a tenth of the time of staging
    checks = {stager: stager.start_check(executor) if size else None for stager, size in sizes.items()}
    return all([stager.finish_check(check) for stager, check in checks.items()])  # noqa: C419
