"""`build --dry-run`: what a build would read, tokenise, score and reuse."""

import math
from collections.abc import Iterator, Sequence
from typing import TypedDict

from mixlake.catalog.model import FILE_STRIDE, AttributeFiles, Catalog, files_begun
from mixlake.inputs.splitting import text_size
from mixlake.pipeline.job import Job
from mixlake.pipeline.wanted import Wanted, combined
from mixlake.stage.input import SourceInput
from mixlake.stage.shelf import Run, Shelf
from mixlake.stage.task import FIRST_TOKENS_PER_BYTE


class SourceForecast(TypedDict):
    """What staging one source would take. Under a budget, the sizes to read are estimates."""

    source: str
    files: int
    reused_rows: int  # in stage files that stay as they are
    copied_rows: int  # at most, from stage files that need new labels
    files_to_read: int  # and to tokenise
    bytes_to_read: int


class AttributeForecast(TypedDict):
    """An attribute is also worked out for every row that is read."""

    attribute: str
    reused_rows: int
    rows_to_score: int  # at most, of those that are staged; a function or a model is spared the texts that it has seen


class Forecast(TypedDict):
    """The result of `build --dry-run`."""

    name: str
    stale: list[str]  # what has changed since the mix was built
    sources: list[SourceForecast]
    attributes: list[AttributeForecast]


def forecast(job: Job, catalog: Catalog, wanted: Wanted) -> Forecast:
    if wanted.errors:
        raise combined(wanted.recipe.sources, wanted.errors)
    sources, attributes = work_ahead(job, catalog, wanted)
    return Forecast(name=job.name, stale=wanted.changes.reasons, sources=sources, attributes=attributes)


def work_ahead(job: Job, catalog: Catalog, wanted: Wanted) -> tuple[list[SourceForecast], list[AttributeForecast]]:
    known = [stage for stage, _ in catalog.stages_for(job.name)]
    runs = {input.source.name: list(_within_budget(input, Shelf(input, known).runs())) for input in wanted.inputs}
    attributes = []
    for attribute in wanted.declared.columns:
        done = catalog.attributes.get(attribute.key, AttributeFiles()).by_part(job.lake)
        parts = [
            run.part for name, own in runs.items() for run in own if run.part and attribute.applies_to(name, run.part)
        ]
        reused = sum(part.rows for part in parts if part.id in done and done[part.id].stops_at is None)
        attributes.append(
            AttributeForecast(
                attribute=attribute.name, reused_rows=reused, rows_to_score=sum(part.rows for part in parts) - reused
            )
        )
    return [_of_source(input, runs[input.source.name]) for input in wanted.inputs], attributes


def _within_budget(input: SourceInput, runs: Iterator[Run]) -> Iterator[Run]:
    tokens = 0
    while tokens < (input.source.tokens or math.inf) and (run := next(runs, None)):
        tokens += run.part.tokens if run.part else 0
        yield run


def _of_source(input: SourceInput, runs: Sequence[Run]) -> SourceForecast:
    lacking = [FILE_STRIDE] * len(input.files)  # of each file's ordinals
    for run in runs:
        for index in range(run.start // FILE_STRIDE, files_begun(run.end)):
            lacking[index] -= min(run.end, (index + 1) * FILE_STRIDE) - max(run.start, index * FILE_STRIDE)
    parts = {run.part: run.is_in_place for run in runs if run.part}
    wanted = ((input.source.tokens or math.inf) - sum(part.tokens for part in parts)) / FIRST_TOKENS_PER_BYTE
    sizes = []
    for file in (file for file, count in zip(input.files, lacking, strict=True) if count):
        if wanted > 0:
            sizes.append(file.size * min(1, wanted / text_size(file)))
            wanted -= text_size(file)
    return SourceForecast(
        source=input.source.name,
        files=len(input.files),
        reused_rows=sum(part.rows for part, is_in_place in parts.items() if is_in_place),
        copied_rows=sum(part.rows for part, is_in_place in parts.items() if not is_in_place),
        files_to_read=len(sizes),
        bytes_to_read=round(sum(sizes)),
    )
