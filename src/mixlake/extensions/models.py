"""A recipe's model files: a path, or a file on the Hub."""

import os
import re
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from mixlake.errors import SourceError, UsageError, first_line
from mixlake.recipe.origin import Origin, is_hub_file
from mixlake.recipe.portable import portable_path
from mixlake.storage.digests import Digests, sha256_of, stamp_of

_LFS_POINTER = b"version https://git-lfs"
_digests: dict[tuple[Path, str], str] = {}  # by file and stamp


@dataclass(frozen=True)
class ModelFile:
    spec: str
    sha256: str
    local: Path | None

    @property
    def path(self) -> Path:
        if self.local is None:
            raise UsageError(
                f"the model {self.spec} is needed, and the recipe came by pull without it",
                "put the model and the recipe on this machine, and name that recipe",
            )
        return self.local


def model_file(spec: str, origin: Origin, known: Digests | None = None) -> ModelFile:
    """`known` spares hashing a file that an earlier run has hashed."""
    if origin.is_pulled:
        return ModelFile(spec, origin.pins.get(portable_path(spec), ""), None)
    if is_hub_file(spec, origin.folder):
        path = _from_hub(spec)
        if re.fullmatch("[0-9a-f]{64}", blob := path.resolve().name):  # the Hub's cache names a large file so
            return ModelFile(spec, blob, path)
    else:
        path = Path(os.path.abspath(origin.folder / os.path.expanduser(spec)))
    try:
        refuse_lfs_pointer(path)
        if (key := (path, stamp_of(path))) not in _digests:
            _digests[key] = known.of(str(path), key[1], partial(sha256_of, path)) if known else sha256_of(path)
    except OSError as error:
        raise UsageError(
            f"cannot read the model {path}: {first_line(error)}",
            'give its path, relative to the recipe, or "OWNER/NAME/FILE" for a file on the Hub',
        ) from None
    return ModelFile(spec, _digests[key], path)


def refuse_lfs_pointer(path: Path) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise SourceError(f"{path} is a Git LFS pointer, not the file itself", "`git lfs pull` fetches the file")


@cache
def _from_hub(spec: str) -> Path:
    from huggingface_hub import hf_hub_download

    owner, name, file = spec.split("/", 2)
    try:
        return Path(hf_hub_download(f"{owner}/{name}", file))
    except Exception as error:  # the client lets its HTTP library's errors through
        raise SourceError(
            f"the model {spec} is no file here, and cannot be had from the Hub: {first_line(error)}",
            "check the path or the name, and the network; for a gated model, run `hf auth login` or set HF_TOKEN",
        ) from None
