"""The manifest. It holds no time and no absolute path, so the same plan always gives the same bytes."""

import hashlib
import json
import re
from collections import defaultdict
from itertools import groupby

import numpy as np

from mixlake.catalog.snapshots import Tables
from mixlake.export.extra_files import TOKENIZER
from mixlake.export.formats.base import Encoding, Format
from mixlake.export.layout import Shard
from mixlake.export.options import ExportOptions, Vocabulary, format_for
from mixlake.export.packing import count_rows
from mixlake.recipe.portable import NOT_SHOWN, shown_settings
from mixlake.storage.manifest_types import (
    ContaminationEntry,
    DroppedEntry,
    FileEntry,
    LengthsEntry,
    Manifest,
    PhaseEntry,
    ShardEntry,
    StageEntry,
)
from mixlake.storage.manifests import FORMAT_VERSION
from mixlake.storage.output import Marker
from mixlake.workers.database import Connection, run

Funnel = dict[str, dict[str, tuple[int, int]]]  # by source and reason: documents and tokens


def funnel_of(db: Connection) -> Funnel:
    funnel: Funnel = defaultdict(dict)
    for source, reason, documents, tokens in db.sql("SELECT source, reason, documents, tokens FROM funnel").fetchall():
        funnel[source][reason] = documents, tokens or 0
    return funnel


def lengths_of(db: Connection, format: Format, encoding: Encoding) -> LengthsEntry | None:
    """What the format's trainers would crop of the view `stream`. None if they crop nothing."""
    if not format.crops:
        return None
    separators = len(encoding.before) + len(encoding.after)
    rows = run(db, "export/lengths", separators=separators, crops=list(format.crops)).fetchall()
    lengths: LengthsEntry = {
        "longest": rows[0][1],
        "over": {str(crop): {"docs": documents, "tokens": tokens} for crop, _, documents, tokens in rows},
    }
    if most := encoding.pack:
        shards = run(db, "export/shard_lengths")
        each = (np.repeat(*shard) + separators for shard in iter(shards.fetchone, None))
        lengths["packed_rows"] = sum(count_rows(own, most) for own in each)
    return lengths


def manifest_of(
    tables: Tables,
    funnel: Funnel,
    lengths: LengthsEntry | None,
    options: ExportOptions,
    vocabulary: Vocabulary,
    encoding: Encoding,
    eos_id: int | None,
    shards: list[Shard],
    marker: Marker,
    extra_files: dict[str, bytes],
) -> Manifest:
    snapshot, recipe, format = tables.snapshot, tables.recipe, format_for(options.format_name, encoding)
    train, val = ([_entry(shard, marker) for shard in shards if shard.split == split] for split in ("train", "val"))
    caps = [source.clean.max_tokens for source in recipe.sources]
    stage: dict[str, StageEntry] = {
        each.source: {
            "tokens": each.kept_tokens,
            "docs_seen": sum(documents for documents, _ in funnel[each.source].values()),
            "dropped": {
                reason: counts[0] for reason, counts in sorted(funnel[each.source].items()) if reason != "kept"
            },
            "target": each.budget,
            "complete": not snapshot.stages[each.source].cut_by_time or each.meets_budget,
        }
        for each in snapshot.verdicts
    }
    manifest: Manifest = {
        "format": format.name,
        # Earlier releases would read these without their masks, so they must refuse them.
        "format_version": FORMAT_VERSION if encoding.has_masks or encoding.chat_eos is not None or encoding.pack else 1,
        "plan": tables.plan.digest,
        "snapshot": snapshot.id,
        "tokenizer": {
            "id": vocabulary.id,
            "vocab_size": vocabulary.size,
            "sha256": vocabulary.sha256,
            "eos_id": eos_id,
        },
        "layout": {
            "dtype": encoding.dtype,
            "header": format.header,
            "offsets": format.offsets,
            "doc_slice": "ids[offsets[i]:offsets[i+1]]" if format.name.startswith("bin") else "see offsets",
            "resume_cursor": "(shard_index, token_offset)",
            "tokens_per_shard_target": recipe.mix.shard_tokens,
            "row_token_cap": max(caps) if all(caps) and not options.tokenizer else 0,
            "shuffle_seed_base": recipe.mix.seed,
            "separators": {"before": list(encoding.before), "after": list(encoding.after)},
        },
        "val_holdout": {
            "stride": recipe.mix.val_stride,
            "note": "a kept document is held out, and never trains, when its split_hash is a multiple of the stride",
        },
        "stage": stage,
        "staged_tokens": sum(each.kept_tokens for each in snapshot.verdicts),
        "shards": train,
        "val_shards": val,
        "n_shards": len(train),
        "total_tokens": sum(entry["tokens"] for entry in train),
        "val_tokens": sum(entry["tokens"] for entry in val),
        "distinct_sources_per_shard_min": min(len(entry["sources"]) for entry in train),
        "recipe": shown_settings(recipe),
    }
    if options.tokenizer:
        manifest["tokenizer"]["file"] = TOKENIZER
    if encoding.more_columns:
        manifest["layout"]["columns"] = list(encoding.more_columns)
    if encoding.has_masks:
        manifest["layout"]["masks"] = True
    if encoding.chat_eos is not None:
        manifest["layout"]["chat_eos"] = encoding.chat_eos
    if encoding.pack:
        manifest["layout"]["pack"] = encoding.pack
    if snapshot.after:
        manifest["after"] = snapshot.after
    if snapshot.val_from:
        manifest["val_holdout"] = {
            "stride": 0,
            "note": f"the validation split is that of the snapshot {snapshot.val_from}",
        }
    if phases := _phases(shards):
        manifest["phases"] = phases
    if lengths:
        manifest["lengths"] = lengths
    if options.val_by:
        manifest["val_by"] = NOT_SHOWN if re.search("['$]", options.val_by) else options.val_by
        manifest["val_parts"] = [{"value": shard.value, **_entry(shard, marker)} for shard in shards if shard.value]
    if extra_files:
        manifest["extra_files"] = [
            {"file": name, "sha256": hashlib.sha256(data).hexdigest(), "bytes": len(data)}
            for name, data in extra_files.items()
        ]
    if recipe.benchmarks or snapshot.masks:
        manifest["contamination_filter"] = _contamination(tables, funnel)
    return manifest


def _phases(shards: list[Shard]) -> list[PhaseEntry]:
    phases: list[PhaseEntry] = []
    done = 0
    for name, group in groupby((shard for shard in shards if shard.phase is not None), lambda shard: shard.phase):
        own = list(group)
        tokens = sum(shard.tokens for shard in own)
        phases.append({"name": name, "first_shard": own[0].number, "first_token": done, "tokens": tokens})
        done += tokens
    return phases


def listed_files(manifest: Manifest) -> list[FileEntry]:
    """The `file`, `sha256` and `bytes` of each file that a manifest lists."""
    return [*(file for shard in listed_shards(manifest) for file in files_of(shard)), *manifest.get("extra_files", ())]


def listed_shards(manifest: Manifest) -> list[ShardEntry]:
    return [*manifest["shards"], *manifest["val_shards"], *manifest.get("val_parts", ())]


def files_of(shard: ShardEntry) -> list[FileEntry]:
    return [shard, *shard.get("companions", ())]


def _entry(shard: Shard, marker: Marker) -> ShardEntry:
    main, *companions = (
        FileEntry(file=name, sha256=written.sha256, bytes=written.size)
        for name in shard.names
        if (written := marker.files[name])
    )
    entry: ShardEntry = {
        "file": main["file"],
        "docs": shard.end - shard.start,
        "tokens": shard.tokens,
        "sha256": main["sha256"],
        "bytes": main["bytes"],
        "sources": sorted(shard.sources),
    }
    if shard.ended:
        entry["ended"] = shard.ended
    if companions:
        entry["companions"] = companions
    return entry


def _contamination(tables: Tables, funnel: Funnel) -> ContaminationEntry:
    snapshot, recipe = tables.snapshot, tables.recipe
    criteria, k = [], None
    if recipe.benchmarks:
        k = recipe.contamination.ngram
        has_overlap = any(each.matching(recipe.contamination).overlap for each in recipe.benchmarks)
        whole = "most of an item, or a whole short one" if has_overlap else "or a whole short item"
        criteria.append(f"shares a word {k}-gram, {whole}, with: {', '.join(each.name for each in recipe.benchmarks)}")
    if snapshot.masks:
        audit = json.loads(tables.lake.read(snapshot.masks.summary))
        criteria.append(audit.get("criterion"))
        k = k or audit.get("k")
    per_source: dict[str, DroppedEntry] = {}
    for each in snapshot.verdicts:
        counts = [funnel[each.source].get(reason, (0, 0)) for reason in ("contaminated", "masked")]
        per_source[each.source] = {"docs": sum(pair[0] for pair in counts), "tokens": sum(pair[1] for pair in counts)}
    return {
        "criterion": criteria[0] if len(criteria) == 1 else "; ".join(map(str, criteria)),
        "k": k,
        "docs_dropped": sum(each["docs"] for each in per_source.values()),
        "tokens_dropped": sum(each["tokens"] for each in per_source.values()),
        "per_source": per_source,
    }
