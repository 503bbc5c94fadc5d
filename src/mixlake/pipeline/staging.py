"""`stage`: check everything, then stage and judge by turns until each budget is met."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from mixlake.catalog.model import Catalog, SourceStage, SourceVerdicts, TokenizerPin
from mixlake.catalog.recipes import record_of
from mixlake.catalog.store import TOKENIZER, Writer
from mixlake.errors import MixlakeError, SourceError, UsageError
from mixlake.recipe.edits import Edits
from mixlake.recipe.model import Recipe, Source, with_sources
from mixlake.runtime.files import write_bytes
from mixlake.runtime.progress import Progress
from mixlake.runtime.workers import Workers
from mixlake.sources.locate import Listing, read_options
from mixlake.stage.columns import check_columns
from mixlake.stage.coordinator import stage_until_fed, warm_up
from mixlake.stage.feed import Feed
from mixlake.stage.state import address_digest, has_settings, list_source, reconcile, restage_part, settings_digest
from mixlake.stage.tokenizer import resolve_tokenizer
from mixlake.text.tokenizer import IS_FAST, SLOW_WARNING
from mixlake.verdicts.judge import adopt, judge
from mixlake.verdicts.lists import copy_lists, lists_among

_MARGIN = 1.05  # reading a little too far is cheaper than another round of verdicts
_MOST_GROWTH = 8


def stage_recipe(
    writer: Writer,
    written: Recipe,
    edits: Edits,
    refresh: bool,
    workers: Workers,
    progress: Progress,
    check_tokenizer: Callable[[TokenizerPin, bytes], object] | None = None,
) -> None:
    catalog, recipe, memory = writer.catalog, edits.applied_to(written), workers.resources.memory
    faults: dict[str, MixlakeError] = {}
    listings: dict[str, Listing] = {}
    with progress.step("check the recipe's inputs"):
        for source in recipe.sources:
            with _collecting(source, faults):
                stage = _pinned_stage(source, catalog, refresh)
                listings[source.name] = list_source(source, recipe, stage.commit if stage else None, progress)
        for source, file, entry in lists_among({name: each.files for name, each in listings.items()}, recipe):
            progress.warn(
                f"{source.label} reads {file.name} as text, though it is a file of {entry.label}; "
                "narrow the source's path, or move the file"
            )
        unread = [source for source in recipe.sources if source.name in listings and source.name not in catalog.stage]
        warm_up(workers, [(source, listings[source.name].files) for source in unread])
        pin, definition = resolve_tokenizer(recipe, writer, refresh, workers)
        if check_tokenizer:
            check_tokenizer(pin, definition)
        for source in (source for source in recipe.sources if source.name in listings):
            stage = _pinned_stage(source, catalog, refresh)
            if not (stage and stage.parts and has_settings(stage, source, pin)):
                with _collecting(source, faults):
                    check_columns(source, listings[source.name].files, read_options(source, memory))
        copy_lists(writer, recipe, memory, refresh, progress)

    # Up to here a mistake has cost nothing: the catalog on disk is as it was.
    catalog.recipe, catalog.tokenizer = record_of(written, edits, writer.lake), pin
    write_bytes(writer.lake / TOKENIZER, definition)
    with ExitStack() as stack:
        feeds = []
        for source in (source for source in recipe.sources if source.name not in faults):
            listing = listings[source.name]
            _open_stage(writer, source, listing, pin, memory, progress)
            feeds.append(
                Feed(writer, source, listing.files, read_options(source, memory), edits.sec_per_source, progress)
            )
            stack.callback(feeds[-1].close)
        writer.commit()
        if not IS_FAST and any(feed.wanted_bytes() for feed in feeds):
            progress.warn(SLOW_WARNING)
        judged: list[SourceVerdicts] = []
        for count in edits.source_counts(len(feeds)):
            judged = _fill(feeds[:count], writer, recipe, workers, progress)
            if edits.has_enough(each.kept_tokens for each in judged):
                later = recipe.sources[recipe.sources.index(feeds[count - 1].source) :]
                faults = {name: fault for name, fault in faults.items() if all(name != each.name for each in later)}
                break
    for feed, verdicts in zip(feeds, judged, strict=False):
        if feed.fault and not (verdicts.budget and verdicts.kept_tokens >= verdicts.budget):
            faults[feed.source.name] = feed.fault
    if not faults or catalog.plan is None:  # a finished plan outlives a run that failed
        adopt(catalog, judged)
    writer.commit(milestone=True)
    if faults:
        raise _combined(recipe.sources, faults)


@contextmanager
def _collecting(source: Source, faults: dict[str, MixlakeError]) -> Iterator[None]:
    """A source that cannot be read holds no other up. A mistake in the recipe stops everything."""
    try:
        yield
    except SourceError as error:
        faults[source.name] = error
    except UsageError as error:
        raise UsageError(*source.labelled(error.args)) from None


def _pinned_stage(source: Source, catalog: Catalog, refresh: bool) -> SourceStage | None:
    """The source's stage, if the recipe still points where that was read from."""
    stage = catalog.stage.get(source.name)
    return stage if stage and stage.address == address_digest(source) and not refresh else None


def _open_stage(
    writer: Writer, source: Source, listing: Listing, pin: TokenizerPin, memory: int, progress: Progress
) -> None:
    stage = writer.catalog.stage.get(source.name)
    if stage is None or not has_settings(stage, source, pin):
        if stage and stage.parts:
            progress.note(f"{source.label}: its settings or the tokenizer have changed, so it is staged again")
        stage = writer.catalog.stage[source.name] = SourceStage(settings=settings_digest(source, pin))
    with progress.step(f"check the stage of {source.name}"):
        restage = partial(restage_part, writer, source, listing.files, read_options(source, memory))
        reconcile(writer.lake, stage, listing.files, source.label, progress, restage)
    stage.address, stage.commit, stage.cut_by_time = address_digest(source), listing.commit, False
    stage.salvaging |= source.damaged_files == "salvage" and not stage.exhausted


def _fill(
    feeds: Sequence[Feed],
    writer: Writer,
    recipe: Recipe,
    workers: Workers,
    progress: Progress,
) -> list[SourceVerdicts]:
    """Stage and judge until no source that could be read further is short of its budget."""
    recipe = with_sources(recipe, [feed.source for feed in feeds])
    while True:
        stage_until_fed(feeds, writer, workers)
        writer.commit(milestone=True)
        judged = judge(writer, recipe, workers, progress)
        for feed, verdicts in zip(feeds, judged, strict=True):
            if verdicts.budget and verdicts.kept_tokens < verdicts.budget:
                growth = min(_MOST_GROWTH, _MARGIN * verdicts.budget / max(verdicts.kept_tokens, 1))
                feed.target = feed.stage.tokens * growth + 1
            elif verdicts.budget:
                feed.target = 0
        if not any(feed.wanted_bytes() for feed in feeds):
            for feed in feeds:
                feed.stage.cut_by_time = feed.is_out_of_time()
            return judged


def _combined(sources: Sequence[Source], faults: dict[str, MixlakeError]) -> MixlakeError:
    """One error for every source that failed. The others were still staged."""
    lines = [line for source in sources if source.name in faults for line in source.labelled(faults[source.name].args)]
    return (UsageError if any(isinstance(fault, UsageError) for fault in faults.values()) else SourceError)(*lines)
