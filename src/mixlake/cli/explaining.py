"""The commands that explain a lake: one row at a time, or all of it on a page."""

from pathlib import Path

import click

from mixlake.cli.command import Outcome, command, lake_option, resource_options
from mixlake.cli.output import OUT_FILE, redirected
from mixlake.cli.terminal import Display, say
from mixlake.errors import UsageError
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import show_size


@command()
@click.argument("identity", metavar="[SOURCE:ORDINAL]", required=False)
@click.option("--key", metavar="KEY", help="Find the rows with this key, such as a URL.")
@click.option("--text", metavar="TEXT", help="Find the rows with this whole text, or else with this phrase.")
@click.option("--at", metavar="SHARD:OFFSET", help="Find the document at this token of a bin shard (number or file).")
@lake_option
@resource_options
def why(
    display: Display,
    identity: str | None,
    key: str | None,
    text: str | None,
    at: str | None,
    lake: Path,
    workers: int | None,
    memory: str | None,
) -> Outcome:
    """Explain a document's fate: its evidence, or its shard and offset."""
    from mixlake.cli.fates import show_answer
    from mixlake.inspect.why import Inquiry, inquiry
    from mixlake.runtime.resources import Resources

    ways = [(Inquiry.by_identity, identity), (Inquiry.by_key, key), (Inquiry.by_text, text), (Inquiry.at, at)]
    asked = [(ask, value) for ask, value in ways if value is not None]
    if len(asked) != 1:
        raise UsageError("give exactly one of SOURCE:ORDINAL, --key, --text and --at", "try: mixlake why --at 0:0")
    [(ask, value)] = asked
    progress = Progress(display)
    with inquiry(lake, Resources.resolve(workers, memory), progress) as opened, progress.step("search"):
        answer = ask(opened, value) | {"stale": opened.stale}
    return Outcome(answer, lambda: show_answer(answer))


@command()
@click.option("--out", type=OUT_FILE, default="report.html", metavar="FILE", help="Default: report.html.")
@lake_option
@resource_options
def report(display: Display, out: Path, lake: Path, workers: int | None, memory: str | None) -> Outcome:
    """Write the funnel, the mix and sample documents as one HTML page."""
    from mixlake.inspect.report.figures import gather
    from mixlake.inspect.report.page import render
    from mixlake.runtime.resources import Resources

    figures = gather(lake, Resources.resolve(workers, memory), Progress(display))
    page = render(figures)
    with redirected(out):
        print(page, end="")
    for reason in figures.stale[:1]:
        Progress(display).warn(f"the lake is out of date: {reason}")
    return Outcome({"out": str(out), "stale": figures.stale}, lambda: say(f"{out}: {show_size(len(page.encode()))}"))
