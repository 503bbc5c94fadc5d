"""`stage`: check everything, then stage and judge by turns until each budget is met."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from msgspec.structs import replace

from mixlake.catalog.keys import address
from mixlake.catalog.model import Stage, TokenizerPin
from mixlake.catalog.rewriting import stage_with_parts, still_to_do, with_parts_replaced
from mixlake.errors import MixlakeError, SourceError, UsageError
from mixlake.pipeline.doubts import refuse_doubtful
from mixlake.pipeline.erasing import erase, redaction, restorable_parts
from mixlake.pipeline.judging import judge_stages
from mixlake.pipeline.run import Run
from mixlake.plan.after import check_lender
from mixlake.recipe.model import Source
from mixlake.sources.functions import blaming_functions
from mixlake.sources.locate import Listing, read_options
from mixlake.stage.columns import check_columns
from mixlake.stage.input import SourceInput
from mixlake.stage.repair import remake_damaged, restage_part
from mixlake.stage.reuse import Reusable, list_source, longest_reusable, rolled_back
from mixlake.stage.scheduler import check_last_frames, stage_to_targets, warm_up
from mixlake.stage.stager import Stager
from mixlake.stage.task_queue import is_reusable
from mixlake.stage.tokenizer import pinned_tokenizer, resolve_tokenizer
from mixlake.text.tokenizer import IS_FAST, SLOW_WARNING

# Reading a little too far is cheaper than another round of verdicts. The margin doubles with each top-up of a source.
_MARGIN = 0.05
_MOST_GROWTH = 8

Errors = dict[str, MixlakeError]  # by source
Record = Callable[[], None]


def stage_recipe(run: Run, refresh: bool, check_tokenizer: Callable[[TokenizerPin], object] | None = None) -> None:
    """Give the run's draft its tokenizer, lists, stages and verdicts. Raises if a source that it needs has failed."""
    progress = run.progress
    errors: Errors = {}
    with progress.step("check the recipe's inputs"):
        run.pin_code()
        recipe = run.recipe
        listings = _list_sources(run, refresh, errors)
        run.resolve_attributes()
        old = None if refresh else pinned_tokenizer(recipe, run.own, run.others)
        pin = resolve_tokenizer(run.lake, recipe, old, run.workers, progress)
        run.draft = replace(run.draft, tokenizer=pin)
        check_lender(run.tables, pin)
        if check_tokenizer:
            check_tokenizer(pin)
        opened: list[tuple[SourceInput, Reusable]] = []
        for source in (source for source in recipe.sources if source.name in listings):
            files, options = listings[source.name].files, read_options(source, run.workers.resources.memory)
            with _collecting(source, errors):
                found = longest_reusable(run.lake, source, pin, files, (stage for stage, _ in run.known_stages(source)))
                if found.changed_file or not found.stage.cursor:
                    check_columns(source, files, options)
                opened.append((SourceInput(run.lake, run.change.scratch, source, files, options, pin), found))
        run.copy_lists(refresh)

    is_restaging = [_note_restaging(run, input, found) for input, found in opened]
    run.begin()
    opened = [(dataclasses.replace(input, redact=redaction(run, input)), found) for input, found in opened]
    stages = [_open_stage(run, input, found.stage, listings[input.source.name]) for input, found in opened]
    run.record_stages(stages)
    run.give_up_older_snapshots() if any(is_restaging) else run.change.commit()
    with _staging(run, [input for input, _ in opened], stages) as (stagers, record):
        if not IS_FAST and any(stager.wanted_bytes() for stager in stagers):
            progress.warn(SLOW_WARNING)
        functions = {
            f"an edit of {each.label}": ", ".join(each.clean.functions)
            for each in recipe.sources
            if each.clean.functions
        }
        for count in run.overrides.source_counts(len(stagers)):
            with blaming_functions(functions):
                _fill(run, stagers[:count], record)
            if run.overrides.has_enough(each.kept_tokens for each in run.draft.verdicts):
                later = recipe.sources[recipe.sources.index(stagers[count - 1].source) :]
                errors = {name: error for name, error in errors.items() if all(name != each.name for each in later)}
                break
    for stager, verdicts in zip(stagers, run.draft.verdicts, strict=False):
        if stager.error and not (verdicts.meets_budget and stager.stage.checked == stager.stage.cursor):
            errors[stager.source.name] = stager.error
    if errors:
        raise _combined(recipe.sources, errors)
    erase(run)
    refuse_doubtful(run.tables, run.workers.resources)


@contextmanager
def _collecting(source: Source, errors: Errors) -> Iterator[None]:
    """A source that cannot be read holds no other up. A mistake in the recipe stops everything."""
    try:
        yield
    except SourceError as error:
        errors[source.name] = error
    except UsageError as error:
        raise UsageError(*source.labelled(error.args)) from None


def _list_sources(run: Run, refresh: bool, errors: Errors) -> dict[str, Listing]:
    """Each source's files; those of a Hub dataset at the commit that the lake has read, unless `refresh`."""
    listings, unread = {}, []
    for source in run.recipe.sources:
        wanted, known = address(source, run.recipe.folder), run.known_stages(source)
        pinned = next((stage.commit for stage, is_own in known if stage.address.matches(wanted, is_own)), None)
        with _collecting(source, errors):
            listings[source.name] = list_source(source, run.recipe, None if refresh else pinned, run.progress)
            unread += [] if known else [(source, listings[source.name].files)]
    warm_up(run.workers, unread)
    return listings


def _note_restaging(run: Run, input: SourceInput, found: Reusable) -> bool:
    """Whether rows that this mix has staged must be staged again. A note says why."""
    source = input.source
    old = next((stage for stage, is_own in run.known_stages(source) if is_own), None)
    if found.changed_file:
        run.progress.note(f"{source.label}: its files have changed, from {found.changed_file} on")
    elif not (old and old.cursor and not found.stage.cursor):
        return False
    elif not old.key:
        run.progress.note(f"{source.label} was staged by an earlier release, so it is staged anew; see CHANGELOG.md")
    else:
        run.progress.note(f"{source.label}: its settings or the tokenizer have changed, so it is staged again")
    return True


def _open_stage(run: Run, input: SourceInput, stage: Stage, listing: Listing) -> Stage:
    """The stage with its damaged files made again, for every snapshot that has them, or else cut off."""
    lake, source = run.lake, input.source
    with run.progress.step(f"check the stage of {source.name}"):
        remade, whole_up_to = remake_damaged(input, stage, run.progress)
        for start, part in restorable_parts(run, stage):
            run.progress.note(f"{source.label}: rows that are no longer listed for erasure are staged again")
            if part.id not in remade and (restored := restage_part(input, start, part)):
                remade[part.id] = lake.trust(restored)
            elif part.id not in remade:
                whole_up_to = min(whole_up_to, start)
    if remade:
        run.change.catalog = with_parts_replaced(lake, run.change.catalog, remade, still_to_do)
    stage = replace(
        rolled_back(lake, stage_with_parts(lake, stage, remade), whole_up_to),
        address=address(source, run.recipe.folder),
        commit=listing.commit,
        file_count=len(listing.files),
        cut_by_time=False,
    )
    return replace(stage, salvaging=stage.salvaging or (source.damaged_files == "salvage" and not stage.exhausted))


@contextmanager
def _staging(run: Run, inputs: Sequence[SourceInput], stages: Sequence[Stage]) -> Iterator[tuple[list[Stager], Record]]:
    """A stager for each source, and a function that enters their work in the catalog for the next commit."""
    stagers: list[Stager] = []
    unused = dict.fromkeys(run.mix.pending_parts)  # what does not fit today's recipe stays, in case that is a slip

    def record() -> None:
        run.record_stages([stager.stage for stager in stagers])
        ahead = (each for stager in stagers for each in stager.pending_parts())
        run.change.update_mix(run.name, pending_parts=(*ahead, *unused))

    with ExitStack() as stack:
        for input, stage in zip(inputs, stages, strict=True):
            saved = [each for each in unused if is_reusable(input, stage.key, each)]
            unused = {each: None for each in unused if each not in saved}
            stager = Stager(input, stage, saved, run.overrides.sec_per_source, run.progress)
            stagers.append(stack.enter_context(closing(stager)))
        try:
            yield stagers, record
        except BaseException:
            record()
            raise


def _fill(run: Run, stagers: Sequence[Stager], record: Record) -> None:
    """Stage and judge by turns, until no source that could be read further is short of its budget."""
    # Verdicts depend on all earlier sources' rows, so it is a waste to judge past a source that will still grow.
    # Most budgets are met at the first top-up, and those are all tried together.
    top_ups: Counter[Stager] = Counter()
    growing = [stager for stager in stagers if stager.source.tokens]
    while True:
        with closing(stage_to_targets(stagers, run.workers)) as steps:
            for has_ended in steps:
                if has_ended or run.change.is_checkpoint_due():
                    record()
                    run.change.commit(milestone=has_ended)
        record()
        run.change.commit(milestone=True)
        growing = [stager for stager in growing if stager.can_grow()]
        slow = [stager for stager in growing if top_ups[stager] > 1]
        judged = stagers[: stagers.index(slow[0] if slow else growing[-1]) + 1] if growing else stagers
        judge_stages(run, [stager.stage for stager in judged], topped_up=[stager.source.name for stager in top_ups])
        for stager, verdicts in zip(judged, run.draft.verdicts, strict=True):
            if verdicts.meets_budget:
                stager.target = 0
            elif verdicts.budget:
                margin = 1 + _MARGIN * 2 ** min(top_ups[stager], 8)
                growth = min(_MOST_GROWTH, margin * verdicts.budget / max(verdicts.kept_tokens, 1))
                stager.target = stager.tokens * growth + 1
                top_ups[stager] += 1
        growing = [stager for stager in growing if stager.target]
        is_done = len(judged) == len(stagers) and not any(stager.wanted_bytes() for stager in stagers)
        if is_done and check_last_frames(stagers, run.workers):
            break
    stages = {stager.source.name: replace(stager.stage, cut_by_time=stager.is_out_of_time()) for stager in stagers}
    run.record_stages(list(stages.values()))
    run.draft = replace(run.draft, stages=stages)


def _combined(sources: Sequence[Source], errors: Errors) -> MixlakeError:
    """One error for every source that failed. The others were still staged."""
    lines = [line for source in sources if source.name in errors for line in source.labelled(errors[source.name].args)]
    return (UsageError if any(isinstance(error, UsageError) for error in errors.values()) else SourceError)(*lines)
