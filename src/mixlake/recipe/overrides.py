"""The flags that override a recipe, such as `--only`. The lake records them, so that later steps agree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mixlake.errors import UsageError, suggestion
from mixlake.recipe.fields import count, number, setting, texts
from mixlake.recipe.model import Recipe


def _names(value: object) -> tuple[str, ...]:
    return texts([name.strip() for name in value.split(",")] if isinstance(value, str) else value)


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """One field for each such flag of `build`, `stage` and `plan`."""

    only: tuple[str, ...] | None = setting(_names, None)
    cap_tokens_per_source: int | None = setting(count(1), None)
    budget_tokens: int | None = setting(count(1), None)
    sec_per_source: float | None = setting(number(0, above=True), None)
    merge_budget_tokens: int | None = setting(count(1), None)

    def source_counts(self, sources: int) -> Sequence[int]:
        """How many leading sources to try, in turn, until `has_enough`."""
        return range(1, sources + 1) if self.budget_tokens else [sources]

    def has_enough(self, kept_tokens: Iterable[int]) -> bool:
        """Whether sources that keep so many tokens reach --budget-tokens, so that the later ones are not needed."""
        return self.budget_tokens is not None and sum(kept_tokens) >= self.budget_tokens

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The recipe with these overrides.

        `budget_tokens` and `sec_per_source` depend on what is read, so the steps apply those two themselves.
        """
        sources = recipe.sources
        if self.only:
            names = [source.name for source in sources]
            for name in self.only:
                if name not in names:
                    raise UsageError(
                        f'--only names "{name}", but the recipe has no source "{name}"',
                        suggestion(name, names),
                        "--only stays in force until the next `mixlake stage` or `mixlake build`",
                    )
            sources = tuple(source for source in sources if source.name in self.only)
        if cap := self.cap_tokens_per_source:
            sources = tuple(replace(source, tokens=min(source.tokens or cap, cap)) for source in sources)
        if (size := self.merge_budget_tokens) and recipe.phases:
            whole = sum(phase.tokens for phase in recipe.phases)
            phases = tuple(replace(phase, tokens=max(1, phase.tokens * size // whole)) for phase in recipe.phases)
            return replace(recipe, sources=sources, phases=phases)
        mix = replace(recipe.mix, tokens=self.merge_budget_tokens or recipe.mix.tokens)
        return replace(recipe, sources=sources, mix=mix)
