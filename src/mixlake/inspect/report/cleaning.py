"""The report's sections on what was cleaned: edits, languages, quality rules and web sites."""

from mixlake.inspect.report.charts import PALETTE, bar, colour_of, grouped, key, percent, stack
from mixlake.inspect.report.figures import Figures, Rows
from mixlake.inspect.report.markup import Content, table, tag
from mixlake.quantities import show_count

_NAMED = 12


def by_value(rows: Rows, title: str) -> Content:
    """A bar for each source, divided among its rows' values. A null value stands for all others."""
    values = [value for value in grouped(rows, "value") if value is not None]
    colours = {None: "#9aa3b255"} | {value: PALETTE[at % len(PALETTE)] for at, value in enumerate(values)}
    lines = []
    for source, own in grouped(rows, "source").items():
        total = sum(row["documents"] for row in own)
        parts = [
            (
                row["documents"] / total,
                colours[row["value"]],
                f"{'others' if row['value'] is None else row['value']} {row['documents']:,}",
            )
            for row in own
        ]
        legend = tag("div.legend", (key(label, colour) for _, colour, label in parts[:_NAMED]))
        lines.append([source, [stack("stack", parts), legend], f"{total:,}"])
    return lines and table(["source", title, "rows"], lines, ["name", "chart", "number"])


def languages(figures: Figures) -> Content:
    return by_value(
        [row for row in figures.rules if row["reason"] == "wrong_language"], "dropped, by the language found"
    )


def rules(figures: Figures) -> Content:
    return by_value(
        [row for row in figures.rules if row["reason"] == "low_quality"], "dropped, by the first rule failed"
    )


def edits(figures: Figures) -> Content:
    lines = [
        [row["source"], row["edit"], f"{row['documents']:,}", f"{row['changes']:,}", percent(row["share"])]
        for row in figures.edits
    ]
    return lines and table(
        ["source", "edit", "documents", "changes", "of the text"], lines, ["name", "words", *["number"] * 3]
    )


def domains(figures: Figures) -> Content:
    most = max((row["documents"] for row in figures.domains), default=1)
    lines = [
        [
            row["domain"][:80],
            tag(
                "div.gauge",
                bar(row["kept"] / most, colour_of("kept")),
                tag("i.tick", style=f"left:{100 * row['documents'] / most:.2f}%", title="rows"),
            ),
            *(f"{row[name]:,}" for name in ("documents", "kept")),
            show_count(row["tokens"]),
        ]
        for row in figures.domains
    ]
    return lines and table(
        ["domain", "kept of its rows", "rows", "kept", "tokens"], lines, ["name", "chart", *["number"] * 3]
    )
