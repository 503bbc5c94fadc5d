"""The commands `pack` and `index-tars`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mixlake.cli.command import (
    OUT_FOLDER,
    PATH,
    Outcome,
    command,
    lake_option,
    memory_option,
    open_lake,
    options,
    ref_option,
)
from mixlake.cli.terminal import Display, say, show_table
from mixlake.errors import UsageError
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.workers.resources import Resources

if TYPE_CHECKING:
    from mixlake.arrays.packing.shards import Dataset
    from mixlake.arrays.tars.indexing import IndexManifest

_output_options = options(
    click.option("--out", type=OUT_FOLDER, required=True, metavar="DIR", help="The folder to write."),
    click.option("--overwrite", is_flag=True, help="Replace other output that mixlake wrote there."),
)


@command()
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@_output_options
@click.option("--spec", "spec_path", type=PATH, metavar="FILE", help="TOML: dtypes, fills, tokenising and padding.")
@click.option("--sql", metavar="QUERY", help="Pack the rows of a query on the lake, instead of files.")
@lake_option
@ref_option
@memory_option
def pack(
    display: Display,
    inputs: tuple[str, ...],
    out: Path,
    overwrite: bool,
    spec_path: Path | None,
    sql: str | None,
    lake: Path,
    mix: str | None,
    memory: str | None,
) -> Outcome:
    """Pack nested records into npz shards of flat arrays.

    INPUT is Parquet or JSON Lines: files, folders or globs.
    """
    from mixlake.arrays.packing.inputs import from_files, from_query
    from mixlake.arrays.packing.shards import pack_records
    from mixlake.arrays.packing.spec import PackSpec, load_spec

    if bool(inputs) == (sql is not None):
        raise UsageError("pack takes either INPUT or --sql QUERY", "for example: mixlake pack data.jsonl --out packed")
    spec = load_spec(spec_path) if spec_path else PackSpec()
    resources, progress = Resources.resolve(memory=memory), Progress(display)
    with ExitStack() as stack:
        if sql is None:
            records = from_files(inputs, out, spec, resources, progress)
        else:
            # Threads would deliver the rows of a join, and rows that tie in a sort, in the order that they finish.
            snapshot = open_lake(display, {"lake": lake, "workers": 1, "memory": memory}).snapshot(mix)
            records = from_query(stack.enter_context(snapshot.stream(sql)), sql, progress)
        dataset = pack_records(records, spec, out, resources, progress, overwrite)
    return Outcome({"out": str(out), **dataset}, lambda: _show_dataset(dataset, out))


def _show_dataset(dataset: "Dataset", out: Path) -> None:
    rows = [
        (
            name,
            array["dtype"] + "".join(f"[n, {width}]" for width in array["row_shape"]),
            array["kind"],
            array["within"] or "",
            f"{array['truncated']:,}" if "truncated" in array else "",
        )
        for name, array in dataset["arrays"].items()
    ]
    show_table(["array", "type", "holds", "within", "cut"], rows, right=[4])
    say(f"\npacked {counted(dataset['samples'], 'sample')} into {counted(len(dataset['shards']), 'shard')} in {out}")


@command("index-tars")
@click.argument("spec_path", type=PATH, metavar="SPEC")
@_output_options
@click.option("--workers", type=int, metavar="N", help="TARs read at once. Default: the cores; a network wants more.")
@memory_option
def index_tars(
    display: Display, spec_path: Path, out: Path, overwrite: bool, workers: int | None, memory: str | None
) -> Outcome:
    """Index TAR archives where they lie, and draw a validation set.

    SPEC is a TOML file that names the TARs, their Parquet sidecars and the tiers.
    """
    from mixlake.arrays.tars import indexing
    from mixlake.arrays.tars.spec import load_spec

    resources = Resources.resolve(workers, memory)
    manifest = indexing.index_tars(load_spec(spec_path), out, resources, Progress(display), overwrite)
    return Outcome({"out": str(out), **manifest}, lambda: _show_index(manifest, out))


def _show_index(manifest: "IndexManifest", out: Path) -> None:
    show_table(["file", "rows"], [(f"{name}.npz", f"{rows:,}") for name, rows in manifest["rows"].items()], right=[1])
    if manifest["targets"]:
        say()
        figures = zip(manifest["targets"], manifest["mean"], manifest["std"], strict=True)
        show_table(["target", "mean", "std"], [(name, f"{a:.4g}", f"{b:.4g}") for name, a, b in figures], right=[1, 2])
    found = f"{counted(len(manifest['cells']), 'cell')}, {counted(len(manifest['sources']), 'source')}"
    say(f"\nindexed {counted(len(manifest['paths']), 'TAR')} ({found}) in {out}")
