"""Listen on an address, and serve the explorer until a signal comes."""

import errno
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from waitress import create_server

from mixlake.errors import UsageError, first_line
from mixlake.explore.access import Access
from mixlake.explore.app import explorer
from mixlake.lake import Lake
from mixlake.workers.resources import Resources

_THREADS = 8


@dataclass(frozen=True)
class Server:
    address: str  # with the token
    is_local: bool  # whether only this machine can connect
    waitress: Any

    def run(self) -> None:
        """Answer requests until `KeyboardInterrupt`."""
        self.waitress.run()


@contextmanager
def listening(lake: Lake, mix: str | None, resources: Resources, host: str, port: int) -> Iterator[Server]:
    """A server that already accepts connections. The port 0 stands for any free one."""
    with _bound(host, port) as listener:
        bound_host, port = listener.getsockname()[:2]
        access = Access(host, bound_host)
        with explorer(lake, mix, resources, access) as app:
            logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait
            # Looking ahead lets a query see that its browser has stopped waiting.
            server = create_server(app, sockets=[listener], threads=_THREADS, channel_request_lookahead=1)
            yield Server(access.address(port), access.is_local, server)


def _bound(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 if there is both
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UsageError(
                f"the port {port} is in use, perhaps by another explorer",
                "choose another with --port; --port 0 takes any that is free",
            ) from None
        cause = first_line(error).partition(" (while")[0]
        raise UsageError(
            f"cannot listen on {host}, port {port}: {cause}",
            "--host takes an address of this machine, and --port a number from 1024 on",
        ) from None
