"""The command `cache`."""

from pathlib import Path

import click

from mixlake.cli.command import OUT_FOLDER, Outcome, command
from mixlake.cli.terminal import Display, say
from mixlake.errors import UsageError
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted, parse_count


@command()
@click.argument("source")
@click.option("-n", "count", required=True, metavar="N", help="How many texts, such as 5000 or 1.5M.")
@click.option("--out", type=OUT_FOLDER, required=True, metavar="FILE", help="The JSON Lines file to write or extend.")
@click.option("--config", metavar="NAME", help="The Hub dataset's config.")
@click.option("--split", metavar="NAME", help="The Hub dataset's split. Default: train.")
@click.option("--text", default="text", metavar="COLUMN", help="The column that holds the text. Default: text.")
def cache(
    display: Display, source: str, count: str, out: Path, config: str | None, split: str | None, text: str
) -> Outcome:
    """Save the first N non-empty texts of a source as JSON Lines.

    SOURCE is a Hub dataset, a path or a URL. Run it again to resume, or with a larger N to extend the file.
    """
    from mixlake.hub.cache import cache_texts, source_for

    try:
        wanted = parse_count(count)
    except ValueError:
        wanted = 0
    if not wanted:
        raise UsageError(f'-n must be a whole number above 0, such as 5000 or 1.5M, not "{count}"')
    cached = cache_texts(source_for(source, config, split, text), wanted, out, Progress(display))
    news = f"{cached.added:,} of them new" if cached.added else "none of them new"
    return Outcome(
        {"out": str(out), "texts": cached.texts, "added": cached.added},
        lambda: say(f"{out} holds {counted(cached.texts, 'text')}, {news}"),
    )
