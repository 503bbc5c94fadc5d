"""`verify`: audit an export, a lake or an npz dataset."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mixlake.errors import UsageError
from mixlake.messages.progress import Event, Progress
from mixlake.storage.folders import MIRROR_MARKER, PathLike, is_lake, lake_folder
from mixlake.storage.lake_files import LakeFiles
from mixlake.storage.manifests import manifest_path
from mixlake.storage.places import BucketPath, Place, place_of
from mixlake.verification.audit import Audit
from mixlake.workers.resources import Resources


def verify(
    folder: PathLike,
    *,
    lake: PathLike | None = None,
    mix: str | None = None,
    memory: int | str | None = None,
    progress: Callable[[Event], None] | None = None,
    **npz: Any,
) -> Audit:
    """Read every byte of `folder`. The result's `ok` is false if there are `faults`; they raise no error.

    An export may be named by its URL. Its shards are then downloaded one at a time.
    With `lake`, an export's documents are compared with the snapshot that it was made from, or with `mix`.
    `npz` takes `width`, `ids`, `mask`, `teacher` and `token_map`, for a teacher dataset.
    """
    place, reporter = place_of(folder, "the folder to verify"), Progress(progress)
    if isinstance(place, BucketPath):
        if (place / MIRROR_MARKER).exists() or npz:
            raise UsageError(
                f"only an export can be verified at a URL such as {place}", "pull or fetch anything else first"
            )
        return _verify_export(place.listed(), lake, mix, memory, reporter)
    folder = place
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder", "name the folder of an export, a lake or an npz dataset")
    is_npz = (folder / "dataset.json").exists() or (any(folder.glob("*.npz")) and not manifest_path(folder))
    if npz and not is_npz:
        raise UsageError(
            f"{folder} has no dataset.json, so it is no npz dataset",
            "leave out --width, --ids-array, --mask-array, --teacher-array and --token-map",
        )
    if (mix and (is_npz or is_lake(folder))) or (
        lake and (is_npz or (is_lake(folder) and Path(lake).resolve() != folder.resolve()))
    ):
        flag = "--mix" if mix else "--lake"
        raise UsageError(f"{flag} is for comparing an export with its lake, and {folder} is no export", "leave it out")
    if is_npz:
        from mixlake.verification.npz.dataset import verify_npz

        return verify_npz(folder, reporter, **npz)
    if is_lake(folder):
        from mixlake.verification.lake import verify_lake

        return verify_lake(LakeFiles(folder), reporter)
    return _verify_export(folder, lake, mix, memory, reporter)


def _verify_export(
    folder: Place, lake: PathLike | None, mix: str | None, memory: int | str | None, reporter: Progress
) -> Audit:
    from mixlake.verification.against_lake import check_for_erasures
    from mixlake.verification.export import verify_export

    files = LakeFiles(lake_folder(lake)) if lake or mix else None
    audit = verify_export(folder, files, mix, resources := Resources.resolve(None, memory), reporter)
    if files is None and is_lake(lake_folder(None)):
        check_for_erasures(LakeFiles(lake_folder(None)), folder, resources, audit)
    return audit
