"""`publish`: put a mix's kept and dropped rows in a Hub repo or a folder, as a dataset with a card."""

import re
import shutil
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from mixlake.catalog import schemas
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views, view_over
from mixlake.erasure.losses import refuse_erased
from mixlake.errors import DamageError, SourceError, StaleError, UsageError
from mixlake.export.manifest import listed_files
from mixlake.export.options import FORMATS
from mixlake.hub.card import Contents, card
from mixlake.hub.published_rows import SPLITS, write_source
from mixlake.hub.repo import CARD, INITIAL_FILES, Repo, RepoState
from mixlake.hub.store import Upload, commit_title
from mixlake.inspect.summary import FunnelRow, MixRow
from mixlake.inspect.withholding import find_withheld, training_sources
from mixlake.messages.progress import Progress
from mixlake.pipeline.freshness import freshness
from mixlake.pipeline.survey import Reach
from mixlake.storage.digests import sha256_of
from mixlake.storage.files import TEMPORARY_NAME, temporary
from mixlake.storage.folders import CATALOG, PUBLICATION_MARKER
from mixlake.storage.locks import writing_in
from mixlake.storage.manifest_types import Manifest
from mixlake.storage.manifests import load_manifest, manifest_path
from mixlake.storage.output import output_folder, stays_inside
from mixlake.workers.database import records
from mixlake.workers.resources import Resources

_OWN_PATH = re.compile(rf"data/[^/]+/({'|'.join(SPLITS)})-\d+\.parquet|export/.+")
_MARKER = b"`mixlake publish` wrote this dataset, and replaces README.md, data/ and export/ when it runs again.\n"


class Published(TypedDict):
    """The result of `publish`. The counts are of the files that were written or removed."""

    repo: NotRequired[str]
    private: NotRequired[bool]
    out: NotRequired[str]  # the folder of a dry run
    rows: dict[str, dict[str, int]]  # by source, then by split
    files: int
    bytes: int
    removed: int


class Publisher:
    """Publishes a mix's present snapshot under the repo's `name`."""

    def __init__(
        self,
        tables: Tables,
        name: str,
        text: bool,
        previews: bool,
        export: Path | None,
        resources: Resources,
        progress: Progress,
    ) -> None:
        self._tables, self._name, self._text, self._export = tables, name, text, export
        self._previews, self._resources, self._progress = previews, resources, progress
        self._rows: dict[str, dict[str, int]] = {}

    def to_hub(self, public: bool, squash: bool) -> Published:
        """Upload the publication. Only the files that differ from the repo's are sent."""
        repo, lake = Repo(self._name, self._progress, public), self._tables.lake
        # The files are drafted in the lake, under its write lock, so that the next writer deletes them after a kill.
        with writing_in(lake.folder, "--lake"):
            self._check_snapshot(is_dry_run=False)
            shards = self._export_files()
            state = repo.open_for_writing()
            self._check_repo(state)
            files = self._write(shards, temporary(lake.folder))
            title = commit_title("Publish the dataset", self._tables.catalog.tombstones)
            with self._progress.step(f"upload to {self._name}", unit="B") as meter:
                done = repo.sync(files, _OWN_PATH.fullmatch, self._check_repo, title, meter)
            repo.settle_history(title, "publish", squash)
        return Published(
            repo=self._name,
            private=state.private,
            rows=self._rows,
            files=done.files,
            bytes=done.bytes,
            removed=done.removed,
        )

    def to_folder(self, folder: Path) -> Published:
        """Write the same files to a local folder, for --dry-run."""
        self._check_snapshot(is_dry_run=True)
        shards = self._export_files()
        others = [path for path in folder.glob("*") if not TEMPORARY_NAME.fullmatch(path.name)]
        if others and not (folder / PUBLICATION_MARKER).exists():
            raise UsageError(f"{folder} holds other files than a publication", "name a new or an empty folder")
        with output_folder(folder, PUBLICATION_MARKER, "--dry-run") as output:
            present = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
            output.marker.files = old = dict.fromkeys(
                name for name in present if name == CARD or _OWN_PATH.fullmatch(name)
            )
            scratch = temporary(folder)
            files = self._write(shards, scratch)
            output.replace_with({name: _draft_of(upload, scratch) for name, upload in files.items()})
        size = sum(each.size for each in files.values())
        return Published(
            out=str(folder), rows=self._rows, files=len(files), bytes=size, removed=len(old.keys() - files.keys())
        )

    def _check_repo(self, state: RepoState) -> None:
        if CATALOG in state.files:
            raise SourceError(f"the Hub repo {self._name} holds a pushed lake", "publish to another repo")
        if PUBLICATION_MARKER not in state.files and (other := sorted(state.files.keys() - INITIAL_FILES)):
            raise SourceError(
                f"the Hub repo {self._name} holds files that mixlake did not publish, such as {other[0]}",
                "name a new or an empty repo",
            )

    def _check_snapshot(self, is_dry_run: bool) -> None:
        """Refuse a snapshot that is out of date, damaged or partly erased, so that no takedown is missed."""
        tables = self._tables
        found = freshness(tables, Reach.URLS)
        if reasons := [*found.stale, *found.changed_sources.values()]:
            raise StaleError(
                f"{tables.label} is out of date, so it is not published: {reasons[0]}",
                *reasons[1:],
                f"run `mixlake build{tables.mix_flag}` first",
            )
        if found.unchecked and not is_dry_run:
            raise SourceError(
                *found.unchecked, "a takedown could be missed, so nothing is published until the list can be read"
            )
        for sentence in (*found.failed, *found.unchecked, *found.absent_sources):
            self._progress.warn(sentence)
        tables.lake.require_intact(*tables.files)
        refuse_erased(tables, self._resources, None)

    def _export_files(self) -> dict[str, Upload]:
        """The files of --with-export, by their paths in the publication. Each is checked against the manifest."""
        if (folder := self._export) is None:
            return {}
        manifest, path = load_manifest(folder), manifest_path(folder)
        assert path
        if manifest.get("plan") != self._tables.plan.digest:
            raise StaleError(f"{folder} was exported from another plan", "run `mixlake export --overwrite` on it")
        if not self._text and _holds_text(manifest):
            raise UsageError(
                f"--no-text is given, but the {manifest['format']} shards in {folder} hold the text, or may"
            )
        trained = {source for shard in manifest["shards"] for source in shard["sources"]}
        if others := {source for shard in manifest["val_shards"] for source in shard["sources"]} - trained:
            raise UsageError(
                f'the validation split in {folder} has documents of the source "{min(others)}", which is not published '
                "because it does not train",
                "leave that source out with enabled = false, or leave --with-export out",
            )
        files = {}
        with self._progress.step("check the export"):
            for each in listed_files(manifest):
                upload = files[f"export/{each['file']}"] = Upload(folder / each["file"], each["bytes"], each["sha256"])
                if not stays_inside(each["file"]) or not upload.is_intact():
                    raise DamageError(f"{folder / each['file']} is damaged or missing", "run `mixlake export` again")
        return files | {f"export/{path.name}": Upload.of(path.read_bytes())}

    def _write(self, shards: dict[str, Upload], scratch: Path) -> dict[str, Upload]:
        """Write the publication's files, and give them in order of upload: the marker first, and the card last."""
        tables, progress = self._tables, self._progress
        scratch.mkdir()
        with open_views(tables, self._resources, scratch, set(map(str.lower, tables.values))) as db:
            db.execute(view_over("leaked", tables.lake, [tables.plan.leaked], schemas.IDENTITIES))
            if left_out := tables.parts.keys() - set(sources := training_sources(db, tables)):
                progress.note(f"not published, because they do not train: {', '.join(sorted(left_out))}")
            funnel = [
                row for row in cast(list[FunnelRow], records(db.execute("FROM funnel"))) if row["source"] in sources
            ]
            mix = [row for row in cast(list[MixRow], records(db.execute("FROM mix"))) if row["source"] in sources]
            if self._previews:
                with progress.step("check the dropped rows' previews"):
                    find_withheld(db, tables)
            else:
                db.execute(
                    "CREATE VIEW withheld AS SELECT source, ordinal FROM internal.verdicts WHERE reason IS NOT NULL"
                )
            with progress.step("write the dataset", sum(row["documents"] for row in funnel), "rows") as meter:
                self._rows = {
                    source: write_source(db, tables, source, self._text, scratch, meter) for source in sources
                }
        data = {
            path.relative_to(scratch).as_posix(): Upload(path, path.stat().st_size, sha256_of(path))
            for path in sorted(scratch.glob("data/*/*.parquet"))
        }
        export_format = load_manifest(self._export)["format"] if self._export else None
        text = card(self._name, tables, Contents(self._rows, funnel, mix, self._text, self._previews, export_format))
        return {PUBLICATION_MARKER: Upload.of(_MARKER), **data, **shards, CARD: Upload.of(text.encode())}


def _holds_text(manifest: Manifest) -> bool:
    """Whether an export may hold the text. A column from --columns may be the text, or an attribute that copies it."""
    return FORMATS[manifest["format"]].with_text or "columns" in manifest["layout"]


def _draft_of(upload: Upload, scratch: Path) -> Path:
    """A file below `scratch` with the upload's content."""
    if isinstance(upload.content, Path) and upload.content.is_relative_to(scratch):
        return upload.content
    draft = temporary(scratch)
    draft.write_bytes(upload.content) if isinstance(upload.content, bytes) else shutil.copyfile(upload.content, draft)
    return draft
