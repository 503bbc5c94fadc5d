"""One `build`, `stage` or `plan` of a mix: a draft snapshot that gains tables, and takes the name if all goes well."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from msgspec.structs import replace

from mixlake.attributes.compute import AttributeRunner, FailedRow, Parts
from mixlake.attributes.declared import Declarations, declarations, table_pins
from mixlake.attributes.protocol import Attribute
from mixlake.catalog import schemas
from mixlake.catalog.erasures import erasures_after
from mixlake.catalog.holds import held_snapshots
from mixlake.catalog.keys import snapshot_id
from mixlake.catalog.model import Catalog, MixRecord, SnapshotRecord, Stage
from mixlake.catalog.recipes import current_recipe, recipe_file, record_of, recorded_overrides
from mixlake.catalog.retention import with_kept_snapshots
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.transaction import Transaction
from mixlake.errors import ContaminationError, DiskFull, MixlakeError, UsageError, machine_errors, suggestion
from mixlake.pipeline.collecting import garbage_of
from mixlake.pipeline.pins import with_pins
from mixlake.plan.after import referred_snapshot
from mixlake.plan.planner import make_plan, plan_attributes, plan_key
from mixlake.plan.pools import check_pools
from mixlake.progress import Progress
from mixlake.quantities import show_size
from mixlake.recipe.fields import table_of
from mixlake.recipe.mixing import SNAPSHOT_KEYS
from mixlake.recipe.model import Recipe, Source, with_defaults
from mixlake.recipe.overrides import Overrides
from mixlake.verdicts.lists import ListCopier
from mixlake.verdicts.masks import copy_masks
from mixlake.workers.executors import Workers


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves a thing as the mix has it."""

    recipe: Recipe | None
    mix: str | None
    overrides: dict[str, Any]
    exclude_dir: str | None  # "" takes the masks away
    replans: bool = False  # whether it goes on from the mix as it was staged, with its overrides and its defaults
    dry_run: bool = False

    def recipe_and_name(self, catalog: Catalog, lake: Path) -> tuple[Recipe, str]:
        """The recipe to build and the mix to make, taken from the lake where the user named none."""
        if self.recipe:
            return self.recipe, self.mix or self.recipe.name
        name = self.mix or catalog.last_mix
        if (mix := catalog.mixes.get(name or "")) is None and catalog.mixes:
            raise UsageError(
                f'the lake has no mix "{name}"', suggestion(name or "", catalog.mixes), "to make it, name its recipe"
            )
        recipe = current_recipe(mix.recipe if mix else None, lake)
        is_renamed = mix is None or recipe.name != mix.recipe.name
        return recipe, self.mix or (recipe.name if is_renamed or name is None else name)

    def masks_folder(self, recipe: Recipe, mix: MixRecord | None, catalog: Catalog, lake: Path) -> str | None:
        """Masks fit only the documents that they were made for, so a mix cannot inherit them, and must be told."""
        if self.exclude_dir is not None:
            return self.exclude_dir and os.path.abspath(self.exclude_dir)
        if mix and (mix.recipe.exclude_dir is not None or recipe.defaults):  # `plan` takes an older mix as it is
            return mix.recipe.exclude_dir
        files = {file.resolve() for file in (recipe.file, *recipe.bases) if file}
        for name, other in catalog.mixes.items():
            if other.recipe.exclude_dir and (file := recipe_file(other.recipe, lake)) and file.resolve() in files:
                raise ContaminationError(
                    f'this mix has the recipe of the mix "{name}" or extends it, but lacks its masks from '
                    + other.recipe.exclude_dir,
                    'give --exclude-dir a folder of masks for its documents, or do without with --exclude-dir ""',
                )
        return None


class Run:
    """The state that the steps share. Each adds its tables to `draft`; `finish` gives the draft the mix's name."""

    def __init__(self, change: Transaction, request: Request, workers: Workers, progress: Progress) -> None:
        self.change, self.lake, self.workers, self.progress = change, change.lake, workers, progress
        written, self.name = request.recipe_and_name(change.catalog, self.lake.folder)
        mix = change.catalog.mixes.get(self.name)
        if mix and not (request.recipe or request.mix) and len(change.catalog.mixes) > 1:
            progress.note(
                f'using the mix "{self.name}" ({mix.recipe.file_name or "its recorded recipe"}), which was built last; '
                "name a recipe or --mix to choose another"
            )
        in_force = table_of(recorded_overrides(mix.recipe)) if mix and request.replans else {}
        staged = mix or change.catalog.mixes.get(change.catalog.last_mix or "")
        written = with_defaults(written, staged.recipe.defaults if staged and request.replans else {})
        self.overrides = Overrides(**in_force | request.overrides)
        self.recipe = self.overrides.applied_to(written)
        exclude_dir = request.masks_folder(written, mix, change.catalog, self.lake.folder)
        self.draft = SnapshotRecord(recipe=record_of(written, self.overrides, exclude_dir, self.lake.folder))
        self.is_dry, self._has_begun = request.dry_run, False
        self.computer = AttributeRunner(self.lake, change.scratch, workers, progress)
        self.declared = Declarations()
        self.reload()

    def reload(self) -> None:
        """Note what the lake has now. Any of its tables may be reused."""
        catalog = self.change.catalog
        self.own = catalog.snapshots_of(self.name)
        self.others = [each for each in catalog.all_snapshots() if all(each is not own for own in self.own)]
        self.known_verdicts = catalog.all_verdicts()

    @property
    def mix(self) -> MixRecord:
        return self.change.catalog.mixes.get(self.name) or MixRecord(recipe=self.draft.recipe)

    @property
    def tables(self) -> Tables:
        return Tables(self.lake, self.change.catalog, self.draft, f'the mix "{self.name}"', self.name)

    def known_stages(self, source: Source) -> list[tuple[Stage, bool]]:
        """The lake's stages of a source, and whether each is this mix's own. Those come first."""
        own = [*(each.stages[source.name] for each in self.own[:1] if source.name in each.stages), *self.mix.stages]
        own += [each.stages[source.name] for each in self.own[1:] if source.name in each.stages]
        every = [*((stage, True) for stage in own), *((stage, False) for stage in self.change.catalog.all_stages())]
        return [(stage, is_own) for stage, is_own in every if stage.source == source.name]

    def pin_code(self) -> None:
        """Work out the digests of the recipe's functions and models, which the keys of its tables cover."""
        records = (each.recipe for each in self.change.catalog.snapshots.values())
        # A recipe that was read with other defaults is from a release that did not look for what a function needs.
        known = [record.pins for record in records if not record.defaults or self.recipe.defaults]
        self.recipe = with_pins(self.recipe, self.lake, known, self.workers)

    def resolve_attributes(self) -> None:
        """Find what the recipe's attributes, filters, pools and `after` stand for, and refuse any mistake in them."""
        recipe, catalog = self.recipe, self.change.catalog
        self.declared = declarations(recipe, self.lake, self.progress)
        columns = self.declared.columns
        check_pools(recipe, [each.name for each in columns])
        self.draft = replace(
            self.draft,
            recipe=replace(self.draft.recipe, pins={**recipe.origin.pins, **table_pins(columns)}),
            **{key: referred_snapshot(key, self.lake, catalog, recipe, self.name) for key in SNAPSHOT_KEYS},
        )
        self.computer.check([each for each in columns if each.key not in catalog.attributes and each.sources != ()])

    def copy_lists(self, refresh: bool = False, offline: bool = False) -> None:
        memory = self.workers.resources.memory
        copier = ListCopier(
            self.lake, self.recipe, self.own, self.others, memory, self.change.scratch, self.progress, refresh, offline
        )
        self.draft = replace(self.draft, benchmarks=copier.benchmarks(), exclusions=copier.exclusions())

    # What an unfinished run leaves in the catalog

    def begin(self) -> None:
        """Enter the run in the catalog. Until now a mistake has cost nothing."""
        if self.is_dry:
            return
        catalog, self._has_begun = self.change.catalog, True
        last = catalog.mixes.get(catalog.last_mix or "")
        self.change.put_mix(
            self.name, replace(self.mix, recipe=self.mix.recipe if self.mix.present else self.draft.recipe)
        )
        self.change.update(last_mix=catalog.last_mix if last and last.present else self.name)
        self.change.update(erasures=erasures_after(catalog, self.name, self.recipe, self.draft))
        if self.change.catalog.erasures and not catalog.erased:  # staging may erase rows before any is recorded
            write = partial(pq.write_table, schemas.ERASED.empty_table())
            self.change.update(erased=self.lake.trust(self.lake.add("verdicts/erased", write)))
        # While the mix has no snapshot, readers see the draft. Keep the draft of a killed run of the same recipe,
        # which has got further.
        if not self.mix.present and not (self.mix.failed and self.mix.failed.recipe == self.draft.recipe):
            self._record_as_failed()

    def _record_as_failed(self) -> None:
        self.change.update_mix(self.name, failed=replace(self.draft, id=snapshot_id(self.draft)))

    def record_stages(self, stages: Sequence[Stage]) -> None:
        """Have the next commit keep these stages, whatever becomes of the run."""
        new, mix = {stage.source: stage for stage in stages}, self.mix
        kept = [stage for stage in mix.stages if stage.source not in new]
        if mix.present is None:  # no snapshot holds a first build's work, so a slip in the recipe must not cost it
            others = [stage for stage in mix.stages if stage.source in new and stage.key != new[stage.source].key]
            kept += {stage.source: stage for stage in sorted(others, key=lambda stage: stage.cursor)}.values()
        held = self.change.catalog.snapshots[mix.present].stages if mix.present else {}
        self.change.update_mix(self.name, stages=(*(each for each in stages if each != held.get(each.source)), *kept))

    def give_up_older_snapshots(self) -> None:
        """Make room for staging a source again."""
        self.change.update_mix(self.name, previous=None, verdicts=(), failed=None)
        if not self.mix.present:
            self._record_as_failed()
        self._drop_unheld_snapshots()
        self.change.commit()
        self.change.sweep()

    def _drop_unheld_snapshots(self) -> None:
        catalog = self.change.catalog
        self.change.catalog = with_kept_snapshots(catalog, [*self.draft.builds_on, *held_snapshots(self.lake, catalog)])

    # The steps

    def compute(self, attributes: Sequence[Attribute], parts: Parts) -> list[FailedRow]:
        """Work out what these stage files lack. Raises as soon as a row fails that a budget is sure to reach."""
        change, computer, before = self.change, self.computer, self.change.catalog
        assert self.draft.tokenizer
        budgets = {source.name: source.tokens for source in self.recipe.sources}
        for failures in computer.compute(before.attributes, attributes, parts, self.draft.tokenizer):
            change.update(
                attributes=change.catalog.attributes | {key: each for key, each in computer.files.items() if each.count}
            )
            change.checkpoint()
            for failure in failures:
                tokens = sum(part.tokens for part in parts[failure.source] if part.end <= failure.part.end)
                if (budget := budgets[failure.source]) is None or tokens <= budget:
                    raise failure.error()
        if change.catalog is not before:
            change.commit()
        return list(computer.failures(attributes, parts))

    def copy_masks(self, required: bool = True) -> None:
        """Without `required`, masks that do not fit wait for the plan to refuse them."""
        if not (folder := self.draft.recipe.exclude_dir):
            return
        old = next((each.masks for each in self.own if each.masks and each.recipe.exclude_dir == folder), None)
        with suppress(*() if required else (ContaminationError,)):
            masks = copy_masks(self.lake, Path(folder), old, list(self.draft.stages), self.progress)
            self.draft = replace(self.draft, masks=masks)

    def plan(self) -> None:
        self.copy_masks()
        attributes = plan_attributes()
        self.draft = replace(self.draft, attributes=(*self.draft.attributes, *(each.key for each in attributes)))
        key = plan_key(self.tables)
        known = (each.plan for each in (*self.own, *self.others) if each.plan and each.plan.key == key)
        plan = next((each for each in known if all(map(self.lake.is_intact, each.files()))), None)
        if plan is None:
            self.compute(attributes, self.tables.parts)
            self.workers.rest()
            plan, subjects = make_plan(self.tables, self.workers, self.change.scratch, self.progress)
            if not self.is_dry:
                self.change.update(mask_subjects=subjects)
        self.draft = replace(self.draft, plan=plan, id=snapshot_id(self.draft))

    def store_snapshot(self) -> None:
        """Enter the draft among the lake's snapshots, where an export can hold it. No name moves."""
        self.draft = replace(self.draft, id=snapshot_id(self.draft))
        if not self.mix.present:
            self._record_as_failed()
        draft = self.draft
        if (old := self.change.catalog.snapshots.get(draft.id)) and old.plan and draft.plan is None:
            attributes = tuple(dict.fromkeys(draft.attributes + old.attributes))
            self.draft = replace(draft, plan=old.plan, attributes=attributes)
        self.change.update(snapshots=self.change.catalog.snapshots | {draft.id: self.draft})

    def finish(self) -> None:
        """Move the name to the draft, in one commit."""
        self.store_snapshot()
        mix, draft = self.mix, self.draft
        present = self.change.catalog.snapshots[mix.present].stages.values() if mix.present else ()
        # A source that is left out keeps its latest stage until `gc`.
        left_out = {
            stage.source: stage for stage in (*present, *reversed(mix.stages)) if stage.source not in draft.stages
        }
        previous = mix.previous if mix.present == draft.id else mix.present
        moved = MixRecord(recipe=draft.recipe, present=draft.id, previous=previous, stages=tuple(left_out.values()))
        self.change.put_mix(self.name, moved)
        self.change.update(last_mix=self.name)
        self._drop_unheld_snapshots()
        self.change.commit(milestone=True)
        self._has_begun = False

    @contextmanager
    def keeping_work(self) -> Iterator[None]:
        """If the block fails or is interrupted, commit the finished tables, and say in the error where they are."""
        try:
            with machine_errors(self.lake.folder):
                yield
        except BaseException as error:
            if self._has_begun:
                self._record_as_failed()
                with suppress(OSError):  # the first error is the one to report
                    self.change.commit(milestone=True)
            if isinstance(error, DiskFull) and self.change.committed:
                with suppress(OSError, MixlakeError):
                    size = garbage_of(self.lake, self.change.committed).bytes
                    error.args += (f"`mixlake gc` would free {show_size(size)}, the work of unfinished runs included",)
            elif isinstance(error, MixlakeError) and self._has_begun and not self.draft.plan and self.tables.all_parts:
                error.args += (
                    f'what this run judged can be queried: mixlake sql --mix {self.name}~failed "FROM funnel"',
                )
            raise
