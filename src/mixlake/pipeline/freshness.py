"""Whether a mix's snapshot is still what its recipe and its inputs would give. Nothing here writes.

Only what the user has changed counts. A newer release never makes a finished snapshot out of date.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mixlake.attributes.declared import external_table, table_pins
from mixlake.attributes.learning.training import files_digest
from mixlake.catalog.model import ListCopy, Stage
from mixlake.catalog.recipes import current_recipe, recorded_overrides, recorded_recipe
from mixlake.catalog.snapshots import Tables
from mixlake.errors import SourceError, UsageError
from mixlake.inputs.find.locate import is_local, is_out_of_reach, local_files, locate
from mixlake.messages.progress import Progress
from mixlake.pipeline.pins import changed_needs, pin_finders
from mixlake.plan.after import referred_snapshot
from mixlake.recipe.attributes import ByExamples, ByTable
from mixlake.recipe.changes import changed_keys, describe
from mixlake.recipe.location import Location
from mixlake.recipe.mixing import SNAPSHOT_KEYS
from mixlake.recipe.model import Exclude, Recipe, with_sources
from mixlake.stage.identity import changed_file, list_source
from mixlake.stage.input import SourceInput
from mixlake.stage.tokenizer import pin_is_current
from mixlake.storage.lake_files import LakeFiles
from mixlake.verdicts.lists import is_copy_of
from mixlake.verdicts.masks import masks_changed

_MOST_SHOWN = 5  # of the changed keys, and of the damaged files


@dataclass
class Freshness:
    """Each list holds sentences."""

    stale: list[str] = field(default_factory=list)  # why the plan is out of date
    failed: list[str] = field(default_factory=list)  # that a later run has not succeeded
    unchecked: list[str] = field(default_factory=list)  # the remote exclusion lists that could not be reached
    changed_sources: list[str] = field(default_factory=list)  # a file that was read has changed or is gone
    grown_sources: list[str] = field(default_factory=list)  # there are only more files
    absent_sources: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # a table of its own is missing, or is not what was written

    @property
    def reasons(self) -> list[str]:
        """All that `build` would have to make good."""
        return self.stale + self.changed_sources + self.grown_sources + self.damaged


def freshness(
    tables: Tables,
    sources: bool = False,
    network: bool = False,
    remote_sources: bool = False,
    recipe: Recipe | None = None,
) -> Freshness:
    """A snapshot that was not reached by a mix's name has no recipe to be behind.

    With `sources`, the sources' files are looked at too. With `network`, so are the remote exclusion lists, and
    with `remote_sources` the sources that are URLs. A Hub dataset stays at its commit. `recipe` is the one to compare
    with, if not the mix's own.
    """
    found, snapshot, lake = Freshness(), tables.snapshot, tables.lake
    if snapshot.superseded:
        found.stale.append("a run with another recipe has begun since the verdicts, and has not finished")
    if tables.mix is not None:
        mix = tables.catalog.mixes[tables.mix]
        record = mix.recipe
        if mix.present and mix.failed:
            found.failed.append(
                f"the last run of {tables.label} did not succeed, so this is the snapshot from before it"
            )
        try:
            recipe = recipe or recorded_overrides(record).applied_to(current_recipe(record, lake.folder))
        except UsageError as error:  # a recipe in mid-edit should not stop a question about the last build
            found.stale.append(f"its recipe cannot be used as it is: {error.args[0]}")
        else:
            built = recorded_overrides(record).applied_to(recorded_recipe(record, lake.folder))
            found.stale += _changed_recipe(tables, built, recipe) or _changed_inputs(tables, recipe, network, found)
            if sources:
                _look_at_sources(tables, recipe, found, remote_sources)
                found.damaged += [
                    f"{each.path} is damaged or missing" for each in tables.files if not lake.is_intact(each)
                ][:_MOST_SHOWN]
    if not found.stale and snapshot.plan is None:
        found.stale += _unjudged(tables) or ["there is no plan yet"]
    return found


def _unjudged(tables: Tables) -> list[str]:
    record, verdicts = tables.snapshot.recipe, tables.snapshot.verdicts
    if recorded_overrides(record).has_enough(each.kept_tokens for each in verdicts):
        return []
    sources = recorded_overrides(record).applied_to(recorded_recipe(record)).sources
    return [f"{source.label} is not staged" for source in sources if source.name not in tables.parts]


def _changed_recipe(tables: Tables, built: Recipe, recipe: Recipe) -> list[str]:
    verdicts = tables.snapshot.verdicts
    if recorded_overrides(tables.snapshot.recipe).has_enough(each.kept_tokens for each in verdicts):
        built, recipe = (with_sources(each, each.sources[: len(verdicts)]) for each in (built, recipe))
    return [f"the recipe has changed: {describe(each)}" for each in changed_keys(built, recipe)[:_MOST_SHOWN]]


def _changed_inputs(tables: Tables, recipe: Recipe, network: bool, found: Freshness) -> Iterator[str]:
    snapshot = tables.snapshot
    if snapshot.tokenizer and not pin_is_current(snapshot.tokenizer, recipe, recipe.tokenizer):
        yield "the tokenizer has changed"
    lists = [(each, snapshot.benchmarks) for each in recipe.benchmarks] + [
        (each.located, snapshot.exclusions) for each in recipe.excludes
    ]
    for entry, copy in ((entry, copies[entry.name]) for entry, copies in lists if entry.name in copies):
        if is_local(entry) or (network and isinstance(entry, Exclude)):
            try:
                if _has_changed(tables, entry, copy, recipe.folder):
                    yield f"{entry.label} is new or has changed"
            except (SourceError, UsageError) as error:
                found.unchecked.append(f"could not check {entry.label} for new entries: {error.args[0]}")
    yield from _changed_attributes(tables, recipe, found)
    folder = tables.catalog.mixes[tables.mix or ""].recipe.exclude_dir
    if folder and (not snapshot.masks or masks_changed(Path(folder), snapshot.masks)):
        yield f"the masks in {folder} are new or have changed"


def _changed_attributes(tables: Tables, recipe: Recipe, found: Freshness) -> Iterator[str]:
    """Functions, models, outside tables, examples and `after`. What is out of reach is taken to be as it was."""
    snapshot, lake = tables.snapshot, tables.lake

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
    for entry in (each for each in recipe.attributes if isinstance(each, ByTable) and is_local(each)):
        with checking():
            pins |= table_pins([external_table(entry, recipe, lake, Progress.silent())])
    yield from (f"{name} has changed" for name, digest in pins.items() if snapshot.recipe.pins.get(name) != digest)
    for learner in (each for each in recipe.attributes if isinstance(each, ByExamples) and is_local(each)):
        model = None if is_out_of_reach(learner, recipe.folder) else snapshot.classifiers.get(learner.name)
        if model and files_digest(lake, local_files(learner, recipe.folder) or ()) != model.examples_digest:
            yield f"the examples of {learner.title} have changed"
    with checking():
        yield from (f"{name}, which has changed" for name in changed_needs(recipe, snapshot.recipe.pins, lake))
    for key in SNAPSHOT_KEYS:
        with checking():
            then, now = getattr(snapshot, key), referred_snapshot(key, lake, tables.catalog, recipe, tables.mix or "")
            if then != now:
                yield f"mix.{key} ({getattr(recipe.mix, key)}) now stands for the snapshot {now}, not {then}"


def _has_changed(tables: Tables, entry: Location, copy: ListCopy, folder: Path) -> bool:
    """Local files that are all out of reach are taken to be as they were."""
    try:
        return not is_copy_of(tables.lake, copy, locate(entry, folder, Progress.silent()).files)
    except SourceError:
        if not is_local(entry):
            raise
        return not is_out_of_reach(entry, folder)


def _look_at_sources(tables: Tables, recipe: Recipe, found: Freshness, remote: bool) -> None:
    for source in recipe.sources:
        stage = tables.snapshot.stages.get(source.name)
        if stage is None or not (is_local(source) or (remote and source.path)):
            continue
        sentence = f"the files of {source.label} have changed"
        try:
            files = list_source(source, recipe, None, Progress.silent()).files
            judged = tables.parts[source.name]
            if changed_file(tables.lake, stage, files, judged[-1].end if judged else 0):
                found.changed_sources.append(sentence)
            elif stage.exhausted and len(files) > stage.file_count:
                found.grown_sources.append(sentence)
        except (SourceError, UsageError):
            if is_local(source) and not is_out_of_reach(source, recipe.folder):
                found.changed_sources.append(sentence)
            else:  # the lake stands without its sources
                found.absent_sources.append(
                    f"could not check {source.label} for files that were removed: it is out of reach"
                )


def stage_change(lake: LakeFiles, old: Stage, input: SourceInput) -> str | None:
    """A sentence on what has changed about a source since its stage `old` was made."""
    label = input.source.label
    if not old.key:
        return f"{label} was staged by an earlier release, so it is staged anew; see CHANGELOG.md"
    if not input.may_take_from(old):
        return f"{label}: its settings or the tokenizer have changed, so it is staged again"
    name = changed_file(lake, old, input.files)
    return name and f"{label}: its files have changed, from {name} on; what the lake has of them is not read again"
