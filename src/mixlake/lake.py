"""`Lake`, the Python interface. The command line does nothing to a lake that this cannot."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, overload

import pyarrow as pa

from mixlake.catalog.reading import reading, reading_everything
from mixlake.catalog.snapshots import Tables
from mixlake.errors import ContaminationError, UsageError
from mixlake.messages.progress import Event, Progress
from mixlake.recipe.fields import check_keys, keys_of, parse, table_of
from mixlake.recipe.model import Recipe
from mixlake.recipe.names import plain_name
from mixlake.recipe.overrides import Overrides
from mixlake.snapshot import Snapshot
from mixlake.storage.folders import PathLike, lake_folder, local_path, refuse_remote_export
from mixlake.storage.lake_files import LakeFiles
from mixlake.workers.resources import Resources

if TYPE_CHECKING:  # the methods import these when they are called, so that a query starts quickly
    from mixlake.catalog.transaction import Transaction
    from mixlake.hub.mirror import Pulled, Pushed
    from mixlake.hub.publish import Published
    from mixlake.inspect.diff import Diff
    from mixlake.inspect.mixes import KeptSnapshot
    from mixlake.inspect.summary import Summary
    from mixlake.pipeline.job import Job, Request
    from mixlake.pipeline.jobs import Built, Collected
    from mixlake.storage.manifest_types import Manifest

T = TypeVar("T")


class EditArguments(TypedDict, total=False):
    """The command line's edits to the recipe, under the same names."""

    only: str | Sequence[str] | None
    cap_tokens_per_source: int | str | None
    budget_tokens: int | str | None
    sec_per_source: float | None
    merge_budget_tokens: int | str | None


class Lake:
    """A folder of staged text, and the mixes that are made of it. The keywords are the commands' flags.

    `recipe` is a `Recipe` or the path of one; left out, it is the one that the mix was last built from.
    `mix` is a name for `build`, `stage`, `plan` and `publish`. Elsewhere it may also be NAME~1, NAME~failed, a
    snapshot's id or an export's folder or URL. Left out, it is the recipe's name, or the mix last built.
    `progress` is called with each `Event`; without it, warnings go to the logger "mixlake".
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

    def init(self, inputs: Sequence[PathLike] = (), *, overwrite: bool = False) -> Path:
        """Look at the inputs, and write a commented `recipe.toml` into the lake. Gives its path."""
        from mixlake.starter.draft import draft_recipe
        from mixlake.starter.recipe_file import install_recipe, refuse_own_recipe

        if not overwrite:
            refuse_own_recipe(self._files(), "replace it with --overwrite, or choose another folder with --lake")
        given = [os.fspath(each) for each in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
        return install_recipe(self._files(), draft_recipe(given, self.path, Progress(self._callback)))

    def demo(self, *, out: PathLike | None = None, overwrite: bool = False) -> "Built":
        """Build a small mix from the text of this Python installation."""
        from mixlake.starter.demo import RECIPE, write_inputs
        from mixlake.starter.recipe_file import install_recipe, refuse_own_recipe

        refuse_own_recipe(
            self._files(), "run `mixlake build` for that recipe, or give the demo a folder of its own with --lake"
        )
        recipe = install_recipe(self._files(), RECIPE)
        write_inputs(self.path / "demo")
        return self.build(recipe, out=out, overwrite=overwrite)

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
        columns: str | Sequence[str] | None = None,
        val_by: str | None = None,
        wide_ids: bool = False,
        pack: int | None = None,
        refresh: bool = False,
        restore: bool = False,
        dry_run: bool = False,
        exclude_dir: PathLike | None = None,
        mirror: str | None = None,
        hub_repo: str | None = None,
        public: bool = False,
        mix: str | None = None,
        **edits: Unpack[EditArguments],
    ) -> Any:
        """Stage, plan and export. The result has what `status` gives, and `out` and the export's `manifest`.

        A dry run gives what would be read, tokenised, scored and reused, and changes nothing.
        """
        from mixlake.pipeline import jobs

        target = jobs.ExportTarget.of(
            self.path,
            format,
            out,
            overwrite,
            public,
            columns,
            eos=eos,
            bos=bos,
            no_eos=no_eos,
            val_by=val_by,
            wide_ids=wide_ids,
            pack=pack,
        )
        mirror = _one_mirror(mirror, hub_repo)
        if dry_run and (mirror or restore):
            raise UsageError(
                f"--dry-run changes nothing, and --{'restore' if restore else 'mirror'} would",
                "leave one of them out",
            )
        request = _request(
            self.build, recipe, mix, exclude_dir, edits, refresh=refresh, restore=restore, dry_run=dry_run
        )
        if dry_run:
            return self._run(request, partial(jobs.try_build, target=target))
        return self._run(request, partial(jobs.build, target=target), mirror, public)

    def stage(
        self,
        recipe: Recipe | PathLike | None = None,
        *,
        refresh: bool = False,
        exclude_dir: PathLike | None = None,
        mirror: str | None = None,
        hub_repo: str | None = None,
        public: bool = False,
        mix: str | None = None,
        **edits: Unpack[EditArguments],
    ) -> "Summary":
        """Read each source until its budget is met after all drops."""
        from mixlake.pipeline import jobs

        request = _request(self.stage, recipe, mix, exclude_dir, edits, refresh=refresh)
        return self._run(request, jobs.stage, _one_mirror(mirror, hub_repo), public)

    @overload
    def plan(
        self,
        recipe: Recipe | PathLike | None = None,
        *,
        exclude_dir: PathLike | None = None,
        mix: str | None = None,
        dry_run: Literal[False] = False,
        **edits: Unpack[EditArguments],
    ) -> "Summary": ...

    @overload
    def plan(
        self,
        recipe: Recipe | PathLike | None = None,
        *,
        exclude_dir: PathLike | None = None,
        mix: str | None = None,
        dry_run: Literal[True],
        **edits: Unpack[EditArguments],
    ) -> "Diff": ...

    def plan(
        self,
        recipe: Recipe | PathLike | None = None,
        *,
        exclude_dir: PathLike | None = None,
        mix: str | None = None,
        dry_run: bool = False,
        **edits: Unpack[EditArguments],
    ) -> "Summary | Diff":
        """Make the verdicts and the plan from what is staged. `edits` add to those that the mix has.

        A dry run gives the diff against the mix as it stands, and moves no name.
        """
        from mixlake.pipeline import jobs

        request = _request(self.plan, recipe, mix, exclude_dir, edits, replans=True, dry_run=dry_run)
        return self._run(request, jobs.try_plan) if dry_run else self._run(request, jobs.plan)

    def export(
        self,
        format: str = "bin",
        out: PathLike | None = None,
        *,
        overwrite: bool = False,
        eos: str | None = None,
        bos: str | None = None,
        no_eos: bool = False,
        columns: str | Sequence[str] | None = None,
        val_by: str | None = None,
        wide_ids: bool = False,
        pack: int | None = None,
        tokenizer: PathLike | None = None,
        mix: PathLike | None = None,
        allow_excluded: bool = False,
        public: bool = False,
    ) -> "Manifest":
        """Write a snapshot's plan to `out`, a folder or a bucket's URL, and return the manifest."""
        from mixlake.pipeline import jobs

        name = None if tokenizer is None else os.fspath(tokenizer)
        target = jobs.ExportTarget.of(
            self.path,
            format,
            out,
            overwrite,
            public,
            columns,
            eos=eos,
            bos=bos,
            no_eos=no_eos,
            val_by=val_by,
            wide_ids=wide_ids,
            pack=pack,
            tokenizer=name,
        )
        return jobs.export(
            self._files(), mix, target, allow_excluded, self._resources, self._scheduler, Progress(self._callback)
        )

    def snapshot(self, ref: PathLike | None = None) -> Snapshot:
        """The snapshot that `ref` stands for now."""
        with reading(self._files(), ref) as [tables]:
            self._note_choice(tables, ref)
            return Snapshot(tables, ref, self._resources, self._callback)

    def sql(self, query: str, *, mix: PathLike | None = None) -> pa.Table:
        """Run a DuckDB query on the views."""
        return self.snapshot(mix).sql(query)

    def status(self, *, mix: PathLike | None = None) -> "Summary":
        """The funnel, the mix, and what is out of date."""
        from mixlake.pipeline import jobs

        with reading(self._files(), mix) as [tables]:
            self._note_choice(tables, mix)
            return jobs.status(tables, self._resources, Progress(self._callback))

    def mixes(self) -> list["KeptSnapshot"]:
        """Each snapshot that the lake keeps."""
        from mixlake.inspect.mixes import kept_snapshots

        with reading_everything(lake := self._files()) as catalog:
            return kept_snapshots(lake, catalog)

    def gc(self, *, drop: PathLike | None = None, dry_run: bool = False) -> "Collected":
        """Free previous snapshots and unfinished tables, and with `drop` a mix or an exported snapshot."""
        from mixlake.pipeline import jobs

        return jobs.gc(self._files(), drop, dry_run, Progress(self._callback))

    def publish(
        self,
        repo: str,
        *,
        dry_run: PathLike | None = None,
        no_text: bool = False,
        previews: bool = False,
        with_export: PathLike | None = None,
        public: bool = False,
        squash: bool = False,
        mix: str | None = None,
    ) -> "Published":
        """Upload a mix's kept and dropped rows as a Hub dataset, or write them to the folder `dry_run`."""
        from mixlake.hub.publish import Publisher

        refuse_remote_export(with_export or "", "--with-export")
        if squash and dry_run is not None:
            raise UsageError("--squash changes the repo, and --dry-run does not touch it", "leave one of them out")
        with reading(self._files(), mix) as [tables]:
            if tables.mix is None:
                raise UsageError(
                    f"publish takes a mix's name, not {mix}", "only a present snapshot is known to have every takedown"
                )
            if mix is None and len(names := list(tables.catalog.mixes)) > 1:
                raise UsageError(f"the lake has several mixes: {', '.join(names)}", "say which to publish with --mix")
            shards = None if with_export is None else Path(with_export)
            publisher = Publisher(
                tables, repo, not no_text, previews, shards, self._resources, Progress(self._callback)
            )
            return (
                publisher.to_hub(public, squash)
                if dry_run is None
                else publisher.to_folder(local_path(dry_run, "--dry-run"))
            )

    def push(self, repo: str, *, overwrite: bool = False, public: bool = False, squash: bool = False) -> "Pushed":
        """Copy the lake to a Hub dataset repo or a bucket's URL. `squash` then ends the history there, for good."""
        from mixlake.hub import mirror

        return mirror.push(self._files(), repo, public, overwrite, squash, Progress(self._callback))

    def pull(self, repo: str, *, overwrite: bool = False) -> "Pulled":
        """Fetch a lake that was pushed to a Hub dataset repo or a bucket's URL."""
        from mixlake.hub import mirror

        return mirror.pull(self._files(), repo, overwrite, self._resources, Progress(self._callback))

    def _files(self) -> LakeFiles:
        return LakeFiles(self.path)

    def _note_choice(self, tables: Tables, ref: PathLike | None) -> None:
        if ref is None:
            tables.note_choice(Progress(self._callback))

    def _run(
        self,
        request: "Request",
        steps: Callable[["Transaction", "Job"], T],
        mirror: str | None = None,
        public: bool = False,
    ) -> T:
        from mixlake.pipeline.build import run

        progress, around = Progress(self._callback), None
        if mirror:
            from mixlake.hub.mirror import mirroring

            around = partial(mirroring, name=mirror, public=public, progress=progress)
        return run(self._files(), request, steps, self._resources, self._scheduler, progress, around)


def _one_mirror(mirror: str | None, hub_repo: str | None) -> str | None:
    if mirror and hub_repo:
        raise UsageError("hub_repo is another spelling of mirror", "leave one of them out")
    return mirror or hub_repo


def _request(
    method: Callable[..., object],
    recipe: Recipe | PathLike | None,
    mix: str | None,
    exclude_dir: PathLike | None,
    edits: Mapping[str, Any],
    **options: bool,
) -> "Request":
    """The arguments of `method`, checked. A misspelt keyword may have been meant for one that it names itself."""
    from mixlake.pipeline.job import Request

    check_keys(
        edits, [name for name in signature(method).parameters if name != "edits"] + keys_of(Overrides), "the options"
    )
    if mix is not None:
        try:
            plain_name(mix)
        except ValueError as error:
            raise UsageError(f"--mix must here be a name, which is {error}, not {mix!r}") from None
    loaded = recipe if recipe is None or isinstance(recipe, Recipe) else Recipe.load(recipe)
    if exclude_dir and not os.path.isdir(exclude_dir):
        raise ContaminationError(f"--exclude-dir {exclude_dir} is not a folder", "name the one that holds filter.json")
    folder = None if exclude_dir is None else os.fspath(exclude_dir)
    return Request(loaded, mix, table_of(parse(Overrides, edits, "the options")), folder, **options)
