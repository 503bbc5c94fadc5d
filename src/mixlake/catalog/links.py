"""`stage/<source>/*.parquet` and `tokenizer.json`: links to the files of the mix last built, for other programs."""

from contextlib import suppress

from mixlake.catalog.model import Catalog, Part, SnapshotRecord, Stage
from mixlake.catalog.recipes import recorded_recipe
from mixlake.recipe.paths import local_tokenizer
from mixlake.storage.digests import sha256_of
from mixlake.storage.lake_files import TOKENIZER, DamagedTable, LakeFiles


class Links:
    """Keeps the links in step with the catalog. After the first update, only new files are linked."""

    def __init__(self, lake: LakeFiles) -> None:
        self._lake = lake
        self._linked: dict[str, Stage] | None = None

    def update(self, catalog: Catalog) -> None:
        snapshot, stages = _tables_to_link(catalog)
        if stages == self._linked:
            return
        # Links are a convenience: a file system without them still holds a whole lake.
        with suppress(OSError, DamagedTable):
            if not self._extend(stages):
                links = _links([part for stage in stages.values() for part in stage.parts.read(self._lake)])
                self._lake.remove([path for path in self._lake.links_on_disk() if path not in links])
                self._lake.link(links)
            if snapshot and snapshot.tokenizer and self._may_replace_tokenizer(catalog):
                self._lake.link({TOKENIZER: snapshot.tokenizer.file})
        self._linked = stages

    def _extend(self, stages: dict[str, Stage]) -> bool:
        """Link the new files and return True, if the stages have only grown since the last update."""
        if self._linked is None or not self._linked.keys() <= stages.keys():
            return False
        new: list[Part] = []
        for name, stage in stages.items():
            old = self._linked.get(name, Stage(source=name, key="")).parts
            if stage.parts != old:
                if stage.parts.head(self._lake, old.count) != old:
                    return False
                new += stage.parts.read(self._lake, old.count)
        self._lake.link(_links(new))
        return True

    def _may_replace_tokenizer(self, catalog: Catalog) -> bool:
        """Whether `tokenizer.json` is absent, mixlake's own link, or a copy from format 1 that no recipe names."""
        path = self._lake.folder / TOKENIZER
        if path.is_symlink():
            return str(path.readlink()).startswith("tokenizers/")
        if not path.exists():
            return True
        snapshots = catalog.all_snapshots()
        recipes = (recorded_recipe(each.recipe, self._lake.folder) for each in snapshots)
        named = (local_tokenizer(recipe.tokenizer, recipe.folder) for recipe in recipes)
        own = {each.tokenizer.sha256 for each in snapshots if each.tokenizer}
        return sha256_of(path) in own and not any(each and each.resolve() == path.resolve() for each in named)


def _tables_to_link(catalog: Catalog) -> tuple[SnapshotRecord | None, dict[str, Stage]]:
    """The snapshot and the stages of the mix last built; during its first build, those of the run so far."""
    if (mix := catalog.mixes.get(catalog.last_mix or "")) is None:
        return None, {}
    if mix.present is None:
        return mix.failed, {stage.source: stage for stage in reversed(mix.stages) if not stage.start}
    return catalog.snapshots[mix.present], catalog.snapshots[mix.present].stages


def _links(parts: list[Part]) -> dict[str, Part]:
    return {"stage" + part.path.removeprefix("parts"): part for part in parts}
