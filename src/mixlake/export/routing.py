"""Size an export's tasks to the memory, and run them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from mixlake.catalog.model import Part
from mixlake.catalog.snapshots import Tables
from mixlake.export.documents import ExportInput
from mixlake.export.layout import DOCUMENT_OVERHEAD, Bucket, Shard, jobs_of
from mixlake.export.options import FORMATS
from mixlake.export.stretches import hand_over, stretches_of
from mixlake.export.tasks import Buckets, Destination, GatherTask, WriteTask, gather, write
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.storage.digests import digest_of
from mixlake.storage.output import OutputFolder
from mixlake.workers.database import Connection, run
from mixlake.workers.executors import Workers

_COPIES = 4  # a task holds its bucket twice while it joins the batches, and the allocator keeps some more
_SMALLEST_BUCKET = 4 << 20
_FEWEST_BUCKETS = 64  # small buckets reuse freed memory, while each large one pays for fresh pages


@dataclass(frozen=True)
class Tasks:
    destination: Destination
    gather_tasks: list[GatherTask]
    rounds: list[list[WriteTask]]  # each has its own documents gathered, so that the disk holds only those


def tasks_for(
    db: Connection,
    tables: Tables,
    destination: Destination,
    shards: list[Shard],
    missing: set[int],
    spool_room: int | None,
    workers: Workers,
) -> Tasks:
    """The tasks that write the shards whose starts are `missing`. Each one's route is saved in the work folder.

    With `spool_room`, they are arranged so that the disk need not hold the whole export.
    """
    work, origin = destination.bounds.parent, destination.origin
    if not any(work.glob("*.arrow")):  # spools that a killed run left are laid out for all the shards
        shards = [shard for shard in shards if shard.start in missing]
    text_bytes = _column_bytes_per_token(tables, origin)
    token_bytes = origin.encoding.stored.itemsize + origin.encoding.has_masks + text_bytes
    room = workers.resources.working_memory // token_bytes
    total = sum(shard.tokens + DOCUMENT_OVERHEAD * (shard.end - shard.start) for shard in shards)
    even_share = max(_SMALLEST_BUCKET, total // max(_FEWEST_BUCKETS, 8 * workers.count))
    capacity = min(room // (_COPIES * workers.resources.processes), even_share)
    jobs = jobs_of(db, shards, capacity)
    bounds = np.array([(bucket.start, bucket.end) for _, buckets in jobs for bucket in buckets])
    staged = sum(_weight(origin, part) for part in tables.all_parts)
    # Buckets may use half of the room, since the tasks that fill them need the rest. Text is always spooled: its
    # writers hold more than that, and do not wait for the disk.
    in_memory = workers.are_local and not text_bytes and 2 * max(staged, total) <= room
    np.save(destination.bounds, bounds)
    run(db, "export/route")
    gather_tasks = []
    for group in _groups(tables, origin, _SMALLEST_BUCKET if in_memory else capacity):
        routes = {}
        for source, start, part in group:
            route = run(db, "export/route_of_part", source=source, start=start, end=part.end).fetchnumpy()
            inside = np.searchsorted(bounds.ravel(), route["place"], "right") % 2 == 1
            if inside.any():
                origin.lake.require_intact(part)
                routes[part] = np.stack([column[inside] for column in route.values()]).astype(np.int64)
        if routes:
            name = digest_of(origin.work.name, [part.path for part in routes], bounds.tolist())[:32]
            np.savez(work / f"{name}.npz", **{str(index): route for index, route in enumerate(routes.values())})  # type: ignore[arg-type]
            spool = None if in_memory else work / f"{name}.arrow"
            gather_tasks.append(GatherTask(list(routes), work / f"{name}.npz", spool))
    for stale in set(work.glob("*.arrow")) - {each.spool for each in gather_tasks}:
        stale.unlink()
    write_tasks = list(_write_tasks(destination, jobs, missing, apart=spool_room is not None))
    rounds = [write_tasks] if in_memory or spool_room is None else _rounds(write_tasks, spool_room // token_bytes)
    return Tasks(destination, gather_tasks, rounds)


def _rounds(tasks: list[WriteTask], capacity: int) -> list[list[WriteTask]]:
    """The tasks in order, in groups whose buckets together weigh no more than `capacity`."""
    rounds: list[list[WriteTask]] = []
    weight = 0
    for task in tasks:
        own = sum(bucket.weight for _, bucket in task.buckets)
        if not rounds or weight + own > capacity:
            rounds.append([])
            weight = 0
        rounds[-1].append(task)
        weight += own
    return rounds


def _write_tasks(
    destination: Destination, jobs: list[tuple[list[Shard], list[Bucket]]], missing: set[int], apart: bool
) -> Iterator[WriteTask]:
    origin, numbers = destination.origin, count()
    for shards, buckets in jobs:
        numbered = [(next(numbers), bucket) for bucket in buckets]
        if not any(shard.start in missing for shard in shards):
            continue
        if len(buckets) > 1 and FORMATS[destination.format_name].in_stretches:
            stretches = stretches_of(shards[0], buckets, origin.encoding, origin.work, apart)
            yield from (WriteTask(shards, [own], stretch) for own, stretch in zip(numbered, stretches, strict=True))
        else:
            yield WriteTask(shards, numbered)


def _column_bytes_per_token(tables: Tables, origin: ExportInput) -> int:
    """The most in any source. `max_tokens` cuts the tokens but not the text, so this can be in the hundreds."""

    def size(part: Part) -> int:
        copy = origin.planned_rows(part)
        return part.text_bytes * ("text" in origin.columns) + (copy.stat().st_size if copy.exists() else 0)

    if not origin.columns:
        return 0
    sizes = [(sum(map(size, own)), sum(part.tokens for part in own)) for own in tables.parts.values()]
    return max((1 + size // tokens for size, tokens in sizes if tokens), default=1)


def _weight(origin: ExportInput, part: Part) -> int:
    """Another tokenizer may give as much as a token for each byte."""
    return (part.text_bytes if origin.tokenizer else part.tokens) + DOCUMENT_OVERHEAD * part.rows


def _groups(tables: Tables, origin: ExportInput, capacity: int) -> Iterator[list[tuple[str, int, Part]]]:
    """The stage files, each with its source and the cursor before it, in groups that fit in memory together."""
    group: list[tuple[str, int, Part]] = []
    weight = 0
    for source, start, part in tables.stage_files():
        own = _weight(origin, part)
        if group and weight + own > capacity:
            yield group
            group, weight = [], 0
        group.append((source, start, part))
        weight += own
    yield group


def run_tasks(tasks: Tasks, output: OutputFolder, workers: Workers, progress: Progress) -> None:
    """Write the shards, and record each in the folder's marker."""
    destination, has_rounds = tasks.destination, len(tasks.rounds) > 1
    spools = [each.spool for each in tasks.gather_tasks if each.spool]
    listing = destination.bounds.with_name("spools.txt")
    if spools:
        listing.write_text("\n".join(each.name for each in spools))
    if has_rounds:
        progress.note(f"the disk has little room, so the stage is read {counted(len(tasks.rounds), 'time')}")
    unwritten = Counter(each.shards[0].start for write_tasks in tasks.rounds for each in write_tasks)
    with workers.sharing(destination.out):
        for write_tasks in tasks.rounds:
            buckets = range(write_tasks[0].buckets[0][0], write_tasks[-1].buckets[-1][0] + 1) if has_rounds else None
            gathered = _gathered(tasks, buckets, workers, progress)
            with progress.step("write shards", sum(each.tokens for each in write_tasks), "tokens") as meter:
                task = partial(write, destination, listing if spools else gathered)
                for writing, written in workers.each(task, write_tasks, on_disk=not spools):
                    unwritten[(shard := writing.shards[0]).start] -= 1
                    if writing.stretch:
                        hand_over(shard, writing.stretch, not unwritten[shard.start], output)
                    output.add(written)
                    meter.advance(writing.tokens)
            for spool in spools if has_rounds else ():
                spool.unlink()


def _gathered(tasks: Tasks, buckets: range | None, workers: Workers, progress: Progress) -> list[Buckets]:
    waiting = [
        replace(each, buckets=buckets) for each in tasks.gather_tasks if not (each.spool and each.spool.exists())
    ]
    gathered = []
    with progress.step("gather documents", sum(len(each.parts) for each in waiting), "stage files") as meter:
        for gathering, spool in workers.each(partial(gather, tasks.destination), waiting):
            gathered.append(spool)
            meter.advance(len(gathering.parts))
    return gathered
