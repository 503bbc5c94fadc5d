"""The recipe's filters as they bear on one attribute, and which of them a rule can take the place of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mixlake.explore.quoting import column_at, literal
from mixlake.extensions.sql import Comparison, conditions_in, names_in
from mixlake.inspect.distributions import Field
from mixlake.recipe.attributes import Filter


@dataclass(frozen=True)
class Standing:
    """One comparison of an attribute, in a filter that consists of nothing but plain comparisons."""

    filter: Filter
    comparison: Comparison
    others: tuple[Comparison, ...]  # the rest of the filter

    def keep_with(self, condition: str) -> str:
        """The filter's `keep`, with `condition` in the place of the comparison."""
        return " AND ".join([condition, *map(_as_sql, self.others)])

    def obstacles(self, filters: Sequence[Filter]) -> str:
        """The plain comparisons that a row must also meet in order to come back, as SQL on `documents`."""
        conditions = list(map(_as_sql, self.others))
        for each in (each for each in filters if each != self.filter):
            exempt = f"source NOT IN ({', '.join(map(literal, each.sources))}) OR " if each.sources else ""
            conditions += [f"({exempt}{_as_sql(found)})" for found in conditions_in(each.keep) if found]
        return " AND ".join(conditions) or "true"


def filters_on(field: Field, filters: Sequence[Filter]) -> list[Filter]:
    """Those that name the field, whether or not they are understood."""
    return [each for each in filters if names_in(each.keep) >= set(field.name.lower().split("."))]


def standing_on(field: Field, filters: Sequence[Filter]) -> list[Standing]:
    """The comparisons that the page's form can show. Lower bounds come first, and the strictest of each kind."""

    def found() -> Iterator[Standing]:
        for each in filters:
            conditions = conditions_in(each.keep)
            plain = [condition for condition in conditions if condition]
            for at, own in enumerate(plain if len(plain) == len(conditions) else ()):
                are_texts = all(isinstance(value, str) for value in own.values)
                if own.column == field.name.lower() and (own.sign != "IN" if field.is_number else are_texts):
                    yield Standing(each, own, (*plain[:at], *plain[at + 1 :]))

    def strictness(standing: Standing) -> tuple[bool, float]:
        _, sign, values = standing.comparison
        bound = float(values[0]) if field.is_number else len(values)
        return (False, -bound) if sign.startswith(">") else (True, bound)

    return sorted(found(), key=strictness)


def _as_sql(comparison: Comparison) -> str:
    values = ", ".join(map(literal, comparison.values))
    column = column_at(comparison.column.split("."))
    return f"{column} IN ({values})" if comparison.sign == "IN" else f"{column} {comparison.sign} {values}"
