"""`publish`: put the stage, split by verdict, in a Hub repo or a folder, as a dataset for people."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from mixlake.catalog.model import Catalog
from mixlake.catalog.recipes import recipe_in_force
from mixlake.catalog.store import CATALOG, damaged, is_intact, reading, require_lake, writing
from mixlake.catalog.views import open_views
from mixlake.errors import DamageError, SourceError, StaleError, UsageError
from mixlake.export.manifest_file import load_manifest, manifest_path
from mixlake.export.marker import stays_inside
from mixlake.hub.card import Contents, card
from mixlake.hub.publication import SPLITS, write_source
from mixlake.hub.repo import BLANK, CARD, Repo, State, Upload
from mixlake.hub.withholding import find_withheld
from mixlake.plan.staleness import staleness
from mixlake.recipe.model import Recipe, with_sources
from mixlake.runtime.database import records
from mixlake.runtime.files import TEMPORARY_NAME, machine_faults, sha256_of, temporary
from mixlake.runtime.folders import PUBLICATION_MARKER
from mixlake.runtime.locks import sole_writer
from mixlake.runtime.progress import Progress
from mixlake.runtime.resources import Resources

_OWN_PATH = re.compile(rf"data/[^/]+/({'|'.join(SPLITS)})-\d+\.parquet|export/.+")
_MARKER = b"`mixlake publish` wrote this dataset, and replaces README.md, data/ and export/ when it runs again.\n"


class Publisher:
    def __init__(
        self, lake: Path, name: str, text: bool, export: Path | None, resources: Resources, progress: Progress
    ) -> None:
        self._lake, self._name, self._text, self._export = lake, name, text, export
        self._resources, self._progress = resources, progress
        self._rows: dict[str, dict[str, int]] = {}

    def to_hub(self, public: bool) -> dict[str, Any]:
        repo = Repo(self._name, self._progress, public)
        require_lake(self._lake)
        # As the writer, so that the files lie on the lake's disk and are swept after a kill.
        with writing(self._lake) as writer:
            recipe, shards = self._checked(writer.catalog)
            state = repo.open_for_writing()
            self._check_repo(state)
            files = self._write(writer.catalog, recipe, shards, writer.scratch)
            with self._progress.step(f"upload to {self._name}", unit="B") as meter:
                changes = repo.sync(files, _OWN_PATH.fullmatch, self._check_repo, "Publish the dataset", meter)
        return {"repo": self._name, "private": state.private, "rows": self._rows, **vars(changes)}

    def to_folder(self, folder: Path) -> dict[str, Any]:
        with reading(self._lake) as catalog, machine_faults(folder):
            recipe, shards = self._checked(catalog)
            with sole_writer(folder):
                for path in folder.iterdir():
                    if TEMPORARY_NAME.fullmatch(path.name):
                        shutil.rmtree(path, ignore_errors=True)
                if any(folder.iterdir()) and not (folder / PUBLICATION_MARKER).exists():
                    raise UsageError(f"{folder} holds other files than a publication", "name a new or an empty folder")
                scratch = temporary(folder)
                scratch.mkdir()
                try:
                    files = self._write(catalog, recipe, shards, scratch)
                    removed = _fill(folder, files, scratch)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
        size = sum(each.size for each in files.values())
        return {"out": str(folder), "rows": self._rows, "files": len(files), "bytes": size, "removed": removed}

    def _check_repo(self, state: State) -> None:
        if CATALOG in state.files:
            raise SourceError(f"the Hub repo {self._name} holds a pushed lake", "publish to another repo")
        if PUBLICATION_MARKER not in state.files and (other := sorted(state.files.keys() - BLANK)):
            raise SourceError(
                f"the Hub repo {self._name} holds files that mixlake did not publish, such as {other[0]}",
                "name a new or an empty repo",
            )

    def _checked(self, catalog: Catalog) -> tuple[Recipe, dict[str, Upload]]:
        """The recipe in force and the export's files. A new takedown must have been applied to both."""
        recipe = recipe_in_force(self._lake, catalog)
        if reasons := staleness(recipe, catalog):
            raise StaleError(
                f"an out-of-date lake is not published: {reasons[0]}", *reasons[1:], "run `mixlake build` first"
            )
        for stored in catalog.stored():
            if not is_intact(self._lake, stored):
                raise damaged(self._lake, stored.path)
        recipe = with_sources(recipe, recipe.sources[: len(catalog.verdicts)])
        return recipe, self._shards(self._export, catalog) if self._export else {}

    def _shards(self, folder: Path, catalog: Catalog) -> dict[str, Upload]:
        manifest, path = load_manifest(folder), manifest_path(folder)
        assert path and catalog.plan
        if manifest.get("plan") != catalog.plan.digest:
            raise StaleError(f"{folder} was exported from another plan", "run `mixlake export --overwrite` on it")
        if not self._text and manifest["format"] in ("parquet", "jsonl"):
            raise UsageError(f"--no-text is given, but the {manifest['format']} shards in {folder} hold the text")
        files = {}
        with self._progress.step("check the export"):
            for shard in (*manifest["shards"], *manifest["val_shards"]):
                for each in (shard, *shard.get("companions", ())):
                    upload = files[f"export/{each['file']}"] = Upload(
                        folder / each["file"], each["bytes"], each["sha256"]
                    )
                    if not stays_inside(each["file"]) or not upload.is_sound():
                        raise DamageError(
                            f"{folder / each['file']} is damaged or missing", "run `mixlake export` again"
                        )
        return files | {f"export/{path.name}": Upload.of(path.read_bytes())}

    def _write(self, catalog: Catalog, recipe: Recipe, shards: dict[str, Upload], scratch: Path) -> dict[str, Upload]:
        """The publication's files, in order of upload: the marker claims the repo, and the card is last."""
        lake, progress = self._lake, self._progress
        with open_views(lake, catalog, self._resources, scratch) as db:
            funnel, mix = records(db.execute("FROM funnel")), records(db.execute("FROM mix"))
            with progress.step("check the dropped rows' previews"):
                find_withheld(db, lake, catalog, recipe, progress)
            with progress.step("write the dataset", sum(row["documents"] for row in funnel), "rows") as meter:
                self._rows = {
                    each.source: write_source(db, lake, each, recipe.mix.val_stride, self._text, scratch, meter)
                    for each in catalog.verdicts
                }
        data = {
            path.relative_to(scratch).as_posix(): Upload(path, path.stat().st_size, sha256_of(path))
            for path in sorted(scratch.glob("data/*/*.parquet"))
        }
        export_format = load_manifest(self._export)["format"] if self._export else None
        text = card(self._name, catalog, recipe, Contents(self._rows, funnel, mix, self._text, export_format))
        return {PUBLICATION_MARKER: Upload.of(_MARKER), **data, **shards, CARD: Upload.of(text.encode())}


def _fill(folder: Path, files: dict[str, Upload], scratch: Path) -> int:
    """Put `files` in `folder`, and count the files of an earlier publication that went."""
    for name, upload in files.items():
        draft = upload.content
        if isinstance(draft, bytes) or not draft.is_relative_to(scratch):
            content, draft = draft, scratch / "draft"
            draft.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, draft)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(draft, folder / name)
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    gone = [folder / name for name in present - files.keys() if _OWN_PATH.fullmatch(name)]
    for path in gone:
        path.unlink()
        with suppress(OSError):
            os.removedirs(path.parent)
    return len(gone)
