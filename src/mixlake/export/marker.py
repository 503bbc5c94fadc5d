"""`.mixlake-export`: which export a folder holds, and which of its files are finished."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec

from mixlake.errors import StaleError
from mixlake.export.manifest_file import FORMAT_VERSION, MANIFESTS, refuse_newer
from mixlake.runtime.files import remove_temporaries, sha256_of, stamp_of, write_bytes

MARKER = ".mixlake-export"


class Written(msgspec.Struct, array_like=True):
    sha256: str
    size: int
    stamp: str


class Marker(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    identity: dict[str, object]
    files: dict[str, Written | None]  # every file that this export may write or delete

    def save(self, out: Path) -> None:
        write_bytes(out / MARKER, msgspec.json.encode(self))

    def is_finished(self, out: Path, name: str) -> bool:
        written = self.files[name]
        if written is None or not (out / name).is_file():
            return False
        stamp = stamp_of(out / name)
        if stamp != written.stamp and sha256_of(out / name) != written.sha256:
            return False
        written.stamp = stamp
        return True


def claim(out: Path, identity: dict[str, object], names: list[str], overwrite: bool) -> Marker:
    """Take `out` for this export: resume it, or start it where no other export would be lost unasked."""
    old = _load(out)
    for folder in {out, *((out / name).parent for name in (*names, *(old.files if old else ())))}:
        remove_temporaries(folder)
    if old and old.identity == identity and set(old.files) == set(names):
        return old
    in_the_way = [name for name in (*MANIFESTS, *names) if os.path.lexists(out / name)]
    if not overwrite and (in_the_way or (old and any((out / name).exists() for name in old.files))):
        raise StaleError(
            f"{out} holds another export"
            + (f": {_difference(old.identity, identity)}" if old else f" ({in_the_way[0]})"),
            "replace it with --overwrite, or choose another folder with --out",
        )
    for name in (*MANIFESTS, *(old.files if old else ())):  # the manifest first: without it nothing looks finished
        (out / name).unlink(missing_ok=True)
        if "/" in name:
            with suppress(OSError):
                (out / name).parent.rmdir()
    marker = Marker(identity=identity, files=dict.fromkeys(names))
    marker.save(out)
    return marker


def _load(out: Path) -> Marker | None:
    try:
        data = msgspec.json.decode((out / MARKER).read_bytes(), type=dict)
        refuse_newer(data, out)
        marker = msgspec.convert(data, Marker)
    except (FileNotFoundError, ValueError):
        return None
    return marker if all(map(stays_inside, marker.files)) else None


def stays_inside(name: str) -> bool:
    return bool(name) and not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts


def _difference(old: dict[str, object], new: dict[str, object]) -> str:
    if old.get("format") != new["format"]:
        return f"it is in the format {old.get('format')}"
    return "it was made from another plan" if old.get("plan") != new["plan"] else "it has other separators"
