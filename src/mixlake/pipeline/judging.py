"""Give a run's draft its attributes and its verdicts."""

import dataclasses
import sys
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import partial
from itertools import accumulate

from msgspec.structs import replace

from mixlake.attributes.compute import FailedRow
from mixlake.attributes.sql import ExcludeCondition
from mixlake.catalog.model import Column, Stage, Verdicts
from mixlake.pipeline.run import Run
from mixlake.recipe.model import with_sources
from mixlake.verdicts.judge import VerdictInputs, judge, reusable_verdicts

_GROWTH = 3  # a stage may be far longer than a budget needs, so only this many times the budget is tried at first


def judge_stages(run: Run, stages: Sequence[Stage], topped_up: Collection[str] = ()) -> None:
    """The sources `topped_up` have fallen short before, so all of their stage is tried at once."""
    by_source = {stage.source: stage for stage in stages}
    recipe = with_sources(run.recipe, [source for source in run.recipe.sources if source.name in by_source])
    evidence = VerdictInputs(run.lake, recipe, replace(run.draft, stages=by_source), run.declared)
    judged = reusable_verdicts(evidence, run.known_verdicts)
    reach = dict.fromkeys(by_source, _GROWTH) | dict.fromkeys(topped_up, sys.maxsize)
    while len(judged) < len(stages):
        if short := _judge_more(run, evidence, judged, reach):
            reach[short] *= _GROWTH
    columns = run.declared.columns
    failures = run.compute(columns, {each.source: evidence.parts[each.source][: each.part_count] for each in judged})
    for each in judged:
        _refuse_reached(failures, each.source, each.last_ordinal)
    run.draft = replace(
        run.draft,
        stages=by_source,
        attributes=tuple(dict.fromkeys(each.key for each in (*columns, *evidence.attributes))),
        columns=tuple(Column(name=each.name, key=each.key, sources=each.sources) for each in columns),
        conditions={each.title: each.key for each in run.declared.conditions if isinstance(each, ExcludeCondition)},
        verdicts=tuple(judged),
        masks=None,
        plan=None,
    )


def _judge_more(run: Run, whole: VerdictInputs, judged: list[Verdicts], reach: dict[str, int]) -> str | None:
    """Add to `judged`, trying `reach` times each budget. Gives the source for which that was too little, if any."""
    counts = {
        source.name: 1
        + bisect_left(
            list(accumulate(part.tokens for part in whole.parts[source.name])), reach[source.name] * source.tokens
        )
        for source in whole.recipe.sources
        if source.tokens
    }
    evidence = dataclasses.replace(whole, part_counts=counts | {each.source: each.part_count for each in judged})
    failures = run.compute([*run.declared.columns, *evidence.attributes], evidence.parts)
    change, check = run.change, partial(_refuse_reached, failures)
    for verdicts in judge(
        evidence, change.catalog.attributes, judged, change.scratch, run.workers, run.progress, check
    ):
        if not verdicts.meets_budget and evidence.parts[verdicts.source] != whole.parts[verdicts.source]:
            return verdicts.source
        judged.append(verdicts)
        run.known_verdicts.append(verdicts)
        if run.name in change.catalog.mixes:
            change.update_mix(run.name, verdicts=tuple(judged))
            change.checkpoint()
    return None


def _refuse_reached(failures: Sequence[FailedRow], source: str, last_ordinal: int) -> None:
    if reached := [each for each in failures if each.source == source and each.ordinal <= last_ordinal]:
        raise min(reached, key=lambda each: each.ordinal).error()
