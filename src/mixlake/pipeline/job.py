"""What one `build`, `stage` or `plan` is to do."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixlake.catalog.keys import address
from mixlake.catalog.model import Catalog, MixRecord, RecipeRecord, SnapshotRecord
from mixlake.catalog.recipes import current_recipe, recipe_file, record_of, recorded_overrides
from mixlake.catalog.snapshots import Tables
from mixlake.errors import ContaminationError, UsageError, suggestion
from mixlake.messages.progress import Progress
from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Recipe, Source, of_sources, with_defaults
from mixlake.recipe.overrides import Overrides
from mixlake.storage.lake_files import LakeFiles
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
    refresh: bool = False
    restore: bool = False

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


@dataclass(frozen=True)
class Job:
    """A request with all that it left open settled, and the means to carry it out."""

    request: Request
    name: str  # of the mix
    recipe: Recipe  # with the overrides applied
    overrides: Overrides
    record: RecipeRecord
    lake: LakeFiles
    scratch: Path
    workers: Workers
    progress: Progress

    @classmethod
    def of(
        cls, request: Request, catalog: Catalog, lake: LakeFiles, scratch: Path, workers: Workers, progress: Progress
    ) -> "Job":
        written, name = request.recipe_and_name(catalog, lake.folder)
        mix = catalog.mixes.get(name)
        if mix and not (request.recipe or request.mix) and len(catalog.mixes) > 1:
            progress.note(
                f'using the mix "{name}" ({mix.recipe.file_name or "its recorded recipe"}), which was built last; '
                "name a recipe or --mix to choose another"
            )
        in_force = table_of(recorded_overrides(mix.recipe)) if mix and request.replans else {}
        staged = mix or catalog.mixes.get(catalog.last_mix or "")
        written = with_defaults(written, of_sources(staged.recipe.defaults) if staged and request.replans else {})
        overrides = Overrides(**in_force | request.overrides)
        record = record_of(written, overrides, request.masks_folder(written, mix, catalog, lake.folder), lake.folder)
        return cls(request, name, overrides.applied_to(written), overrides, record, lake, scratch, workers, progress)

    def tables(self, catalog: Catalog, draft: SnapshotRecord) -> Tables:
        return Tables(self.lake, catalog, draft, f'the mix "{self.name}"', self.name)

    def pinned_commit(self, catalog: Catalog, source: Source) -> str | None:
        """The commit at which the lake has read a source's Hub dataset, unless --refresh is given."""
        if self.request.refresh or not source.hub:
            return None
        wanted = address(source, self.recipe.folder)
        known = sorted(catalog.stages_for(self.name), key=lambda each: each[0].source != source.name)
        return next((stage.commit for stage, is_own in known if stage.address.matches(wanted, is_own)), None)

    def snapshots(self, catalog: Catalog) -> tuple[list[SnapshotRecord], list[SnapshotRecord]]:
        """The mix's own snapshots, and the lake's others. Any of their tables may be reused."""
        own = catalog.snapshots_of(self.name)
        return own, [each for each in catalog.all_snapshots() if all(each is not mine for mine in own)]
