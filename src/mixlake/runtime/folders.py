"""Where a lake and an export go when the user names no folder."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def lake_folder(path: PathLike | None = None) -> Path:
    return Path(path or os.environ.get("MIXLAKE_LAKE") or "lake")


def export_folder(out: PathLike | None, format: str) -> Path:
    return Path("export", format) if out is None else Path(out)
