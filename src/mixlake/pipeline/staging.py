"""`stage`: check everything, then stage and judge by turns until each budget is met."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace as changed

from msgspec.structs import replace

from mixlake.catalog import format1
from mixlake.catalog.keys import address
from mixlake.catalog.model import Stage, TokenizerPin
from mixlake.catalog.rewriting import stage_with_parts, still_to_do, with_parts_replaced
from mixlake.errors import MixlakeError, SourceError, UsageError
from mixlake.pipeline.erasing import erase, redaction, restorable_parts
from mixlake.pipeline.run import Run
from mixlake.pipeline.verdicts import judge_stages
from mixlake.recipe.model import Source
from mixlake.sources.functions import blaming_functions
from mixlake.sources.locate import Listing, read_options
from mixlake.stage.columns import check_columns
from mixlake.stage.feed import Feed, Input
from mixlake.stage.repair import remake_damaged, restage_part
from mixlake.stage.reuse import Reusable, correction_to, list_source, longest_reusable, rolled_back
from mixlake.stage.scheduler import stage_until_fed, warm_up
from mixlake.stage.tokenizer import pinned_tokenizer, resolve_tokenizer
from mixlake.text.tokenizer import IS_FAST, SLOW_WARNING
from mixlake.verdicts.lists import lists_among

_MARGIN = 1.05  # reading a little too far is cheaper than another round of verdicts
_MOST_GROWTH = 8

Faults = dict[str, MixlakeError]  # by source


def stage_recipe(run: Run, refresh: bool, check_tokenizer: Callable[[TokenizerPin], object] | None = None) -> None:
    """Give the run's draft its tokenizer, lists, stages and verdicts. Raises if a source that it needs has failed."""
    recipe, progress = run.recipe, run.progress
    faults: Faults = {}
    with progress.step("check the recipe's inputs"):
        listings = _list_sources(run, refresh, faults)
        run.declare()
        old = None if refresh else pinned_tokenizer(recipe, run.own, run.others)
        pin = resolve_tokenizer(run.lake, recipe, old, run.workers, progress)
        run.draft = replace(run.draft, tokenizer=pin)
        if check_tokenizer:
            check_tokenizer(pin)
        opened: list[tuple[Input, Reusable]] = []
        for source in (source for source in recipe.sources if source.name in listings):
            files, options = listings[source.name].files, read_options(source, run.workers.resources.memory)
            with _collecting(source, faults):
                found = longest_reusable(run.lake, source, pin, files, (stage for stage, _ in run.known_stages(source)))
                if found.changed_file or not found.stage.cursor:
                    check_columns(source, files, options)
                opened.append((Input(run.lake, run.change.scratch, source, files, options, pin), found))
        run.copy_lists(refresh)

    is_restaging = [_note_restaging(run, input, found) for input, found in opened]
    run.begin()
    opened = [(changed(input, redact=redaction(run, input)), found) for input, found in opened]
    stages = [_open_stage(run, input, found.stage, listings[input.source.name]) for input, found in opened]
    run.record_stages(stages)
    run.give_up_older_snapshots() if any(is_restaging) else run.change.commit()
    with ExitStack() as stack:
        feeds = [
            stack.enter_context(closing(Feed(input, stage, run.overrides.sec_per_source, progress)))
            for (input, _), stage in zip(opened, stages, strict=True)
        ]
        if not IS_FAST and any(feed.wanted_bytes() for feed in feeds):
            progress.warn(SLOW_WARNING)
        for count in run.overrides.source_counts(len(feeds)):
            with blaming_functions(
                {
                    f"an edit of {each.label}": ", ".join(each.clean.functions)
                    for each in recipe.sources
                    if each.clean.functions
                }
            ):
                _fill(run, feeds[:count])
            if run.overrides.has_enough(each.kept_tokens for each in run.draft.verdicts):
                later = recipe.sources[recipe.sources.index(feeds[count - 1].source) :]
                faults = {name: fault for name, fault in faults.items() if all(name != each.name for each in later)}
                break
    for feed, verdicts in zip(feeds, run.draft.verdicts, strict=False):
        if feed.fault and not (verdicts.meets_budget and feed.stage.checked == feed.stage.cursor):
            faults[feed.source.name] = feed.fault
    if faults:
        raise _combined(recipe.sources, faults)
    erase(run)


@contextmanager
def _collecting(source: Source, faults: Faults) -> Iterator[None]:
    """A source that cannot be read holds no other up. A mistake in the recipe stops everything."""
    try:
        yield
    except SourceError as error:
        faults[source.name] = error
    except UsageError as error:
        raise UsageError(*source.labelled(error.args)) from None


def _list_sources(run: Run, refresh: bool, faults: Faults) -> dict[str, Listing]:
    """Each source's files; those of a Hub dataset at the commit that the lake has read, unless `refresh`."""
    listings, unread = {}, []
    for source in run.recipe.sources:
        wanted, known = address(source, run.recipe.folder), run.known_stages(source)
        pinned = next((stage.commit for stage, is_own in known if stage.address.matches(wanted, is_own)), None)
        with _collecting(source, faults):
            listings[source.name] = list_source(source, run.recipe, None if refresh else pinned, run.progress)
            unread += [] if known else [(source, listings[source.name].files)]
    for source, file, entry in lists_among({name: each.files for name, each in listings.items()}, run.recipe):
        run.progress.warn(
            f"{source.label} reads {file.name} as text, though it is a file of {entry.label}; "
            "narrow the source's path, or move the file"
        )
    warm_up(run.workers, unread)
    return listings


def _note_restaging(run: Run, input: Input, found: Reusable) -> bool:
    """Whether rows that this mix has staged must be staged again. A note says why."""
    source, pin = input.source, input.tokenizer
    old = next((stage for stage, is_own in run.known_stages(source) if is_own), None)
    if found.changed_file:
        run.progress.note(f"{source.label}: its files have changed, from {found.changed_file} on")
    elif not (old and old.cursor and not found.stage.cursor):
        return False
    elif old.key == format1.stage_digest(source, pin.sha256) and (correction := correction_to(old, source, pin)):
        run.progress.note(f"{source.label} is staged again, because this release corrects the handling of {correction}")
    else:
        run.progress.note(f"{source.label}: its settings or the tokenizer have changed, so it is staged again")
    return True


def _open_stage(run: Run, input: Input, stage: Stage, listing: Listing) -> Stage:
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


def _fill(run: Run, feeds: Sequence[Feed]) -> None:
    """Stage and judge until no source that could be read further is short of its budget."""
    while True:
        with closing(stage_until_fed(feeds, run.workers)) as steps:
            for has_ended in steps:
                run.record_stages([feed.stage for feed in feeds])
                run.change.commit(milestone=True) if has_ended else run.change.checkpoint()
        run.record_stages([feed.stage for feed in feeds])
        run.change.commit(milestone=True)
        judge_stages(run, [feed.stage for feed in feeds])
        for feed, verdicts in zip(feeds, run.draft.verdicts, strict=True):
            if verdicts.meets_budget:
                feed.target = 0
            elif verdicts.budget:
                feed.target = (
                    feed.tokens * min(_MOST_GROWTH, _MARGIN * verdicts.budget / max(verdicts.kept_tokens, 1)) + 1
                )
        if not any(feed.wanted_bytes() for feed in feeds) and all([feed.check_last_member() for feed in feeds]):  # noqa: C419
            break
    stages = {feed.source.name: replace(feed.stage, cut_by_time=feed.is_out_of_time()) for feed in feeds}
    run.record_stages(list(stages.values()))
    run.draft = replace(run.draft, stages=stages)


def _combined(sources: Sequence[Source], faults: Faults) -> MixlakeError:
    """One error for every source that failed. The others were still staged."""
    lines = [line for source in sources if source.name in faults for line in source.labelled(faults[source.name].args)]
    return (UsageError if any(isinstance(fault, UsageError) for fault in faults.values()) else SourceError)(*lines)
