"""Stop work that a library is doing outside Python when a signal comes.

Python runs a signal's handler only between its own instructions, which a long query may not get back to for hours.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_interrupters: list[Callable[[], object]] = []


@contextmanager
def on_signal(interrupt: Callable[[], object]) -> Iterator[None]:
    """Have another thread call `interrupt` if a signal comes during the block. This needs `watch_signals`."""
    _interrupters.append(interrupt)
    try:
        yield
    finally:
        _interrupters.remove(interrupt)


def watch_signals() -> None:
    """Watch for the signals that have a handler. The process has one such hook, so only its entry point may take it."""
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told)

    def watch() -> None:
        while os.read(heard, 1):
            for interrupt in list(_interrupters):
                with suppress(Exception):  # its work may have just ended
                    interrupt()

    threading.Thread(target=watch, daemon=True).start()
