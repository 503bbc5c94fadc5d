"""Try a call to the Hub again when it may yet succeed, and name the fault when it cannot."""

import json
import threading
from collections.abc import Callable, Mapping
from typing import TypeVar

from huggingface_hub import get_session
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import httpx, parse_ratelimit_headers

from mixlake.errors import SourceError, first_line
from mixlake.runtime.progress import Progress

T = TypeVar("T")

_TRIES = 8  # their waits add up to about a minute
_TRIES_AT_FIRST = 3  # a Hub that has never answered is more likely out of reach than busy
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 3600  # the Hub counts commits by the hour
_TIMEOUT = 90  # of silence; the Hub gives up on a commit after 60 s
_WORTH_SAYING = 4
_PASSING_STATUSES = (408, 409, 412, 429)  # 409 and 412: another commit came first, so look again


class PassingFault(Exception):
    """Something that another try may mend, such as a download with the wrong checksum."""


class Abandoned(Exception):
    """The work was called off."""


class Patience:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._tries = progress, _TRIES_AT_FIRST
        self.abandoned = threading.Event()

    def insist(self, doing: str, attempt: Callable[[], T]) -> T:
        """The result of `attempt`. `doing` completes "cannot …"."""
        failures = 0
        while not self.abandoned.is_set():
            session = get_session()
            if session.timeout.read is None:  # most of the client's calls would wait for ever, and take no timeout
                session.timeout = httpx.Timeout(_TIMEOUT)
            try:
                result = attempt()
            except OfflineModeIsEnabled:
                raise SourceError(f"cannot {doing}: HF_HUB_OFFLINE is set", "unset it") from None
            except (httpx.HTTPError, PassingFault, RuntimeError, ConnectionError, json.JSONDecodeError) as error:
                failures += 1
                # The client wraps a failed upload in a RuntimeError.
                self._wait_or_raise(doing, (isinstance(error, RuntimeError) and error.__cause__) or error, failures)
            except ValueError as error:  # how the client reports a bad name or card, or an upload that is refused
                raise SourceError(f"cannot {doing}: {' '.join(str(error).split()):.300}") from None
            else:
                self._tries = _TRIES
                return result
        raise Abandoned

    def _wait_or_raise(self, doing: str, error: BaseException, failures: int) -> None:
        why, way_out = first_line(error), "check the network and run the same command again; finished work is kept"
        wait, may_pass = _FIRST_WAIT * 2 ** (failures - 1), True
        if (response := getattr(error, "response", None)) is not None:
            status, said = response.status_code, " ".join((getattr(error, "server_message", None) or "").split())
            why = f"the Hub answered {status}" + (f" ({said:.200})" if said else "")
            wait, self._tries = max(wait, _wait_asked(response.headers)), _TRIES
            may_pass = status >= 500 or status in _PASSING_STATUSES
            if not may_pass:
                way_out = "check the name, and log in with a token that may do this: `hf auth login`, or set HF_TOKEN"
        if failures >= self._tries or not may_pass:
            raise SourceError(f"cannot {doing}: {why}", way_out) from None
        if wait >= _WORTH_SAYING:
            self._progress.note(f"cannot {doing} yet: {why}; trying again in {wait:.0f} s")
        self.abandoned.wait(wait)


def _wait_asked(headers: Mapping[str, str]) -> float:
    seconds, limit = headers.get("Retry-After", ""), parse_ratelimit_headers(headers)
    spent = limit.reset_in_seconds if limit and not limit.remaining else 0
    return min(_LONGEST_WAIT, int(seconds) if seconds.isdecimal() else spent)
