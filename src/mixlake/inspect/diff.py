"""What differs between two snapshots: the recipe's keys, the rows' fates, and the shares."""

from typing import Any, NotRequired, TypedDict, cast

from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.inputs.rows import PREVIEW_CHARS
from mixlake.inspect.fates import Identity, Match, fates_of
from mixlake.inspect.query import connected
from mixlake.inspect.staged_rows import StagedRows
from mixlake.messages.progress import Progress
from mixlake.recipe.changes import KeyChange, changed_keys
from mixlake.recipe.mixing import SNAPSHOT_KEYS
from mixlake.workers.database import Connection, records, run
from mixlake.workers.resources import Resources

_SAMPLES = 2
_MATCHES = 3
_MOST_PLACES = 1000


class Side(TypedDict):
    """One of the two snapshots: how the user referred to it, and its id."""

    label: str
    snapshot: str


class Move(TypedDict):
    """A source's rows whose fate changed in the same way."""

    source: str
    reason_before: str
    reason_after: str
    change: str  # gained, lost, other reason, other text, trains more or trains less
    documents: int
    tokens: int


class Share(TypedDict):
    """A source's part of the train split, on both sides."""

    source: str
    share_before: float | None  # None without a plan
    share_after: float | None
    train_tokens_before: int | None
    train_tokens_after: int | None


class PoolChange(TypedDict):
    """A pool's train tokens in one phase, on both sides."""

    phase: str | None
    pool: str
    before: int
    after: int


class Sample(TypedDict):
    """A row that was gained or lost, with the start of its text."""

    source: str
    file: str
    row: int
    key: str | None
    reason_before: str
    reason_after: str
    detail: str | None
    text: str


class TrainedPlace(TypedDict):
    """A place where a document trained that is now excluded or contaminated."""

    source: str
    file: str
    row: int
    key: str | None
    reason: str
    detail: str
    items: list[int]
    overlap: float | None  # the greatest with any of them
    shard: int
    offset: int
    match: NotRequired[Match]  # the shared words, at the first place of each of the first few documents


class Diff(TypedDict):
    """What has changed from one snapshot to another, as `diff --json` prints it."""

    before: Side
    after: Side
    recipe: list[KeyChange]
    changes: list[Move]
    shares: list[Share]
    pools: list[PoolChange]  # empty unless a side has pools or phases
    samples: list[Sample]
    trained: list[TrainedPlace]  # the first thousand
    trained_count: int
    same_validation: bool | None  # whether both have the same validation split; None if one has no plan


def diff_of(before: Tables, after: Tables, resources: Resources, progress: Progress) -> Diff:
    """Compare two snapshots of one lake. Rows are paired by their input file and their number in it."""
    with progress.step("compare"), connected(after, before, resources, named=()) as db:
        moves, samples = records(run(db, "diff/moves")), records(run(db, "diff/samples", most=_SAMPLES))
        trained = records(run(db, "diff/trained", most=_MOST_PLACES))
        _add_matches(trained, after, db)
        old, new = (
            {row["source"]: row for row in records(db.execute(f"FROM {view}"))} for view in ("before.mix", "mix")
        )
        has_pools = any(each.recipe.pools or each.recipe.phases for each in (before, after))
        pools = records(run(db, "diff/pools")) if has_pools else []
    order = {name: at for at, name in enumerate(after.parts | before.parts)}
    counts = [place.pop("places") for place in trained]
    return Diff(
        before=Side(label=before.label, snapshot=before.snapshot.id),
        after=Side(label=after.label, snapshot=after.snapshot.id),
        recipe=changed_keys(before.recipe, after.recipe) + _changed_inputs(before, after),
        changes=cast(list[Move], sorted(moves, key=lambda move: order[move["source"]])),
        shares=[_share(name, old, new) for name in order if old or new],
        pools=cast(list[PoolChange], pools),
        samples=[_with_text(sample, StagedRows(before), StagedRows(after)) for sample in samples],
        trained=cast(list[TrainedPlace], trained),
        trained_count=max(counts, default=0),
        same_validation=_validation(before, resources) == _validation(after, resources) if old and new else None,
    )


def _add_matches(places: list[dict[str, Any]], after: Tables, db: Connection) -> None:
    first: dict[Identity, dict[str, Any]] = {}
    for place in places:
        identity = place["source"], place.pop("ordinal_after")
        if place["items"] and len(first) < _MATCHES:
            first.setdefault(identity, place)
    for fate in fates_of(after, db, list(first)) if first else ():
        first[fate["source"], fate["ordinal"]]["match"] = fate["contamination"][0]


def _validation(tables: Tables, resources: Resources) -> object:
    """What tells a snapshot's validation split from another."""
    with open_views(tables.sides[-1][0], resources) as db:
        return tables.tokenizer.sha256, run(db, "diff/validation").fetchall()


def _changed_inputs(before: Tables, after: Tables) -> list[KeyChange]:
    """The lists, functions, models and masks that have the same names and other content."""

    def contents(tables: Tables) -> dict[str, str | None]:
        snapshot, masks = tables.snapshot, tables.snapshot.masks
        lists = (("benchmark", snapshot.benchmarks), ("exclude", snapshot.exclusions))
        return (
            {
                f"the entries of {kind}.{name}": f"{copy.entries:,} ({copy.table.sha256[:8]})"
                for kind, copies in lists
                for name, copy in copies.items()
            }
            | {name: digest[:8] for name, digest in snapshot.recipe.pins.items()}
            | {
                "the masks": masks.summary.sha256[:8] if masks else None,
                **{f"the snapshot of mix.{key}": getattr(snapshot, key) for key in SNAPSHOT_KEYS},
            }
        )

    old, new = contents(before), contents(after)
    return [KeyChange(key=key, before=old[key], after=new[key]) for key in old if key in new and old[key] != new[key]]


def _share(source: str, old: dict[str, Any], new: dict[str, Any]) -> Share:
    def figure(mix: dict[str, Any], column: str) -> Any:
        return mix.get(source, {}).get(column, 0) if mix else None

    return Share(
        source=source,
        share_before=figure(old, "share"),
        share_after=figure(new, "share"),
        train_tokens_before=figure(old, "train_tokens"),
        train_tokens_after=figure(new, "train_tokens"),
    )


def _with_text(sample: dict[str, Any], before: StagedRows, after: StagedRows) -> Sample:
    old, new = (sample.pop("source_before"), sample.pop("ordinal_before")), sample.pop("ordinal_after")
    row = after.get(sample["source"], new, ["text"]) if new is not None else before.get(*old, ["text"])
    return cast(Sample, sample | {"text": ((row or {}).get("text") or "")[:PREVIEW_CHARS]})
