"""The folders that mixlake writes: where they go by default, and the hidden file that each is known by."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from mixlake.errors import UsageError

if TYPE_CHECKING:
    from mixlake.storage.places import Place

PathLike = str | os.PathLike[str]

DEFAULT_MIX = "default"
CATALOG = "lake.json"
CATALOG_BACKUP = ".lake-backup.json"
EXPORT_MARKER = ".mixlake-export"
PUBLICATION_MARKER = ".mixlake-publication"
ARRAYS_MARKER = ".mixlake-arrays"
MIRROR_MARKER = ".mixlake-mirror"


def is_url(path: PathLike) -> bool:
    """A `Path` makes one slash of a URL's two, and that still counts."""
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.:-]+:/", os.fspath(path)))


def refuse_remote_export(path: PathLike, reader: str) -> None:
    if is_url(path):
        raise UsageError(
            f"{reader} takes an export's folder, not a URL", "fetch its files first, as with `aws s3 sync URL FOLDER`"
        )


def local_path(path: PathLike, what: str) -> Path:
    """`path`, if mixlake can keep files there. `what` names it in the error, as in "--out"."""
    if is_url(path):
        shown = re.sub(r"(?<=/)[^/:]*:.*@|\?.*", "", os.fspath(path))  # less any password or signature
        raise UsageError(
            f"{what} is the URL {shown}, but mixlake writes only to a file system",
            "name a local or mounted path, and keep a copy in the bucket with --mirror URL"
            if what in ("--lake", "the lake")
            else "name a local or mounted path, and copy it to the store afterwards",
        )
    try:
        os.path.abspath(path).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(os.path.abspath(path)).decode(errors="backslashreplace")
        raise UsageError(
            f"{what} is at {shown}, which is not UTF-8, and DuckDB and Arrow open no such path",
            "rename that folder, or give the full path of a link to it (`ln -s`)",
        ) from None
    return Path(path)


def lake_folder(path: PathLike | None = None) -> Path:
    """The lake's folder: `path`, or else $MIXLAKE_LAKE, or else ./lake."""
    return local_path(path or os.environ.get("MIXLAKE_LAKE") or "lake", "the lake")


def export_folder(out: PathLike | None, format: str, mix: str = DEFAULT_MIX) -> Path:
    """An export's folder: `out`, or else one below ./export that is named after the format and the mix."""
    default = Path("export", format if mix == DEFAULT_MIX else f"{mix}-{format}")
    return local_path(default if out is None else out, "--out")


def is_lake(folder: "Place") -> bool:
    return (folder / CATALOG).exists() or (folder / CATALOG_BACKUP).exists()
