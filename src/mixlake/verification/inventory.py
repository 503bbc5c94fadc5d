"""What an export's manifest lists, and whether that agrees with itself and with the folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct, field

from mixlake.errors import UsageError, first_line
from mixlake.export.extra_files import EXTRA_FILES
from mixlake.export.formats.base import Encoding, Format
from mixlake.export.formats.parquet import HF_OF_IDS_ALONE
from mixlake.export.layout import folders_for
from mixlake.export.options import FORMATS, format_for
from mixlake.storage.folders import EXPORT_MARKER
from mixlake.storage.manifests import MANIFESTS, exports_inside, manifest_path, refuse_newer_export
from mixlake.storage.output import stays_inside
from mixlake.storage.places import Place, matching
from mixlake.verification.audit import Audit

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
ShardId = tuple[str, int]  # a shard's split and number


class File(Struct, kw_only=True):
    file: str
    sha256: str | None = None
    bytes: Count | None = None


class Entry(File, kw_only=True):
    docs: Count
    tokens: Count
    sources: list[str] = []
    ended: Count = 0
    companions: list[File] = []


class _Part(Entry, kw_only=True):
    value: Annotated[str, msgspec.Meta(min_length=1)]


class Phase(Struct):
    name: str
    first_shard: Count
    first_token: Count
    tokens: Count


class _Tokenizer(Struct):
    id: str
    vocab_size: Annotated[int, msgspec.Meta(ge=1, le=2**32)]
    sha256: str = ""
    file: Literal["tokenizer.json"] | None = None


class _Separators(Struct):
    before: tuple[Count, ...] = ()
    after: tuple[Count, ...] = ()


class _Layout(Struct):
    dtype: str
    header: str = ""
    separators: _Separators = field(default_factory=_Separators)
    columns: tuple[Annotated[str, msgspec.Meta(pattern="^[A-Za-z_][A-Za-z0-9_]*$")], ...] = ()
    masks: bool = False
    chat_eos: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None
    pack: Annotated[int, msgspec.Meta(ge=2, lt=2**31)] | None = None
    shuffle_seed_base: int = 0


class _Staged(Struct):
    tokens: Count


class _Manifest(Struct):
    format: str
    tokenizer: _Tokenizer
    layout: _Layout
    shards: list[Entry]
    val_shards: list[Entry]
    plan: str = ""
    stage: dict[str, _Staged] = {}
    phases: list[Phase] = []
    val_by: str | None = None
    val_parts: list[_Part] = []
    extra_files: list[File] = []


@dataclass(frozen=True)
class Inventory:
    """What an export claims to hold."""

    folder: Path  # where its files are opened; those of a bucket are there only while they are fetched
    manifest: str  # its file's name
    format: Format
    encoding: Encoding
    plan: str  # its digest
    shards: dict[ShardId, Entry]  # only those that are safe to open
    extra_files: list[File]
    phases: list[Phase]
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
        manifest = msgspec.convert(stated, _Manifest)
        if manifest.format not in FORMATS:
            raise ValueError(f'there is no export format "{manifest.format}"')
        if len({*FORMATS[manifest.format].columns, *manifest.layout.columns}) < len(
            FORMATS[manifest.format].columns + manifest.layout.columns
        ):
            raise ValueError("it lists a column twice")
        folders = folders_for([part.value for part in manifest.val_parts])
    except (OSError, ValueError, RecursionError) as error:
        audit.fault(path.name, f"is damaged: {first_line(error)}")
        return None
    tokenizer, layout = manifest.tokenizer, manifest.layout
    dtype = FORMATS[manifest.format].dtype(tokenizer.vocab_size)
    encoding = Encoding(
        *(tokenizer.id, tokenizer.vocab_size, dtype, layout.separators.before, layout.separators.after, layout.columns),
        has_masks=layout.masks,
        chat_eos=layout.chat_eos,
        pack=layout.pack if manifest.format == "hf" else None,
        seed=layout.shuffle_seed_base,
    )
    format = format_for(manifest.format, encoding)
    if (format.name, manifest.layout.header) == (HF_OF_IDS_ALONE.name, HF_OF_IDS_ALONE.header):
        format = HF_OF_IDS_ALONE
    for problem in _contradictions(manifest, stated, dtype):
        audit.fault(path.name, problem)
    splits = {"train": manifest.shards, "val": manifest.val_shards}
    for part in manifest.val_parts:
        splits.setdefault(f"val/{folders[part.value]}", []).append(part)
    listed = {each.file for entries in splits.values() for entry in entries for each in (entry, *entry.companions)}
    for name in (*_shard_files(folder, format), *(name for name in MANIFESTS if (folder / name).exists())):
        if name not in listed and name != path.name:
            audit.fault(name, f"is a stray: {path.name} does not list it")
    for each in manifest.extra_files:
        if each.file not in EXTRA_FILES:
            audit.fault(path.name, f"lists {each.file}, which no export has")
    audit.shards = len(manifest.shards) + len(manifest.val_shards)
    return Inventory(
        local,
        path.name,
        format,
        encoding,
        manifest.plan,
        _usable(splits, format, path.name, audit),
        [each for each in manifest.extra_files if each.file in EXTRA_FILES],
        manifest.phases,
        manifest.val_by,
        tokenizer.sha256 if tokenizer.file else None,
    )


def _contradictions(manifest: _Manifest, stated: dict[str, object], dtype: str) -> Iterator[str]:
    """The manifest's totals and phases that do not follow from its own entries."""
    train = manifest.shards
    due = {
        "n_shards": len(train),
        "total_tokens": sum(entry.tokens for entry in train),
        "val_tokens": sum(entry.tokens for entry in manifest.val_shards),
        "staged_tokens": sum(source.tokens for source in manifest.stage.values()),
        "distinct_sources_per_shard_min": min((len(entry.sources) for entry in train), default=0),
    }
    for key, value in due.items():
        if stated.get(key) != value:
            yield f"gives {json.dumps(stated.get(key))} as {key}, and its entries make it {value}"
    if not due["total_tokens"] or not any(entry.docs for entry in train):
        yield "lists no token to train on: the mix is empty"
    starts = [0, *accumulate(entry.tokens for entry in train)]
    firsts = [phase.first_shard for phase in manifest.phases] + [len(train)]
    if manifest.phases and (
        firsts[0]
        or firsts != sorted(set(firsts))
        or [(phase.first_token, phase.tokens) for phase in manifest.phases]
        != [(starts[first], starts[following] - starts[first]) for first, following in pairwise(firsts)]
    ):
        yield "gives phases that do not divide its shards"
    if manifest.layout.dtype != dtype:
        yield f"gives the dtype {manifest.layout.dtype}, and {manifest.format} stores these ids as {dtype}"


def _usable(splits: dict[str, list[Entry]], format: Format, name: str, audit: Audit) -> dict[ShardId, Entry]:
    """The listed shards that are safe to open. Any that is misnamed or listed twice is a fault."""
    shards, seen = {}, set()
    for split, entries in splits.items():
        for number, entry in enumerate(entries):
            files = [entry, *entry.companions]
            names, due = [each.file for each in files], format.files(split, number, len(entries))
            if not all(stays_inside(each) and each.isprintable() for each in names):
                audit.fault(name, f"lists a path that leaves the folder or cannot be opened: {', '.join(names)}")
                continue
            if entry.file in seen:
                audit.fault(entry.file, f"is listed twice in {name}")
            elif names != due:
                audit.fault(name, f"lists {', '.join(names)} where {', '.join(due)} is due")
            if any(each.sha256 is None or each.bytes is None for each in files):
                audit.fault(name, f"lacks the sha256 or the bytes of {entry.file}")
            seen.add(entry.file)
            if len(names) == len(due):
                shards[split, number] = entry
    return shards


def _shard_files(folder: Place, own: Format | None) -> Iterator[str]:
    """The files that a trainer's glob would take for shards, in whichever format."""
    formats = [*filter(None, [own]), *(format for format in FORMATS.values() if not format.reads_all)]
    names = (Path(name) for each in formats for split in ("train", "val", "val/*") for name in each.named(split, "0"))
    for pattern in sorted({str(name.parent / f"*{name.suffix}") for name in names}):
        yield from (name for name in matching(folder, pattern) if "/." not in f"/{name}")
