"""Whether a mix's snapshot is still what its recipe and its inputs would give. Every command asks this one function.

Nothing here writes. Only what the user has changed counts. A newer release never makes a finished snapshot out of date.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mixlake.attributes.declared import external_table, table_pins
from mixlake.attributes.learning.training import files_digest
from mixlake.catalog.recipes import current_recipe, recorded_overrides, recorded_recipe
from mixlake.catalog.snapshots import Tables
from mixlake.errors import SourceError, UsageError
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.locate import is_local, is_out_of_reach
from mixlake.messages.progress import Progress
from mixlake.pipeline.pins import changed_needs, pin_finders
from mixlake.pipeline.survey import Reach, Survey
from mixlake.plan.after import referred_snapshot
from mixlake.recipe.attributes import ByExamples, ByTable
from mixlake.recipe.changes import changed_keys, describe
from mixlake.recipe.location import Location
from mixlake.recipe.mixing import SNAPSHOT_KEYS
from mixlake.recipe.model import Recipe, Source, with_sources
from mixlake.stage.identity import changed_file
from mixlake.stage.tokenizer import pin_is_current
from mixlake.storage.lake_files import DamagedTable
from mixlake.verdicts.lists import is_copy_of
from mixlake.verdicts.masks import masks_changed

_MOST_SHOWN = 5  # of the changed keys, and of the damaged files


@dataclass
class Freshness:
    """Each field holds sentences."""

    stale: list[str] = field(default_factory=list)  # why the plan is out of date
    failed: list[str] = field(default_factory=list)  # that a later run has not succeeded
    unchecked: list[str] = field(default_factory=list)  # the remote exclusion lists that could not be reached
    changed_sources: dict[str, str] = field(default_factory=dict)  # by name: a file that was read has changed
    grown_sources: list[str] = field(default_factory=list)  # there are only more files
    absent_sources: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # a table of its own is missing, or is not what was written

    @property
    def of_sources(self) -> list[str]:
        return [*self.changed_sources.values(), *self.grown_sources]

    @property
    def reasons(self) -> list[str]:
        """All that `build` would have to make good."""
        return self.stale + self.of_sources + self.damaged


def freshness(tables: Tables, survey: Survey | Reach = Reach.RECIPE) -> Freshness:
    """A build gives the survey of its recipe. Other commands give only a reach, to survey the mix's own recipe with.

    A snapshot that was not reached by a mix's name has no recipe to be behind.
    """
    found, snapshot = Freshness(), tables.snapshot
    if snapshot.superseded:
        found.stale.append("a run with another recipe has begun since the verdicts, and has not finished")
    if tables.mix is not None:
        mix = tables.catalog.mixes[tables.mix]
        if mix.present and mix.failed:
            found.failed.append(
                f"the last run of {tables.label} did not succeed, so this is the snapshot from before it"
            )
        overrides = recorded_overrides(mix.recipe)
        try:
            if isinstance(survey, Reach):
                recipe = overrides.applied_to(current_recipe(mix.recipe, tables.lake.folder))
                survey = Survey(recipe, survey, Progress.silent())
        except UsageError as error:  # a recipe in mid-edit should not stop a question about the last build
            found.stale.append(f"its recipe cannot be used as it is: {error.args[0]}")
        else:
            built = overrides.applied_to(recorded_recipe(mix.recipe, tables.lake.folder))
            found.stale += _changed_recipe(tables, built, survey.recipe) or _changed_inputs(tables, survey, found)
            _look_at_stage(tables, survey, found)
    if not found.stale and snapshot.plan is None:
        found.stale += _unjudged(tables) or ["there is no plan yet"]
    return found


def _unjudged(tables: Tables) -> list[str]:
    record, verdicts = tables.snapshot.recipe, tables.snapshot.verdicts
    if recorded_overrides(record).has_enough(each.kept_tokens for each in verdicts):
        return []
    sources = recorded_overrides(record).applied_to(recorded_recipe(record)).sources
    judged = {each.source for each in verdicts}
    return [f"{source.label} is not staged" for source in sources if source.name not in judged]


def _changed_recipe(tables: Tables, built: Recipe, recipe: Recipe) -> list[str]:
    verdicts = tables.snapshot.verdicts
    if recorded_overrides(tables.snapshot.recipe).has_enough(each.kept_tokens for each in verdicts):
        built, recipe = (with_sources(each, each.sources[: len(verdicts)]) for each in (built, recipe))
    return [f"the recipe has changed: {describe(each)}" for each in changed_keys(built, recipe)[:_MOST_SHOWN]]


def _changed_inputs(tables: Tables, survey: Survey, found: Freshness) -> Iterator[str]:
    snapshot, recipe = tables.snapshot, survey.recipe
    if snapshot.tokenizer and not pin_is_current(snapshot.tokenizer, recipe, recipe.tokenizer):
        yield "the tokenizer has changed"
    lists = [(each, snapshot.benchmarks) for each in recipe.benchmarks] + [
        (each.located, snapshot.exclusions) for each in recipe.excludes
    ]
    for entry, copy in ((entry, copies[entry.name]) for entry, copies in lists if entry.name in copies):
        if survey.sees(entry):
            try:
                if (files := _files_of(survey, entry)) is not None and not is_copy_of(tables.lake, copy, files):
                    yield f"{entry.label} is new or has changed"
            except (SourceError, UsageError) as error:
                found.unchecked.append(f"could not check {entry.label} for new entries: {error.args[0]}")
    yield from _changed_attributes(tables, survey, found)
    folder = tables.catalog.mixes[tables.mix or ""].recipe.exclude_dir
    if folder and (not snapshot.masks or masks_changed(Path(folder), snapshot.masks)):
        yield f"the masks in {folder} are new or have changed"


def _changed_attributes(tables: Tables, survey: Survey, found: Freshness) -> Iterator[str]:
    """Functions, models, outside tables, examples and `after`. What is out of reach is taken to be as it was."""
    snapshot, lake, recipe = tables.snapshot, tables.lake, survey.recipe

    @contextmanager
    def checking() -> Iterator[None]:
        try:
            yield
        except (SourceError, UsageError) as error:
            found.absent_sources.append(f"could not check for changes: {error.args[0]}")

    pins: dict[str, str] = {}
    for name, find in pin_finders(recipe, lake, network=False).items():
        with checking():
            pins[name] = find()
    for entry in (each for each in recipe.attributes if isinstance(each, ByTable) and survey.sees(each)):
        with checking():
            pins |= table_pins([external_table(entry, recipe, lake, survey.listing)])
    yield from (f"{name} has changed" for name, digest in pins.items() if snapshot.recipe.pins.get(name) != digest)
    for learner in (each for each in recipe.attributes if isinstance(each, ByExamples) and survey.sees(each)):
        with checking():
            files, model = _files_of(survey, learner), snapshot.classifiers.get(learner.name)
            if model and files is not None and files_digest(lake, files) != model.examples_digest:
                yield f"the examples of {learner.title} have changed"
    with checking():
        yield from (f"{name}, which has changed" for name in changed_needs(recipe, snapshot.recipe.pins, lake))
    for key in SNAPSHOT_KEYS:
        with checking():
            then, now = getattr(snapshot, key), referred_snapshot(key, lake, tables.catalog, recipe, tables.mix or "")
            if then != now:
                yield f"mix.{key} ({getattr(recipe.mix, key)}) now stands for the snapshot {now}, not {then}"


def _files_of(survey: Survey, entry: Location) -> list[InputFile] | None:
    """None if its local files are all out of reach, as on another machine.

    Local files that cannot be listed for any other reason give an empty list, so that they count as changed.
    """
    try:
        return survey.listing(entry).files
    except (SourceError, UsageError):
        if not is_local(entry):
            raise
        return None if is_out_of_reach(entry, survey.recipe.folder) else []


def _look_at_stage(tables: Tables, survey: Survey, found: Freshness) -> None:
    try:
        for source in survey.recipe.sources:
            if survey.sees(source) and source.name in tables.parts:
                _look_at_source(tables, survey, source, found)
        checked = tables.files if survey.reach >= Reach.SOURCES else ()
        damaged = [each.path for each in checked if not tables.lake.is_intact(each)]
    except DamagedTable as error:
        damaged = [error.path]
    found.damaged += [f"{path} is damaged or missing" for path in damaged[:_MOST_SHOWN]]


def _look_at_source(tables: Tables, survey: Survey, source: Source, found: Freshness) -> None:
    stage, judged = tables.snapshot.stages[source.name], tables.parts[source.name]
    sentence = f"the files of {source.label} have changed"
    try:
        files = _files_of(survey, source)
        first = files and changed_file(tables.lake, stage, files, judged[-1].end if judged else 0)
    except (SourceError, UsageError):
        files, first = [] if is_local(source) else None, None
    if files is None:  # the lake stands without its sources
        found.absent_sources.append(f"could not check {source.label} for files that were removed: it is out of reach")
    elif first or not files:
        found.changed_sources[source.name] = f"{sentence}, from {first} on" if first else sentence
    elif stage.exhausted and len(files) > stage.file_count:
        found.grown_sources.append(sentence)
