"""Read the members that `mixlake index-tars` indexed. Trainers import this, so it needs only numpy."""

import json
import os
from pathlib import Path
from typing import Any

from mixlake.arrays.npz import FORMAT_VERSION, open_npz
from mixlake.errors import SourceError, UsageError, first_line, suggestion
from mixlake.storage.versions import refuse_newer


class TarIndex:
    """One tier of an index, or "val": `len(index)` members, and `index[i]` the bytes of one.

    `arrays` holds that tier's arrays, memory-mapped, and `manifest` the index's `manifest.json`.
    Give `data_root` if the TARs have moved. No TAR is kept open, so an index can be shared by
    threads, forked or pickled.
    """

    def __init__(
        self, folder: str | os.PathLike[str], tier: str, data_root: str | os.PathLike[str] | None = None
    ) -> None:
        self._folder, self._tier = Path(folder).absolute(), tier
        self.manifest = _read_manifest(self._folder / "manifest.json")
        if tier not in self.manifest["rows"]:
            raise UsageError(f'{folder} has no arrays for "{tier}"', suggestion(tier, self.manifest["rows"]))
        self._root = self._folder / self.manifest["data_root"] if data_root is None else Path(data_root).absolute()
        self.arrays = open_npz(self._folder / f"{tier}.npz")

    def __len__(self) -> int:
        return len(self.arrays["offset"])

    def __getitem__(self, index: int) -> bytes:
        tar, offset, size = (int(self.arrays[name][index]) for name in ("path", "offset", "size"))
        path = self._root / self.manifest["paths"][tar]
        try:
            with open(path, "rb") as file:
                if os.fstat(file.fileno()).st_size != self.manifest["tar_bytes"][tar]:
                    raise SourceError(f"{path} has changed since it was indexed", "run `mixlake index-tars` again")
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise SourceError(
                f"cannot read {path}: {first_line(error)}", "if the TARs have moved, pass data_root to TarIndex"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return TarIndex, (self._folder, self._tier, self._root)  # the arrays are mapped again, not copied


def _read_manifest(path: Path) -> dict[str, Any]:
    way_out = "give the --out folder of `mixlake index-tars`"
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {first_line(error)}", way_out) from None
    if not isinstance(manifest, dict) or manifest.get("format") != "mixlake-tar-index":
        raise UsageError(f"{path} does not describe an index of TARs", way_out)
    refuse_newer(path, manifest.get("format_version"), FORMAT_VERSION)
    return manifest
