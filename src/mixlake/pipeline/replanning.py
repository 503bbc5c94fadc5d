"""`plan`'s first half: verdicts on what is staged. No source is opened."""

from contextlib import suppress

from msgspec.structs import replace

from mixlake.catalog.keys import address, stage_settings
from mixlake.catalog.model import Stage, TokenizerPin
from mixlake.errors import StaleError
from mixlake.pipeline.doubts import refuse_doubtful
from mixlake.pipeline.erasing import erase, restorable_parts
from mixlake.pipeline.judging import judge_stages
from mixlake.pipeline.run import Run
from mixlake.plan.after import check_lender
from mixlake.recipe.model import Source
from mixlake.stage.reuse import may_serve
from mixlake.stage.tokenizer import pinned_tokenizer
from mixlake.storage.lake_files import DamagedTable

_WAY_OUT = "run `mixlake stage` first, or `mixlake build`"


def judge_without_staging(run: Run) -> None:
    """Give the run's draft its tokenizer, lists, stages and verdicts. Raises StaleError if a source needs `stage`."""
    if (pin := pinned_tokenizer(run.recipe, run.own, run.others)) is None:
        raise StaleError("the tokenizer has changed" if run.own or run.others else "nothing is staged", _WAY_OUT)
    run.pin_code()
    run.draft = replace(run.draft, tokenizer=pin)
    for number, count in enumerate(run.overrides.source_counts(len(run.recipe.sources))):
        sources = run.recipe.sources[:count]
        found = [_staged(run, source, pin) for source in sources]
        _require([each for each in found if isinstance(each, str)])
        stages = [each for each in found if isinstance(each, Stage)]
        if not number:
            run.resolve_attributes()
            check_lender(run.tables, pin)
            run.copy_lists(offline=True)
            run.begin()
        _require(
            [
                f"{each.source}: rows that are no longer listed are still erased"
                for each in stages
                if restorable_parts(run, each)
            ]
        )
        judge_stages(run, stages)
        judged = zip(sources, stages, run.draft.verdicts, strict=True)
        _require(
            [why for source, stage, verdicts in judged if (why := _why_short(source, stage, verdicts.kept_tokens))]
        )
        if run.overrides.has_enough(each.kept_tokens for each in run.draft.verdicts):
            break
    erase(run)
    refuse_doubtful(run.tables, run.workers.resources)


def _staged(run: Run, source: Source, pin: TokenizerPin) -> Stage | str:
    """The source's stage, or else why it needs `stage`."""
    wanted, known = address(source, run.recipe.folder), run.known_stages(source)
    settings = stage_settings(source, pin.sha256, run.recipe.origin.pins)
    alike = [(stage, is_own) for stage, is_own in known if stage.settings == settings and may_serve(stage, source)]
    if not (fitting := [stage for stage, is_own in alike if stage.address.matches(wanted, is_own)]):
        if alike:
            return f"{source.label} is not known to be staged from these files"
        return f"{source.label} " + ("was staged with other settings" if known else "is not staged")
    stage = fitting[0]
    with suppress(DamagedTable):
        for other in fitting:  # another run may have read further in the same files
            is_usable = other.checked == other.cursor and (other.commit, other.file_count) == (
                stage.commit,
                stage.file_count,
            )
            if (
                other.cursor > stage.cursor
                and is_usable
                and other.parts.head(run.lake, stage.parts.count) == stage.parts
            ):
                stage = other
    parts = stage.parts.read(run.lake)
    if damaged := next((part for part in parts if not run.lake.is_intact(part)), None):
        return f"{damaged.path} is damaged or missing"
    if stage.checked != stage.cursor:
        return f"{source.label} ends in a compressed file whose checksum has not been checked"
    return _why_short(source, stage, sum(part.tokens for part in parts)) or stage


def _why_short(source: Source, stage: Stage, tokens: int) -> str | None:
    if stage.exhausted or stage.cut_by_time or (source.tokens and tokens >= source.tokens):
        return None
    return f"{source.label} is " + ("short of its budget" if source.tokens else "only partly staged")


def _require(reasons: list[str]) -> None:
    if reasons:
        raise StaleError(*reasons, _WAY_OUT)
