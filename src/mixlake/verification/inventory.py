"""What an export's manifest lists, and whether that agrees with itself and with the folder."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import msgspec

from mixlake.errors import UsageError, first_line
from mixlake.export.extra_files import EXTRA_FILES
from mixlake.export.formats.base import Encoding, Format
from mixlake.export.formats.parquet import HF_OF_IDS_ALONE
from mixlake.export.layout import folders_for
from mixlake.export.manifest import files_of, listed_shards
from mixlake.export.options import FORMATS, format_for
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.manifest_types import FileEntry, Manifest, PhaseEntry, ShardEntry
from mixlake.storage.manifests import MANIFESTS, exports_inside, manifest_path, refuse_newer_export
from mixlake.storage.output import stays_inside
from mixlake.storage.places import Place, matching
from mixlake.verification.audit import Audit

ShardId = tuple[str, int]  # a shard's split and number


@dataclass(frozen=True)
class Inventory:
    """What an export claims to hold."""

    folder: Path  # where its files are opened; those of a bucket are there only while they are fetched
    manifest: str  # its file's name
    format: Format
    encoding: Encoding
    plan: str  # its digest
    shards: dict[ShardId, ShardEntry]  # only those that are safe to open
    extra_files: list[FileEntry]
    phases: list[PhaseEntry]
    val_by: str | None
    own_tokenizer: str | None  # the sha256 of the one that --tokenizer named


def read_inventory(folder: Place, local: Path, audit: Audit) -> Inventory | None:
    """Parse and check the manifest. Gives None if it is unusable, and records why in `audit`."""
    path = manifest_path(folder)
    if path is None:
        found = list(_shard_files(folder, None))
        if not found and not (folder / EXPORT_MARKER).exists():
            raise UsageError(
                f"{folder} is not an export, a lake or an npz dataset",
                "it has no manifest.json, lake.json or dataset.json, and no shard",
                exports_inside(folder),
            )
        name = MANIFESTS[any(each.endswith(".bin32") for each in found)]
        audit.fault(name, "is missing, so the export is unfinished or incomplete")
        return None
    try:
        stated = json.loads(path.read_bytes())
        if isinstance(stated, dict):
            if stated.get("format") == "mixlake-tar-index":
                raise UsageError(
                    f"{folder} holds an index of TARs, not an export",
                    "verify audits exports, lakes and npz datasets; `mixlake index-tars` checks the TARs as it runs",
                )
            refuse_newer_export(stated, folder)
        manifest = msgspec.convert(stated, Manifest)
        _check_values(manifest)
        parts, extra_files = manifest.get("val_parts", []), manifest.get("extra_files", [])
        folders = folders_for([part["value"] for part in parts])
    except (OSError, ValueError, RecursionError) as error:
        audit.fault(path.name, f"is damaged: {first_line(error)}")
        return None
    tokenizer, layout, separators = manifest["tokenizer"], manifest["layout"], manifest["layout"]["separators"]
    dtype = FORMATS[manifest["format"]].dtype(tokenizer["vocab_size"])
    encoding = Encoding(
        *(tokenizer["id"], tokenizer["vocab_size"], dtype, tuple(separators["before"]), tuple(separators["after"])),
        tuple(layout.get("columns", ())),
        has_masks=layout.get("masks", False),
        chat_eos=layout.get("chat_eos"),
        pack=layout.get("pack") if manifest["format"] == "hf" else None,
        seed=layout["shuffle_seed_base"],
    )
    format = format_for(manifest["format"], encoding)
    if (format.name, layout["header"]) == (HF_OF_IDS_ALONE.name, HF_OF_IDS_ALONE.header):
        format = HF_OF_IDS_ALONE
    for problem in _contradictions(manifest, dtype):
        audit.fault(path.name, problem)
    splits = {"train": manifest["shards"], "val": manifest["val_shards"]}
    for part in parts:
        splits.setdefault(f"val/{folders[part['value']]}", []).append(part)
    listed = {each["file"] for entry in listed_shards(manifest) for each in files_of(entry)}
    for name in (*_shard_files(folder, format), *(name for name in MANIFESTS if (folder / name).exists())):
        if name not in listed and name != path.name:
            audit.fault(name, f"is a stray: {path.name} does not list it")
    for each in extra_files:
        if each["file"] not in EXTRA_FILES:
            audit.fault(path.name, f"lists {each['file']}, which no export has")
    audit.shards = len(manifest["shards"]) + len(manifest["val_shards"])
    return Inventory(
        local,
        path.name,
        format,
        encoding,
        manifest["plan"],
        _usable(splits, format, path.name, audit),
        [each for each in extra_files if each["file"] in EXTRA_FILES],
        manifest.get("phases", []),
        manifest.get("val_by"),
        tokenizer["sha256"] if "file" in tokenizer else None,
    )


def _check_values(manifest: Manifest) -> None:
    """Raise ValueError for a value that has the right type, but by which no shard could be read."""
    if (format := FORMATS.get(manifest["format"])) is None:
        raise ValueError(f'there is no export format "{manifest["format"]}"')
    layout, parts = manifest["layout"], manifest.get("val_parts", [])
    columns = [*format.columns, *layout.get("columns", ())]
    for name, count in Counter(columns).items():
        if count > 1 or not (name.isascii() and name.isidentifier()):
            raise ValueError(
                f"the column {name!r:.60} " + ("is listed twice" if count > 1 else "has an impossible name")
            )
    if not all(part.get("value") for part in parts):
        raise ValueError("a part of validation has no value")
    counts = [n for each in listed_shards(manifest) for n in (each["docs"], each["tokens"], each.get("ended", 0))]
    ranges = {
        "a shard's counts": (counts, 0, 2**62),
        "separators": ([*layout["separators"]["before"], *layout["separators"]["after"]], 0, 2**32 - 1),
        "vocab_size": ([manifest["tokenizer"]["vocab_size"]], 1, 2**32),
        "chat_eos": ([layout.get("chat_eos", 0)], 0, 2**31 - 1),
        "pack": ([layout.get("pack", 2)], 2, 2**31 - 1),
    }
    for name, (numbers, least, most) in ranges.items():
        if not all(least <= number <= most for number in numbers):
            raise ValueError(f"{name} must be from {least} to {most:,}")


def _contradictions(manifest: Manifest, dtype: str) -> Iterator[str]:
    """The manifest's totals and phases that do not follow from its own entries."""
    train, phases = manifest["shards"], manifest.get("phases", [])
    due = {
        "n_shards": len(train),
        "total_tokens": sum(entry["tokens"] for entry in train),
        "val_tokens": sum(entry["tokens"] for entry in manifest["val_shards"]),
        "staged_tokens": sum(source["tokens"] for source in manifest["stage"].values()),
        "distinct_sources_per_shard_min": min((len(entry["sources"]) for entry in train), default=0),
    }
    for key, value in due.items():
        if manifest.get(key) != value:
            yield f"gives {manifest.get(key)} as {key}, and its entries make it {value}"
    if not due["total_tokens"] or not any(entry["docs"] for entry in train):
        yield "lists no token to train on: the mix is empty"
    starts = [0, *accumulate(entry["tokens"] for entry in train)]
    firsts = [phase["first_shard"] for phase in phases] + [len(train)]
    if phases and (
        firsts[0]
        or firsts != sorted(set(firsts))
        or [(phase["first_token"], phase["tokens"]) for phase in phases]
        != [(starts[first], starts[following] - starts[first]) for first, following in pairwise(firsts)]
    ):
        yield "gives phases that do not divide its shards"
    if (stated := manifest["layout"]["dtype"]) != dtype:
        yield f"gives the dtype {stated}, and {manifest['format']} stores these ids as {dtype}"


def _usable(splits: dict[str, list[ShardEntry]], format: Format, name: str, audit: Audit) -> dict[ShardId, ShardEntry]:
    """The listed shards that are safe to open. Any that is misnamed or listed twice is a fault."""
    shards, seen = {}, set()
    for split, entries in splits.items():
        for number, entry in enumerate(entries):
            file, files = entry["file"], files_of(entry)
            names, due = [each["file"] for each in files], format.files(split, number, len(entries))
            if not all(stays_inside(each) and each.isprintable() for each in names):
                audit.fault(name, f"lists a path that leaves the folder or cannot be opened: {', '.join(names)}")
                continue
            if file in seen:
                audit.fault(file, f"is listed twice in {name}")
            elif names != due:
                audit.fault(name, f"lists {', '.join(names)} where {', '.join(due)} is due")
            if any("sha256" not in each or "bytes" not in each for each in files):
                audit.fault(name, f"lacks the sha256 or the bytes of {file}")
            seen.add(file)
            if len(names) == len(due):
                shards[split, number] = entry
    return shards


def _shard_files(folder: Place, own: Format | None) -> Iterator[str]:
    """The files that a trainer's glob would take for shards, in whichever format."""
    formats = [*filter(None, [own]), *(format for format in FORMATS.values() if not format.reads_all)]
    names = (Path(name) for each in formats for split in ("train", "val", "val/*") for name in each.named(split, "0"))
    for pattern in sorted({str(name.parent / f"*{name.suffix}") for name in names}):
        yield from (name for name in matching(folder, pattern) if "/." not in f"/{name}")
