"""Audit an npz dataset, from `pack` or from elsewhere: every byte is read, and every fault is reported."""

import json
import lzma
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mixlake.arrays.npz import FORMAT_VERSION, UNREADABLE
from mixlake.errors import UsageError, first_line
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.storage.versions import refuse_newer
from mixlake.verification.audit import Audit, Checksums
from mixlake.verification.npz.packed import PackedChecks
from mixlake.verification.npz.stats import ArrayStats, read_stats
from mixlake.verification.npz.teacher import TeacherChecks, TeacherNames

_DATASET = "dataset.json"
Checks = PackedChecks | TeacherChecks


def verify_npz(
    folder: Path,
    progress: Progress,
    *,
    width: int | None = None,
    ids: str = "original_input_ids",
    mask: str = "attention_mask",
    teacher: str = "teacher",
    token_map: str = "token_id_map.npy",
) -> Audit:
    """Check every shard that dataset.json lists. The keywords are for a teacher dataset.

    Arrays are read in chunks far smaller than any --memory, whatever a shard's size.
    """
    if width is not None and width < 1:
        raise UsageError(f"--width must be 1 or more, not {width}")
    audit = Audit(folder.resolve().name)
    dataset = _read_dataset(folder, audit)
    if dataset is None:
        return audit
    checks = _checks(folder, dataset, TeacherNames(ids, mask, teacher, token_map), width, audit)
    shards = list(_listed_shards(folder, dataset, audit))
    with progress.step("verifying", sum(path.stat().st_size for path, _ in shards), "B") as meter:
        checksums = Checksums(folder, _DATASET, audit, meter)
        for path, entry in shards:
            stated = str(entry["sha256"]) if entry.get("sha256") else None
            if checksums.check(entry["file"], None, stated, is_shard=True) is not None:
                for problem in _shard_problems(path, entry, checks):
                    audit.fault(entry["file"], problem)
    for file, problem in checks.across_shards():
        audit.fault(file, problem)
    audit.tokens, audit.shards_sha256 = checks.tokens, checksums.shards_sha256
    if isinstance(checks, TeacherChecks):
        audit.extras["teacher_dtype"] = checks.dtype
    listed = {path for path, _ in shards}
    folders = {path.parent for path in listed}
    if strays := sorted(path.name for home in folders for path in home.glob("*.npz") if path.resolve() not in listed):
        progress.warn(f"{_DATASET} does not list {counted(len(strays), 'npz file')}: {', '.join(strays[:3])}")
    return audit


def _count(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None


def _read_dataset(folder: Path, audit: Audit) -> dict[str, Any] | None:
    try:
        dataset = json.loads((folder / _DATASET).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        audit.fault(_DATASET, f"cannot be read as JSON: {first_line(error)}")
        return None
    if isinstance(dataset, dict) and dataset.get("format") == "mixlake-pack":  # others number their own formats
        refuse_newer(folder / _DATASET, dataset.get("format_version"), FORMAT_VERSION)
    if not isinstance(dataset, dict) or not isinstance(dataset.get("shards"), list):
        audit.fault(_DATASET, 'has no list of "shards"')
        return None
    audit.vocab_size = _count(dataset.get("vocab_size"))
    if not audit.vocab_size and (dataset.get("vocab_size") is not None or not dataset.get("arrays")):
        audit.fault(_DATASET, '"vocab_size" is missing, or not a count above 0')
    return dataset


def _checks(folder: Path, dataset: dict[str, Any], names: TeacherNames, width: int | None, audit: Audit) -> Checks:
    if arrays := dataset.get("arrays"):
        if isinstance(arrays, list) and all(isinstance(name, str) for name in arrays):
            arrays = dict.fromkeys(arrays)
        if not isinstance(arrays, dict):
            audit.fault(_DATASET, '"arrays" is neither a list of names nor an object')
        return PackedChecks(arrays if isinstance(arrays, dict) else {}, audit.vocab_size)
    entries = None
    try:
        with open(folder / names.token_map, "rb") as file:
            shape = read_stats(file).shape
        if len(shape) != 1:
            raise ValueError(f"its shape is {shape}, not one axis")
        entries = shape[0]
    except FileNotFoundError:
        audit.fault(names.token_map, "is missing; --token-map names another file")
    except UNREADABLE as error:
        audit.fault(names.token_map, f"is no usable token map: {first_line(error)}")
    audit.extras["token_map_entries"] = entries
    return TeacherChecks(names, entries, width)


def _listed_shards(folder: Path, dataset: dict[str, Any], audit: Audit) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The shards that can be opened. Nothing outside the folder is ever read."""
    root, seen = folder.resolve(), set()
    for number, entry in enumerate(dataset["shards"], 1):
        audit.shards += 1
        file = entry.get("file") if isinstance(entry, dict) else None
        if not isinstance(file, str) or not file or not file.isprintable():
            audit.fault(_DATASET, f'shard {number} has no "file"')
            continue
        if (samples := _count(entry.get("samples"))) is None:
            audit.fault(file, f'has no count of "samples" in {_DATASET}')
        audit.samples += samples or 0
        path = Path(os.path.realpath(root / file))
        if os.path.isabs(file) or not path.is_relative_to(root):
            audit.fault(file, "is a path that leaves the dataset's folder")
        elif not os.path.isfile(path):
            audit.fault(file, "is missing")
        elif path in seen:
            audit.fault(file, f"is listed twice in {_DATASET}")
        else:
            seen.add(path)
            yield path, entry
    if _count(dataset.get("samples")) != audit.samples:
        stated = json.dumps(dataset.get("samples"))
        audit.fault(_DATASET, f'"samples" is {stated}, and the shards add up to {audit.samples:,} samples')
    elif not audit.samples:
        audit.fault(_DATASET, "lists no sample")


def _shard_problems(path: Path, entry: dict[str, Any], checks: Checks) -> Iterator[str]:
    arrays: dict[str, ArrayStats] = {}
    try:
        archive = zipfile.ZipFile(path)
    except UNREADABLE as error:
        yield f"is cut short, damaged or not an npz file: {first_line(error)}"
        return
    with archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        for name, member in members.items():
            try:
                with archive.open(member) as stream:
                    arrays[name] = read_stats(stream, checks.pads.get(name))
            except (*UNREADABLE, lzma.LZMAError) as error:
                yield f"{name} cannot be read: {first_line(error)}"
    if missing := [name for name in checks.required if name not in members]:
        yield f"lacks {', '.join(missing)}; it holds {', '.join(members) or 'no array'}"
    yield from checks.shard(entry["file"], arrays, _count(entry.get("samples")))
