"""From weights and what is kept to each source's share, epochs and allowances."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from mixlake.errors import EmptyMixError, UsageError
from mixlake.recipe.model import Mix, Source
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import show_count


@dataclass(frozen=True)
class Supply:
    trainable: int = 0
    held_out: int = 0
    longest: int = 0
    leaked: int = 0  # held out, but left out of validation


def quotas(
    sources: Sequence[Source], supplies: Mapping[int, Supply], mix: Mix, progress: Progress
) -> tuple[list[dict[str, object]], int | None]:
    """A row for each source, and the tokens at which the train stream ends (None: when all are used)."""
    supply = [supplies.get(rank, Supply()) for rank in range(len(sources))]
    available, held_out = sum(each.trainable for each in supply), sum(each.held_out for each in supply)
    if not available:
        raise EmptyMixError(
            "the mix would be empty: " + ("every kept document is held out" if held_out else "no document is kept"),
            "raise val_stride under [mix], or set it to 0"
            if held_out
            else 'see why with `mixlake sql "FROM funnel"`, then loosen that rule (often min_chars under [clean])',
        )
    weighted = sources[0].weight is not None
    # Fractions of the decimals as written: a mix that just fits must not be refused for a rounding error.
    weights = [
        Fraction(str(source.weight if weighted else each.trainable))
        for source, each in zip(sources, supply, strict=True)
    ]
    if not any(weights):
        raise EmptyMixError("the mix would be empty: every chosen source has weight 0", "choose another with --only")
    shares = [weight / sum(weights) for weight in weights]
    epochs = [Fraction(str(source.max_epochs)) if weighted else Fraction(1) for source in sources]
    if weighted:
        tokens: int | None = _weighted_size(sources, supply, shares, epochs, mix.tokens)
    else:
        tokens = mix.tokens
        if tokens and tokens > available:
            progress.warn(
                f"mix.tokens is {show_count(tokens)}, but only {available:,} are kept for training: taking all"
            )
        if any(source.max_epochs != 1 for source in sources):
            progress.warn("max_epochs has no effect without weights")
    # The stream ends within one document of each source past `tokens`, so no later epoch can matter.
    horizon = (tokens or available) + sum(each.longest for each in supply)
    rows: list[dict[str, object]] = []
    for rank, (source, each, share, limit) in enumerate(zip(sources, supply, shares, epochs, strict=True)):
        needed = (share * horizon + each.longest) / each.trainable if share and each.trainable else 0
        rows.append(
            {
                "rank": rank,
                "source": source.name,
                "budget": source.tokens,
                "kept_tokens": each.trainable + each.held_out + each.leaked,
                "trainable": each.trainable,
                "share": float(share),
                "epochs": math.ceil(min(limit, needed)),
                "train_allowance": float(limit * each.trainable),
                "val_allowance": each.held_out * min(mix.val_tokens, held_out) // max(held_out, 1),
            }
        )
    return rows, tokens


def _weighted_size(
    sources: Sequence[Source], supply: list[Supply], shares: list[Fraction], epochs: list[Fraction], wanted: int | None
) -> int:
    used = [entry for entry in zip(sources, supply, shares, epochs, strict=True) if entry[2]]
    for source, each, _, _ in used:
        if not each.trainable:
            raise UsageError(
                f"{source.label} has a weight, but no token to train on",
                'see why with `mixlake sql "FROM funnel"`, or set its weight to 0',
            )
    largest = math.floor(min(limit * each.trainable / share for _, each, share, limit in used))
    if wanted and wanted > largest:
        raise UsageError(
            f"a mix of {show_count(wanted)} tokens is impossible with these weights",
            *(
                f"{source.label} has {each.trainable:,} train tokens, so it would need "
                f"{math.ceil(100 * share * wanted / each.trainable) / 100:g} epochs; "
                f"its max_epochs is {source.max_epochs:g}"
                for source, each, share, limit in used
                if share * wanted > limit * each.trainable
            ),
            f"raise max_epochs, change the weights, or lower mix.tokens to {largest:_}",
        )
    return wanted or max(largest, 1)
