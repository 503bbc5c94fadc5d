"""The `--out` folder of `pack` and `index-tars`: nothing in it changes until the whole output is ready.

The same input gives the same bytes, so "the same output" needs no fingerprint of the input: each
finished file is compared with the one that it would replace.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mixlake.arrays.npz import FORMAT_VERSION
from mixlake.errors import StaleError, UsageError
from mixlake.runtime import files
from mixlake.runtime.folders import EXPORT_MARKER
from mixlake.runtime.locks import sole_writer
from mixlake.runtime.versions import refuse_newer

RECORD = ".mixlake-arrays"  # lists the files that mixlake wrote here: the only ones that it may replace or delete
_MANIFESTS = ("dataset.json", "manifest.json")
_OTHER_USES = {EXPORT_MARKER: "an export", "lake.json": "a lake"}


class Output:
    def __init__(self, folder: Path, manifest: str, overwrite: bool) -> None:
        self._folder, self._manifest, self._overwrite = folder, manifest, overwrite
        self._drafts: dict[str, Path] = {}
        self._owned = _recorded(folder / RECORD)
        for name, use in _OTHER_USES.items():
            if (folder / name).exists():
                raise StaleError(f"{folder} holds {use}", "choose another --out")
        for name in _MANIFESTS:
            if (folder / name).exists() and (name != manifest or name not in self._owned):
                self._allow_loss_of(name)

    def draft(self) -> Path:
        """A path to write to, and then to pass to `add`."""
        return files.temporary(self._folder)

    def add(self, name: str, draft: Path) -> str:
        """Take a finished draft as the file `name`, and return its sha256."""
        digest, present = files.sha256_of(draft), self._folder / name
        if present.exists() and not (name in self._owned and files.sha256_of(present) == digest):
            self._allow_loss_of(name)
        self._drafts[name] = draft
        return digest

    def commit(self, manifest: dict[str, Any]) -> None:
        """Put the files in place, the manifest last, so that a folder with a manifest is always whole."""
        draft = self.draft()
        draft.write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        self.add(self._manifest, draft)
        left_over = [name for name in sorted(self._owned - set(self._drafts)) if (self._folder / name).exists()]
        for name in left_over:
            self._allow_loss_of(name)
        self._record(self._owned | set(self._drafts))
        for name in (*self._owned.intersection(_MANIFESTS), *left_over):
            (self._folder / name).unlink(missing_ok=True)
        for name, draft in self._drafts.items():
            files.settle(draft, self._folder / name)
        self._record(set(self._drafts))

    def _allow_loss_of(self, name: str) -> None:
        if name not in self._owned:
            raise StaleError(
                f"{self._folder} holds a {name} that mixlake has no record of writing",
                "choose another --out, or move that file away; --overwrite replaces only mixlake's own files",
            )
        if not self._overwrite:
            raise StaleError(
                f"{self._folder} holds other output: its {name} would be lost",
                "choose another --out, or add --overwrite to replace it",
            )

    def _record(self, names: set[str]) -> None:
        files.write_json(self._folder / RECORD, {"format_version": FORMAT_VERSION, "files": sorted(names)})


def _recorded(path: Path) -> set[str]:
    try:
        record = json.loads(path.read_bytes())
        refuse_newer(path, record["format_version"], FORMAT_VERSION)
        return {name for name in record["files"] if Path(name).name == name and (path.parent / name).is_file()}
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return set()


@contextmanager
def writing(folder: Path, manifest: str, overwrite: bool) -> Iterator[Output]:
    """Hold `folder` for one output. Drafts that were not committed are gone afterwards."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out {folder} is a file", "name a folder")
    with files.machine_faults(folder), sole_writer(folder):
        files.remove_temporaries(folder)
        try:
            yield Output(folder, manifest, overwrite)
        finally:
            files.remove_temporaries(folder)
