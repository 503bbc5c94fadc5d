"""Try again when the network fails, after pauses that double."""

import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from mixlake.errors import SourceError

T = TypeVar("T")

ATTEMPTS = 9  # with nothing gained between them; their pauses add up to about a minute
FIRST_PAUSE = 0.2
_LONGEST_WAIT = 3600  # the Hub counts commits by the hour
_ATTEMPTS_AT_A_SILENT_HOST = 3  # a host that has never answered is more likely misspelt than busy


class TransientError(Exception):
    """A failure that may pass. Its argument completes "cannot read X: …"."""

    def __init__(self, cause: str, wait: float = 0, never_answered: bool = False) -> None:
        super().__init__(cause)
        self.wait, self.never_answered = wait, never_answered


class Backoff:
    """The pauses between the attempts at one thing. `doing` completes "cannot …", and `pause` may raise to give up."""

    def __init__(self, doing: str, warn: Callable[[str], None], pause: Callable[[float], None]) -> None:
        self._doing, self._warn, self._pause = doing, warn, pause
        self.failures = 0

    def after(self, error: TransientError) -> None:
        """Wait until the next attempt is due, or raise SourceError if there is to be none."""
        self.failures += 1
        if error.wait > _LONGEST_WAIT:
            raise SourceError(
                f"cannot {self._doing}: {error}, and asks for a pause of {error.wait / 60:.0f} minutes",
                "run this again after that; finished work is kept",
            )
        if self.failures >= (_ATTEMPTS_AT_A_SILENT_HOST if error.never_answered else ATTEMPTS):
            raise SourceError(
                f"cannot {self._doing}: {error} ({self.failures} attempts)",
                "check the address and the network, and run this again; finished work is kept",
            )
        seconds = max(error.wait, FIRST_PAUSE * 2 ** (self.failures - 1) * random.uniform(1, 1.3))
        if seconds > 3 or error.wait >= 1:  # long enough to look like a hang, or a limit that the user should know of
            shown = f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"
            self._warn(f"{error}; trying again in {shown}")
        self._pause(seconds)

    def run(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except TransientError as error:
                self.after(error)


def wait_asked(headers: Mapping[str, str]) -> float:
    """The seconds that an HTTP answer asks the client to wait."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    spent = re.search(r"\br=0\s*;\s*t=([0-9]+)", headers.get("ratelimit", ""))  # the Hub's own way to say it
    return float(spent[1]) if spent else 0
