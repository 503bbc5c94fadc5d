"""Find and open an export's manifest. `ShardReader` imports this, so it needs only the standard library."""

import json
from pathlib import Path
from typing import Any, cast, overload

from mixlake.errors import DamageError, UsageError, first_line
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.manifest_types import Manifest
from mixlake.storage.places import Place, matching
from mixlake.storage.versions import refuse_newer

FORMAT_VERSION = 2  # only exports with chats or packed rows have it
MANIFESTS = ("manifest.json", "manifest32.json")


@overload
def manifest_path(folder: Path) -> Path | None: ...
@overload
def manifest_path(folder: Place) -> Place | None: ...
def manifest_path(folder: Place) -> Place | None:
    return next((folder / name for name in MANIFESTS if (folder / name).is_file()), None)


def exports_inside(folder: Place) -> str:
    """A line for an error about a folder that is not an export, though some of its own folders are."""
    inner = [str((folder / name).parent) for name in matching(folder, f"*/{EXPORT_MARKER}")]
    return f"did you mean {' or '.join(inner)}?" if inner else ""


def refuse_newer_export(document: dict[str, Any], folder: Place) -> None:
    refuse_newer(f"the export in {folder}", document.get("format_version"), FORMAT_VERSION)


def load_manifest(folder: Place) -> Manifest:
    """The parsed manifest of the export in `folder`. Raises if it is absent, damaged or of a newer format."""
    path = manifest_path(folder)
    if path is None:
        raise UsageError(
            f"{folder} holds no finished export: it has no manifest.json",
            exports_inside(folder),
            "check the path, or run `mixlake export`",
        )
    try:
        manifest = json.loads(path.read_bytes())
        if not isinstance(manifest, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        raise DamageError(f"{path} is damaged: {first_line(error)}", "run `mixlake export` again") from None
    refuse_newer_export(manifest, folder)
    return cast(Manifest, manifest)
