"""`.mixlake-export`: which export a folder holds, and which of its files are finished."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec

from mixlake.errors import DamageError, StaleError
from mixlake.export.formats.base import Format
from mixlake.export.manifest_file import FORMAT_VERSION, MANIFESTS, load_manifest, manifest_path, refuse_newer_export
from mixlake.export.options import FORMATS
from mixlake.runtime.files import remove_temporaries, sha256_of, stamp_of, write_bytes
from mixlake.runtime.folders import EXPORT_MARKER
from mixlake.runtime.quantities import counted


class Written(msgspec.Struct, array_like=True):
    sha256: str
    size: int
    stamp: str


class Marker(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    identity: dict[str, object]
    files: dict[str, Written | None]  # every file that this export may write or delete

    def save(self, out: Path) -> None:
        write_bytes(out / EXPORT_MARKER, msgspec.json.encode(self))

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
    # A copy of an export often lacks the hidden marker. Its manifest then tells which shards are its own.
    listed = list(old.files) if old else _shards_in_manifest(out)
    if strays := sorted(set(_shards_in(out, FORMATS[str(identity["format"])])) - {*listed, *names}):
        raise StaleError(
            f"{out} holds {counted(len(strays), 'shard')} that no export lists, and a trainer would read with the"
            f" new ones: {', '.join(strays[:3])}",
            "mixlake deletes only files that it listed: remove them, or choose another folder with --out",
        )
    if old and old.identity == identity and set(old.files) == set(names):
        return old
    in_the_way = [name for name in (*MANIFESTS, *names) if os.path.lexists(out / name)]
    in_the_way += [name for name in listed if (out / name).exists()]
    if in_the_way and not overwrite:
        raise StaleError(
            f"{out} holds another export"
            + (f": {_difference(old.identity, identity)}" if old and old.identity else f" ({in_the_way[0]})"),
            "replace it with --overwrite, or choose another folder with --out",
        )
    if listed and not old:
        Marker(identity={}, files=dict.fromkeys(listed)).save(out)  # so that a kill now does not orphan them
    for name in (*MANIFESTS, *listed):  # the manifest first: without it nothing looks finished
        (out / name).unlink(missing_ok=True)
        if "/" in name:
            with suppress(OSError):
                (out / name).parent.rmdir()
    marker = Marker(identity=identity, files=dict.fromkeys(names))
    marker.save(out)
    return marker


def _shards_in(out: Path, format: Format) -> Iterator[str]:
    """The files in `out` that are named like this format's shards."""
    for pattern in (name for split in ("train", "val") for name in format.names(split, "*")):
        exact = re.escape(pattern).replace(r"\*", r"\d+")
        found = (path.relative_to(out).as_posix() for path in out.glob(pattern))
        yield from (name for name in found if re.fullmatch(exact, name))


def _shards_in_manifest(out: Path) -> list[str]:
    try:
        manifest = load_manifest(out) if manifest_path(out) else {}
        entries = [*manifest.get("shards", ()), *manifest.get("val_shards", ())]
        listed = {each["file"] for entry in entries for each in (entry, *entry.get("companions", ()))}
    except (DamageError, AttributeError, KeyError, TypeError):
        return []
    return sorted(listed & {name for format in FORMATS.values() for name in _shards_in(out, format)})


def _load(out: Path) -> Marker | None:
    try:
        data = msgspec.json.decode((out / EXPORT_MARKER).read_bytes(), type=dict)
        refuse_newer_export(data, out)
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
