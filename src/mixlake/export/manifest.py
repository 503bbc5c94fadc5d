"""The manifest. It holds no time and no absolute path, so the same plan always gives the same bytes."""

import json
from typing import Any

from mixlake.catalog.snapshots import Tables
from mixlake.export.formats.base import Encoding, Format
from mixlake.export.layout import Shard
from mixlake.recipe.portable import shown_settings
from mixlake.storage.manifests import FORMAT_VERSION
from mixlake.storage.output import Marker

Funnel = dict[str, dict[str, tuple[int, int]]]  # by source and reason: documents and tokens


def manifest_of(
    tables: Tables,
    funnel: Funnel,
    format: Format,
    encoding: Encoding,
    eos_id: int | None,
    shards: list[Shard],
    marker: Marker,
) -> dict[str, Any]:
    snapshot, recipe, tokenizer = tables.snapshot, tables.recipe, tables.tokenizer
    train, val = ([_entry(shard, marker) for shard in shards if shard.split == split] for split in ("train", "val"))
    caps = [source.clean.max_tokens for source in recipe.sources]
    stage = {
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
    manifest = {
        "format": format.name,
        "format_version": FORMAT_VERSION,
        "plan": tables.plan.digest,
        "snapshot": snapshot.id,
        "tokenizer": {
            "id": tokenizer.id,
            "vocab_size": tokenizer.vocab_size,
            "sha256": tokenizer.sha256,
            "eos_id": eos_id,
        },
        "layout": {
            "dtype": encoding.dtype,
            "header": format.header,
            "offsets": format.offsets,
            "doc_slice": "ids[offsets[i]:offsets[i+1]]" if format.name.startswith("bin") else "see offsets",
            "resume_cursor": "(shard_index, token_offset)",
            "tokens_per_shard_target": recipe.mix.shard_tokens,
            "row_token_cap": max(caps) if all(caps) else 0,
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
    if recipe.benchmarks or snapshot.masks:
        manifest["contamination_filter"] = _filter(tables, funnel)
    return manifest


def _entry(shard: Shard, marker: Marker) -> dict[str, Any]:
    main, *companions = (
        {"file": name, "sha256": written.sha256, "bytes": written.size}
        for name in shard.names
        if (written := marker.files[name])
    )
    entry = {
        "file": main["file"],
        "docs": shard.end - shard.start,
        "tokens": shard.tokens,
        **main,
        "sources": sorted(shard.sources),
    }
    return entry | ({"companions": companions} if companions else {})


def _filter(tables: Tables, funnel: Funnel) -> dict[str, Any]:
    snapshot, recipe = tables.snapshot, tables.recipe
    criteria, k = [], None
    if recipe.benchmarks:
        k = recipe.contamination.ngram
        criteria.append(
            f"shares a word {k}-gram, or a whole short item, with: {', '.join(each.name for each in recipe.benchmarks)}"
        )
    if snapshot.masks:
        audit = json.loads(tables.lake.read(snapshot.masks.summary))
        criteria.append(audit.get("criterion"))
        k = k or audit.get("k")
    per_source = {}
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
