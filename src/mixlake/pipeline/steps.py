"""The steps of a build apart from staging. Each yields the tables that it has finished, and returns its result."""

import dataclasses
import sys
from bisect import bisect_left
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from mixlake.attributes.compute import AttributeRunner, FailedRow, PartsBySource
from mixlake.attributes.declared import declarations
from mixlake.attributes.learning import training
from mixlake.attributes.protocol import Attribute
from mixlake.attributes.sql import ExcludeCondition
from mixlake.catalog.changes import Work
from mixlake.catalog.keys import snapshot_id
from mixlake.catalog.model import Catalog, Column, Part, SnapshotRecord, Stage, Tombstones
from mixlake.catalog.schemas import LISTED
from mixlake.erasure import tombstones
from mixlake.erasure.matching import Listed, twins_of
from mixlake.pipeline.job import Job
from mixlake.pipeline.wanted import Wanted
from mixlake.plan.planner import make_plan, plan_attributes, plan_key
from mixlake.recipe.model import with_sources
from mixlake.verdicts.judge import VerdictInputs, judge, reusable_verdicts
from mixlake.verdicts.masks import copy_masks

T = TypeVar("T")
Step = Generator[Work, None, T]
_GROWTH = 3  # a stage may be far longer than a budget needs, so only this many times the budget is tried at first


@dataclass(frozen=True)
class Catch:
    """What a recipe's lists and the lake's tombstones find among the rows that have been read."""

    lists: list[Attribute]  # for the verdicts: those that find the listed rows and their twins
    tombstones: Tombstones | None  # the lake's, with the fingerprints of the rows that they have caught

    def has_same_rows(self, other: "Catch") -> bool:
        ours, theirs = ([each.key for each in catch.lists] for catch in (self, other))
        return ours == theirs and self.tombstones == other.tombstones


def _computed(
    job: Job, runner: AttributeRunner, attributes: Sequence[Attribute], parts: PartsBySource, draft: SnapshotRecord
) -> Step[list[FailedRow]]:
    """Work out what these stage files lack. Raises as soon as a row fails that a budget is sure to reach."""
    assert draft.tokenizer
    budgets, has_worked = {source.name: source.tokens for source in job.recipe.sources}, False
    for failures in runner.compute(attributes, parts, draft.tokenizer):
        has_worked = True
        yield Work(attributes={each.key: files for each in attributes if (files := runner.files[each.key]).count})
        for failure in failures:
            tokens = sum(part.tokens for part in parts[failure.source] if part.end <= failure.part.end)
            if (budget := budgets[failure.source]) is None or tokens <= budget:
                raise failure.error()
    if has_worked:
        yield Work(is_milestone=True)
    return list(runner.failures(attributes, parts))


def trained(job: Job, wanted: Wanted) -> Step[Wanted]:
    """What the job wants, with a model for each classifier."""
    if not wanted.lessons:
        return wanted
    models = dict(wanted.draft.classifiers)
    for lesson in wanted.lessons:
        models[lesson.entry.name] = model = training.trained(lesson, job.lake, job.workers, job.progress)
        yield Work(classifiers={lesson.entry.name: model}, is_milestone=True)
    models = {each.name: models[each.name] for each in wanted.recipe.attributes if each.name in models}
    declared = declarations(wanted.recipe, job.lake, models, wanted.survey.listing)
    return dataclasses.replace(wanted, draft=replace(wanted.draft, classifiers=models), declared=declared, lessons=[])


def caught(
    job: Job, catalog: Catalog, draft: SnapshotRecord, stages: Sequence[Stage], read: Mapping[str, int]
) -> Step[Catch]:
    """`read` has, for each source with a budget, the last ordinal that it is known to read."""
    lake, record = job.lake, catalog.tombstones
    runner = AttributeRunner(lake, catalog, job.scratch, job.workers, job.progress)
    lists = [(each, draft.exclusions[each.name]) for each in job.recipe.excludes if not each.where]
    named = [Listed.of(lake, exclude, copy) for exclude, copy in lists]
    catchers = [tombstones.catcher(lake, record)] if record and not job.request.dry_run else []
    if not (named or catchers):
        return Catch([], record)
    parts = {stage.source: stage.parts.read(lake) for stage in stages}
    yield from _computed(job, runner, [*named, *catchers], parts, draft)
    last = {source.name: read.get(source.name, 0) for source in job.recipe.sources if source.tokens}
    table = tombstones.read_tombstones(lake, record)
    for each in catchers:
        record = tombstones.with_more(
            lake, record, [tombstones.of_caught(table, runner.table(each, parts, LISTED, last))]
        )
    twins = [
        twins_of(
            exclude,
            runner.table(listed, parts if exclude.takes_twins else {}, LISTED, last),
            tombstones.buried_by(lake, table, exclude, copy),
        )
        for (exclude, copy), listed in zip(lists, named, strict=True)
    ]
    return Catch([*named, *filter(None, twins)], record)


def judged(
    job: Job,
    catalog: Catalog,
    wanted: Wanted,
    stages: Sequence[Stage],
    lists: Sequence[Attribute],
    topped_up: Collection[str],
) -> Step[SnapshotRecord]:
    """The draft with attributes and verdicts.

    The sources `topped_up` have fallen short of their budgets before, so their whole stage is judged at once.
    """
    by_source, columns = {stage.source: stage for stage in stages}, wanted.declared.columns
    draft = replace(wanted.draft, stages=by_source)
    recipe = with_sources(wanted.recipe, [source for source in wanted.recipe.sources if source.name in by_source])
    whole = VerdictInputs(job.lake, recipe, draft, wanted.declared, lists)
    runner = AttributeRunner(job.lake, catalog, job.scratch, job.workers, job.progress)
    attributes = [*columns, *whole.attributes]
    verdicts = reusable_verdicts(whole, catalog.all_verdicts())
    reach = dict.fromkeys(by_source, _GROWTH) | dict.fromkeys(topped_up, sys.maxsize)
    while len(verdicts) < len(stages):
        counts = {
            source.name: _files_holding(whole.parts[source.name], reach[source.name] * source.tokens)
            for source in recipe.sources
            if source.tokens
        }
        tried = dataclasses.replace(whole, part_counts=counts | {each.source: each.part_count for each in verdicts})
        check = partial(_refuse_reached, (yield from _computed(job, runner, attributes, tried.parts, draft)))
        with closing(
            judge(tried, runner.files, verdicts, job.scratch, job.workers, job.progress, check)
        ) as each_source:
            for own in each_source:
                if not own.meets_budget and tried.parts[own.source] != whole.parts[own.source]:
                    reach[own.source] *= _GROWTH
                    break
                verdicts.append(own)
                yield Work(verdicts=own)
    read = {each.source: whole.parts[each.source][: each.part_count] for each in verdicts}
    failures = yield from _computed(job, runner, attributes, read, draft)
    for each in verdicts:
        _refuse_reached(failures, each.source, each.last_ordinal)
    return replace(
        draft,
        attributes=tuple(dict.fromkeys(each.key for each in attributes)),
        columns=tuple(Column(name=each.name, key=each.key, sources=each.sources) for each in columns),
        conditions={each.title: each.key for each in wanted.declared.conditions if isinstance(each, ExcludeCondition)},
        verdicts=tuple(verdicts),
    )


def _files_holding(parts: Sequence[Part], tokens: int) -> int:
    """How many of the leading stage files it takes to have this many tokens."""
    return 1 + bisect_left(list(accumulate(part.tokens for part in parts)), tokens)


def _refuse_reached(failures: Sequence[FailedRow], source: str, last_ordinal: int) -> None:
    if reached := [each for each in failures if each.source == source and each.ordinal <= last_ordinal]:
        raise min(reached, key=lambda each: each.ordinal).error()


def with_masks(job: Job, catalog: Catalog, draft: SnapshotRecord) -> SnapshotRecord:
    if not (folder := draft.recipe.exclude_dir):
        return draft
    own = catalog.snapshots_of(job.name)
    old = next((each.masks for each in own if each.masks and each.recipe.exclude_dir == folder), None)
    return replace(draft, masks=copy_masks(job.lake, Path(folder), old, list(draft.stages), job.progress))


def planned(job: Job, catalog: Catalog, draft: SnapshotRecord) -> Step[SnapshotRecord]:
    attributes = plan_attributes()
    draft = replace(draft, attributes=(*draft.attributes, *(each.key for each in attributes)))
    runner = AttributeRunner(job.lake, catalog, job.scratch, job.workers, job.progress)
    yield from _computed(job, runner, attributes, job.tables(catalog, draft).parts, draft)
    tables = job.tables(replace(catalog, attributes=runner.files), draft)
    key, (own, others) = plan_key(tables), job.snapshots(catalog)
    known = (each.plan for each in (*own, *others) if each.plan and each.plan.key == key)
    if (plan := next((each for each in known if all(map(job.lake.is_intact, each.files()))), None)) is None:
        job.workers.rest()
        plan, subjects = make_plan(tables, job.workers, job.scratch, job.progress)
        yield Work(mask_subjects={} if job.request.dry_run else subjects)
    return replace(draft, plan=plan, id=snapshot_id(draft))
