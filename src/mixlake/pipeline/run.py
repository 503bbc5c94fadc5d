"""One `build`, `stage` or `plan` of a mix: a draft snapshot that gains tables, and takes the name if all goes well."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mixlake.attributes.compute import compute_missing
from mixlake.attributes.protocol import Attribute
from mixlake.attributes.token_hash import TokenHash
from mixlake.catalog.keys import snapshot_id
from mixlake.catalog.model import Catalog, MixRecord, Part, SnapshotRecord, Stage, Verdicts
from mixlake.catalog.recipes import current_recipe, record_of, recorded_edits
from mixlake.catalog.retention import holds, with_kept_snapshots
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.transaction import Transaction
from mixlake.errors import ContaminationError, DiskFull, MixlakeError, UsageError, suggestion
from mixlake.pipeline.collecting import collectable_bytes
from mixlake.plan.planner import make_plan, plan_key
from mixlake.recipe.edits import Edits
from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Recipe, Source, with_sources
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import show_size
from mixlake.runtime.workers import Workers
from mixlake.storage.files import digest_of, machine_faults
from mixlake.verdicts.judge import Evidence, judge, reusable_verdicts
from mixlake.verdicts.lists import ListCopier
from mixlake.verdicts.masks import copy_masks


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves a thing as the mix has it."""

    recipe: Recipe | None
    mix: str | None
    edits: dict[str, Any]
    exclude_dir: str | None  # "" takes the masks away
    keeps_edits: bool = False  # whether `edits` add to the mix's own
    dry_run: bool = False

    def recipe_and_name(self, catalog: Catalog, lake: Path) -> tuple[Recipe, str]:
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


class Run:
    def __init__(self, change: Transaction, request: Request, workers: Workers, progress: Progress) -> None:
        self.change, self.lake, self.workers, self.progress = change, change.lake, workers, progress
        written, self.name = request.recipe_and_name(change.catalog, self.lake.folder)
        mix = change.catalog.mixes.get(self.name)
        in_force = table_of(recorded_edits(mix.recipe)) if mix and request.keeps_edits else {}
        self.edits = Edits(**in_force | request.edits)
        self.recipe = self.edits.applied_to(written)
        if request.exclude_dir is None:
            exclude_dir = mix.recipe.exclude_dir if mix else None
        else:
            exclude_dir = os.path.abspath(request.exclude_dir) if request.exclude_dir else None
        self.draft = SnapshotRecord(recipe=record_of(written, self.edits, exclude_dir, self.lake.folder))
        # What the lake had when the run began. Any of its tables may be reused.
        self.own = change.catalog.snapshots_of(self.name)
        self.others = [each for each in change.catalog.all_snapshots() if all(each is not own for own in self.own)]
        self._known_verdicts = change.catalog.all_verdicts()
        self._is_dry, self._has_begun = request.dry_run, False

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

    def copy_lists(self, refresh: bool = False, offline: bool = False) -> None:
        memory = self.workers.resources.memory
        copier = ListCopier(self.lake, self.recipe, self.own, self.others, memory, self.progress, refresh, offline)
        self.draft = replace(self.draft, benchmarks=copier.benchmarks(), exclusions=copier.exclusions())

    # What an unfinished run leaves in the catalog

    def begin(self) -> None:
        """Enter the run in the catalog. Until now a mistake has cost nothing."""
        if self._is_dry:
            return
        catalog, self._has_begun = self.change.catalog, True
        last = catalog.mixes.get(catalog.last_mix or "")
        self.change.put_mix(
            self.name, replace(self.mix, recipe=self.mix.recipe if self.mix.present else self.draft.recipe)
        )
        self.change.change(last_mix=catalog.last_mix if last and last.present else self.name)
        # Readers see the draft while the mix has no snapshot. That of a killed run of the same recipe has got further.
        if not self.mix.present and not (self.mix.failed and self.mix.failed.recipe == self.draft.recipe):
            self._record_as_failed()

    def _record_as_failed(self) -> None:
        self.change.change_mix(self.name, failed=replace(self.draft, id=snapshot_id(self.draft)))

    def record_stages(self, stages: Sequence[Stage]) -> None:
        """Have the next commit keep these stages, whatever becomes of the run."""
        new, mix = {stage.source: stage for stage in stages}, self.mix
        kept = [stage for stage in mix.stages if stage.source not in new]
        if mix.present is None:  # no snapshot holds a first build's work, so a slip in the recipe must not cost it
            others = [stage for stage in mix.stages if stage.source in new and stage.key != new[stage.source].key]
            kept += {stage.source: stage for stage in sorted(others, key=lambda stage: stage.cursor)}.values()
        held = self.change.catalog.snapshots[mix.present].stages if mix.present else {}
        self.change.change_mix(self.name, stages=(*(each for each in stages if each != held.get(each.source)), *kept))

    def give_up_older_snapshots(self) -> None:
        """Make room for staging a source again."""
        self.change.change_mix(self.name, previous=None, verdicts=(), failed=None)
        if not self.mix.present:
            self._record_as_failed()
        self._drop_unheld_snapshots()
        self.change.commit()
        self.change.sweep()

    def _drop_unheld_snapshots(self) -> None:
        catalog = self.change.catalog
        self.change.catalog = with_kept_snapshots(catalog, (each.snapshot for each in holds(self.lake, catalog)))

    # The steps

    def judge(self, stages: Sequence[Stage], keep_audited: bool = False) -> None:
        """Give the draft these stages, and the verdicts on them.

        With `keep_audited`, verdicts that masks were made for stay, even if an earlier release's rules made them.
        """
        by_source = {stage.source: stage for stage in stages}
        recipe = with_sources(self.recipe, [source for source in self.recipe.sources if source.name in by_source])
        evidence = Evidence(self.lake, recipe, replace(self.draft, stages=by_source))
        judged = reusable_verdicts(evidence, self._known_verdicts)
        if len(judged) < len(stages) and keep_audited:
            judged = self._audited_verdicts(evidence) or judged
        if len(judged) < len(stages):
            self._compute(evidence.attributes, evidence.parts)
            values = self.change.catalog.attributes
            for verdicts in judge(evidence, values, judged, self.change.scratch, self.workers, self.progress):
                judged = [*judged, verdicts]
                self._known_verdicts.append(verdicts)
                if self.name in self.change.catalog.mixes:
                    self.change.change_mix(self.name, verdicts=tuple(judged))
                    self.change.checkpoint()
        keys = tuple(each.key for each in evidence.attributes)
        self.draft = replace(
            self.draft, stages=by_source, attributes=keys, verdicts=tuple(judged), masks=None, plan=None
        )

    def _audited_verdicts(self, evidence: Evidence) -> list[Verdicts]:
        old = next(iter(self.own), None)
        if not (old and old.masks and not old.superseded and old.recipe.exclude_dir == self.draft.recipe.exclude_dir):
            return []
        tables, stages = Tables(self.lake, self.change.catalog, old, ""), evidence.snapshot.stages
        if {name: stage.parts for name, stage in old.stages.items()} != {
            name: stage.parts for name, stage in stages.items()
        }:
            return []
        before = Evidence(self.lake, tables.recipe, replace(old, stages=stages))
        then, now = ([each.key(source, None) for source in each.recipe.sources] for each in (before, evidence))
        if then != now or not all(map(self.lake.is_intact, old.small_files())):
            return []
        self.progress.warn(
            "the verdicts are an earlier release's, and stay for the masks' sake; `mixlake build` corrects them"
        )
        return list(old.verdicts)

    def _compute(self, attributes: Sequence[Attribute], parts: dict[str, list[Part]]) -> None:
        change, tokenizer = self.change, self.draft.tokenizer
        assert tokenizer
        before = change.catalog
        for files in compute_missing(
            self.lake, before.attributes, attributes, parts, tokenizer, self.workers, self.progress
        ):
            change.change(attributes=change.catalog.attributes | files)
            change.checkpoint()
        if change.catalog is not before:
            change.commit()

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
        if self.recipe.mix.val_stride:
            self.draft = replace(self.draft, attributes=(*self.draft.attributes, TokenHash.key))
        key = plan_key(self.tables)
        known = (each.plan for each in (*self.own, *self.others) if each.plan and each.plan.key == key)
        plan = next((each for each in known if all(map(self.lake.is_intact, each.files()))), None)
        if plan is None:
            if self.recipe.mix.val_stride:
                self._compute([TokenHash()], self.tables.parts)
            plan, subjects = make_plan(self.tables, self.workers.resources, self.change.scratch, self.progress)
            if not self._is_dry:
                self.change.change(mask_subjects=subjects)
        self.draft = replace(self.draft, plan=plan, id=snapshot_id(self.draft))

    def store_snapshot(self) -> None:
        """Enter the draft among the lake's snapshots, where an export can hold it. No name moves."""
        self.draft = replace(self.draft, id=snapshot_id(self.draft))
        if not self.mix.present:
            self._record_as_failed()
        catalog, draft = self.change.catalog, self.draft
        snapshots, mixes = dict(catalog.snapshots), catalog.mixes
        if (old := snapshots.get(draft.id)) and old.plan:
            if draft.plan is None:
                self.draft = replace(draft, plan=old.plan, attributes=old.attributes)
            elif old.plan.digest != draft.plan.digest:
                # An earlier release planned the same rows in another order. Its exports still need that plan.
                aside = digest_of(old.id, old.plan.digest)[:12]
                snapshots[aside] = replace(old, id=aside)
                moved = {old.id: aside}
                mixes = {
                    name: replace(
                        mix,
                        present=moved.get(mix.present or "", mix.present),
                        previous=moved.get(mix.previous or "", mix.previous),
                    )
                    for name, mix in mixes.items()
                }
        self.change.change(snapshots=snapshots | {draft.id: self.draft}, mixes=mixes)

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
        self.change.change(last_mix=self.name)
        self._drop_unheld_snapshots()
        self.change.commit(milestone=True)
        self._has_begun = False

    @contextmanager
    def keeping_work(self) -> Iterator[None]:
        """If the block fails or is interrupted, commit the finished tables, and say in the error where they are."""
        try:
            with machine_faults(self.lake.folder):
                yield
        except BaseException as error:
            if self._has_begun:
                self._record_as_failed()
                with suppress(OSError):  # the first error is the one to report
                    self.change.commit(milestone=True)
            if isinstance(error, DiskFull) and self.change.committed:
                with suppress(OSError, MixlakeError):
                    size = collectable_bytes(self.lake, self.change.committed)
                    error.args += (f"`mixlake gc` would free {show_size(size)}, the work of unfinished runs included",)
            elif isinstance(error, MixlakeError) and self._has_begun and any(self.tables.all_parts):
                error.args += (
                    f'what this run judged can be queried: mixlake sql --mix {self.name}~failed "FROM funnel"',
                )
            raise
