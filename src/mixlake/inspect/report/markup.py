"""Build HTML so that text can only ever be text: every string is escaped unless it is a `Markup` already."""

import html
from collections.abc import Iterable

from mixlake.text.controls import harmless


class Markup(str):
    """Finished HTML."""


Content = str | Iterable["Content"] | None


def _render(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        # Control characters are spelt out too, so that the file is harmless in a terminal.
        return html.escape(harmless(content.replace("\r\n", "\n")))
    return "".join(map(_render, content or ()))


def tag(name: str, *content: Content, **attributes: str | float | None) -> Markup:
    """An element. `name` may end in classes, as in "td.number"."""
    element, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    listed = "".join(f' {key}="{_render(str(value))}"' for key, value in attributes.items() if value is not None)
    return Markup(f"<{element}{listed}>{_render(content)}</{element}>")


def table(headers: Iterable[str], rows: Iterable[Iterable[Content]], kinds: Iterable[str]) -> Markup:
    """`kinds` gives each column's class."""
    classes = list(kinds)

    def line(cell: str, values: Iterable[Content]) -> Markup:
        return tag("tr", (tag(f"{cell}.{kind}", value) for kind, value in zip(classes, values, strict=True)))

    body = tag("tbody", (line("td", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", line("th", headers)), body))
