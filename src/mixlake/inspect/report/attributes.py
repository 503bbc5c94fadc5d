"""The report's section on attributes."""

from itertools import groupby

from mixlake.inspect.distributions import BINS, Distribution, Threshold
from mixlake.inspect.report.charts import grouped, source_colours
from mixlake.inspect.report.cleaning import by_value
from mixlake.inspect.report.figures import Figures
from mixlake.inspect.report.markup import Content, tag
from mixlake.inspect.report.samples import quote

_FIELDS_OPEN = 4  # of an attribute that has more, only those with a threshold are shown at once


def attributes(figures: Figures) -> Content:
    sections: list[Content] = []
    for attribute, group in groupby(figures.distributions, lambda each: each.attribute):
        fields = list(group)
        folded = [each for each in fields if len(fields) > _FIELDS_OPEN and not each.thresholds]
        sections += [_field(each, figures) for each in fields if each not in folded]
        if folded:
            summary = tag("summary", f"{len(folded)} fields of ", tag("code", attribute))
            sections.append(tag("details", summary, (_field(each, figures) for each in folded)))
    return sections


def _field(field: Distribution, figures: Figures) -> Content:
    chart = _histograms(field, *field.bounds, figures) if field.bounds else by_value(field.counts, "commonest values")
    return [tag("h3", field.name), chart, (_nearest(field.name, each) for each in field.thresholds)]


def _histograms(field: Distribution, low: float, high: float, figures: Figures) -> Content:
    colours, width = source_colours(figures), (high - low) / BINS
    ticks = [
        tag(
            "b.tick",
            style=f"left:{100 * (each.value - low) / (high - low or 1):.2f}%",
            title=f"{each.filter}: {each.value:g}",
        )
        for each in field.thresholds
    ]
    charts = []
    for source, rows in grouped(field.counts, "source").items():
        counts = {row["bin"]: row["documents"] for row in rows}
        bars = [
            tag(
                "div",
                tag("i", style=f"height:{100 * counts[at] / max(counts.values()):.1f}%") if at in counts else None,
                None if at % 6 or (at and not width) else tag("span", f"{low + at * width:.3g}"),
                title=f"{low + at * width:.4g} to {low + (at + 1) * width:.4g}: {counts[at]:,}"
                if at in counts
                else None,
            )
            for at in range(BINS)
        ]
        caption = tag("figcaption", tag("b", source), " ", tag("span.quiet", f"{sum(counts.values()):,} rows"))
        charts.append(tag("figure", caption, tag("div.histogram", bars, ticks, style=f"--bar:{colours[source]}")))
    return tag("div.multiples", charts)


def _nearest(name: str, threshold: Threshold) -> Content:
    sides = (
        tag(
            "div",
            (
                quote(
                    fate["excerpt"],
                    f"{fate['source']}:{fate['ordinal']} · {name} = {value:.6g} · {fate['reason'] or 'kept'}",
                )
                for value, fate in side
            ),
        )
        for side in (threshold.below, threshold.above)
    )
    title = f'Just below and just above {threshold.value:g}, the threshold of the filter "{threshold.filter}"'
    return tag("div", tag("p.quiet", title), tag("div.texts", sides))
