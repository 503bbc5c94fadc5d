"""The commands that put a lake on the Hub, or fetch it from there."""

import json
from pathlib import Path
from typing import Any

import click

from mixlake.cli.command import PATH, Outcome, command, lake_option, resource_options
from mixlake.cli.terminal import Display, say
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted, show_size

_public_option = click.option("--public", is_flag=True, help="Allow REPO to be public. A new repo is always private.")


def _moved(result: dict[str, Any], verb: str) -> str:
    if not result["files"] and not result.get("removed"):
        return "up to date"
    removed = f", removed {result['removed']:,}" if result.get("removed") else ""
    return f"{verb} {counted(result['files'], 'file')} ({show_size(result['bytes'])}){removed}"


def _uploaded(result: dict[str, Any]) -> Outcome:
    audience = "private" if result["private"] else "public"
    return Outcome(result, lambda: say(f"{result['repo']} ({audience}): {_moved(result, 'uploaded')}"))


@command()
@click.argument("repo")
@click.option("--dry-run", type=PATH, metavar="DIR", help="Write the same files to DIR, and upload nothing.")
@click.option("--no-text", is_flag=True, help="Leave the text out. The tokens stay.")
@click.option("--with-export", type=PATH, metavar="DIR", help="Add the shards in DIR.")
@_public_option
@lake_option
@resource_options
def publish(
    display: Display,
    repo: str,
    dry_run: Path | None,
    no_text: bool,
    with_export: Path | None,
    public: bool,
    lake: Path,
    workers: int | None,
    memory: str | None,
) -> Outcome:
    """Upload the kept and dropped rows as a Hub dataset, with a card."""
    from mixlake.hub.publish import Publisher
    from mixlake.runtime.resources import Resources

    publisher = Publisher(lake, repo, not no_text, with_export, Resources.resolve(workers, memory), Progress(display))
    if dry_run is None:
        return _uploaded(publisher.to_hub(public))
    result = publisher.to_folder(dry_run)
    check = f'datasets.load_dataset({json.dumps(str(dry_run), ensure_ascii=False)}, split="train")'
    return Outcome(
        result, lambda: say(f"{dry_run}: {_moved(result, 'wrote')}. Nothing was uploaded; {check} reads it.")
    )


@command()
@click.argument("repo")
@click.option("--overwrite", is_flag=True, help="Replace a different lake in REPO, or another machine's changes.")
@_public_option
@lake_option
def push(display: Display, repo: str, overwrite: bool, public: bool, lake: Path) -> Outcome:
    """Copy the lake to a Hub dataset repo."""
    from mixlake.hub import mirror

    return _uploaded(mirror.push(lake, repo, public, overwrite, Progress(display)))


@command()
@click.argument("repo")
@click.option("--overwrite", is_flag=True, help="Replace a different lake in the folder, or changes not yet pushed.")
@lake_option
def pull(display: Display, repo: str, overwrite: bool, lake: Path) -> Outcome:
    """Fetch a lake that was pushed to a Hub dataset repo."""
    from mixlake.hub import mirror

    result = mirror.pull(lake, repo, overwrite, Progress(display))
    return Outcome(result, lambda: say(f"{lake}: {_moved(result, 'downloaded')}"))
