"""What became of a few rows, with the evidence. `why` prints it, and the report shows it for its samples."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NotRequired, TypedDict, cast

import msgspec

from mixlake.catalog.snapshots import Tables
from mixlake.export.formats.bin import BIN
from mixlake.inputs.rows import PREVIEW_CHARS
from mixlake.inspect.excerpts import Excerpt, differences, excerpt, find_words, shared_marks
from mixlake.inspect.original import Original
from mixlake.inspect.staged_rows import StagedRows
from mixlake.messages.quantities import counted
from mixlake.workers.database import Connection, literal_path, records, run

Identity = tuple[str, int]  # a row's source and ordinal
FindMarks = Callable[[str], list[tuple[int, int]]]  # finds the ranges of a text that an excerpt should mark
_COLUMNS = (
    *("file", "row", "hash", "key", "n_chars", "n_tokens", "truncated", "score"),
    *("text", "gate", "edits", "piece_tokens", "text_hash", "n_loss_tokens", "loss_chars", "turn_roles"),
)
_MATCHES_SHOWN = 3


class Placement(TypedDict):
    """One place where a document stands in the plan."""

    split: str
    shard: int
    position: int
    token_offset: int
    epoch: int
    phase: NotRequired[str | None]  # only if the recipe has phases
    pool: NotRequired[str | None]  # only if it has pools
    piece: NotRequired[int]  # only if the document has several
    file: str  # the shard's name in the format `bin`


class ChatFacts(TypedDict):
    turns: int
    n_loss_tokens: int
    loss: Excerpt  # the text around its first words with loss, which are marked


class Document(TypedDict):
    """What the stage and the plan say of a row."""

    source: str
    ordinal: int
    file: str
    row: int
    hash: str | None  # in decimal digits, since most JSON readers would round it
    key: str | None
    n_chars: int | None
    n_tokens: int | None
    truncated: bool
    score: float | None
    edits: dict[str, int]  # the changes that each edit made
    pieces: int
    erased: bool
    is_start: bool  # whether only the start of its text is stored, since a gate dropped it
    attributes: dict[str, Any]
    plan: list[Placement]
    chat: NotRequired[ChatFacts]  # only for a chat that has its tokens


class Twin(Document):
    """The kept or listed row that a dropped one repeats, with both texts around their first difference."""

    in_document: Excerpt
    in_twin: Excerpt


class Match(TypedDict):
    """A benchmark item that a document shares words with."""

    benchmark: str
    item: int
    matches: int
    overlap: float | None
    evidence: str | None  # some shared words; None once the document is erased
    column: str | None  # or several, with " + " between
    in_document: Excerpt
    in_item: Excerpt | None


class Fate(Document):
    """A row with its verdict and the evidence for it."""

    reason: str | None  # None if it is kept
    detail: str | None
    copies: int | None
    excerpt: Excerpt
    matched_items: int
    contamination: list[Match]  # the strongest few of `matched_items`
    duplicate_of: Twin | None
    past_cut: NotRequired[bool]  # after a search by phrase: whether `max_tokens` cut the phrase off
    overlap: NotRequired[float]  # only for --like: the share of the passage that it holds
    original: NotRequired[Original]  # only for --original


def fates_of(
    tables: Tables, db: Connection, identities: Sequence[Identity], sought: FindMarks = lambda text: []
) -> list[Fate]:
    """The fate of each of these rows that has a verdict. `db` must have the snapshot's views."""
    sources, ordinals = [each[0] for each in identities], [each[1] for each in identities]
    verdicts = _by_identity(run(db, "why/subjects", sources=sources, ordinals=ordinals))
    placements = _by_identity(run(db, "why/placements"))
    matches = _by_identity(run(db, "why/matches", most=_MATCHES_SHOWN))
    shards = {split: count for split, count, _ in run(db, "why/shards", split=None, shard=None).fetchall()}

    fates = []
    for identity in (each for each in identities if verdicts[each]):
        (document, text), verdict = _document(tables, identity, placements[identity], shards), verdicts[identity][0]
        twin = None
        if (kept := (verdict["duplicate_of_source"], verdict["duplicate_of_ordinal"]))[0] is not None:
            other, other_text = _document(tables, kept, placements[kept], shards)
            ours, theirs = differences(text, other_text)
            twin = Twin(**other, in_document=ours, in_twin=theirs)
        fate = Fate(
            **document,
            reason=verdict["reason"],
            detail=verdict["detail"],
            copies=verdict["copies"],
            excerpt=excerpt(text, sought(text)),
            matched_items=matches[identity][0]["items"] if matches[identity] else 0,
            contamination=[_match(tables, db, match, text) for match in matches[identity]],
            duplicate_of=twin,
        )
        fates.append(fate)
    return fates


def _document(
    tables: Tables, identity: Identity, placements: list[dict[str, Any]], shards: dict[str, int]
) -> tuple[Document, str]:
    """A row's facts and its stored text. `shards` is the number of shards in each split."""
    stage = StagedRows(tables)
    row = stage.get(*identity, _COLUMNS)
    assert row is not None  # verdicts are made from these very files
    text = row["text"] or ""
    is_start = bool(row["gate"]) and len(text) == PREVIEW_CHARS and row["n_chars"] != PREVIEW_CHARS
    text += "…" * is_start
    unused = {"phase": not tables.recipe.phases, "pool": not tables.recipe.pools, "piece": not row["piece_tokens"]}
    plan = [
        {name: value for name, value in each.items() if not unused.get(name)}
        | {"file": BIN.files(each["split"], each["shard"], shards[each["split"]])[0]}
        for each in placements
    ]
    document = Document(
        source=identity[0],
        ordinal=identity[1],
        file=row["file"],
        row=row["row"],
        hash=None if row["hash"] is None else str(row["hash"]),
        key=row["key"],
        n_chars=row["n_chars"],
        n_tokens=row["n_tokens"],
        truncated=row["truncated"],
        score=row["score"],
        edits=json.loads(row["edits"] or "{}"),
        pieces=len(row["piece_tokens"] or [0]),
        erased=row["text_hash"] is None,
        is_start=is_start,
        attributes=_jsonable(stage.attributes(*identity)),
        plan=cast(list[Placement], plan),
    )
    if edges := row["loss_chars"]:
        loss = excerpt(text, [] if row["gate"] else zip(edges[::2], edges[1::2], strict=True))
        document["chat"] = ChatFacts(
            turns=len(row["turn_roles"].split()), n_loss_tokens=row["n_loss_tokens"], loss=loss
        )
    return document, text


def _jsonable(values: dict[str, Any]) -> dict[str, Any]:
    """The values as JSON can hold them, with dates as text and infinities as null."""
    return msgspec.json.decode(msgspec.json.encode(values))


def _by_identity(result: Connection) -> dict[Identity, list[dict[str, Any]]]:
    grouped = defaultdict(list)
    for row in records(result):
        grouped[row.pop("source"), row.pop("ordinal")].append(row)
    return grouped


def _match(tables: Tables, db: Connection, found: dict[str, Any], text: str) -> Match:
    """A row of sql/why/matches.sql, with the document's `text` and the item's around the words that they share."""
    benchmark, item, evidence = found["benchmark"], found["item"], found["evidence"]
    match = partial(
        Match, benchmark=benchmark, item=item, matches=found["matches"], overlap=found["overlap"], evidence=evidence
    )
    if evidence is None:  # the document is erased
        return match(column=None, in_document=excerpt("", []), in_item=None)
    if copy := tables.snapshot.benchmarks.get(benchmark):
        strings = run(db, "why/item", path=literal_path(tables.lake.local(copy.table)), item=item).fetchall()
        # Short strings may have four words in common with the document only when they are joined.
        shared = [each for each in strings if shared_marks(text, each[1], evidence)[1]] or strings
        string = "\n".join(string for _, string in shared)
        ours, theirs = shared_marks(text, string, evidence)
        if ours:
            column = " + ".join(dict.fromkeys(column for column, _ in shared))
            return match(column=column, in_document=excerpt(text, ours), in_item=excerpt(string, theirs))
    # The evidence comes from an earlier release, which made words in another way.
    return match(column=None, in_document=excerpt(text, find_words(text, evidence)), in_item=None)


def strength(match: Match) -> str:
    """How much a document and an item have in common."""
    parts = [] if match["overlap"] is None else [f"overlap {match['overlap']:.2f}"]
    return ", ".join(parts + [counted(match["matches"], "n-gram")] * bool(match["matches"]))


def twin_role(fate: Fate) -> str:
    """What the row in `duplicate_of` is. The twin of an excluded row is named by a list, and is not kept."""
    return "listed" if fate["reason"] == "excluded" else "kept"


def likeness(fate: Fate) -> str:
    """What can truly be said of a row's text beside its twin's."""
    twin = fate["duplicate_of"]
    assert twin
    if fate["erased"] or twin["erased"]:
        return "The texts cannot be compared, since an erasure has taken one or both."
    if fate["hash"] == twin["hash"]:
        return "The texts are the same, but for their spacing."
    if twin["is_start"] or fate["is_start"]:
        return "Only the start of one text is stored, so the marks may show no more than where that ends."
    if not (twin["in_document"]["marks"] or twin["in_twin"]["marks"]):
        return "The texts agree up to the cut, and differ after it, where they are not stored."
    if fate["reason"] == "exact_dup" and (fate["truncated"] or twin["truncated"]):
        return "The texts agree up to the cut, so they would train alike. Their differences after it are marked."
    return "Both texts are shown from where they first differ, with the differences marked."


def show_value(value: Any) -> str:
    """An attribute's value as one short line."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {show_value(each)}" for name, each in value.items())
    return (
        f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else json.dumps(value, ensure_ascii=False)[:200]
    )
