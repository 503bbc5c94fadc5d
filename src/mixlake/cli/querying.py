"""The commands that only read a lake."""

import sys
from pathlib import Path
from typing import Any

import click

from mixlake.cli.command import OUT_FILE, PATH, Outcome, command, lake_option, open_lake, ref_option, resource_options
from mixlake.cli.output import redirected
from mixlake.cli.summary import show_summary
from mixlake.cli.terminal import Display, say
from mixlake.errors import UsageError, first_line
from mixlake.messages.quantities import counted

_FORMATS = ("table", "csv", "json", "jsonl", "parquet")


@command(arrow=False)
@click.argument("query", required=False)
@click.option("-f", "--file", type=PATH, metavar="FILE", help="Read the query from FILE, or name a ready query.")
@click.option("--format", type=click.Choice(_FORMATS), help="Default: by the extension of --out, else table.")
@click.option("--out", type=OUT_FILE, metavar="FILE", help="Write the result to FILE.")
@click.option("--raw", is_flag=True, help="In CSV, leave cells that a spreadsheet would run as formulas as they are.")
@click.option("--views", is_flag=True, help="Print the SQL that makes the views in any DuckDB client.")
@click.option("--against", metavar="REF", help="Add the view changes: the rows whose fate differs from that in REF.")
@lake_option
@ref_option
@resource_options
def sql(
    display: Display,
    query: str | None,
    file: Path | None,
    format: str | None,
    out: Path | None,
    raw: bool,
    views: bool,
    against: str | None,
    mix: str | None,
    **arguments: Any,
) -> Outcome:
    """Query the views: documents, kept, dropped, funnel, overlap, contamination, plan, mix, pools, benchmark_items."""
    from mixlake.cli import results

    lake = open_lake(display, arguments)
    if [query is not None, file is not None, views].count(True) != 1:
        raise UsageError("give exactly one of a query, -f FILE and --views", 'try: mixlake sql "FROM funnel"')
    if views:
        script = lake.snapshot(mix).views(against=against)
        if not out:
            return Outcome({"sql": script}, lambda: print(script, end=""))
        with redirected(out):
            print(script, end="")
        return Outcome({"out": str(out)}, lambda: say(f"{out}: the views of {lake.path}"))
    query = _read_query(file) if file else query or ""
    if not query.strip():
        raise UsageError("the query is empty", 'try: mixlake sql "FROM funnel"')
    suffix = out.suffix[1:].lower() if out else ""
    if out and not format and suffix and suffix not in (*_FORMATS, "txt"):
        raise UsageError(f"the name {out} does not tell the format", f"add --format with one of: {', '.join(_FORMATS)}")
    format = format or (suffix if suffix in _FORMATS else "table")
    if format == "parquet" and not out and sys.stdout.isatty():
        raise UsageError("Parquet is not for a terminal", "name a file with --out")
    with lake.snapshot(mix).stream(query, against=against) as batches:
        if out:
            count = results.save(batches, format, out, raw)
            return Outcome({"out": str(out), "count": count}, lambda: say(f"{out}: {counted(count, 'row')}"))
        if click.get_current_context().params["as_json"]:
            return Outcome({"rows": list(results.json_rows(batches))})
        results.print_result(batches, format, raw)
    return Outcome()


def _read_query(file: Path) -> str:
    from mixlake.inspect.query import ready_queries

    ready = ready_queries()
    try:
        data = (
            file if file.exists() and not file.is_dir() else ready.get(str(file).removesuffix(".sql"), file)
        ).read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"cannot read the query {file}: {first_line(error)}", f"ready queries: {', '.join(ready)}"
        ) from None


@command()
@lake_option
@ref_option
@resource_options
def status(display: Display, **arguments: Any) -> Outcome:
    """Print the funnel, the mix and what is out of date."""
    result = open_lake(display, arguments).status(**arguments)
    return Outcome(result, lambda: show_summary(result))
