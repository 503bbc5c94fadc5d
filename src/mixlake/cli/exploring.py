"""`explore`."""

import json
import signal
from contextlib import suppress
from typing import Any

import click

from mixlake.cli.command import Outcome, command, lake_option, open_lake, ref_option, resource_options
from mixlake.cli.terminal import Display
from mixlake.messages.progress import Progress
from mixlake.workers.resources import Resources
from mixlake.workers.startup import share_heaps


@command()
@click.option("--port", type=click.IntRange(0, 65535), default=8642, metavar="N", help="Default: 8642; 0 for any.")
@click.option("--host", default="127.0.0.1", metavar="HOST", help="Default: 127.0.0.1, for this machine alone.")
@lake_option
@ref_option
@resource_options
def explore(display: Display, port: int, host: str, mix: str | None, **arguments: Any) -> Outcome:
    """Read the lake in a browser: its funnel, documents, attributes and mixes."""
    share_heaps()
    from mixlake.explore.server import listening

    resources, progress = Resources.resolve(arguments["workers"], arguments["memory"]), Progress(display)
    lake = open_lake(lambda _: None, arguments)  # the pages show the warnings
    with listening(lake, mix, resources, host, port) as server:
        for number in (signal.SIGINT, signal.SIGTERM):  # a signal is how a server ends, and is no failure
            signal.signal(number, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            if not server.is_local:
                progress.warn("other machines can connect, and nothing is encrypted; an SSH tunnel is safer")
            progress.note(f"exploring {lake.path}: open this address in a browser, and press Ctrl-C to stop")
            as_json = click.get_current_context().params["as_json"]
            result = {"ok": True, "error": None, "address": server.address}
            print(json.dumps(result) if as_json else server.address, flush=True)
            server.run()
    raise click.exceptions.Exit  # the result has been printed
