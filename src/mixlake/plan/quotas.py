"""From weights and what the pools hold to each phase's size and each pool's share of it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from mixlake.errors import EmptyMixError, UsageError
from mixlake.messages.quantities import show_count
from mixlake.recipe.mixing import Phase, Pool
from mixlake.recipe.model import Recipe, Source

_UNUSED_WORTH_WARNING = 0.1


def _as_written(number: float) -> Fraction:
    """A mix that just fits must not be refused for a rounding error."""
    return Fraction(str(number))


@dataclass(frozen=True)
class PoolSupply:
    """One pool: a source, a `[[pool]]`, or one value of its `by`."""

    entry: int  # the place of its settings in the recipe
    settings: Pool | Source
    max_epochs: Fraction
    value: str = ""
    trainable: int = 0
    available: int = 0  # the tokens of one epoch, with `repeat`
    longest: int = 0
    used_of_whole: int = 0  # what earlier runs took of the whole epochs that are allowed
    used_of_part: int = 0  # and of the epoch after those

    @property
    def name(self) -> str:
        is_divided = isinstance(self.settings, Pool) and self.settings.by and self.trainable
        return f"{self.settings.name}/{self.value}" if is_divided else self.settings.name

    @property
    def label(self) -> str:
        return f'pool "{self.name}"' if isinstance(self.settings, Pool) else self.settings.label

    @property
    def used(self) -> int:
        return self.used_of_whole + self.used_of_part

    @property
    def allowance(self) -> Fraction:
        """The tokens that it may still give."""
        whole, part = divmod(self.max_epochs, 1)
        return whole * self.available - self.used_of_whole + max(Fraction(0), part * self.available - self.used_of_part)


@dataclass(frozen=True)
class PhaseQuota:
    """One phase."""

    name: str | None
    tokens: int | None  # at which it ends; None when all that the pools allow is used
    shares: list[Fraction]  # for each pool


def entries_of(recipe: Recipe) -> Sequence[Pool | Source]:
    return recipe.pools or recipe.sources


def max_epochs_of(recipe: Recipe) -> list[Fraction]:
    return [_as_written(each.max_epochs) for each in entries_of(recipe)]


def quotas(recipe: Recipe, pools: Sequence[PoolSupply], is_capped: bool) -> list[PhaseQuota]:
    """With `is_capped`, a mix without weights may end short of `mix.tokens`."""
    if not any(pool.available for pool in pools):
        raise EmptyMixError(
            "the mix would be empty: no pool takes a document", "loosen the pools' where, top or repeat"
        )
    if not any(pool.allowance for pool in pools):
        raise EmptyMixError(
            f"the mix would be empty: mix.after ({recipe.mix.after}) has used every document as often as allowed",
            "raise max_epochs, add a source, or set after_tokens if that run stopped early",
        )
    if recipe.phases:
        found = [PhaseQuota(phase.name, phase.tokens, _shares(pools, phase)) for phase in recipe.phases]
    else:
        shares, tokens = _shares(pools, None), recipe.mix.tokens
        if not _is_weighted(pools):
            if tokens and not is_capped and tokens > (allowed := math.floor(sum(pool.allowance for pool in pools))):
                raise UsageError(
                    f"mix.tokens is {tokens:,}, but only {allowed:,} tokens may train",
                    f"raise max_epochs, add text, lower mix.tokens to {allowed:_}, or remove it to take all",
                )
            return [PhaseQuota(None, tokens, shares)]
        found = [PhaseQuota(None, tokens or _until_one_runs_out(recipe, pools, shares), shares)]
    if recipe.phases or recipe.mix.tokens:
        _check_sizes(pools, found)
    return found


def _is_weighted(pools: Sequence[PoolSupply]) -> bool:
    return any(pool.settings.weight is not None or getattr(pool.settings, "temperature", 1) != 1 for pool in pools)


def _shares(pools: Sequence[PoolSupply], phase: Phase | None) -> list[Fraction]:
    by_entry: dict[int, list[PoolSupply]] = {}
    for pool in pools:
        by_entry.setdefault(pool.entry, []).append(pool)
    weights = [each for own in by_entry.values() for each in _weights(own, phase.weights if phase else None)]
    if not (total := sum(weights)):
        raise EmptyMixError("the mix would be empty: every chosen source has weight 0", "choose another with --only")
    return [weight / total for weight in weights]


def _weights(pools: Sequence[PoolSupply], of_phase: Mapping[str, float] | None) -> list[Fraction]:
    """Of one entry's pools. Without a weight, they count for as much as they may give."""
    first, settings = pools[0], pools[0].settings
    written = settings.weight if of_phase is None else of_phase.get(settings.name, 0)
    temperature = settings.temperature if isinstance(settings, Pool) else 1
    if written is None and temperature == 1:
        return [pool.allowance for pool in pools]
    weight = sum((pool.allowance for pool in pools), Fraction(0)) if written is None else _as_written(written)
    if not any(pool.available for pool in pools):
        if weight:
            raise UsageError(
                f"{first.label} has a weight, but no token to train on",
                "loosen its where, put it before the pool that takes its documents, or set its weight to 0"
                if isinstance(settings, Pool)
                else 'see why with `mixlake sql "FROM funnel"`, or set its weight to 0',
            )
        return [Fraction(0)] * len(pools)
    largest = max(pool.trainable for pool in pools if pool.available)
    sizes = [Fraction(pool.trainable if pool.available else 0, largest) for pool in pools]
    sizes = sizes if temperature == 1 else [Fraction(float(size) ** (1 / temperature)) for size in sizes]
    total = sum(sizes)
    return [weight * size / total for size in sizes]


def _until_one_runs_out(recipe: Recipe, pools: Sequence[PoolSupply], shares: Sequence[Fraction]) -> int:
    for pool, share in zip(pools, shares, strict=True):
        if share and pool.used and pool.allowance < 1:
            raise UsageError(
                f"{pool.label} has a weight, but mix.after ({recipe.mix.after}) has used all that it may give",
                f"raise its max_epochs (now {float(pool.max_epochs):g}), or set its weight to 0",
            )
    return max(_largest(pools, shares, [Fraction(0)] * len(pools)), 1)


def _largest(pools: Sequence[PoolSupply], shares: Sequence[Fraction], given: Sequence[Fraction]) -> int:
    sizes = ((pool.allowance - gone) / share for pool, share, gone in zip(pools, shares, given, strict=True) if share)
    return math.floor(min(sizes))


def _check_sizes(pools: Sequence[PoolSupply], phases: Sequence[PhaseQuota]) -> None:
    given = [Fraction(0)] * len(pools)
    for phase in phases:
        tokens, largest = phase.tokens or 0, _largest(pools, phase.shares, given)
        given = [gone + share * tokens for gone, share in zip(given, phase.shares, strict=True)]
        if tokens > largest:
            short = [(pool, gone) for pool, gone in zip(pools, given, strict=True) if gone > pool.allowance]
            size = f"{show_count(tokens)} tokens"
            scaling = f"--merge-budget-tokens {_fitting_total(pools, phases)} scales all phases to fit"
            raise UsageError(
                (f'the phase "{phase.name}" of {size}' if phase.name else f"a mix of {size}")
                + " is impossible with these weights",
                *(
                    f"{pool.label} has {pool.available:,} train tokens, so it would need "
                    f"{math.ceil(100 * (gone + pool.used) / pool.available) / 100:g} epochs"
                    f"{', with those of mix.after' if pool.used else ''}; its max_epochs is {float(pool.max_epochs):g}"
                    for pool, gone in short[:10]
                ),
                "raise max_epochs, change the weights, "
                f"or lower {'its tokens' if phase.name else 'mix.tokens'} to {largest:_}",
                *([scaling] if len(phases) > 1 else []),
            )


def _fitting_total(pools: Sequence[PoolSupply], phases: Sequence[PhaseQuota]) -> int:
    """The largest size of a mix whose phases are in these proportions."""
    total = sum(phase.tokens or 0 for phase in phases)
    shares = [sum(Fraction(each.tokens or 0, total) * each.shares[at] for each in phases) for at in range(len(pools))]
    return _largest(pools, list(map(Fraction, shares)), [Fraction(0)] * len(pools))


def horizons(pools: Sequence[PoolSupply], phase: PhaseQuota) -> list[int]:
    """An upper bound on the tokens that the phase takes from each pool. It may overshoot by a document of each."""
    end = (phase.tokens or sum(pool.allowance for pool in pools)) + sum(pool.longest for pool in pools)
    return [
        math.ceil(share * end) + pool.longest if share else 0 for pool, share in zip(pools, phase.shares, strict=True)
    ]


def epochs_needed(pools: Sequence[PoolSupply], phases: Sequence[PhaseQuota]) -> list[int]:
    wanted = map(sum, zip(*(horizons(pools, phase) for phase in phases), strict=True))
    return [
        math.ceil(min(pool.max_epochs, Fraction(tokens + pool.used + len(phases) * pool.longest, pool.available)))
        if tokens and pool.available
        else 0
        for pool, tokens in zip(pools, wanted, strict=True)
    ]


def quota_warnings(recipe: Recipe, pools: Sequence[PoolSupply], phases: Sequence[PhaseQuota]) -> Iterator[str]:
    allowed = math.floor(sum(pool.allowance for pool in pools))
    if (tokens := recipe.mix.tokens) and tokens > allowed:
        yield f"--merge-budget-tokens is {show_count(tokens)}, but only {allowed:,} may train: taking all"
    for pool in (pool for pool in pools if recipe.pools and not pool.trainable):
        yield f"{pool.label} takes nothing; loosen its where, or put it before the pool that takes its documents"
    # Without `mix.tokens`, the first pool to run out sets the size of the mix, which may be far below the hoped.
    if not (recipe.phases or recipe.mix.tokens) and (size := phases[0].tokens):
        used = [(pool, share) for pool, share in zip(pools, phases[0].shares, strict=True) if share]
        left = sum(max(0.0, pool.available - pool.used - float(share) * size) for pool, share in used)
        if (unused := left / sum(pool.available for pool, _ in used)) > _UNUSED_WORTH_WARNING:
            pool, _ = min(used, key=lambda pair: pair[0].allowance / pair[1])
            yield (
                f"the mix ends where {pool.label} runs out, which leaves {unused:.0%} of the kept tokens unused; "
                f"raise its max_epochs (now {float(pool.max_epochs):g}), lower its weight, "
                "or set mix.tokens if this size is meant"
            )
