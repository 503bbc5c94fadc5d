"""A condition on one attribute, which the user tries out before it becomes a `[[filter]]`."""

import json
import re
from dataclasses import dataclass
from typing import Any

from flask import request

from mixlake.explore.filters import Standing, standing_on
from mixlake.explore.quoting import column_of, literal
from mixlake.explore.visit import Visit, choice, number, text
from mixlake.inspect.distributions import Field

SIGNS = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}


@dataclass(frozen=True)
class Rule:
    """It keeps the numbers on one side of `at`, or the other values that are among `values`."""

    field: Field
    sign: str
    at: float | None
    values: tuple[str, ...]
    sources: tuple[str, ...]  # those that it applies to; empty if all

    @classmethod
    def requested(cls, visit: Visit, field: Field, sources: tuple[str, ...] | None = None) -> "Rule":
        """The rule in the request's arguments. Where they name no source, it applies to `sources`."""
        chosen = request.args.getlist("within") or sources or field.sources or visit.held.sources
        known = tuple(name for name in visit.held.sources if name in chosen)
        within = () if len(known) == len(visit.held.sources) else known
        values = tuple(dict.fromkeys([*request.args.getlist("among"), *filter(None, [text("also")])]))
        return cls(field, choice("keep", list(SIGNS)) or ">=", number("at"), values, within)

    def replaces(self, visit: Visit) -> Standing | None:
        """The recipe's comparison that bounds the field from the same side, in the same sources."""
        side, sources = self.sign[0] if self.field.is_number else "I", set(self.sources or visit.held.sources)
        alike = (
            each
            for each in standing_on(self.field, visit.held.recipe.filters)
            if each.comparison.sign[0] == side
            and set(each.filter.sources or visit.held.sources).intersection(visit.held.sources) == sources
        )
        return next(alike, None)

    def held_back(self, visit: Visit) -> str:
        """The condition on `documents` that, as far as is known, only the replaced comparison rejects a row."""
        if not (replaced := self.replaces(visit)):
            return "false"
        own = f"reason = 'rejected' AND detail = {literal(replaced.filter.name)}"
        return f"{own} AND {replaced.obstacles(visit.held.recipe.filters)}".removesuffix(" AND true")

    @property
    def is_set(self) -> bool:
        return self.at is not None if self.field.is_number else bool(self.values)

    @property
    def keep(self) -> str:
        """As a filter has it."""
        return self.condition(column_of(self.field))

    def condition(self, column: str) -> str:
        if self.field.is_number:
            return f"{column} {self.sign} {literal(self.at or 0)}"
        return f"{column} IN ({', '.join(map(literal, self.values))})"

    @property
    def scope(self) -> str:
        return f"source IN ({', '.join(map(literal, self.sources))})" if self.sources else "true"

    def arguments(self) -> dict[str, Any]:
        """What gives this rule again in another page's address."""
        own = {"keep": self.sign, "at": self.at} if self.field.is_number else {"among": self.values}
        return {"attribute": self.field.name, **own, "within": self.sources}

    @property
    def default_name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_]+", "_", self.field.name).strip("_")[:100] or "filter"

    def toml(self, name: str, replaced: Standing | None) -> str:
        keys = {"name": name, "keep": self.keep, "sources": self.sources}
        if replaced:
            own = replaced.filter
            keys = {"name": own.name, "keep": replaced.keep_with(self.keep), "sources": own.sources or ()}
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items() if value]
        return "\n".join(["[[filter]]", *lines])
