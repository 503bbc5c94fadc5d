"""How an attribute's values are spread in each source, and which documents lie nearest to a filter's threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mixlake.catalog.kinds import Kind, concrete
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import quoted
from mixlake.extensions.sql import conditions_in
from mixlake.inspect.fates import Fate, fates_of
from mixlake.recipe.attributes import Filter
from mixlake.workers.database import Connection, records, run

BINS = 24
_NEAREST = 2
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Field:
    """An attribute that is a single value, or one field of an attribute that is a struct."""

    attribute: str
    path: tuple[str, ...]
    kind: str  # its type in SQL
    sources: tuple[str, ...] | None = None  # those that have it, unless all do

    @property
    def name(self) -> str:
        """As in `lang.score`."""
        return ".".join([self.attribute, *self.path])

    @property
    def is_number(self) -> bool:
        return self.kind in ("DOUBLE", "BIGINT", "UBIGINT")

    def query(self) -> str:
        """SQL for the narrow columns of every judged row, with this field as `value`."""
        rows = "SELECT rank, source, ordinal, reason, detail, n_tokens, {} AS value FROM internal.verdicts"
        if self == LENGTH:
            return rows.format("n_tokens")
        value = "value" + "".join(f"[{quoted(step)}]" for step in self.path)
        joined = f' LEFT JOIN internal."attribute {self.attribute}" USING (source, ordinal)'
        return rows.format(f"{value}::{'DOUBLE' if self.is_number else 'VARCHAR'}") + joined


LENGTH = Field("n_tokens", (), "BIGINT")  # no attribute, but a filter can decide on it as on one


@dataclass(frozen=True)
class Threshold:
    """A number with which a filter compares a field."""

    filter: Filter
    value: float
    sign: str  # as the filter would be written with the field on the left


@dataclass(frozen=True)
class Distribution:
    field: Field
    bounds: tuple[float, float] | None  # of the bins; None unless the values are numbers
    counts: list[dict[str, Any]]  # source, documents, and either bin, least and most, or value
    thresholds: list[Threshold]


def fields_of(tables: Tables) -> list[Field]:
    return [
        Field(column.name, path, kind, column.sources)
        for column in tables.snapshot.columns
        for path, kind in _leaves(concrete(tables.values[column.name].kind))
    ]


def _leaves(kind: Kind) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(kind, dict):
        yield from (((name, *path), leaf) for name, inner in kind.items() for path, leaf in _leaves(inner))
    elif isinstance(kind, str):
        yield (), kind


def distribution(db: Connection, field: Field, filters: Sequence[Filter], most: int = 8) -> Distribution:
    """The spread of `field`, whose query is the view `measured`. Values that are no numbers give the `most` common."""
    if not field.is_number:
        return Distribution(field, None, records(run(db, "report/values", most=most)), [])
    thresholds = thresholds_of(field, filters)
    [(rows,)] = db.execute("SELECT count(*) FROM internal.loop_verdicts_files").fetchall()
    [ends] = run(db, "report/bounds", stride=1 + rows // _SAMPLE_ROWS).fetchall()
    if ends[0] == ends[1]:  # nearly all values are the same or null, so the few others are the ones to show
        [ends] = db.execute("SELECT min(value), max(value) FROM measured WHERE isfinite(value)").fetchall()
    if not (known := [each for each in ends if each is not None] + [each.value for each in thresholds]):
        return Distribution(field, None, [], [])
    low, high = min(known), max(known)
    counts = records(run(db, "report/histogram", low=low, high=high, bins=BINS))
    return Distribution(field, (low, high), counts, thresholds)


def thresholds_of(field: Field, filters: Sequence[Filter]) -> list[Threshold]:
    return [
        Threshold(each, float(found.values[0]), found.sign)
        for each in filters
        for found in dict.fromkeys(conditions_in(each.keep))
        if found and found.column == field.name.lower() and found.sign != "IN"
    ]


def nearest(tables: Tables, db: Connection, threshold: Threshold) -> list[list[tuple[float, Fate]]]:
    """The documents of the view `measured` just below a threshold, and those just above it, each with its value."""
    found = run(
        db,
        "report/nearest",
        threshold=threshold.value,
        is_tie_above=threshold.sign in (">=", "<"),
        sources=threshold.filter.sources,
        most=_NEAREST,
    ).fetchall()
    fates = fates_of(tables, db, [(source, ordinal) for _, _, source, ordinal in found])
    return [
        [(value, fate) for (is_above, value, *_), fate in zip(found, fates, strict=True) if is_above == side]
        for side in (False, True)
    ]
