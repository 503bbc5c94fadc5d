"""The colours and the arithmetic of the charts in `templates/charts.html`, which are plain boxes sized by CSS."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from mixlake.inspect.distributions import BINS, Distribution
from mixlake.inspect.report.figures import BINS_PER_DECADE, Rows
from mixlake.messages.quantities import show_count
from mixlake.verdicts.reasons import reasons

_BINS_PER_LABEL = 6
# Removals are red and duplicates blue.
_COLOURS = {
    "kept": "#3f9b6d",
    "excluded": "#8f2d56",
    "contaminated": "#d93a3a",
    "rejected": "#e0705a",
    "exact_dup": "#3268c4",
    "key_dup": "#8464c9",
    "near_dup": "#6db9e6",
    "masked": "#e58fb8",
}
# The reasons of staging take these in turn, so a new gate needs no entry.
_GATE_COLOURS = (
    *("#4a4038", "#7a5c45", "#6b7280", "#a3abb8", "#cdd2da", "#ecc25a"),
    *("#b5a23a", "#c98f6b", "#ec8a36", "#f2dc9e", "#9c6b1f", "#8f9a7a"),
)
PALETTE = ("#3268c4", "#ec8a36", "#3f9b6d", "#c9486b", "#8464c9", "#ecc25a", "#49b3c2", "#8c6a4f", "#9aa3b2")


class Bin(NamedTuple):
    """One bar of a histogram."""

    documents: int
    label: str  # on the axis, or ""
    span: str  # of its values, in words
    least: float | None
    most: float | None


def colour_of(reason: str) -> str:
    return _COLOURS.get(reason) or _GATE_COLOURS[list(reasons()).index(reason) % len(_GATE_COLOURS)]


def grouped(rows: Rows, column: str) -> dict[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return dict(groups)


def percent(share: float) -> str:
    """Never 0% of something, nor 100% of less than all."""
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def colours(names: Iterable[str | None]) -> dict[str | None, str]:
    """A colour for each name, in order. None stands for all other names."""
    return {None: "#9aa3b255"} | {
        name: PALETTE[at] if at < len(PALETTE) else f"hsl({at * 137.5 % 360:.0f} 50% {45 + at % 3 * 12}%)"
        for at, name in enumerate(dict.fromkeys(name for name in names if name is not None))
    }


def largest_share(rows: Rows) -> float:
    return max((max(row["share"], row["wanted_share"] or 0) for row in rows), default=0) or 1


def with_epochs_so_far(pools: Rows) -> Rows:
    epochs: Counter[str] = Counter()
    rows: list[dict[str, Any]] = []
    for row in pools:
        epochs[row["pool"]] += row["epochs"]
        rows.append(row | {"so_far": epochs[row["pool"]]})
    return rows


def length_bins(rows: Rows, of_all_sources: Rows) -> list[Bin]:
    """One source's lengths, on the axis that all sources share."""

    def edge(bin: int) -> int:
        return math.ceil(10 ** (bin / BINS_PER_DECADE))

    used, counts = [row["bin"] for row in of_all_sources], {row["bin"]: row["documents"] for row in rows}
    return [
        Bin(
            counts.get(at, 0),
            "" if at % BINS_PER_DECADE else show_count(edge(at)).replace(".0", ""),
            f"{edge(at):,} to {edge(at + 1) - 1:,} tokens",
            edge(at) if at else 0,
            edge(at + 1) - 1,
        )
        for at in range(min(used) - min(used) % BINS_PER_DECADE, max(used) + 2)  # a spare bin holds the last label
    ]


def value_bins(rows: Rows, spread: Distribution) -> list[Bin]:
    """One source's values of an attribute."""
    low, high = spread.bounds or (0, 0)
    width, by_bin = (high - low) / BINS, {row["bin"]: row for row in rows}
    bins, labels = [], axis_labels([low + at * width for at in range(0, BINS, _BINS_PER_LABEL)])
    for at in range(BINS):
        label = "" if at % _BINS_PER_LABEL or (at and not width) else labels[at // _BINS_PER_LABEL]
        if row := by_bin.get(at):
            span = f"{figure(row['least'])} to {figure(row['most'])}"
            bins.append(Bin(row["documents"], label, span, row["least"], row["most"]))
        else:
            bins.append(Bin(0, label, "", None, None))
    return bins


def axis_labels(numbers: list[float]) -> list[str]:
    """Evenly spaced numbers, each with enough digits to place it within a twentieth of their spacing."""
    largest, step = max(map(abs, numbers)), numbers[1] - numbers[0]
    digits = min(max(3, math.floor(math.log10(largest)) - math.floor(math.log10(step)) + 2), 15) if step > 0 else 3

    def label(number: float) -> str:
        power = int(math.log10(abs(number))) // 3 if 1000 <= abs(number) < 1e15 else 0
        return f"{float(f'{number / 1000**power:.{digits}g}'):.15g}{['', 'k', 'M', 'B', 'T'][power]}"

    return [label(0 if abs(number) < step / 20 else number) for number in numbers]


def figure(number: float) -> str:
    """A value to six digits, but with all of those before the point, so that two Unix times can be told apart."""
    return f"{number:.0f}" if 1e5 <= abs(number) < 1e17 else f"{number:.6g}"
