"""The folders that mixlake writes: where they go by default, and the hidden file that each is known by."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]

CATALOG_BACKUP = ".lake-backup.json"
EXPORT_MARKER = ".mixlake-export"
PUBLICATION_MARKER = ".mixlake-publication"


def lake_folder(path: PathLike | None = None) -> Path:
    return Path(path or os.environ.get("MIXLAKE_LAKE") or "lake")


def export_folder(out: PathLike | None, format: str) -> Path:
    return Path("export", format) if out is None else Path(out)
