"""Where a job's stages come from: `build` and `stage` read their sources, and `plan` takes what the lake has."""

import dataclasses
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from typing import Protocol

from msgspec.structs import replace

from mixlake.attributes.protocol import Attribute
from mixlake.catalog.changes import Work
from mixlake.catalog.keys import address, stage_settings
from mixlake.catalog.model import Catalog, Stage, TokenizerPin, Verdicts
from mixlake.errors import MixlakeError, StaleError
from mixlake.extensions.functions import blaming_functions
from mixlake.pipeline.job import Job
from mixlake.pipeline.scoring import EarlyScores
from mixlake.recipe.model import Recipe, Source
from mixlake.stage.identity import may_serve
from mixlake.stage.input import SourceInput
from mixlake.stage.scheduler import check_last_frames, stage_to_targets
from mixlake.stage.stager import Stager
from mixlake.stage.task import Redact
from mixlake.storage.lake_files import DamagedTable
from mixlake.text.tokenizer import IS_FAST, SLOW_WARNING

STAGE_FIRST = "run `mixlake stage` first, or `mixlake build`"
# Reading a little too far is cheaper than another round of verdicts. The margin doubles with each top-up of a source.
_MARGIN = 0.05
_MOST_DOUBLINGS = 8
_MOST_GROWTH = 8  # a top-up makes a stage at most this many times as long, however little of it has been kept


class Supply(Protocol):
    """The stages of the first `count` sources."""

    sources: Sequence[Source]
    topped_up: Counter[str]  # how often each source has fallen short of its budget

    def advance(self, catalog: Catalog, count: int) -> Generator[Work, None, None]:
        """Make the stages as long as they are thought to be needed."""

    def stages(self, count: int) -> list[Stage]: ...

    def worth_judging(self, count: int) -> int:
        """How many of them to judge now."""

    def is_short(self, verdicts: Sequence[Verdicts], count: int) -> bool:
        """Whether it must `advance` again, given these verdicts."""

    def reload(self, catalog: Catalog, redact: Redact) -> None:
        """Take the stages from a catalog in which rows have been erased."""

    def errors(self, verdicts: Sequence[Verdicts]) -> dict[str, MixlakeError]:
        """What has kept each source from the rows that these verdicts needed."""

    def close(self) -> None: ...


class FromSources:
    """Stages each source until its budget is met, with what the lake has and what its files give."""

    def __init__(
        self, job: Job, catalog: Catalog, inputs: Sequence[SourceInput], attributes: Sequence[Attribute]
    ) -> None:
        self._attributes = attributes
        self.sources: Sequence[Source] = [input.source for input in inputs]
        self.topped_up: Counter[str] = Counter()
        self._job, known = job, [stage for stage, _ in catalog.stages_for(job.name)]
        self._stagers = [Stager(input, known, job.overrides.sec_per_source, job.progress) for input in inputs]
        self._earlier = self._still_useful(catalog)
        for stager in self._stagers:
            for part in dict.fromkeys(
                unit.part for unit in stager.shelf.damaged if unit.stage.source == stager.source.name
            ):
                job.progress.warn(
                    f"{stager.source.label}: {part and part.path} is damaged or missing, so its rows are staged again"
                )
        if not IS_FAST and any(stager.wanted_bytes() for stager in self._stagers):
            job.progress.warn(SLOW_WARNING)

    def _still_useful(self, catalog: Catalog) -> list[Stage]:
        """Of the stages that the mix has outside its snapshots, those that this run does not replace."""
        mix, lake = catalog.mixes[self._job.name], self._job.lake
        new = {stager.source.name: stager for stager in self._stagers}
        taken = {part.id for stager in self._stagers for each in stager.stages() for part in each.parts.read(lake)}
        useful, other_settings = [], {}
        for stage in sorted(mix.stages, key=lambda each: each.cursor):
            if stage.source not in new or stage.key == new[stage.source].stage.key:
                is_taken = stage.source in new and all(part.id in taken for part in stage.parts.newest)
                useful += [] if is_taken else [stage]
            elif mix.present is None and not stage.start:  # a slip in the recipe must not cost a first build's work
                other_settings[stage.source] = stage
        return [*useful[::-1], *other_settings.values()]

    def _work(self, scores: EarlyScores, is_milestone: bool = False) -> Work:
        """What the catalog must have so that a kill costs nothing that is finished."""
        stages = (stage for stager in self._stagers for stage in stager.stages())
        return Work(tuple(dict.fromkeys((*stages, *self._earlier))), scores.collected(), is_milestone=is_milestone)

    def advance(self, catalog: Catalog, count: int) -> Generator[Work, None, None]:
        scores = EarlyScores(self._job, catalog, self._attributes, self._stagers[:count])
        edited = (each for each in self.sources if each.clean.functions)
        with (
            blaming_functions({f"an edit of {each.label}": ", ".join(each.clean.functions) for each in edited}),
            closing(stage_to_targets(self._stagers[:count], self._job.workers)) as steps,
        ):
            try:
                for has_ended in steps:
                    yield self._work(scores, has_ended)
            except (Exception, KeyboardInterrupt):
                yield self._work(scores)
                raise
        mended = {id: part for stager in self._stagers for id, part in stager.shelf.mended(stager.stage).items()}
        yield dataclasses.replace(self._work(scores, is_milestone=True), mended=mended)

    def stages(self, count: int) -> list[Stage]:
        return [replace(stager.stage, cut_by_time=stager.is_out_of_time()) for stager in self._stagers[:count]]

    def worth_judging(self, count: int) -> int:
        # Verdicts depend on all earlier sources' rows, so it is a waste to judge past a source that will still grow.
        # Most budgets are met at the first top-up, and those are all tried together.
        stagers = enumerate(self._stagers[:count], 1)
        growing = [at for at, stager in stagers if stager.source.tokens and stager.target and stager.can_grow()]
        slow = [at for at in growing if self.topped_up[self.sources[at - 1].name] > 1]
        return slow[0] if slow else max(growing, default=count)

    def is_short(self, verdicts: Sequence[Verdicts], count: int) -> bool:
        stagers = self._stagers[:count]
        for stager, own in zip(stagers, verdicts, strict=False):
            if own.meets_budget:
                stager.target = 0
            elif own.budget:
                margin = 1 + _MARGIN * 2 ** min(self.topped_up[own.source], _MOST_DOUBLINGS)
                stager.target = stager.tokens * min(_MOST_GROWTH, margin * own.budget / max(own.kept_tokens, 1)) + 1
                self.topped_up[own.source] += 1
        if len(verdicts) < count or any(stager.wanted_bytes() for stager in stagers):
            return True
        return not check_last_frames(stagers, self._job.workers)

    def reload(self, catalog: Catalog, redact: Redact) -> None:
        known = [*catalog.mixes[self._job.name].stages, *(stage for stage, _ in catalog.stages_for(self._job.name))]
        for stager in self._stagers:
            stager.reassemble(known, redact)
        self._earlier = self._still_useful(catalog)

    def errors(self, verdicts: Sequence[Verdicts]) -> dict[str, MixlakeError]:
        return {
            stager.source.name: stager.error
            for stager, own in zip(self._stagers, verdicts, strict=False)
            if stager.error and not (own.meets_budget and stager.stage.checked == stager.stage.cursor)
        }

    def close(self) -> None:
        for stager in self._stagers:
            stager.close()


class AsStaged:
    """Takes each source's stage as the lake has it. Raises StaleError for a source that would have to be read."""

    def __init__(self, job: Job, recipe: Recipe, pin: TokenizerPin) -> None:
        self.sources: Sequence[Source] = recipe.sources
        self.topped_up: Counter[str] = Counter()
        self._job, self._pin, self._stages = job, pin, list[Stage]()

    def advance(self, catalog: Catalog, count: int) -> Generator[Work, None, None]:
        self._stages = stages_as_they_are(self._job, catalog, self.sources[:count], self._pin)
        yield from ()

    def stages(self, count: int) -> list[Stage]:
        return self._stages

    def worth_judging(self, count: int) -> int:
        return count

    def is_short(self, verdicts: Sequence[Verdicts], count: int) -> bool:
        judged = zip(self.sources, self._stages, verdicts, strict=False)
        _require(_why_short(source, stage, own.kept_tokens) for source, stage, own in judged)
        return False

    def reload(self, catalog: Catalog, redact: Redact) -> None:
        pass

    def errors(self, verdicts: Sequence[Verdicts]) -> dict[str, MixlakeError]:
        return {}

    def close(self) -> None:
        pass


def stages_as_they_are(job: Job, catalog: Catalog, sources: Sequence[Source], pin: TokenizerPin) -> list[Stage]:
    known = [each for each in catalog.stages_for(job.name) if not each[0].start]
    found = [_staged(job, [each for each in known if each[0].source == source.name], source, pin) for source in sources]
    _require(each for each in found if isinstance(each, str))
    return [each for each in found if isinstance(each, Stage)]


def _staged(job: Job, known: Sequence[tuple[Stage, bool]], source: Source, pin: TokenizerPin) -> Stage | str:
    """The source's stage, or else why it needs `stage`."""
    lake, wanted = job.lake, address(source, job.recipe.folder)
    settings = stage_settings(source, pin.sha256, source.recipe_origin.pins)
    alike = [(stage, is_own) for stage, is_own in known if stage.settings == settings and may_serve(stage, source)]
    if not (fitting := [stage for stage, is_own in alike if stage.address.matches(wanted, is_own)]):
        if alike:
            return f"{source.label} is not known to be staged from these files"
        return f"{source.label} " + ("was staged with other settings" if known else "is not staged")
    stage = fitting[0]
    with suppress(DamagedTable):
        for other in fitting:  # another run may have read further in the same files
            has_same_files = (other.commit, other.file_count) == (stage.commit, stage.file_count)
            is_longer = other.checked == other.cursor > stage.cursor
            if has_same_files and is_longer and other.parts.head(lake, stage.parts.count) == stage.parts:
                stage = other
    parts = stage.parts.read(lake)
    if damaged := next((part for part in parts if not lake.is_intact(part)), None):
        return f"{damaged.path} is damaged or missing"
    if any(part.is_outdated for part in parts):
        return f"{source.label}: rows that have been restored are still erased in its stage"
    if stage.checked != stage.cursor:
        return f"{source.label} ends in a compressed file whose checksum has not been checked"
    return _why_short(source, stage, sum(part.tokens for part in parts)) or stage


def _why_short(source: Source, stage: Stage, tokens: int) -> str | None:
    if stage.exhausted or stage.cut_by_time or (source.tokens and tokens >= source.tokens):
        return None
    return f"{source.label} is " + ("short of its budget" if source.tokens else "only partly staged")


def _require(reasons: Iterable[str | None]) -> None:
    if lines := list(filter(None, reasons)):
        raise StaleError(*lines, STAGE_FIRST)
