"""Render the templates that the report and the explorer share."""

import re
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mixlake import __version__
from mixlake.inspect.excerpts import stretches
from mixlake.inspect.fates import likeness, show_value, strength, twin_role
from mixlake.inspect.gate_rules import describe_rule
from mixlake.inspect.report import charts
from mixlake.inspect.report.figures import Figures, Samples
from mixlake.messages.quantities import counted, show_count, show_size
from mixlake.text.controls import harmless
from mixlake.verdicts.reasons import reasons


@cache
def environment(*packages: str) -> Environment:
    """Jinja with the shared templates and those of `packages`. Every value is escaped unless it is `Markup`."""
    made = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*packages, __package__)]),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    made.globals.update(charts=charts, reasons=reasons, version=__version__, zip=zip)
    made.filters.update(
        commas="{:,}".format,
        counted=counted,
        figure=charts.figure,
        likeness=likeness,
        rule=describe_rule,
        strength=strength,
        twin_role=twin_role,
        grouped=charts.grouped,
        headings=re.compile("<h2>(.*?)</h2>").findall,
        percent=charts.percent,
        short=show_count,
        size=show_size,
        stretches=stretches,
        value=show_value,
    )
    return made


def _as_text(value: Any) -> Any:
    """Control characters are spelt out, so that they can neither reorder a line nor steer a terminal."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return harmless(value.replace("\r\n", "\n"))
    return "" if value is None else value


def render(figures: Figures, samples: Samples, stale: list[str]) -> str:
    """The report. It has no lists of documents, so the charts' links to them are left out."""
    template = environment().get_template("report.html")
    return template.render(figures=figures, samples=samples, stale=stale, link=lambda *_, **__: None)
