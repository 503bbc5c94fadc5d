"""The keys of `[mix]`, `[[pool]]` and `[[phase]]`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mixlake.errors import UsageError, suggestion
from mixlake.recipe.fields import count, number, setting, text
from mixlake.recipe.names import plain_name

MOST_EPOCHS = 10_000
SNAPSHOT_KEYS = ("after", "val_from")  # the keys of `[mix]` that refer to another snapshot


@dataclass(frozen=True, kw_only=True)
class Mix:
    """`[mix]`: the size, shards, validation split and seed of the stream."""

    tokens: int | None = setting(count(1), None)
    shard_tokens: int = setting(count(1, 2 * 10**9), 8_000_000)
    val_stride: int = setting(count(), 50)
    val_shard_tokens: int = setting(count(1, 2 * 10**9), 2_000_000)
    val_tokens: int = setting(count(), 100_000_000)
    seed: int = setting(count(), 20260919)
    after: str | None = setting(text, None)
    after_tokens: int | None = setting(count(), None)
    val_from: str | None = setting(text, None)


def _expression(value: Any) -> str:
    return str(value) if type(value) is int else text(value)


@dataclass(frozen=True, kw_only=True)
class Pool:
    """A `[[pool]]`: a set of kept documents that the mix draws from."""

    name: str = setting(plain_name)
    where: str | None = setting(text, None)
    top: float | None = setting(number(0, 1, above=True), None)
    order_by: str | None = setting(text, None)
    by: str | None = setting(text, None)
    temperature: float = setting(number(0.01), 1.0)
    weight: float | None = setting(number(0), None)
    max_epochs: float = setting(number(0, MOST_EPOCHS, above=True), 1.0)
    repeat: str | None = setting(_expression, None)

    @property
    def label(self) -> str:
        return f'pool "{self.name}"'

    @property
    def expressions(self) -> dict[str, str]:
        """Its SQL, by key."""
        return {key: sql for key in ("where", "order_by", "by", "repeat") if (sql := getattr(self, key))}


def _weights(value: Any) -> dict[str, float]:
    try:
        return {name: number(0)(weight) for name, weight in sorted(value.items())}
    except (AttributeError, ValueError):
        raise ValueError('a table of numbers of at least 0, such as { web = 3, "code.v2" = 1 }') from None


@dataclass(frozen=True, kw_only=True)
class Phase:
    """A `[[phase]]`: a stretch of the stream that may have weights of its own."""

    name: str = setting(plain_name)
    tokens: int = setting(count(1))
    weights: Mapping[str, float] | None = setting(_weights, None)


def check_mixing(mix: Mix, pools: Sequence[Pool], phases: Sequence[Phase], sources: Mapping[str, float | None]) -> None:
    """Raise UsageError if these tables contradict each other. `sources` maps each source's name to its weight."""
    for pool in pools:
        if (pool.top is None) != (pool.order_by is None):
            raise UsageError(
                f"{pool.label} sets only one of top and order_by", 'for example top = 0.3, order_by = "edu"'
            )
        if pool.temperature != 1 and not pool.by:
            raise UsageError(
                f"{pool.label} sets temperature, which applies only with by", 'for example by = "lang.code"'
            )
    if pools and (weighted := [name for name, weight in sources.items() if weight is not None]):
        raise UsageError(
            f'source "{weighted[0]}" has a weight, but the mix draws from pools', "weigh the pools instead"
        )
    kind, weights = ("pool", {pool.name: pool.weight for pool in pools}) if pools else ("source", sources)
    unweighted = [name for name, weight in weights.items() if weight is None]
    if not (phases and all(phase.weights is not None for phase in phases)):
        if unweighted and len(unweighted) < len(weights):
            raise UsageError(
                f"weight is missing from: {', '.join(unweighted)}", f"set weight on every {kind} or on none"
            )
        if not unweighted and not any(weights.values()):
            raise UsageError("every weight is 0", f"give at least one {kind} a weight above 0")
    if phases and mix.tokens:
        raise UsageError("mix.tokens is set, but the phases' tokens are the size of the mix", "remove it")
    for phase in (phase for phase in phases if phase.weights is not None):
        for name in phase.weights or ():
            if name not in weights:
                raise UsageError(f'phase "{phase.name}" weighs "{name}", which is no {kind}', suggestion(name, weights))
        if not any((phase.weights or {}).values()):
            raise UsageError(f'every weight of phase "{phase.name}" is 0', f"give at least one {kind} a weight above 0")
    if mix.after_tokens is not None and not mix.after:
        raise UsageError("mix.after_tokens is set without mix.after", "name the run that got so far")
