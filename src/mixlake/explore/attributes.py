"""The pages of attributes: their values by source, and what a threshold would do."""

import math
from dataclasses import replace
from typing import Any

from mixlake.explore.listing import with_previews
from mixlake.explore.quoting import plain_number
from mixlake.explore.rules import SIGNS, Rule
from mixlake.explore.selection import rows_with
from mixlake.explore.visit import Visit, text
from mixlake.explore.workspace import Session
from mixlake.extensions.sql import conditions_in
from mixlake.inspect.distributions import Distribution, Field, distribution, thresholds_of
from mixlake.recipe.attributes import Filter
from mixlake.workers.database import records, run

_NEAREST = 4
_VALUES_SHOWN = 24
_SLIDER_STEPS = 100  # at least


def attributes(visit: Visit) -> str:
    thresholds = {field: thresholds_of(field, visit.held.recipe.filters) for field in visit.fields}
    return visit.render("attributes.html", thresholds=thresholds)


def attribute(visit: Visit, name: str) -> str:
    field = visit.field(name)
    with visit.workspace.session(visit.held) as session:
        rows = rows_with(visit, session, field)
        spread = session.results.get(field, lambda: _spread(visit, session, field, rows))
        present = next(iter(spread.thresholds), None)  # the recipe's own threshold, where the slider starts
        rule = Rule.requested(visit, field, present.filter.sources if present else None)
        if spread.bounds and rule.at is None:
            at = present.value if present else _rounded(spread.bounds[0], _step(spread))
            rule = replace(rule, at=at, sign=text("keep") or (present.sign if present else rule.sign))
        replaced = present.filter.name if present and _can_replace(visit, rule, present.filter) else None
        effects, sides = [], []
        if rule.is_set:
            tried = f"SELECT *, {rule.condition('value')} AS passes FROM {rows} WHERE {rule.scope}"
            session.db.execute(f"CREATE OR REPLACE TEMP VIEW tried AS {tried}")
            effects = records(run(session.db, "explore/effects", replaced=replaced))
            sides = _sides(visit, session, rule)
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


def _can_replace(visit: Visit, rule: Rule, present: Filter) -> bool:
    """Whether the recipe's filter is one comparison and nothing more, in the same sources as the rule."""
    own, theirs = (set(sources or visit.held.sources) for sources in (rule.sources, present.sources))
    return own == theirs and len(conditions_in(present.keep)) == 1


def _unused_name(visit: Visit, rule: Rule) -> str:
    name, taken = rule.default_name, {each.name.lower() for each in visit.held.recipe.filters}
    names = [name, *(f"{name}_{number}" for number in range(2, len(taken) + 2))]
    return next(each for each in names if each.lower() not in taken)


def _sides(visit: Visit, session: Session, rule: Rule) -> list[list[dict[str, Any]]]:
    """A few documents that the rule would drop, and a few that it would keep. Those of a number are the nearest."""
    sides = []
    for passes in (False, True):
        is_above = passes == rule.sign.startswith(">")
        order = ("value" if is_above else "value DESC") if rule.field.is_number else "hash(source, ordinal)"
        where = f"{'' if passes else 'NOT '}passes AND (reason IS NULL OR reason = 'rejected')"
        query = f"FROM tried WHERE {where} ORDER BY {order}, source, ordinal LIMIT {_NEAREST}"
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
