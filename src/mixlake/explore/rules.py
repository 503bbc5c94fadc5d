"""A condition on one attribute, which the user tries out before it becomes a `[[filter]]`."""

import json
import re
from dataclasses import dataclass
from typing import Any

from flask import request

from mixlake.explore.quoting import column_of, literal
from mixlake.explore.visit import Visit, choice, number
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
        values = tuple(request.args.getlist("among"))
        return cls(field, choice("keep", list(SIGNS)) or ">=", number("at"), values, within)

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

    def toml(self, name: str) -> str:
        keys = {"name": name, "keep": self.keep, "sources": self.sources}
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items() if value]
        return "\n".join(["[[filter]]", *lines])
