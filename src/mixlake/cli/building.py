"""The commands that change a lake or write an export."""

from typing import TYPE_CHECKING, Any

import click

from mixlake.cli import completing
from mixlake.cli.command import PATH, Outcome, command, lake_option, options, resource_options
from mixlake.cli.summary import show_export, show_summary
from mixlake.cli.terminal import Display, say
from mixlake.runtime.folders import export_folder
from mixlake.runtime.quantities import show_size

if TYPE_CHECKING:
    from mixlake.lake import Lake

_running = options(
    lake_option,
    resource_options,
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster; the lake must be on a shared disk."),
)
_editing = options(
    click.argument("recipe", type=PATH, required=False),
    click.option("--only", metavar="A,B", shell_complete=completing.sources, help="Use these sources alone."),
    click.option("--cap-tokens-per-source", metavar="N", help="Lower every source's budget to N."),
    click.option("--budget-tokens", metavar="N", help="Use only the leading sources that it takes to keep N tokens."),
    click.option("--merge-budget-tokens", metavar="N", help="Set mix.tokens."),
    click.option(
        "--exclude-dir",
        type=click.Path(),
        metavar="DIR",
        help='Apply an outside audit\'s masks, until --exclude-dir "".',
    ),
)
_staging = options(
    click.option("--sec-per-source", type=float, metavar="S", help="Stop reading each source after S seconds."),
    click.option("--refresh", is_flag=True, help="Move the pinned Hub commits to the newest."),
    click.option("--hub-repo", metavar="REPO", help="Restore from this Hub dataset repo, and keep pushing to it."),
    click.option("--public", is_flag=True, help="Allow --hub-repo to be public."),
)
_exporting = options(
    click.option(
        "--format",
        default="bin",
        metavar="NAME",
        shell_complete=completing.formats,
        help="bin (default), bin32, megatron, ds, llmc, flat, parquet or jsonl.",
    ),
    click.option("--out", type=PATH, metavar="DIR", help="Default: export/<format>."),
    click.option("--overwrite", is_flag=True, help="Replace another export in --out."),
    click.option("--eos", metavar="TOKEN", help="Use this EOS token, not the tokenizer's own."),
    click.option("--bos", metavar="TOKEN", help="Put this token before each document."),
    click.option("--no-eos", is_flag=True, help="Leave the format's EOS out."),
)


def open_lake(display: Display, arguments: dict[str, Any]) -> "Lake":
    """The lake that `arguments` name. Those that it takes are removed from them."""
    from mixlake.lake import Lake

    running = {name: arguments.pop(name, None) for name in ("workers", "memory", "scheduler")}
    return Lake(arguments.pop("lake"), progress=display, **running)


def _figures(manifest: dict[str, Any]) -> dict[str, Any]:
    return {key: manifest[key] for key in ("format", "plan", "n_shards", "total_tokens", "val_tokens")}


def built(result: dict[str, Any]) -> Outcome:
    manifest = result.pop("manifest")

    def show() -> None:
        show_summary(result)
        say()
        show_export(manifest, result["out"])

    return Outcome(result | _figures(manifest), show)


@command(stages=True)
@options(_editing, _running, _staging, _exporting)
def build(display: Display, **arguments: Any) -> Outcome:
    """Stage, plan and export; print the funnel and the mix."""
    return built(open_lake(display, arguments).build(**arguments))


@command(stages=True)
@options(_editing, _running, _staging)
def stage(display: Display, **arguments: Any) -> Outcome:
    """Read and tokenise the sources until each budget is met."""
    result = open_lake(display, arguments).stage(**arguments)
    return Outcome(result, lambda: show_summary(result))


@command()
@options(_editing, _running)
def plan(display: Display, **arguments: Any) -> Outcome:
    """Make the verdicts and the plan from what is staged."""
    result = open_lake(display, arguments).plan(**arguments)
    return Outcome(result, lambda: show_summary(result))


@command()
@options(_exporting, _running)
def export(display: Display, **arguments: Any) -> Outcome:
    """Write the plan as a trainer's files."""
    manifest = open_lake(display, arguments).export(**arguments)
    out = str(export_folder(arguments["out"], arguments["format"]))
    return Outcome({"out": out} | _figures(manifest), lambda: show_export(manifest, out))


@command()
@lake_option
def gc(display: Display, **arguments: Any) -> Outcome:
    """Delete the stage of sources that are no longer in the recipe."""
    result = open_lake(display, arguments).gc()
    removed = f"the stage of {', '.join(result['removed'])}" if result["removed"] else "no source's stage"
    return Outcome(result, lambda: say(f"Removed {removed}; {show_size(result['bytes'])} freed."))
