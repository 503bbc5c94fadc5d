"""The commands for a first run."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from mixlake.cli.building import built, open_lake
from mixlake.cli.command import PATH, Outcome, command, lake_option, resource_options
from mixlake.cli.terminal import Display, say
from mixlake.runtime.folders import EXPORT_MARKER, export_folder, lake_folder


def _suggested(words: str, lake: Path) -> str:
    """A command line that works as printed, also when mixlake's environment is not activated."""
    script = Path(sys.executable).with_name("mixlake")
    program = "mixlake" if shutil.which("mixlake") or not script.exists() else shlex.quote(os.path.relpath(script))
    is_default = lake == lake_folder()
    return f"  {program} {words}" + ("" if is_default else f" --lake {shlex.quote(str(lake))}")


@command()
@click.option("--out", type=PATH, metavar="DIR", help="Default: export/bin.")
@click.option("--overwrite", is_flag=True, help="Replace another export in --out.")
@lake_option
@resource_options
def demo(display: Display, **arguments: Any) -> Outcome:
    """Build a small mix from the text of this Python installation."""
    from mixlake.starter.demo import QUERY, RECIPE, write_inputs
    from mixlake.starter.recipe_file import install_recipe, refuse_own_recipe

    lake = open_lake(display, arguments)
    refuse_own_recipe(
        lake.path, "run `mixlake build` for that recipe, or give the demo a folder of its own with --lake"
    )
    recipe = install_recipe(lake.path, RECIPE)
    write_inputs(lake.path / "demo")
    outcome = built(lake.build(recipe, **arguments))

    def show() -> None:
        outcome.show()
        say(f"\nThe recipe is {recipe}. Now ask what was dropped, and why:")
        say(_suggested(f'sql "{QUERY}"', lake.path))

    return Outcome(outcome.data, show)


@command()
@click.argument("inputs", nargs=-1, metavar="[PATH_OR_HUB_ID]...", shell_complete=PATH.shell_complete)
@click.option("--overwrite", is_flag=True, help="Replace the lake's recipe.toml.")
@lake_option
def init(display: Display, inputs: tuple[str, ...], overwrite: bool, lake: Path) -> Outcome:
    """Look at the inputs and write a commented recipe.

    An input is a file, folder, glob or URL, or a Hub dataset as OWNER/NAME or OWNER/NAME:CONFIG.
    """
    from mixlake.runtime.progress import Progress
    from mixlake.starter.draft import draft_recipe
    from mixlake.starter.recipe_file import install_recipe, refuse_own_recipe

    if not overwrite:
        refuse_own_recipe(lake, "replace it with --overwrite, or choose another folder with --lake")
    text = draft_recipe(inputs, lake, Progress(display))
    path = install_recipe(lake, text)
    next_step = "Look it over" if inputs else "Set its source's path"
    out = export_folder(None, "bin")
    build = _suggested("build", lake)
    if (out / EXPORT_MARKER).exists():
        build += f" --overwrite  # replaces the shards in {out}; or name another folder with --out"
    return Outcome({"recipe": str(path)}, lambda: say(f"Wrote {path}. {next_step}, then run:\n{build}"))
