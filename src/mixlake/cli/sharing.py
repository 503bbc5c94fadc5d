"""The commands that put a lake on the Hub or in a bucket, or fetch it from there."""

import json
from collections.abc import Mapping
from typing import Any

import click

from mixlake.cli import completing
from mixlake.cli.command import OUT_FOLDER, PATH, Outcome, command, lake_option, open_lake, resource_options
from mixlake.cli.terminal import Display, say
from mixlake.messages.quantities import counted, show_size

_public_option = click.option("--public", is_flag=True, help="Allow REPO to be public. A new repo is always private.")
_squash_option = click.option("--squash", is_flag=True, help="Then drop REPO's history, and any erased text in it.")


def _transfer_summary(result: Mapping[str, Any], verb: str) -> str:
    if not result["files"] and not result.get("removed"):
        return "up to date"
    removed = f", removed {result['removed']:,}" if result.get("removed") else ""
    return f"{verb} {counted(result['files'], 'file')} ({show_size(result['bytes'])}){removed}"


def _uploaded(result: Mapping[str, Any], squashed: bool) -> Outcome:
    visibility = {True: " (private)", False: " (public)", None: ""}[result["private"]]
    history = "; its history is dropped" if squashed else ""
    return Outcome(
        result, lambda: say(f"{result['repo']}{visibility}: {_transfer_summary(result, 'uploaded')}{history}")
    )


@command()
@click.argument("repo")
@click.option("--dry-run", type=OUT_FOLDER, metavar="DIR", help="Write the same files to DIR, and upload nothing.")
@click.option("--no-text", is_flag=True, help="Leave the text out. The tokens stay.")
@click.option("--previews", is_flag=True, help="Show the start and the key of rows that were not dropped as unwanted.")
@click.option("--with-export", type=PATH, metavar="DIR", help="Add the shards in DIR.")
@_public_option
@_squash_option
@lake_option
@click.option("--mix", metavar="NAME", shell_complete=completing.mixes, help="Needed if the lake has several.")
@resource_options
def publish(display: Display, **arguments: Any) -> Outcome:
    """Upload the kept and dropped rows as a Hub dataset, with a card."""
    result, dry_run = open_lake(display, arguments).publish(**arguments), arguments["dry_run"]
    if dry_run is None:
        return _uploaded(result, arguments["squash"])
    check = f'datasets.load_dataset({json.dumps(str(dry_run), ensure_ascii=False)}, split="train")'
    return Outcome(
        result, lambda: say(f"{dry_run}: {_transfer_summary(result, 'wrote')}. Nothing was uploaded; {check} reads it.")
    )


@command()
@click.argument("repo")
@click.option("--overwrite", is_flag=True, help="Replace a different lake in REPO, or another machine's changes.")
@_public_option
@_squash_option
@lake_option
def push(display: Display, **arguments: Any) -> Outcome:
    """Copy the lake to REPO: a Hub repo, or a URL such as s3://BUCKET/FOLDER."""
    return _uploaded(open_lake(display, arguments).push(**arguments), arguments["squash"])


@command()
@click.argument("repo")
@click.option("--overwrite", is_flag=True, help="Replace a different lake in the folder, or changes not yet pushed.")
@lake_option
def pull(display: Display, **arguments: Any) -> Outcome:
    """Fetch a lake that was pushed to REPO: a Hub repo, or a bucket's URL."""
    lake = open_lake(display, arguments)
    result = lake.pull(**arguments)
    return Outcome(result, lambda: say(f"{lake.path}: {_transfer_summary(result, 'downloaded')}"))
