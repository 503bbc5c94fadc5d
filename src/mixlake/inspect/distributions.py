"""How an attribute's values are spread in each source, and which documents lie nearest to a filter's threshold."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mixlake.catalog.kinds import Kind, settled
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import quoted
from mixlake.database import Connection, records, run
from mixlake.inspect.fates import Fate, fates_of

BINS = 24
_VALUES_SHOWN = 8
_NEAREST = 2
_SAMPLE_ROWS = 100_000
_NUMBER = r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?"


@dataclass(frozen=True)
class Threshold:
    filter: str
    value: float
    below: list[tuple[float, Fate]]  # the nearest documents, each with its value
    above: list[tuple[float, Fate]]


@dataclass(frozen=True)
class Distribution:
    attribute: str
    name: str  # of the attribute or its field, as in `lang.score`
    bounds: tuple[float, float] | None  # of the bins; None for values that are no numbers
    counts: list[dict[str, Any]]  # source, bin or value, documents
    thresholds: list[Threshold]


def distributions(tables: Tables, db: Connection) -> Iterator[Distribution]:
    stride = 1 + sum(part.rows for part in tables.all_parts) // _SAMPLE_ROWS
    for attribute, values in tables.values.items():
        db.execute(
            f"CREATE OR REPLACE VIEW judged_values AS SELECT rank, source, ordinal, value "
            f'FROM internal."attribute {attribute}" JOIN internal.loop_verdicts_files USING (source, ordinal)'
        )
        for path, kind in _fields(settled(values.kind)):
            field, name = "value" + "".join(f"[{quoted(step)}]" for step in path), ".".join([attribute, *path])
            is_number = kind in ("DOUBLE", "BIGINT", "UBIGINT")
            value = f"{field}::{'DOUBLE' if is_number else 'VARCHAR'}"
            db.execute(f"CREATE OR REPLACE VIEW measured AS SELECT * REPLACE ({value} AS value) FROM judged_values")
            if not is_number:
                yield Distribution(attribute, name, None, records(run(db, "report/values", most=_VALUES_SHOWN)), [])
                continue
            thresholds = list(_thresholds(tables, db, name))
            ends = [each for each in run(db, "report/bounds", stride=stride).fetchall()[0] if each is not None]
            if ends := ends + [each.value for each in thresholds]:
                low, high = min(ends), max(ends)
                counts = records(run(db, "report/histogram", low=low, high=high, bins=BINS))
                yield Distribution(attribute, name, (low, high), counts, thresholds)


def _fields(kind: Kind) -> Iterator[tuple[list[str], Kind]]:
    if isinstance(kind, dict):
        yield from (([name, *path], leaf) for name, inner in kind.items() for path, leaf in _fields(inner))
    elif not isinstance(kind, list):
        yield [], kind


def _thresholds(tables: Tables, db: Connection, name: str) -> Iterator[Threshold]:
    column = rf"(?<![\w.]){re.escape(name)}(?![\w.])"
    for each in tables.recipe.filters:
        keep, flags = each.keep.replace('"', ""), re.IGNORECASE
        # Each threshold, and whether a value that equals it counts as above.
        found = [
            (number, sign in (">=", "<"))
            for sign, number in re.findall(rf"{column}\s*([<>]=?)\s*({_NUMBER})", keep, flags)
        ]
        found += [
            (number, sign in ("<=", ">"))
            for number, sign in re.findall(rf"({_NUMBER})\s*([<>]=?)\s*{column}", keep, flags)
        ]
        for low, high in re.findall(rf"{column}\s+between\s+({_NUMBER})\s+and\s+({_NUMBER})", keep, flags):
            found += [(low, True), (high, False)]
        for number, is_tie_above in dict.fromkeys(found):
            values = {
                "threshold": float(number),
                "is_tie_above": is_tie_above,
                "sources": each.sources,
                "most": _NEAREST,
            }
            nearest = run(db, "report/nearest", **values).fetchall()
            fates = fates_of(tables, db, [(source, ordinal) for _, _, source, ordinal in nearest])
            below, above = (
                [(value, fate) for (is_above, value, *_), fate in zip(nearest, fates, strict=True) if is_above == side]
                for side in (False, True)
            )
            yield Threshold(each.name, float(number), below, above)
