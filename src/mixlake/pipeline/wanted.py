"""From a job to what it wants: a draft snapshot, and the keys of its stages and attributes. Every mistake that can be
found before the work is refused here, while it has cost nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from mixlake.attributes.compute import check_attributes
from mixlake.attributes.declared import Declarations, declarations, table_pins
from mixlake.attributes.learning.training import Lesson
from mixlake.catalog.keys import address
from mixlake.catalog.model import Catalog, SnapshotRecord, TokenizerPin, Trained
from mixlake.catalog.snapshots import resolve
from mixlake.errors import MixlakeError, SourceError, StaleError, UsageError
from mixlake.inputs.find.locate import Listing, read_options
from mixlake.pipeline.classifiers import model_or_lesson
from mixlake.pipeline.freshness import Freshness, freshness
from mixlake.pipeline.job import Job
from mixlake.pipeline.pins import with_pins
from mixlake.pipeline.supply import STAGE_FIRST, stages_as_they_are
from mixlake.pipeline.survey import Reach, Survey
from mixlake.plan.after import check_lender, referred_snapshot
from mixlake.plan.pools import check_pools
from mixlake.recipe.attributes import ByExamples
from mixlake.recipe.mixing import SNAPSHOT_KEYS
from mixlake.recipe.model import Recipe, Source
from mixlake.stage.columns import check_columns
from mixlake.stage.identity import changed_file, empty_stage
from mixlake.stage.input import SourceInput
from mixlake.stage.scheduler import warm_up
from mixlake.stage.tokenizer import pinned_tokenizer, resolve_tokenizer
from mixlake.verdicts.lists import ListCopier

Errors = dict[str, MixlakeError]  # by source


@dataclass(frozen=True)
class Wanted:
    recipe: Recipe  # with the digests of its code and models
    survey: Survey
    changes: Freshness  # since the mix was last built
    draft: SnapshotRecord  # with the tokenizer and the lists, but no rows yet
    declared: Declarations
    inputs: list[SourceInput]  # of the sources that can be read; none for `plan`, which opens no source
    errors: Errors  # of those that cannot. They hold no other source up
    lessons: list[Lesson]  # of the classifiers that are still to be trained, and so have no keys yet


def wanted_by(job: Job, catalog: Catalog, check_tokenizer: Callable[[TokenizerPin], object]) -> Wanted:
    request, lake, progress = job.request, job.lake, job.progress
    own, others = job.snapshots(catalog)
    errors: Errors = {}
    # A recipe that was read with other defaults is from a release that did not look for what a function needs.
    known = [each.recipe.pins for each in catalog.snapshots.values() if not each.recipe.defaults or job.recipe.defaults]
    pin = None if request.refresh else pinned_tokenizer(job.recipe, own, others)
    if request.replans and pin is None:
        raise StaleError("the tokenizer has changed" if own or others else "nothing is staged", STAGE_FIRST)
    recipe = with_pins(job.recipe, lake, known, () if request.refresh else (*own, *others), job.workers)
    survey = Survey(recipe, Reach.SOURCES if request.dry_run and not request.replans else Reach.RECIPE, progress)
    listings = {} if request.replans else _listings(job, catalog, survey, errors)
    if pin and request.replans:
        stages_as_they_are(job, catalog, recipe.sources[: job.overrides.source_counts(len(recipe.sources))[0]], pin)

    learners = [each for each in recipe.attributes if isinstance(each, ByExamples) and each.sources != ()]
    found = {each.name: model_or_lesson(job, catalog, recipe, each, survey) for each in learners}
    models = {name: each for name, each in found.items() if isinstance(each, Trained)}
    declared = declarations(recipe, lake, models, survey.listing)
    check_pools(recipe, [each.name for each in declared.columns])
    referred = {key: referred_snapshot(key, lake, catalog, recipe, job.name) for key in SNAPSHOT_KEYS}
    check_attributes(
        [each for each in declared.columns if each.key not in catalog.attributes and each.sources != ()], job.workers
    )

    pin = pin if pin and request.replans else resolve_tokenizer(lake, recipe, pin, job.workers, progress)
    record = replace(job.record, pins={**recipe.origin.pins, **table_pins(declared.columns)})
    draft = replace(SnapshotRecord(recipe=record, tokenizer=pin, classifiers=models), **referred)
    check_lender(job.tables(catalog, draft), pin)
    check_tokenizer(pin)

    inputs = []
    for source in (source for source in recipe.sources if source.name in listings):
        with _collecting(source, errors):
            inputs.append(_input(job, catalog, recipe, source, listings[source.name], pin))
    is_recorded = recipe.origin.is_pulled or not (request.recipe or recipe.file)
    copier = ListCopier(
        lake,
        recipe,
        survey.listing,
        own,
        others,
        job.workers.resources.memory,
        job.scratch,
        progress,
        request.refresh,
        request.replans,
        is_recorded,
    )
    draft = replace(draft, benchmarks=copier.benchmarks(), exclusions=copier.exclusions())
    if (mix := catalog.mixes.get(job.name)) and mix.present:
        changes = freshness(resolve(lake, catalog, job.name), survey)
    else:
        changes = Freshness(stale=["the mix has not been built"])
    lessons = [each for each in found.values() if isinstance(each, Lesson)]
    return Wanted(recipe, survey, changes, draft, declared, inputs, errors, lessons)


@contextmanager
def _collecting(source: Source, errors: Errors) -> Iterator[None]:
    """A source that cannot be read holds no other up. A mistake in the recipe stops everything."""
    try:
        yield
    except SourceError as error:
        errors[source.name] = error
    except UsageError as error:
        raise UsageError(*source.labelled(error.args)) from None


def _listings(job: Job, catalog: Catalog, survey: Survey, errors: Errors) -> dict[str, Listing]:
    listings, unread, staged = {}, [], {stage.source for stage in catalog.all_stages()}
    for source in survey.recipe.sources:
        with _collecting(source, errors):
            listings[source.name] = survey.listing(source, job.pinned_commit(catalog, source))
            unread += [] if source.name in staged else [(source, listings[source.name].files)]
    if not job.request.dry_run:
        warm_up(job.workers, unread)
    return listings


def _input(
    job: Job, catalog: Catalog, recipe: Recipe, source: Source, listing: Listing, pin: TokenizerPin
) -> SourceInput:
    files, options = listing.files, read_options(source, job.workers.resources.memory)
    blank = replace(
        empty_stage(source, pin), address=address(source, recipe.folder), commit=listing.commit, file_count=len(files)
    )
    input = SourceInput(job.lake, job.scratch, source, files, options, pin, blank)
    alike = (
        each for each, _ in catalog.stages_for(job.name) if each.source == source.name and input.may_take_from(each)
    )
    if not any(each.cursor and not each.start and not changed_file(job.lake, each, files) for each in alike):
        check_columns(source, files, options)
    return input


def combined(sources: Sequence[Source], errors: Errors) -> MixlakeError:
    """One error for every source that failed. The others were still staged."""
    lines = [line for source in sources if source.name in errors for line in source.labelled(errors[source.name].args)]
    return (UsageError if any(isinstance(error, UsageError) for error in errors.values()) else SourceError)(*lines)
