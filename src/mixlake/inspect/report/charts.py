"""The report's charts. They are plain boxes sized by CSS, so they fit any width and print well."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from mixlake.inspect.report.figures import BINS_PER_DECADE, Figures, Rows
from mixlake.inspect.report.markup import Content, Markup, table, tag
from mixlake.quantities import counted, show_count
from mixlake.verdicts.reasons import reasons

_KEPT_COLOUR = "#3f9b6d"
# Counted back from the last reason: masks, then duplicates in blue and removals in red. The gates before those are
# warm, grey or dark, and take their colours in turn.
_LAST_COLOURS = ("#e58fb8", "#6db9e6", "#8464c9", "#3268c4", "#e0705a", "#d93a3a", "#8f2d56")
_GATE_COLOURS = (
    "#4a4038",
    "#7a5c45",
    "#6b7280",
    "#a3abb8",
    "#cdd2da",
    "#ecc25a",
    "#b5a23a",
    "#c98f6b",
    "#ec8a36",
    "#f2dc9e",
    "#9c6b1f",
    "#8f9a7a",
)
PALETTE = ("#3268c4", "#ec8a36", "#3f9b6d", "#c9486b", "#8464c9", "#ecc25a", "#49b3c2", "#8c6a4f", "#9aa3b2")


def colour_of(reason: str) -> str:
    if reason == "kept":
        return _KEPT_COLOUR
    names = list(reasons())
    from_end = names[::-1].index(reason)
    return (
        _LAST_COLOURS[from_end]
        if from_end < len(_LAST_COLOURS)
        else _GATE_COLOURS[names.index(reason) % len(_GATE_COLOURS)]
    )


def grouped(rows: Rows, column: str) -> dict[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return dict(groups)


def percent(share: float) -> str:
    """Never 0% of something, nor 100% of less than all."""
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def key(label: Content, colour: str) -> Markup:
    return tag("span.key", tag("i", style=f"background:{colour}"), label)


def source_colours(figures: Figures) -> dict[str, str]:
    names = dict.fromkeys(row["source"] for row in figures.funnel + figures.mix)
    return {
        name: PALETTE[at] if at < len(PALETTE) else f"hsl({at * 137.5 % 360:.0f} 50% {45 + at % 3 * 12}%)"
        for at, name in enumerate(names)
    }


def stack(kind: str, parts: Iterable[tuple[float, str, str]]) -> Markup:
    """Boxes that share a bar. Each part is a share, a colour and a tooltip."""
    boxes = (tag("i", style=f"flex:{1000 * share:.2f};background:{colour}", title=tip) for share, colour, tip in parts)
    return tag(f"div.{kind}", boxes)


def bar(share: float, colour: str) -> Markup:
    return tag("i.fill", style=f"width:{100 * share:.2f}%;background:{colour}")


def funnel(figures: Figures) -> Content:
    facts = {source["source"]: source for source in figures.sources}
    lines = []
    for source, rows in grouped(figures.funnel, "source").items():
        counts = {row["reason"]: row["documents"] for row in rows}
        read, kept = sum(counts.values()), counts.get("kept", 0)
        tokens = sum(row["tokens"] for row in rows if row["reason"] == "kept")
        parts = (
            (count / read, colour_of(reason), f"{reason}: {counted(count, 'row')}, {percent(count / read)}")
            for reason in ("kept", *reasons())
            if (count := counts.get(reason))
        )
        drops = [
            key(tag("a", f"{reason} {counts[reason]:,}", href=f"#{reason}"), colour_of(reason))
            for reason in reasons()
            if reason in counts
        ]
        drops += [
            tag("span.quiet", f"by {row['filter']} {row['documents']:,}")
            for row in figures.filters
            if row["source"] == source
        ]
        cut = facts[source]["cut_documents"]
        lines.append(
            [
                source,
                [stack("stack", parts), tag("div.legend", drops)],
                *(f"{read:,}", f"{kept:,}", percent(kept / read), show_count(tokens)),
                f"{cut:,} ({percent(facts[source]['cut_share'])})" if cut else "0",
            ]
        )
    headers = ["source", "rows by fate", "rows", "kept", "share", "tokens", "cut (text lost)"]
    return lines and table(headers, lines, ["name", "chart", *["number"] * 5])


def _gauge(row: dict[str, Any], most: float, colour: str) -> list[Content]:
    """The cells for a share that was achieved, and the one that was wanted, if any."""
    wanted = row["wanted_share"]
    tick = None if wanted is None else tag("i.tick", style=f"left:{100 * wanted / most:.2f}%", title="wanted")
    return [
        tag("div.gauge", bar(row["share"] / most, colour), tick),
        "" if wanted is None else percent(wanted),
        percent(row["share"]),
    ]


def _largest_share(rows: Rows) -> float:
    return max((max(row["share"], row["wanted_share"] or 0) for row in rows), default=0) or 1


def mix(figures: Figures) -> Content:
    colours, most = source_colours(figures), _largest_share(figures.mix)
    lines = [
        [
            row["source"],
            *_gauge(row, most, colours[row["source"]]),
            *(show_count(row[name]) for name in ("train_tokens", "val_tokens", "unused_tokens")),
            f"{row['epochs']:.2f}",
        ]
        for row in figures.mix
    ]
    headers = ["source", "share of train tokens", "wanted", "achieved", "train", "val", "unused", "epochs"]
    return lines and table(headers, lines, ["name", "chart", *["number"] * 6])


def pools(figures: Figures) -> Content:
    names, epochs = list(grouped(figures.pools, "pool")), Counter[str]()
    headers = ["pool", "share of train tokens", "wanted", "achieved", "train", "available", "epochs", "so far"]
    charts = []
    for phase, rows in grouped(figures.pools, "phase").items():
        epochs.update({row["pool"]: row["epochs"] for row in rows})
        most = _largest_share(rows)
        lines = [
            [
                row["pool"],
                *_gauge(row, most, PALETTE[names.index(row["pool"]) % len(PALETTE)]),
                *(show_count(row[name]) for name in ("train_tokens", "available_tokens")),
                *(f"{each:.2f}" for each in (row["epochs"], epochs[row["pool"]])),
            ]
            for row in rows
            if row["wanted_share"] or not phase
        ]
        title = phase and tag("h3", f"{phase}: {show_count(sum(row['train_tokens'] for row in rows))} tokens")
        charts.append([title, table(headers, lines, ["name", "chart", *["number"] * 6])])
    return charts


def shards(figures: Figures) -> Content:
    colours = source_colours(figures)
    stretches = list(grouped(figures.shards, "first").values())
    columns = []
    for index, rows in enumerate(stretches):
        first, last, tokens = rows[0]["first"], rows[0]["last"], {row["source"]: row["tokens"] for row in rows}
        name, total = f"shard {first}" if first == last else f"shards {first}–{last}", sum(tokens.values())
        parts = (
            (tokens[source] / total, colour, f"{name}, {source}: {percent(tokens[source] / total)} of {total:,} tokens")
            for source, colour in colours.items()
            if tokens.get(source)
        )
        label = str(first) if index % math.ceil(len(stretches) / 12) == 0 else ""
        columns.append(tag("div", stack("column", parts), tag("span", label), style=f"flex:{total}"))
    used = {row["source"] for row in figures.shards}
    return columns and [
        tag("div.shards", tag("div.scale", (tag("span", each) for each in ("100%", "50%", "0%"))), columns),
        tag("div.legend", (key(source, colour) for source, colour in colours.items() if source in used)),
    ]


def lengths(figures: Figures) -> Content:
    if not figures.lengths:
        return None
    colours, used = source_colours(figures), [row["bin"] for row in figures.lengths]
    first = min(used) - min(used) % BINS_PER_DECADE
    bins = range(first, max(used) + 2)  # the spare bin is room for the last label
    charts = []
    for source, rows in grouped(figures.lengths, "source").items():
        counts = Counter({row["bin"]: row["documents"] for row in rows})
        bars = (
            tag(
                "div",
                tag("i", style=f"height:{100 * counts[at] / max(counts.values()):.1f}%") if counts[at] else None,
                None if at % BINS_PER_DECADE else tag("span", show_count(_edge(at)).replace(".0", "")),
                title=f"{_edge(at):,} to {_edge(at + 1) - 1:,} tokens: {counts[at]:,}" if counts[at] else None,
            )
            for at in bins
        )
        typical = f"median {rows[0]['median']:,}, longest {rows[0]['longest']:,}"
        caption = tag("figcaption", tag("b", source), " ", tag("span.quiet", typical))
        charts.append(tag("figure", caption, tag("div.histogram", bars, style=f"--bar:{colours[source]}")))
    return tag("div.multiples", charts)


def _edge(bin: int) -> int:
    return math.ceil(10 ** (bin / BINS_PER_DECADE))


def overlap(figures: Figures) -> Content:
    read = {source: sum(row["documents"] for row in rows) for source, rows in grouped(figures.funnel, "source").items()}
    holders = [source for source in read if any(row["duplicate_of_source"] == source for row in figures.overlap)]
    lines = []
    for source, rows in grouped(figures.overlap, "source").items():
        by_holder = grouped(rows, "duplicate_of_source")
        lines.append([source, *(_heat(by_holder.get(holder, []), read[source]) for holder in holders)])
    return lines and table(["dropped from ↓   kept in →", *holders], lines, ["name", *["heat"] * len(holders)])


def _heat(rows: Rows, read: int) -> Markup:
    if not rows:
        return tag("div.quiet", "·")
    count = sum(row["documents"] for row in rows)
    return tag(
        "div",
        f"{count:,} ",
        tag("small", f"({percent(count / read)})"),
        style=f"background:rgb(50 104 196 / {0.08 + 0.55 * math.sqrt(count / read):.2f})",
        title=", ".join(f"{row['reason']} {row['documents']:,}" for row in rows),
    )


def contamination(figures: Figures) -> Content:
    most = max((row["documents"] for row in figures.benchmarks), default=0) or 1
    lines = [
        [
            row["benchmark"],
            tag("div.gauge", bar(row["documents"] / most, colour_of("contaminated"))),
            *(f"{row[name]:,}" for name in ("documents", "items", "entries", "unprotected")),
        ]
        for row in figures.benchmarks
    ]
    headers = ["benchmark", "documents that match", "documents", "items found", "items", "unprotected"]
    ngrams = [
        [
            tag("h3", f"The n-grams of {benchmark} that dropped most"),
            table(
                ["matched words", "item", "documents"],
                ([row["evidence"], str(row["item"]), f"{row['documents']:,}"] for row in rows),
                ["words", "number", "number"],
            ),
        ]
        for benchmark, rows in grouped(figures.ngrams, "benchmark").items()
    ]
    return lines and [table(headers, lines, ["name", "chart", *["number"] * 4]), ngrams]
