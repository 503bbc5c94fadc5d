"""Which model each classifier of a job gets: one that the lake has, or one that is still to be trained."""

import dataclasses

from msgspec.structs import replace

from mixlake.attributes.learning.training import (
    Lesson,
    files_digest,
    files_to_draw_from,
    settings_digest,
    source_settings,
)
from mixlake.catalog.keys import address
from mixlake.catalog.model import Catalog, Trained
from mixlake.errors import DamageError, SourceError, UsageError
from mixlake.inputs.find.locate import is_out_of_reach
from mixlake.pipeline.job import Job
from mixlake.pipeline.survey import Survey
from mixlake.recipe.attributes import ByExamples
from mixlake.recipe.model import Recipe, Source
from mixlake.storage.digests import digest_of


def model_or_lesson(job: Job, catalog: Catalog, recipe: Recipe, entry: ByExamples, survey: Survey) -> Trained | Lesson:
    lake, where = job.lake, address(entry, recipe.folder)
    known = _known(catalog, job.name)
    # A pulled model has no address on this machine, so any mix may know it by its portable one.
    alike = [
        model
        for name, model, is_own in known
        if (name, model.settings) == (entry.name, settings_digest(entry))
        and model.address.matches(where, is_own or not model.address.written)
    ]
    if alike and (recipe.origin.is_pulled or is_out_of_reach(entry, recipe.folder)):
        if not lake.is_intact(alike[0].table):
            raise DamageError(
                f"{entry.title}: {alike[0].table.path} is damaged or missing, and its examples are out of reach",
                "pull the lake again, or name a recipe that leads to the examples",
            )
        job.progress.note(f"{entry.title}: its examples are out of reach, so it keeps the model that the lake has")
        return alike[0]
    try:
        commit = alike[0].commit if alike and not job.request.refresh else None
        listing = survey.listing(entry, commit)
    except (SourceError, UsageError) as error:
        raise type(error)(*entry.labelled(error.args)) from None

    examples = files_digest(lake, listing.files)
    sources = [each for each in recipe.sources if not entry.column and each.name in (entry.sources or [each.name])]
    said = digest_of([(source_settings(each), _place(each, recipe)) for each in sources])[:32]
    # `plan` takes a source's sample as it was drawn, as it takes its stage.
    same = (each for each in alike if (each.examples_digest, each.sources_digest) == (examples, said))
    if job.request.replans and (model := next(same, None)) and lake.is_intact(model.table):
        return model
    negatives = []
    for source in sources:
        try:
            own = survey.listing(source, job.pinned_commit(catalog, source))
        except SourceError as error:
            raise SourceError(
                *source.labelled(error.args), f"{entry.title} needs a sample of that source's files to learn against"
            ) from None
        negatives.append((source, files_to_draw_from(own.files, listing.files, len(sources))))
    lesson = Lesson(entry, where, listing, examples, said, negatives)
    key = lesson.key(lake)
    if model := next((model for _, model, _ in known if model.key == key and lake.is_intact(model.table)), None):
        return replace(model, address=where, commit=listing.commit, sources_digest=said)
    lesson.check(job.workers.resources.memory)
    return lesson


def _known(catalog: Catalog, name: str) -> list[tuple[str, Trained, bool]]:
    """For each model: its attribute's name, the model, and whether the mix `name` has it. The mix's come first."""
    own = [mix.classifiers for each, mix in catalog.mixes.items() if each == name]
    own += [each.classifiers for each in catalog.snapshots_of(name)]
    every = [each.classifiers for each in catalog.all_snapshots()] + [mix.classifiers for mix in catalog.mixes.values()]
    return [
        (*named, is_own) for is_own, held in ((True, own), (False, every)) for each in held for named in each.items()
    ]


def _place(source: Source, recipe: Recipe) -> str:
    """Its address without the order of its files, which a budget may change."""
    return address(dataclasses.replace(source, file_order="path"), recipe.folder).portable
