"""Put the report's page together."""

from collections.abc import Callable
from pathlib import Path

from mixlake import __version__
from mixlake.inspect.report import charts, cleaning
from mixlake.inspect.report.attributes import attributes
from mixlake.inspect.report.figures import Figures
from mixlake.inspect.report.markup import Content, Markup, tag
from mixlake.inspect.report.samples import samples
from mixlake.quantities import counted, show_count

# The policy is a second line of defence behind escaping: the browser may run nothing and fetch nothing.
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_NO_VERDICTS, _NO_PLAN = "There are no verdicts yet.", "There is no plan yet."

# Each section's title, its content, how to read it, and what to say when it has no content, unless it is then left out.
_SECTIONS: list[tuple[str, Callable[[Figures], Content], str, str]] = [
    ("Funnel", charts.funnel, "Every row read is kept (green) or dropped for one reason.", _NO_VERDICTS),
    ("Edits", cleaning.edits, "A change is a line or a match. The share is of the text before the edits.", ""),
    ("Languages", cleaning.languages, "The rows dropped as `wrong_language`.", ""),
    ("Rules", cleaning.rules, "The rows dropped as `low_quality`.", ""),
    ("Attributes", attributes, "Over the rows that passed the gates. A tick is a filter's threshold.", ""),
    ("Domains", cleaning.domains, "The web sites with the most rows. The bar is what is kept, and the tick all.", ""),
    ("Mix", charts.mix, "The bar is the share achieved, and the tick the share wanted.", _NO_PLAN),
    ("Pools", charts.pools, "The bar is the share achieved in the phase, and the tick the share wanted.", ""),
    ("Shards", charts.shards, "The mix along the train shards, by shard number. Width stands for tokens.", _NO_PLAN),
    ("Lengths", charts.lengths, "Kept documents by their tokens, on a logarithmic scale.", "Nothing is kept."),
    (
        "Overlap",
        charts.overlap,
        "Duplicates by the source that kept the twin, with their share of the rows read.",
        "No duplicate was dropped.",
    ),
    (
        "Contamination",
        charts.contamination,
        "An unprotected item is too short to look for, or is all template.",
        "No benchmark was scanned for, so nothing was checked.",
    ),
    ("Samples", samples, "A few rows for each reason. `mixlake why SOURCE:ORDINAL` tells more.", _NO_VERDICTS),
]


def render(figures: Figures) -> str:
    style = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    about = [
        figures.tokenizer,
        f"snapshot {figures.snapshot}",
        figures.plan and f"plan {figures.plan[:12]}",
        f"mixlake {__version__}",
    ]
    sections = [
        (title, content, reading, absent)
        for title, make, reading, absent in _SECTIONS
        if (content := make(figures)) or absent
    ]
    body = tag(
        "main",
        tag("h1", "Report on ", figures.name),
        tag("p.quiet", " · ".join(filter(None, about))),
        tag("nav", (tag("a", title, href=f"#{title.lower()}") for title, *_ in sections)),
        _notice("stale", "Out of date: `mixlake build` brings the lake up to date", figures.stale),
        _totals(figures),
        _notice("warnings", counted(len(figures.warnings), "warning"), figures.warnings),
        (_section(*each) for each in sections),
    )
    head = tag("head", _HEAD, tag("title", f"{figures.name}: mixlake report"), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _with_code(text: str) -> Content:
    return [tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`"))]


def _section(title: str, content: Content, reading: str, absent: str) -> Markup:
    note = tag("p.quiet", _with_code(reading if content else absent))
    return tag("section", tag("h2", title), note, content, id=title.lower())


def _notice(kind: str, title: str, lines: list[str]) -> Content:
    return lines and tag(f"aside.{kind}", tag("b", _with_code(title)), tag("ul", (tag("li", line) for line in lines)))


def _totals(figures: Figures) -> Content:
    kept = [row for row in figures.funnel if row["reason"] == "kept"]
    read, documents = (sum(row["documents"] for row in rows) for rows in (figures.funnel, kept))
    if not read:
        return None
    tiles = [
        (f"{read:,}", f"rows read from {counted(len(charts.grouped(figures.funnel, 'source')), 'source')}"),
        (f"{documents:,}", f"documents kept, {charts.percent(documents / read)}"),
        (show_count(sum(row["tokens"] for row in kept)), "tokens kept"),
    ]
    if figures.shards:
        train, val = (show_count(sum(row[name] for row in figures.mix)) for name in ("train_tokens", "val_tokens"))
        tiles += [(train, f"train tokens in {counted(figures.shards[-1]['last'] + 1, 'shard')}"), (val, "val tokens")]
    return tag("div.totals", (tag("div", tag("b", figure), tag("span.quiet", label)) for figure, label in tiles))
