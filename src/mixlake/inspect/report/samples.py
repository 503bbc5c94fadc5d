"""The report's sample documents, each beside its evidence."""

from collections import Counter

from mixlake.inspect.excerpts import Excerpt, stretches
from mixlake.inspect.fates import Fate, show_value
from mixlake.inspect.report.charts import colour_of, key
from mixlake.inspect.report.figures import Figures
from mixlake.inspect.report.markup import Content, Markup, tag
from mixlake.quantities import counted
from mixlake.verdicts.reasons import reasons

_KEY_CHARS = 200


def samples(figures: Figures) -> Content:
    totals: Counter[str] = Counter()
    for row in figures.funnel:
        totals[row["reason"]] += row["documents"]
    return [
        tag(
            "details",
            tag(
                "summary",
                key(tag("b", reason), colour_of(reason)),
                tag(
                    "span.quiet", counted(totals[reason], "row"), f": {reasons()[reason]}" if reason != "kept" else None
                ),
            ),
            (_sample(fate) for fate in figures.samples if (fate["reason"] or "kept") == reason),
            id=reason,
            open="",
        )
        for reason in (*reasons(), "kept")
        if totals[reason]
    ]


def _sample(fate: Fate) -> Markup:
    twin, match = fate["duplicate_of"], next(iter(fate["contamination"]), None)
    if twin:
        kept = f"kept: {twin['source']}:{twin['ordinal']}"
        texts = [quote(twin["in_document"], "dropped"), quote(twin["in_twin"], kept)]
    elif fate["reason"] == "contaminated" and match and match["in_item"]:
        item = f"{match['benchmark']} item {match['item']}"
        texts = [quote(match["in_document"], "dropped"), quote(match["in_item"], item)]
    else:
        texts = [quote(fate["excerpt"])] if fate["excerpt"]["text"].strip() else []
    facts = [
        f"{fate['file']}, row {fate['row']:,}",
        f"key {fate['key'][:_KEY_CHARS]}" if fate["reason"] == "key_dup" else None,
        f"score {fate['score']:g}" if fate["reason"] == "low_score" else None,
        *(
            f"{name} {show_value(value)}"
            for name, value in fate["attributes"].items()
            if value is not None and len(show_value(value)) < 60
        ),
        "erased" if fate["erased"] else None,
        None if fate["n_chars"] is None else counted(fate["n_chars"], "character"),
        *(f"{place['file']}, offset {place['token_offset']:,}" for place in fate["plan"][:1]),
    ]
    heading = [
        tag("code", f"{fate['source']}:{fate['ordinal']}"),
        tag("span.detail", fate["detail"]) if fate["detail"] else None,
        tag("span.quiet", " · ".join(filter(None, facts))),
    ]
    return tag("article", tag("header", heading), tag("div.texts", texts))


def quote(shown: Excerpt, caption: str | None = None) -> Markup:
    text = (tag("mark", text) if marked else text for text, marked in stretches(shown))
    return tag("figure", tag("figcaption.quiet", caption) if caption else None, tag("blockquote", text, dir="auto"))
