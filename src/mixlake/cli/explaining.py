"""The commands that explain a lake: one row at a time, or all of it on a page."""

from pathlib import Path
from typing import Any

import click

from mixlake.cli.command import OUT_FILE, Outcome, command, lake_option, open_lake, ref_option, resource_options
from mixlake.cli.output import redirected
from mixlake.cli.terminal import Display, say
from mixlake.messages.quantities import show_size


@command()
@click.argument("identity", metavar="[SOURCE:ORDINAL]", required=False)
@click.option("--key", metavar="KEY", help="Find the rows with this key, such as a URL.")
@click.option("--text", metavar="TEXT", help="Find the rows with this whole text, or else with this phrase.")
@click.option("--like", metavar="TEXT", help="Find the rows that hold most of this passage, best first.")
@click.option("--at", metavar="SHARD:OFFSET", help="Find the document at this token of a shard (its number or file).")
@click.option("--original", is_flag=True, help="Read the row again from its file: its whole text, and what was edited.")
@lake_option
@ref_option
@resource_options
def why(display: Display, mix: str | None, **arguments: Any) -> Outcome:
    """Explain a document's fate: its evidence, or its shard and offset."""
    from mixlake.cli.fates import show_answer
    from mixlake.inspect.why import export_of

    # An export's file is looked up in its own snapshot, so the note about the mix last built would mislead.
    ref = mix or (export_of(arguments["at"]) if arguments["at"] else None)
    answer = open_lake(display, arguments).snapshot(ref).why(**arguments)
    return Outcome(answer, lambda: show_answer(answer))


@command()
@click.option("--out", type=OUT_FILE, default="report.html", metavar="FILE", help="Default: report.html.")
@lake_option
@ref_option
@resource_options
def report(display: Display, out: Path, mix: str | None, **arguments: Any) -> Outcome:
    """Write the funnel, the mix and sample documents as one HTML page."""
    quiet = open_lake(lambda _: None, dict(arguments))
    page = open_lake(display, arguments).snapshot(mix).report()
    with redirected(out):
        print(page, end="")
    stale = quiet.status(mix=mix)["stale"] if click.get_current_context().params["as_json"] else []
    return Outcome({"out": str(out), "stale": stale}, lambda: say(f"{out}: {show_size(len(page.encode()))}"))
