"""The pages of attributes: their values by source, and what a threshold would do."""

import math
import shlex
from dataclasses import asdict, replace
from typing import Any

from mixlake.explore.filters import filters_on, standing_on
from mixlake.explore.listing import with_previews
from mixlake.explore.quoting import plain_number
from mixlake.explore.rules import SIGNS, Rule
from mixlake.explore.selection import in_stretches, rows_with
from mixlake.explore.visit import Visit, text
from mixlake.explore.workspace import Session
from mixlake.inspect.distributions import Distribution, Field, distribution
from mixlake.workers.database import records, run

_NEAREST = 4
_VALUES_SHOWN = 24
BOXES = 300  # the commonest values each get a checkbox, and a rarer one has to be typed in
_SLIDER_STEPS = 100  # at least


def attributes(visit: Visit) -> str:
    filters = {field: filters_on(field, visit.held.recipe.filters) for field in visit.fields}
    return visit.render("attributes.html", filters=filters)


def attribute(visit: Visit, name: str) -> str:
    field = visit.field(name)
    with visit.workspace.session(visit.held) as session:
        rows = rows_with(visit, session, field)
        spread, values = session.results.get(field, lambda: _spread(visit, session, field, rows))
        words = session.results.get(("words", field.attribute), lambda: visit.held.weighty_words(field.attribute))
        rule = _rule(visit, spread)
        effects, sides = [], []
        if rule.is_set:
            tried = f"SELECT *, {rule.condition('value')} AS passes FROM {rows} WHERE {rule.scope}"
            rejected = f"SELECT source, ordinal FROM documents WHERE {rule.held_back(visit)}"
            session.db.execute(f"CREATE OR REPLACE TEMP VIEW tried AS {tried}")
            held_back = session.table(rejected, lambda: in_stretches(visit, rejected))
            session.db.execute(f"CREATE OR REPLACE TEMP VIEW held_back AS FROM {held_back}")
            effects = records(run(session.db, "explore/effects"))
            sides = _sides(visit, session, rule)
    replaced = rule.replaces(visit)
    return visit.render(
        "attribute.html",
        field=field,
        spread=spread,
        values=values,
        words=words,
        rule=rule,
        effects=effects,
        sides=sides,
        replaced=replaced.filter.name if replaced else None,
        filters=filters_on(field, visit.held.recipe.filters),
        toml=rule.toml(_unused_name(visit, rule), replaced),
        commands=_commands(visit),
        slider=_slider(spread),
        signs=SIGNS,
        plain_number=plain_number,
    )


def _spread(visit: Visit, session: Session, field: Field, rows: str) -> tuple[Distribution, list[dict[str, Any]]]:
    """The field's spread in each source, and unless it is a number, its commonest values in them all."""
    session.db.execute(f"CREATE OR REPLACE TEMP VIEW measured AS FROM {rows}")
    values = [] if field.is_number else records(run(session.db, "explore/values", most=BOXES))
    return distribution(session.db, field, visit.held.recipe.filters, _VALUES_SHOWN), values


def _rule(visit: Visit, spread: Distribution) -> Rule:
    """The rule that is asked for. What the address leaves open is as the recipe has it."""
    field, side = spread.field, (text("keep") or "")[:1]
    standing = standing_on(field, visit.held.recipe.filters)
    present = next((each for each in standing if each.comparison.sign.startswith(side)), None)
    rule = Rule.requested(visit, field, present.filter.sources if present else None)
    if not field.is_number:
        is_untouched = not (rule.values or text("ticked"))
        return replace(rule, values=tuple(map(str, present.comparison.values))) if present and is_untouched else rule
    if present:
        at = float(present.comparison.values[0]) if rule.at is None else rule.at
        return replace(rule, at=at, sign=text("keep") or present.comparison.sign)
    if spread.bounds and rule.at is None:
        return replace(rule, at=_rounded(spread.bounds[side == "<"], _step(spread), up=side == "<"))
    return rule


def _commands(visit: Visit) -> dict[str, str] | None:
    """The recipe's file, and the commands that try and apply an edit of it. None if the recipe has no file.

    They leave every export alone, since a trainer may be reading it.
    """
    file, overrides = visit.held.built_from(visit.mix)
    if file is None:
        return None
    where = [str(file), "--lake", str(visit.lake.path.absolute()), *(["--mix", visit.mix] if visit.mix else [])]
    plan = shlex.join(["mixlake", "plan", *where])
    commands = {"file": str(file), "preview": f"{plan} --dry-run", "apply": plan}
    if overrides.budget_tokens or any(source.tokens for source in visit.held.recipe.sources):
        # Only `stage` reads on to fill a budget, and it forgets the flags that it is not given again.
        flags = [
            f"--{name.replace('_', '-')}={','.join(value) if isinstance(value, tuple) else value}"
            for name, value in asdict(overrides).items()
            if value is not None
        ]
        commands["apply"] = f"{shlex.join(['mixlake', 'stage', *where, *flags])} &&\n{plan}"
    return commands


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
