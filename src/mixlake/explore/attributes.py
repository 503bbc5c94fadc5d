"""The pages of attributes: their values by source, and what a threshold would do."""

import math
from dataclasses import replace
from typing import Any

from mixlake.database import records
from mixlake.explore.listing import with_previews
from mixlake.explore.quoting import literal, plain_number
from mixlake.explore.rules import SIGNS, Rule
from mixlake.explore.selection import rows_with
from mixlake.explore.visit import Visit, text
from mixlake.explore.workspace import Session
from mixlake.inspect.distributions import Distribution, Field, distribution, thresholds_of

_NEAREST = 4
_VALUES_SHOWN = 24
_SLIDER_STEPS = 100  # at least


def attributes(visit: Visit) -> str:
    thresholds = {field: thresholds_of(field, visit.held.recipe.filters) for field in visit.fields}
    return visit.render("attributes.html", thresholds=thresholds)


def attribute(visit: Visit, name: str) -> str:
    field = visit.field(name)
    with visit.workspace.session(visit.held) as session:
        rows = rows_with(session, field)
        spread = session.results.get(field, lambda: _spread(visit, session, field, rows))
        present = next(iter(spread.thresholds), None)  # the recipe's own threshold, where the slider starts
        rule = Rule.requested(visit, field, present.filter.sources if present else None)
        if spread.bounds and rule.at is None:
            at = present.value if present else _rounded(spread.bounds[0], _step(spread))
            rule = replace(rule, at=at, sign=text("keep") or (present.sign if present else rule.sign))
        # Pasting replaces the recipe's filter only where that is this one comparison and nothing more.
        is_same = present and replace(rule, sign=present.sign, at=present.value).keep == present.filter.keep.strip()
        replaced = present.filter.name if present and is_same else None
        effects = _effects(session, rows, rule, replaced) if rule.is_set else []
        sides = _sides(visit, session, rows, rule) if rule.is_set else []
    return visit.render(
        "attribute.html",
        field=field,
        spread=spread,
        rule=rule,
        effects=effects,
        sides=sides,
        replaced=replaced,
        toml=rule.toml(replaced or _unused_name(visit, rule)),
        slider=_slider(spread),
        signs=SIGNS,
        plain_number=plain_number,
    )


def _spread(visit: Visit, session: Session, field: Field, rows: str) -> Distribution:
    session.db.execute(f"CREATE OR REPLACE TEMP VIEW measured AS FROM {rows}")
    return distribution(session.db, field, visit.held.recipe.filters, _VALUES_SHOWN)


def _unused_name(visit: Visit, rule: Rule) -> str:
    name, taken = rule.default_name, {each.name.lower() for each in visit.held.recipe.filters}
    names = [name, *(f"{name}_{number}" for number in range(2, len(taken) + 2))]
    return next(each for each in names if each.lower() not in taken)


def _effects(session: Session, rows: str, rule: Rule, replaced: str | None) -> list[dict[str, Any]]:
    """For each source, the kept documents that the rule would drop, and the rejected ones that it would let by."""
    was_rejected = f"reason = 'rejected' AND detail = {literal(replaced)}" if replaced else "false"
    query = f"""
        WITH counted AS (
            SELECT rank, reason IS NULL AS is_kept, ({rule.condition("value")}) IS TRUE AS passes,
                count(*) AS documents, sum(n_tokens) AS tokens, count(*) - count(value) AS nulls
            FROM {rows}
            WHERE {rule.scope} AND (reason IS NULL OR ({was_rejected} AND {rule.condition("value")}))
            GROUP BY ALL
        )
        SELECT
            rank,
            coalesce(sum(documents) FILTER (is_kept), 0) AS kept,
            coalesce(sum(tokens) FILTER (is_kept), 0) AS kept_tokens,
            coalesce(sum(documents) FILTER (is_kept AND NOT passes), 0) AS dropped,
            coalesce(sum(tokens) FILTER (is_kept AND NOT passes), 0) AS dropped_tokens,
            coalesce(sum(nulls) FILTER (is_kept), 0) AS nulls,
            coalesce(sum(documents) FILTER (NOT is_kept), 0) AS regained,
            coalesce(sum(tokens) FILTER (NOT is_kept), 0) AS regained_tokens
        FROM counted
        GROUP BY rank
        ORDER BY rank"""
    return records(session.db.execute(query))


def _sides(visit: Visit, session: Session, rows: str, rule: Rule) -> list[list[dict[str, Any]]]:
    """A few documents that the rule would drop, and a few that it would keep. Those of a number are the nearest."""
    sides = []
    for passes in (False, True):
        is_above = passes == rule.sign.startswith(">")
        order = ("value" if is_above else "value DESC") if rule.field.is_number else "hash(source, ordinal)"
        query = f"""
            FROM {rows}
            WHERE {rule.scope} AND {"" if passes else "NOT"} ({rule.condition("value")})
                AND (reason IS NULL OR reason = 'rejected')
            ORDER BY {order}, source, ordinal
            LIMIT {_NEAREST}"""
        sides.append(records(session.db.execute(query)))
    shown = with_previews(visit, sides[0] + sides[1])
    return [shown[: len(sides[0])], shown[len(sides[0]) :]]


def _step(spread: Distribution) -> float:
    """A power of ten, so that the slider stops at numbers that people would write."""
    low, high = spread.bounds or (0, 0)
    step = 10.0 ** math.floor(math.log10((high / _SLIDER_STEPS - low / _SLIDER_STEPS) or 1))
    return step if spread.field.kind == "DOUBLE" else max(step, 1)


def _rounded(value: float, step: float, up: bool = False) -> float:
    return float(f"{(math.ceil if up else math.floor)(value / step) * step:.12g}")


def _slider(spread: Distribution) -> dict[str, float] | None:
    if not spread.bounds:
        return None
    (low, high), step = spread.bounds, _step(spread)
    return {"min": _rounded(low, step), "max": _rounded(high, step, up=True), "step": step}
