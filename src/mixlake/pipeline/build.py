"""A whole `build`, `stage` or `plan`. The steps give tables, and only this file enters them in the catalog and commits.

recipe + inputs ─▶ wanted keys ─▶ make the tables that the lake lacks ─▶ one commit moves the name
"""

import dataclasses
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Generic, TypeVar

import pyarrow as pa
from msgspec.structs import replace

from mixlake.catalog import changes
from mixlake.catalog.changes import Work
from mixlake.catalog.holds import export_holds
from mixlake.catalog.model import Catalog, SnapshotRecord, TokenizerPin, Tombstones, Verdicts
from mixlake.catalog.recipes import recorded_recipe
from mixlake.catalog.schemas import TOMBSTONES
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.transaction import Transaction, transaction
from mixlake.erasure import erasing, tombstones
from mixlake.erasure.prints import Finder
from mixlake.erasure.survival import redacted
from mixlake.erasure.tombstones import LostTombstones
from mixlake.errors import ContaminationError, DiskFull, MixlakeError, machine_errors
from mixlake.inputs.find.naming import first_few
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted, show_size
from mixlake.pipeline import steps
from mixlake.pipeline.collecting import garbage_of
from mixlake.pipeline.doubts import refuse_doubtful, refuse_kept_erased, refuse_listed_validation
from mixlake.pipeline.job import Job, Request
from mixlake.pipeline.supply import AsStaged, FromSources, Supply
from mixlake.pipeline.wanted import Wanted, combined, wanted_by
from mixlake.stage.input import SourceInput
from mixlake.stage.task import Redact, unredacted
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.verdicts.judge import benchmark_scans
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources

T = TypeVar("T")
Mirror = Callable[[Transaction], AbstractContextManager[None]]


@dataclass(frozen=True)
class Goal(Generic[T]):
    """Where a job ends."""

    result: Callable[[Job, Tables], T]  # called with the new snapshot; the name moves only if this succeeds
    needs_plan: bool = True
    check_tokenizer: Callable[[TokenizerPin], object] = lambda pin: None
    check_work: Callable[[Job, Catalog, Wanted], object] = lambda *_: None  # may refuse before any row is read


def run(
    lake: LakeFiles,
    request: Request,
    task: Callable[[Transaction, Job], T],
    resources: Resources,
    scheduler: str | None,
    progress: Progress,
    mirror: Mirror | None = None,
) -> T:
    """Hold the lake, and carry the request out. That is tried once more if it meets a damaged file."""
    if not (mirror or lake.folder.is_dir()):
        request.recipe_and_name(Catalog.new(), lake.folder)  # fails, before a folder is made for nothing
    with (
        transaction(lake) as change,
        mirror(change) if mirror else nullcontext(),
        Workers(resources, scheduler) as workers,
        workers.sharing(lake.folder),
    ):

        def attempt() -> T:
            change.prune_attributes()
            return task(change, Job.of(request, change.catalog, lake, change.scratch, workers, progress))

        try:
            return attempt()
        except DamagedTable as error:  # found only on reading; the checks now see it too, and make the file again
            progress.warn(error.args[0])
            lake.digests.forget(error.path)
            return attempt()


def build(change: Transaction, job: Job, goal: Goal[T]) -> T:
    """Stage, judge and plan, reach the goal, and move the mix's name."""
    with job.progress.step("check the recipe's inputs"), machine_errors(job.lake.folder):
        wanted = wanted_by(job, change.catalog, goal.check_tokenizer)
    draft, rounds = wanted.draft, list[Verdicts]()
    try:
        with machine_errors(job.lake.folder):
            _begin(change, job, wanted)
            # What --restore reads again is not committed yet. It may well leave the export as it is.
            goal.check_work(job, change.committed or change.catalog, wanted)
            wanted = _take(change, job, steps.trained(job, wanted))
            draft = wanted.draft
            for draft, is_settled in _judged_drafts(change, job, wanted):
                rounds += draft.verdicts if is_settled else ()
            job.workers.end_lanes()
            refuse_kept_erased(job.tables(change.catalog, draft), job.workers.resources)
            refuse_doubtful(job.tables(change.catalog, draft), job.workers.resources)
            # `stage` goes on without masks that do not fit, since the plan will refuse them.
            with nullcontext() if goal.needs_plan else suppress(ContaminationError):
                draft = steps.with_masks(job, change.catalog, draft)
            if goal.needs_plan:
                draft = _take(change, job, steps.planned(job, change.catalog, draft))
                refuse_listed_validation(job.tables(change.catalog, draft), job.workers.resources)
            if job.request.dry_run:
                return goal.result(job, job.tables(change.catalog, draft))

            draft = changes.as_snapshot(change.catalog, job.name, draft)
            change.catalog = changes.with_snapshot(change.catalog, job.name, draft)
            change.commit(milestone=True)
            result = goal.result(job, job.tables(change.catalog, draft))
            change.catalog = changes.with_name_moved(job.lake, change.catalog, job.name, draft, rounds)
            change.is_provisional = False
            change.commit(milestone=True)
    except BaseException as error:
        _keep_work(change, job, draft, error)
        raise
    _warn_of_exports(change.catalog, job)
    return result


def _begin(change: Transaction, job: Job, wanted: Wanted) -> None:
    """Enter the run in the catalog, and erase what its lists name before anything else can fail."""
    lake, draft = job.lake, wanted.draft
    if job.request.dry_run:
        return
    change.catalog = changes.begun(change.catalog, job.name, draft)
    own = list(tombstones.of_lists(lake, job.recipe.excludes, draft.exclusions))
    try:
        erase(change, tombstones.with_more(lake, change.catalog.tombstones, own), job.workers, job.progress, draft)
    except LostTombstones:
        if not job.request.restore:
            raise
        record = tombstones.stored(
            lake, change.catalog.tombstones, pa.concat_tables(_present_entries(job, change.catalog, own))
        )
        erase(change, replace(record, is_applied=False), job.workers, job.progress, draft)
    if job.request.restore and change.catalog.tombstones:
        change.commit()
        # Until the run has succeeded, the tombstones are in force, so the lake on disk must not have the rows.
        change.is_provisional = True
        table = tombstones.read_tombstones(lake, change.catalog.tombstones)
        kept = tombstones.named_by(table, _present_entries(job, change.catalog, own))
        change.catalog = erasing.restored(lake, change.catalog, kept, job.scratch, job.workers)
    staged_again = [input for input in wanted.inputs if _note_changes(job, change.catalog, wanted, input)]
    if staged_again:
        useful = [
            stage
            for stage, _ in change.catalog.stages_for(job.name)
            if any(each.may_take_from(stage) for each in wanted.inputs)
        ]
        work = Work(stages=tuple(dict.fromkeys((*change.catalog.mixes[job.name].stages, *useful))))
        change.catalog = changes.with_room_made(
            lake, changes.with_work(lake, change.catalog, job.name, work), job.name, draft
        )
        change.commit()
        change.sweep(sparing=draft.small_files())


def _judged_drafts(change: Transaction, job: Job, wanted: Wanted) -> Iterator[tuple[SnapshotRecord, bool]]:
    """Stage and judge by turns, until every budget is met and the rows that were read hold no new listed one.

    Yields each draft, and whether its budgets were met. The last one is the job's.
    """
    draft, errors = wanted.draft, wanted.errors
    assert draft.tokenizer
    redact = _redaction(job, change.catalog)
    inputs = [dataclasses.replace(input, redact=redact) for input in wanted.inputs]
    supply: Supply = (
        AsStaged(job, wanted.recipe, draft.tokenizer)
        if job.request.replans
        else FromSources(
            job, change.catalog, inputs, [*wanted.declared.columns, *benchmark_scans(wanted.recipe, draft)]
        )
    )
    try:
        for count in job.overrides.source_counts(len(supply.sources)):
            read: dict[str, int] = {}  # for each source, the last ordinal that its budget has been seen to reach
            while True:
                _take(change, job, supply.advance(change.catalog, count))
                stages = supply.stages(count)
                catch = _take(change, job, steps.caught(job, change.catalog, draft, stages, read))
                if not job.request.dry_run and erase(change, catch.tombstones, job.workers, job.progress, wanted.draft):
                    yield wanted.draft, False
                    supply.reload(change.catalog, _redaction(job, change.catalog))
                    read = {}  # so the verdicts are those of any lake that starts with these tombstones
                    continue
                stages = stages[: supply.worth_judging(count)]
                draft = _take(
                    change, job, steps.judged(job, change.catalog, wanted, stages, catch.lists, supply.topped_up)
                )
                yield draft, False
                if supply.is_short(draft.verdicts, count):
                    continue
                draft = replace(draft, stages={stage.source: stage for stage in supply.stages(count)})
                yield draft, True
                read = {each.source: max(each.last_ordinal, read.get(each.source, 0)) for each in draft.verdicts}
                has_budgets = any(each.budget for each in draft.verdicts)
                if not has_budgets or catch.has_same_rows(
                    _take(change, job, steps.caught(job, change.catalog, draft, stages, read))
                ):
                    break
            if job.overrides.has_enough(each.kept_tokens for each in draft.verdicts):
                needed = takewhile(lambda each: each != supply.sources[count - 1], wanted.recipe.sources)  # noqa: B023
                errors = {each.name: errors[each.name] for each in needed if each.name in errors}
                break
    finally:
        supply.close()
    if errors := errors | supply.errors(draft.verdicts):
        raise combined(wanted.recipe.sources, errors)


def _take(change: Transaction, job: Job, step: Generator[Work, None, T]) -> T:
    """Take a step, and commit its tables as they come."""
    with closing(step):
        while True:
            try:
                work = next(step)
            except StopIteration as end:
                return end.value
            change.catalog = changes.with_work(job.lake, change.catalog, job.name, work)
            if work.is_milestone or change.is_checkpoint_due():
                change.commit(work.is_milestone)


def erase(
    change: Transaction,
    record: Tombstones | None,
    workers: Workers,
    progress: Progress,
    draft: SnapshotRecord | None = None,
) -> bool:
    """Give the lake these tombstones, and erase what they cover. False if there was nothing new to look for."""
    change.update(tombstones=record)
    if record is None or record.is_applied:
        return False
    change.commit()
    done = erasing.erased(change.lake, change.catalog, change.scratch, workers, progress)
    if present := [each.path for each in done.damaged if change.lake.local(each).exists()]:
        progress.warn(f"deleted {first_few(present)}, which may hold erased text and could not be searched for damage")
        change.lake.remove(present)
    change.catalog = done.catalog
    change.commit(milestone=True)
    held = set(change.sweep(sparing=draft.small_files() if draft else ()))
    if done.rows:
        progress.note(
            f"erased {counted(done.rows, 'row')} in {counted(len(done.replaced), 'stage file')}, over all snapshots"
        )
    if paths := [each.path for each in done.replaced if each.path in held]:
        progress.warn(
            f"an open reader still holds {first_few(paths)}, with the erased text; run `mixlake gc` when it has ended"
        )
    return True


def _keep_work(change: Transaction, job: Job, draft: SnapshotRecord, error: BaseException) -> None:
    """After a failure or an interrupt, commit the finished tables, and say in the error where they are."""
    if is_kept := not (job.request.dry_run or change.is_provisional) and job.name in change.catalog.mixes:
        change.catalog = changes.with_failed(change.catalog, job.name, draft)
        with suppress(OSError):  # the first error is the one to report
            change.commit(milestone=True)
    elif change.is_provisional:
        change.roll_back()
    if isinstance(error, DiskFull) and change.committed:
        with suppress(OSError, MixlakeError):
            size = show_size(garbage_of(job.lake, change.committed).bytes)
            error.args += (f"`mixlake gc` would free {size}, the work of unfinished runs included",)
    elif (
        isinstance(error, MixlakeError)
        and is_kept
        and not draft.plan
        and any(each.part_count for each in draft.verdicts)
    ):
        error.args += (f'what this run judged can be queried: mixlake sql --mix {job.name}~failed "FROM funnel"',)


def _redaction(job: Job, catalog: Catalog) -> Redact:
    if job.request.replans or not len(table := tombstones.read_tombstones(job.lake, catalog.tombstones)):
        return unredacted
    return partial(redacted, Finder.of(table, job.scratch, has_domains=True))


def _present_entries(job: Job, catalog: Catalog, own: list[pa.Table]) -> list[pa.Table]:
    """The entries of this job's erasing lists, which are `own`, and of those that the other mixes have now."""
    found = [TOMBSTONES.empty_table(), *own]
    for name in (name for name in catalog.mixes if name != job.name):
        for snapshot in catalog.snapshots_of(name)[:1] + [each for each in [catalog.mixes[name].failed] if each]:
            try:
                found += tombstones.of_lists(job.lake, recorded_recipe(snapshot.recipe).excludes, snapshot.exclusions)
            except DamagedTable as error:
                error.args = (
                    f'{error.args[0]}, so --restore cannot tell what the mix "{name}" lists',
                    f"run `mixlake build --mix {name}`, which makes it again, and then this command",
                )
                raise
    return found


def _note_changes(job: Job, catalog: Catalog, wanted: Wanted, input: SourceInput) -> bool:
    """Say why a source that the mix has staged is read again. True if nothing of that stage can be taken."""
    own = (stage for stage, is_own in catalog.stages_for(job.name) if is_own and not stage.start)
    old, source = next((each for each in own if each.source == input.source.name and each.cursor), None), input.source
    if old and not input.may_take_from(old):
        job.progress.note(
            f"{source.label}: its settings or the tokenizer have changed, so it is staged again"
            if old.key
            else f"{source.label} was staged by an earlier release, so it is staged anew; see CHANGELOG.md"
        )
        return True
    if change := wanted.changes.changed_sources.get(source.name):
        job.progress.note(f"{change}; what the lake has of them is not read again")
    return False


def _warn_of_exports(catalog: Catalog, job: Job) -> None:
    for hold in export_holds(job.lake, catalog) if catalog.tombstones else ():
        if hold.snapshot and (lost := catalog.snapshots[hold.snapshot].lost):
            job.progress.warn(f"the export {hold} holds {lost}, until it is deleted or overwritten")
