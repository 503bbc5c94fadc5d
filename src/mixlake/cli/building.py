"""The commands that change a lake or write an export."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from mixlake.cli import completing
from mixlake.cli.command import (
    PATH,
    Outcome,
    command,
    lake_option,
    open_lake,
    options,
    ref_option,
    resource_options,
)
from mixlake.cli.comparing import show_diff, show_snapshots
from mixlake.cli.exporting import show_export
from mixlake.cli.summary import show_forecast, show_summary
from mixlake.cli.terminal import Display, say
from mixlake.messages.quantities import show_size
from mixlake.storage.manifest_types import Manifest
from mixlake.storage.places import export_place

if TYPE_CHECKING:
    from mixlake import Lake
    from mixlake.pipeline.jobs import Built

_run_options = options(
    lake_option,
    resource_options,
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster; the lake must be on a shared disk."),
)
_recipe_options = options(
    click.argument("recipe", type=PATH, required=False),
    click.option(
        "--mix",
        metavar="NAME",
        shell_complete=completing.mixes,
        help="Default: the recipe's name, or the mix last built.",
    ),
    click.option("--only", metavar="A,B", shell_complete=completing.sources, help="Use these sources alone."),
    click.option("--cap-tokens-per-source", metavar="N", help="Lower every source's budget to N."),
    click.option("--budget-tokens", metavar="N", help="Use only the leading sources that it takes to keep N tokens."),
    click.option("--merge-budget-tokens", metavar="N", help="Set mix.tokens, or scale the phases to N in all."),
    click.option(
        "--exclude-dir",
        type=click.Path(),
        metavar="DIR",
        help='Apply an outside audit\'s masks, until --exclude-dir "".',
    ),
)
_stage_options = options(
    click.option("--sec-per-source", type=float, metavar="S", help="Stop reading each source after S seconds."),
    click.option("--refresh", is_flag=True, help="Move the pinned Hub commits to the newest."),
    click.option(
        "--mirror",
        "--hub-repo",
        metavar="MIRROR",
        help="Restore from this Hub repo or bucket URL, and keep pushing to it.",
    ),
    click.option("--public", is_flag=True, help="Allow the mirror, or a bucket in --out, to be public."),
)
_export_options = options(
    click.option(
        "--format",
        default="bin",
        metavar="NAME",
        shell_complete=completing.formats,
        help="bin (default), bin32, megatron, ds, llmc, flat, olmo, hf, nanochat, parquet or jsonl.",
    ),
    click.option(
        "--out",
        type=click.Path(),
        metavar="DIR",
        help="A folder or a bucket's URL. Default: export/<format>, or export/<mix>-<format>.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace another export in --out."),
    click.option("--eos", metavar="TOKEN", help="Use this EOS token, not the tokenizer's own."),
    click.option("--bos", metavar="TOKEN", help="Put this token before each document."),
    click.option("--no-eos", is_flag=True, help="Leave the format's EOS out."),
    click.option("--wide-ids", is_flag=True, help="Let the format flat hold uint32 ids, which nanoGPT misreads."),
    click.option("--columns", metavar="A,B", help="More columns of `kept`, in parquet, jsonl and hf."),
    click.option("--pack", type=int, metavar="N", help="In hf, pack the documents into rows of at most N ids."),
    click.option("--val-by", metavar="EXPR", help="Also write validation in parts, one for each value: source, say."),
)


def _figures(manifest: Manifest) -> dict[str, object]:
    values: Mapping[str, object] = manifest
    return {key: values[key] for key in ("format", "plan", "snapshot", "n_shards", "total_tokens", "val_tokens")}


def build_outcome(result: "Built") -> Outcome:
    """The result of `build` or `demo`. Its JSON has the manifest's main figures, not the whole manifest."""
    manifest = result["manifest"]

    def show() -> None:
        show_summary(result)
        say()
        show_export(manifest, result["out"])

    return Outcome({key: value for key, value in result.items() if key != "manifest"} | _figures(manifest), show)


@command(stages=True)
@options(_recipe_options, _run_options, _stage_options, _export_options)
@click.option("--restore", is_flag=True, help="Bring back the erased rows that no present list names.")
@click.option("--dry-run", is_flag=True, help="Say what would be read, scored and reused, and change nothing.")
def build(display: Display, **arguments: Any) -> Outcome:
    """Stage, plan and export; print the funnel and the mix."""
    result = open_lake(display, arguments).build(**arguments)
    return Outcome(result, lambda: show_forecast(result)) if arguments["dry_run"] else build_outcome(result)


@command(stages=True)
@options(_recipe_options, _run_options, _stage_options)
def stage(display: Display, **arguments: Any) -> Outcome:
    """Read and tokenise the sources until each budget is met."""
    result = open_lake(display, arguments).stage(**arguments)
    return Outcome(result, lambda: show_summary(result))


@command()
@options(_recipe_options, _run_options)
@click.option("--dry-run", is_flag=True, help="Print the diff against the mix as it stands, and move no name.")
def plan(display: Display, dry_run: bool, **arguments: Any) -> Outcome:
    """Make the verdicts and the plan from what is staged."""
    lake = open_lake(display, arguments)
    if dry_run:
        diff = lake.plan(dry_run=True, **arguments)
        return Outcome(diff, lambda: show_diff(diff))
    summary = lake.plan(dry_run=False, **arguments)
    return Outcome(summary, lambda: show_summary(summary))


@command()
@options(_export_options)
@click.option("--tokenizer", metavar="MODEL", help="Tokenise the same documents again, with this Hub model or file.")
@click.option(
    "--allow-excluded", is_flag=True, help="Export an older snapshot although its mix's lists now exclude rows of it."
)
@click.option("--public", is_flag=True, help="Allow a bucket in --out to be public.")
@options(ref_option, _run_options)
def export(display: Display, **arguments: Any) -> Outcome:
    """Write the plan as a trainer's files."""
    lake = open_lake(display, arguments)
    manifest = lake.export(**arguments)
    name = "" if arguments["out"] is not None else _name_of(lake, arguments["mix"], manifest)
    out = str(export_place(arguments["out"], arguments["format"], name))
    return Outcome({"out": out} | _figures(manifest), lambda: show_export(manifest, out))


def _name_of(lake: "Lake", ref: str | None, manifest: Manifest) -> str:
    """What an export's folder is named after: its mix, or else its snapshot."""
    named = [(each["name"].partition("~")[0], each["last"]) for each in lake.mixes() if each["name"]]
    return next((name for name, is_last in named if name == ref or (ref is None and is_last)), manifest["snapshot"])


@command()
@click.option(
    "--drop", metavar="REF", shell_complete=completing.mixes, help="Also free this mix, or this exported snapshot."
)
@click.option("--dry-run", is_flag=True, help="Say what would be freed, and free nothing.")
@lake_option
def gc(display: Display, **arguments: Any) -> Outcome:
    """Free previous snapshots, unfinished tables and unused stages."""
    result = open_lake(display, arguments).gc(**arguments)

    def show() -> None:
        freed = [" ".join(filter(None, (each["name"], f"(snapshot {each['snapshot']})"))) for each in result["freed"]]
        named = ", ".join([*freed, *(f"the stage of {source}" for source in result["removed"])])
        verb = "Would free" if arguments["dry_run"] else "Freed"
        say(f"{verb} {show_size(result['bytes'])}" + (f": {named}." if named else "."))
        if result["kept"]:
            say("\nThe rest is held by these. `mixlake gc --drop` takes a mix, or the id of an exported snapshot.\n")
            show_snapshots(result["kept"])

    return Outcome(result, show)
