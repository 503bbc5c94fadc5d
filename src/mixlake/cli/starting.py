"""The commands for a first run."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from mixlake.cli.building import build_outcome
from mixlake.cli.command import OUT_FOLDER, PATH, Outcome, command, lake_option, open_lake, resource_options
from mixlake.cli.terminal import Display, say
from mixlake.storage.folders import EXPORT_MARKER, export_folder, lake_folder

_DEMO_QUERY = "SELECT reason, count(*) AS n, max(left(text, 50)) AS example FROM dropped GROUP BY reason"


def _suggested(words: str, lake: Path) -> str:
    """A command line that works as printed, also when mixlake's environment is not activated."""
    script = Path(sys.executable).with_name("mixlake")
    program = "mixlake" if shutil.which("mixlake") or not script.exists() else shlex.quote(os.path.relpath(script))
    is_default = lake == lake_folder()
    return f"  {program} {words}" + ("" if is_default else f" --lake {shlex.quote(str(lake))}")


@command()
@click.option("--out", type=OUT_FOLDER, metavar="DIR", help="Default: export/bin.")
@click.option("--overwrite", is_flag=True, help="Replace another export in --out.")
@lake_option
@resource_options
def demo(display: Display, **arguments: Any) -> Outcome:
    """Build a small mix from the text of this Python installation."""
    lake = open_lake(display, arguments)
    outcome = build_outcome(lake.demo(**arguments))

    def show() -> None:
        outcome.show()
        say(f"\nThe recipe is {lake.path / 'recipe.toml'}. Now ask what was dropped, and why:")
        say(_suggested(f'sql "{_DEMO_QUERY}"', lake.path))
        say("Or read the documents in your browser:")
        say(_suggested("explore", lake.path))

    return Outcome(outcome.data, show)


@command()
@click.argument("inputs", nargs=-1, metavar="[PATH_OR_HUB_ID]...", shell_complete=PATH.shell_complete)
@click.option("--overwrite", is_flag=True, help="Replace the lake's recipe.toml.")
@lake_option
def init(display: Display, inputs: tuple[str, ...], overwrite: bool, lake: Path) -> Outcome:
    """Look at the inputs and write a commented recipe.

    An input is a file, folder, glob or URL, or a Hub dataset as OWNER/NAME or OWNER/NAME:CONFIG.
    """
    path = open_lake(display, {"lake": lake}).init(inputs, overwrite=overwrite)
    next_step = "Look it over" if inputs else "Set its source's path"
    out = export_folder(None, "bin")
    build = _suggested("build", lake)
    if (out / EXPORT_MARKER).exists():
        build += f" --overwrite  # replaces the shards in {out}; or name another folder with --out"
    return Outcome({"recipe": str(path)}, lambda: say(f"Wrote {path}. {next_step}, then run:\n{build}"))
