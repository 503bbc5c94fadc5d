"""What became of a few rows, with the evidence. `why` prints it, and the report shows it for its samples."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from mixlake.catalog.snapshots import Tables
from mixlake.database import Connection, literal_path, records, run
from mixlake.export.formats.bin import BIN
from mixlake.inspect.excerpts import differences, excerpt, find_words, shared_words
from mixlake.inspect.staged_rows import StagedRows
from mixlake.sources.rows import PREVIEW_CHARS

Identity = tuple[str, int]
Fate = dict[str, Any]

_COLUMNS = ("file", "row", "hash", "key", "n_chars", "n_tokens", "truncated", "score", "text", "gate")
_FURTHER = ("edits", "piece_tokens", "text_hash")
_MATCHES_SHOWN = 3


def fates_of(
    tables: Tables,
    db: Connection,
    identities: Sequence[Identity],
    sought: Callable[[str], list[tuple[int, int]]] = lambda text: [],
) -> list[Fate]:
    """The fate of each of these rows that has a verdict. `sought` finds what to mark in a row's text."""
    sources, ordinals = [each[0] for each in identities], [each[1] for each in identities]
    verdicts = _by_identity(run(db, "why/subjects", sources=sources, ordinals=ordinals))
    placements = _by_identity(run(db, "why/placements"))
    matches = _by_identity(run(db, "why/matches", most=_MATCHES_SHOWN))
    shards = {split: count for split, count, _ in run(db, "why/shards", split=None, shard=None).fetchall()}
    stage = StagedRows(tables)

    def described(identity: Identity) -> tuple[Fate, str]:
        row = stage.get(*identity, (*_COLUMNS, *_FURTHER))
        assert row is not None  # verdicts are made from these very files
        text = row.pop("text") or ""
        if row.pop("gate") and len(text) == PREVIEW_CHARS and row["n_chars"] != PREVIEW_CHARS:
            text += "…"  # the stage has only its start
        row["hash"] = None if row["hash"] is None else str(row["hash"])
        edits, pieces, text_hash = map(row.pop, _FURTHER)
        row |= {"edits": json.loads(edits or "{}"), "pieces": len(pieces or [0]), "erased": text_hash is None}
        row["attributes"] = _printable(stage.attributes(*identity))
        unused = {"phase": not tables.recipe.phases, "pool": not tables.recipe.pools, "piece": not pieces}
        row["plan"] = [
            {name: value for name, value in each.items() if not unused.get(name)}
            | {"file": BIN.files(each["split"], each["shard"], shards[each["split"]])[0]}
            for each in placements[identity]
        ]
        return {"source": identity[0], "ordinal": identity[1], **row}, text

    fates = []
    for identity in (each for each in identities if verdicts[each]):
        (fate, text), verdict = described(identity), verdicts[identity][0]
        fate |= {
            "reason": verdict["reason"],
            "detail": verdict["detail"],
            "copies": verdict["copies"],
            "excerpt": excerpt(text, sought(text)),
            "matched_items": matches[identity][0]["items"] if matches[identity] else 0,
            "contamination": [_match(tables, db, match, text) for match in matches[identity]],
            "duplicate_of": None,
        }
        if verdict["duplicate_of_source"] is not None:
            twin, twin_text = described((verdict["duplicate_of_source"], verdict["duplicate_of_ordinal"]))
            ours, theirs = differences(text, twin_text)
            fate["duplicate_of"] = twin | {"in_document": ours, "in_twin": theirs}
        fates.append(fate)
    return fates


def _printable(values: dict[str, Any]) -> dict[str, Any]:
    """As JSON can hold them: dates as text, and infinities as null."""
    return msgspec.json.decode(msgspec.json.encode(values))


def _by_identity(result: Connection) -> dict[Identity, list[dict[str, Any]]]:
    grouped = defaultdict(list)
    for row in records(result):
        grouped[row.pop("source"), row.pop("ordinal")].append(row)
    return grouped


def _match(tables: Tables, db: Connection, match: dict[str, Any], text: str) -> dict[str, Any]:
    shown = {name: match[name] for name in ("benchmark", "item", "matches", "evidence")}
    if match["evidence"] is None:  # the document is erased
        return shown | {"column": None, "in_document": excerpt("", []), "in_item": None}
    if copy := tables.snapshot.benchmarks.get(match["benchmark"]):
        strings = run(db, "why/item", path=literal_path(tables.lake.local(copy.table)), item=match["item"]).fetchall()
        for column, string in strings:
            if find_words(string, match["evidence"]) and (pair := shared_words(text, string, match["evidence"])):
                return shown | {"column": column, "in_document": pair[0], "in_item": pair[1]}
    # The evidence comes from an earlier release, which made words in another way.
    return shown | {"column": None, "in_document": excerpt(text, find_words(text, match["evidence"])), "in_item": None}


def show_value(value: Any) -> str:
    """An attribute's value, briefly."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {show_value(each)}" for name, each in value.items())
    return (
        f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else json.dumps(value, ensure_ascii=False)[:200]
    )
