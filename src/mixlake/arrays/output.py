"""The output folder of `pack` and `index-tars`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from mixlake.errors import StaleError
from mixlake.storage.digests import sha256_of
from mixlake.storage.files import temporary
from mixlake.storage.folders import ARRAYS_MARKER
from mixlake.storage.output import OutputFolder, output_folder


class ArraysOutput:
    """Output that is drafted whole before anything in the folder changes.

    The same input gives the same bytes, so "the same output" needs no fingerprint of the input: each
    finished file is compared with the one that it would replace.
    """

    def __init__(self, output: OutputFolder, manifest: str, overwrite: bool) -> None:
        self._output, self._folder, self._manifest, self._overwrite = output, output.folder, manifest, overwrite
        self._drafts: dict[str, Path] = {}
        self._owned = {name for name in output.marker.files if (output.folder / name).is_file()}
        for name in ("dataset.json", "manifest.json"):
            if (self._folder / name).exists() and (name != manifest or name not in self._owned):
                self._check_may_replace(name)

    def draft(self) -> Path:
        """A path to write to, and then to pass to `add`."""
        return temporary(self._folder)

    def add(self, name: str, draft: Path) -> str:
        """Take a finished draft as the file `name`, and return its sha256."""
        digest, present = sha256_of(draft), self._folder / name
        if present.exists() and not (name in self._owned and sha256_of(present) == digest):
            self._check_may_replace(name)
        self._drafts[name] = draft
        return digest

    def commit(self, manifest: Mapping[str, object]) -> None:
        """Add the manifest, and replace the folder's earlier output with the drafts."""
        draft = self.draft()
        draft.write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        self.add(self._manifest, draft)
        for name in sorted(self._owned - set(self._drafts)):
            self._check_may_replace(name)
        self._output.replace_with(self._drafts)

    def _check_may_replace(self, name: str) -> None:
        """Raise StaleError unless the file is mixlake's own and --overwrite was given."""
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


@contextmanager
def arrays_folder(folder: Path, manifest: str, overwrite: bool) -> Iterator[ArraysOutput]:
    """Lock `folder` for output whose last file is named `manifest`."""
    with output_folder(folder, ARRAYS_MARKER) as output:
        yield ArraysOutput(output, manifest, overwrite)
