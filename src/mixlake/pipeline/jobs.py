"""What `Lake.build`, `stage`, `plan`, `export` and `status` do: the pipeline's steps, and the account of them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from mixlake.catalog.holds import exported_snapshot, plan_exported_to
from mixlake.catalog.model import Catalog, SnapshotRecord, TokenizerPin
from mixlake.catalog.reading import reading_chosen, reading_everything
from mixlake.catalog.snapshots import Tables, resolve
from mixlake.catalog.transaction import Transaction, transaction
from mixlake.catalog.views import open_views
from mixlake.erasure.losses import refuse_erased
from mixlake.erasure.outcomes import list_outcomes
from mixlake.errors import StaleError
from mixlake.export.claiming import another_export
from mixlake.export.exporter import check_place, export_plan
from mixlake.export.options import ExportOptions, Vocabulary
from mixlake.inputs.find.locate import is_local
from mixlake.inspect.diff import Diff, diff_of
from mixlake.inspect.mixes import KeptSnapshot, kept_snapshots
from mixlake.inspect.summary import Summary, summarise, warn_of_unmatched_entries
from mixlake.messages.progress import Event, Progress
from mixlake.pipeline import build as building
from mixlake.pipeline.build import Goal
from mixlake.pipeline.collecting import Garbage, collect, garbage_of
from mixlake.pipeline.forecast import Forecast, forecast, work_ahead
from mixlake.pipeline.freshness import freshness
from mixlake.pipeline.job import Job
from mixlake.pipeline.present_lists import check_present_lists
from mixlake.pipeline.survey import Reach
from mixlake.pipeline.wanted import Wanted, wanted_by
from mixlake.storage.folders import EXPORT_MARKER, PathLike
from mixlake.storage.lake_files import LakeFiles
from mixlake.storage.manifest_types import Manifest
from mixlake.storage.manifests import manifest_path
from mixlake.storage.output import read_marker, refuse_other_kind
from mixlake.storage.places import BucketPath, Place, export_place
from mixlake.workers.executors import Workers
from mixlake.workers.resources import Resources


class ClassifierRow(TypedDict):
    """How well a classifier does on texts that it was not fitted to."""

    attribute: str
    measure: str  # "auc", "spearman" or "accuracy"
    value: float
    examples: int
    negatives: int  # the rows of the sources that it learned against
    held_out: int
    labels: list[str]


class Result(Summary):
    """A snapshot's summary, with its classifiers."""

    classifiers: list[ClassifierRow]


def _result(tables: Tables, stale: list[str], resources: Resources, progress: Progress) -> Result:
    classifiers = [
        ClassifierRow(
            attribute=name,
            measure=model.measure,
            value=model.quality,
            examples=model.examples,
            negatives=model.negatives,
            held_out=model.held_out,
            labels=list(model.labels),
        )
        for name, model in tables.snapshot.classifiers.items()
    ]
    return Result(**summarise(tables, stale, resources, progress), classifiers=classifiers)


class Built(Result):
    """A build's summary, with the export's folder or URL, and its manifest."""

    out: str
    manifest: Manifest


@dataclass(frozen=True)
class ExportTarget:
    """What to export, and where."""

    options: ExportOptions
    out: Place | None  # None for the folder that is named after the format and the mix
    overwrite: bool

    @classmethod
    def of(
        cls,
        lake: Path,
        format: str,
        out: PathLike | None,
        overwrite: bool,
        public: bool,
        columns: str | Sequence[str] | None,
        **settings: Any,
    ) -> "ExportTarget":
        """Check the export's arguments before any work. `settings` are the other fields of `ExportOptions`."""
        names = [name.strip() for name in (columns.split(",") if isinstance(columns, str) else columns or ())]
        options = ExportOptions(format, columns=tuple(filter(None, names)), **settings)
        check_place(place := export_place(out, format), lake, public)
        return cls(options, None if out is None else place, overwrite)

    def check_tokenizer(self, lake: LakeFiles, pin: TokenizerPin) -> None:
        self.options.resolve(Vocabulary.pinned(pin, lake))

    def check_work(self, job: Job, catalog: Catalog, wanted: Wanted) -> None:
        self.check_replaceable(job, catalog, wanted)
        self.warn_of_long_chats(job, catalog, wanted)

    def warn_of_long_chats(self, job: Job, catalog: Catalog, wanted: Wanted) -> None:
        """Only staging shows how long the chats are, so say beforehand which sources may not fit a packed row."""
        if not (self.options.pack and (pin := wanted.draft.tokenizer)) or wanted.errors:
            return
        encoding, _ = self.options.resolve(Vocabulary.pinned(pin, job.lake))
        most = self.options.pack - len(encoding.before) - len(encoding.after)
        risky = {each.name for each in job.recipe.sources if each.messages and not 0 < each.clean.max_tokens <= most}
        for row in work_ahead(job, catalog, wanted)[0] if risky else ():
            if row["source"] in risky and row["files_to_read"]:
                job.progress.warn(
                    f'source "{row["source"]}": a chat that is too long for --pack will stop the export; '
                    f"to drop such chats without staging it twice, stop now and set max_tokens = {most} there"
                )

    def check_replaceable(self, job: Job, catalog: Catalog, wanted: Wanted) -> None:
        """Refuse a folder whose export the build is about to depart from, before the rows are read or scored."""
        folder = self.place(job.name)
        folder = folder.listed() if isinstance(folder, BucketPath) else folder
        refuse_other_kind(folder, EXPORT_MARKER)
        if self.overwrite or wanted.errors or not manifest_path(folder):
            return
        if (marker := read_marker(folder / EXPORT_MARKER)) and marker.identity.get(
            "format"
        ) != self.options.format_name:
            raise another_export(folder, f": it is in the format {marker.identity.get('format')}")
        if not (id := exported_snapshot(catalog, None, plan_exported_to(folder))):
            return
        exported, (sources, attributes) = resolve(job.lake, catalog, id), work_ahead(job, catalog, wanted)
        scores = job.recipe.filters != exported.recipe.filters and any(each["rows_to_score"] for each in attributes)
        is_work = scores or any(each["files_to_read"] for each in sources)
        # A server may give the same bytes a new stamp, which only reading them shows.
        changes, local = wanted.changes, {each.name for each in job.recipe.sources if is_local(each)}
        changed = [sentence for name, sentence in changes.changed_sources.items() if name in local]
        why = changes.stale + changed + changes.grown_sources
        if is_work and why and all(map(job.lake.is_intact, exported.files)):
            raise another_export(folder, f": {why[0]}")

    def place(self, mix: str) -> Place:
        return self.out or export_place(None, self.options.format_name, mix)


def build(change: Transaction, job: Job, target: ExportTarget) -> Built:
    """Stage, plan and export. The mix's name moves only once the export is whole."""

    def exported(job: Job, tables: Tables) -> Built:
        held: list[Event] = []  # the callback is only ever called on this thread
        folder = target.place(tables.default_name)
        with ThreadPoolExecutor(1) as aside:  # on a core that the export's first queries leave idle
            summary = aside.submit(_result, tables, [], job.workers.resources, Progress(held.append))
            manifest = export_plan(
                tables, target.options, folder, target.overwrite, job.workers, job.progress, holds_lake=True
            )
        built = Built(**summary.result(), out=str(folder), manifest=manifest)
        for warning in held:
            job.progress.warn(warning.text)
        return built

    target.options.check_sources(job.recipe.sources)
    check_tokenizer = partial(target.check_tokenizer, job.lake)
    return building.build(change, job, Goal(exported, True, check_tokenizer, target.check_work))


def try_build(change: Transaction, job: Job, target: ExportTarget) -> Forecast:
    """Check the recipe and its inputs, and say what a build would do."""
    target.options.check_sources(job.recipe.sources)
    with job.progress.step("check the recipe's inputs"):
        return forecast(job, change.catalog, wanted_by(job, change.catalog, partial(target.check_tokenizer, job.lake)))


def stage(change: Transaction, job: Job) -> Summary:
    """Stage and judge the sources, and move the name to a snapshot that may have no plan yet."""
    return building.build(change, job, Goal(_summary, needs_plan=False))


def _summary(job: Job, tables: Tables) -> Summary:
    return _result(
        tables, [] if tables.snapshot.plan else ["there is no plan yet"], job.workers.resources, job.progress
    )


def plan(change: Transaction, job: Job) -> Summary:
    """Judge and plan what is staged, without opening a source."""
    return building.build(change, job, Goal(_summary))


def try_plan(change: Transaction, job: Job) -> Diff:
    """Plan without moving the name, and give the diff. A new mix is compared with the one last built."""

    def compared(job: Job, tables: Tables) -> Diff:
        with open_views(tables, job.workers.resources) as db:
            warn_of_unmatched_entries(list_outcomes(db, tables), job.progress)
        before = resolve(job.lake, tables.catalog, job.name if job.name in tables.catalog.mixes else None)
        return diff_of(before, replace(tables, label="the dry run"), job.workers.resources, job.progress)

    return building.build(change, job, Goal(compared))


def export(
    lake: LakeFiles,
    ref: PathLike | None,
    target: ExportTarget,
    allow_excluded: bool,
    resources: Resources,
    scheduler: str | None,
    progress: Progress,
) -> Manifest:
    """Write the snapshot that `ref` names, and give the manifest. Raises StaleError if its recipe has moved on."""

    def choose(catalog: Catalog) -> list[Tables]:
        """The snapshot, and for one that has no name, the present ones."""
        tables = resolve(lake, catalog, ref)
        return [tables, *(resolve(lake, catalog, name) for name in (() if tables.mix else catalog.mixes))]

    with reading_chosen(lake, choose) as [tables, *_]:
        if ref is None:
            tables.note_choice(progress)
        found = freshness(tables, Reach.LISTS)
        if found.stale:
            as_it_is = (
                f", or export it as it was built with --mix {tables.snapshot.id}"
                if _is_exportable(tables.snapshot)
                else ""
            )
            raise StaleError(
                f"the plan is out of date: {found.stale[0]}",
                *found.stale[1:],
                f"run `mixlake plan{tables.mix_flag}`, or `build`{as_it_is}",
            )
        for sentence in (*found.failed, *(found.unchecked if allow_excluded else ())):
            progress.warn(sentence)
        for change in found.of_sources:
            progress.warn(f"{change}; this exports what was staged, and `mixlake build` would read them again")
        for side, splits in tables.sides:
            refuse_erased(side, resources, splits)
        check_present_lists(tables, allow_excluded, resources, progress)
        with Workers(resources, scheduler) as workers:
            return export_plan(
                tables, target.options, target.place(tables.default_name), target.overwrite, workers, progress
            )


def _is_exportable(snapshot: SnapshotRecord) -> bool:
    return snapshot.plan is not None and not snapshot.superseded


def status(tables: Tables, resources: Resources, progress: Progress) -> Summary:
    """The snapshot's summary, with all that has changed since it was made."""
    found = freshness(tables, Reach.LISTS)
    for sentence in (*found.failed, *found.unchecked):
        progress.warn(sentence)
    return _result(tables, found.reasons, resources, progress)


class Collected(TypedDict):
    """The result of `gc`."""

    removed: list[str]  # the sources of which no stage is left
    snapshots: list[str]  # the ids of those that are gone
    bytes: int
    freed: list[KeptSnapshot]  # those snapshots and the failed runs, as `mixes` listed them
    kept: list[KeptSnapshot]


def gc(lake: LakeFiles, drop: PathLike | None, dry_run: bool, progress: Progress) -> Collected:
    """Free what no mix or export needs, or with `dry_run` only tell what that is."""

    def described(garbage: Garbage) -> Collected:
        before, after = garbage.before, garbage.after
        staged = {stage.source for stage in after.all_stages()}
        return Collected(
            removed=list(dict.fromkeys(stage.source for stage in before.all_stages() if stage.source not in staged)),
            snapshots=[id for id in before.snapshots if id not in after.snapshots],
            bytes=garbage.bytes,
            freed=[each for each in kept_snapshots(lake, before) if each["snapshot"] not in after.snapshots],
            kept=kept_snapshots(lake, after, without=garbage.released),
        )

    if dry_run:
        with reading_everything(lake) as catalog:
            return described(garbage_of(lake, catalog, drop))
    lake.require()
    with transaction(lake, frees_room=True) as change:
        collected = described(garbage := garbage_of(lake, change.catalog, drop))
        collect(change, garbage, progress)
    return collected
