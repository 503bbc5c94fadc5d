"""`Lake`, the Python interface. The command line is a thin layer over it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from inspect import signature
from typing import Any, TypedDict, Unpack

import pyarrow as pa

from mixlake.catalog.model import Catalog
from mixlake.catalog.query import query_batches
from mixlake.catalog.recipes import current_recipe, recipe_in_force, recorded_edits
from mixlake.catalog.store import Writer, reading, require_lake, writing
from mixlake.errors import ContaminationError, DamageError, StaleError
from mixlake.export.exporter import check_folder, export_plan
from mixlake.export.options import ExportOptions
from mixlake.inspect.summary import summarise
from mixlake.pipeline.collecting import collect_garbage
from mixlake.pipeline.planning import plan_recipe
from mixlake.pipeline.staging import stage_recipe
from mixlake.plan.planner import make_plan
from mixlake.plan.staleness import changed_sources, staleness
from mixlake.recipe.edits import Edits
from mixlake.recipe.fields import check_keys, keys_of, parse, table_of
from mixlake.recipe.model import Recipe
from mixlake.runtime.folders import PathLike, export_folder, lake_folder
from mixlake.runtime.progress import Event, Progress
from mixlake.runtime.resources import Resources
from mixlake.runtime.workers import Workers


class EditArguments(TypedDict, total=False):
    """The command line's edits to the recipe, under the same names."""

    only: str | Sequence[str] | None
    cap_tokens_per_source: int | str | None
    budget_tokens: int | str | None
    sec_per_source: float | None
    merge_budget_tokens: int | str | None


class Lake:
    """A folder of staged text, with its verdicts and its plan.

    `recipe` is a `Recipe` or the path of one; left out, it is the one last used with this lake.
    `build`, `stage`, `plan` and `status` return `funnel`, `mix`, `sources` and `stale`, as `--json` prints them.
    `progress` is called with each event, which has `kind`, `text`, `done`, `total` and `unit`;
    without it, warnings go to the logger "mixlake".
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        workers: int | None = None,
        memory: int | str | None = None,
        scheduler: str | None = None,
        progress: Callable[[Event], None] | None = None,
    ) -> None:
        self.path = lake_folder(path)
        self._resources = Resources.resolve(workers, memory)
        self._scheduler, self._callback = scheduler, progress

    def __repr__(self) -> str:
        return f"Lake({str(self.path)!r})"

    def build(
        self,
        recipe: Recipe | PathLike | None = None,
        *,
        format: str = "bin",
        out: PathLike | None = None,
        overwrite: bool = False,
        eos: str | None = None,
        bos: str | None = None,
        no_eos: bool = False,
        refresh: bool = False,
        exclude_dir: PathLike | None = None,
        hub_repo: str | None = None,
        public: bool = False,
        **edits: Unpack[EditArguments],
    ) -> dict[str, Any]:
        """Stage, plan and export. The result also has `out` and the export's `manifest`."""
        options, edited, folder = (
            ExportOptions(format, eos, bos, no_eos),
            _edits(self.build, edits),
            export_folder(out, format),
        )
        check_folder(folder, self.path)
        with self._writing(recipe, exclude_dir, hub_repo, public) as (writer, written, workers, progress):

            def run() -> dict[str, Any]:
                stage_recipe(
                    writer,
                    written,
                    edited,
                    refresh,
                    workers,
                    progress,
                    lambda pin, data: options.resolve(pin, lambda: data),
                )
                applied = edited.applied_to(written)
                make_plan(writer, applied, self._resources, progress)
                held: list[Event] = []  # the callback is only ever called on this thread
                with ThreadPoolExecutor(1) as aside:  # on a core that the export's first queries leave idle
                    summary = aside.submit(self._summary, writer.catalog, written, Progress(held.append))
                    manifest = export_plan(
                        writer.lake, writer.catalog, applied, options, folder, overwrite, workers, progress
                    )
                for warning in held:
                    progress.warn(warning.text)
                return summary.result() | {"out": str(folder), "manifest": manifest}

            try:
                return run()
            except DamageError as error:  # found only on reading; staging now sees it, and makes the file again
                progress.warn(error.args[0])
                return run()

    def stage(
        self,
        recipe: Recipe | PathLike | None = None,
        *,
        refresh: bool = False,
        exclude_dir: PathLike | None = None,
        hub_repo: str | None = None,
        public: bool = False,
        **edits: Unpack[EditArguments],
    ) -> dict[str, Any]:
        """Read each source until its budget is met after all drops."""
        edited = _edits(self.stage, edits)
        with self._writing(recipe, exclude_dir, hub_repo, public) as (writer, written, workers, progress):
            stage_recipe(writer, written, edited, refresh, workers, progress)
            return self._summary(writer.catalog, written, progress)

    def plan(
        self,
        recipe: Recipe | PathLike | None = None,
        *,
        exclude_dir: PathLike | None = None,
        **edits: Unpack[EditArguments],
    ) -> dict[str, Any]:
        """Make the verdicts and the plan from what is staged. `edits` add to those that are in force."""
        with self._writing(recipe, exclude_dir) as (writer, written, workers, progress):
            edited = _edits(self.plan, edits, **table_of(recorded_edits(writer.catalog)))
            plan_recipe(writer, written, edited, workers, progress)
            return self._summary(writer.catalog, written, progress)

    def export(
        self,
        format: str = "bin",
        out: PathLike | None = None,
        *,
        overwrite: bool = False,
        eos: str | None = None,
        bos: str | None = None,
        no_eos: bool = False,
    ) -> dict[str, Any]:
        """Write the plan to `out`, by default `export/<format>`, and return the manifest."""
        options, progress = ExportOptions(format, eos, bos, no_eos), Progress(self._callback)
        with reading(self.path) as catalog:
            recipe = recipe_in_force(self.path, catalog)
            if reasons := staleness(recipe, catalog):
                raise StaleError(
                    f"the plan is out of date: {reasons[0]}", *reasons[1:], "run `mixlake plan`, or `mixlake build`"
                )
            for change in changed_sources(recipe, catalog):
                progress.warn(f"{change}; this exports what was staged, and `mixlake build` would read them again")
            with Workers(self._resources, self._scheduler) as workers:
                return export_plan(
                    self.path, catalog, recipe, options, export_folder(out, format), overwrite, workers, progress
                )

    def sql(self, query: str) -> pa.Table:
        """Run a DuckDB query on the views."""
        with query_batches(self.path, query, self._resources) as batches:
            return pa.Table.from_batches(list(batches), batches.schema)

    def status(self) -> dict[str, Any]:
        """The funnel, the mix, and what is out of date."""
        with reading(self.path) as catalog:
            recipe = current_recipe(self.path, catalog)
            summary = self._summary(catalog, recipe, Progress(self._callback))
            summary["stale"] += changed_sources(recorded_edits(catalog).applied_to(recipe), catalog)
            return summary

    def gc(self) -> dict[str, Any]:
        """Delete the stage of sources that are no longer in the recipe. Returns `removed` and `bytes`."""
        require_lake(self.path)
        with writing(self.path) as writer:
            removed, size = collect_garbage(writer, current_recipe(self.path, writer.catalog))
        return {"removed": removed, "bytes": size}

    @contextmanager
    def _writing(
        self,
        recipe: Recipe | PathLike | None,
        exclude_dir: PathLike | None,
        hub_repo: str | None = None,
        public: bool = False,
    ) -> Iterator[tuple[Writer, Recipe, Workers, Progress]]:
        given = recipe if recipe is None or isinstance(recipe, Recipe) else Recipe.load(recipe)
        if given is None and not hub_repo and not self.path.is_dir():
            current_recipe(self.path, Catalog())  # fails, before a folder is made for nothing
        if exclude_dir and not os.path.isdir(exclude_dir):
            raise ContaminationError(
                f"--exclude-dir {exclude_dir} is not a folder", "name the one that holds filter.json"
            )
        progress = Progress(self._callback)
        with writing(self.path) as writer, _mirrored(writer, hub_repo, public, progress):
            if exclude_dir is not None:
                folder = os.path.abspath(exclude_dir) if os.fspath(exclude_dir) else None
                writer.catalog.exclude_dir, writer.catalog.masks = folder, None
            written = given or current_recipe(self.path, writer.catalog)
            with Workers(self._resources, self._scheduler) as workers, workers.sharing(writer.lake):
                yield writer, written, workers, progress

    def _summary(self, catalog: Catalog, written: Recipe, progress: Progress) -> dict[str, Any]:
        recipe = recorded_edits(catalog).applied_to(written)
        return summarise(self.path, catalog, recipe, staleness(recipe, catalog), self._resources, progress)


def _edits(method: Callable[..., object], given: Mapping[str, Any], **in_force: Any) -> Edits:
    """The keywords that `method` does not name itself. A misspelt one may have been meant for either kind."""
    named = [name for name in signature(method).parameters if name != "edits"]
    check_keys(given, named + keys_of(Edits), "the options")
    return parse(Edits, given, "the options", **in_force)


@contextmanager
def _mirrored(writer: Writer, hub_repo: str | None, public: bool, progress: Progress) -> Iterator[None]:
    if not hub_repo:
        yield
        return
    from mixlake.hub.mirror import mirroring  # the Hub's client is slow to import

    with mirroring(writer, hub_repo, public, progress):
        yield
