"""Try a call to the Hub again when it may yet succeed, and name the fault when it cannot."""

import json
import threading
from collections.abc import Callable
from typing import TypeVar

from huggingface_hub import get_session
from huggingface_hub.utils import httpx

from mixlake.errors import SourceError, first_line
from mixlake.runtime.progress import Progress

T = TypeVar("T")

_TRIES = 7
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
        self.progress = progress
        self.abandoned = threading.Event()

    def insist(self, doing: str, attempt: Callable[[], T]) -> T:
        """The result of `attempt`. `doing` completes "cannot …"."""
        failures = 0
        while not self.abandoned.is_set():
            session = get_session()
            if session.timeout.read is None:  # most of the client's calls would wait for ever, and take no timeout
                session.timeout = httpx.Timeout(_TIMEOUT)
            try:
                return attempt()
            except (httpx.HTTPError, PassingFault, RuntimeError, ConnectionError, json.JSONDecodeError) as error:
                cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
                response = getattr(cause, "response", None)
                status = response.status_code if response is not None else None
                why = f"the Hub answered {status}" if status else first_line(cause)
                if said := getattr(cause, "server_message", None):
                    why += f" ({' '.join(said.split()):.200})"
                failures += 1
                if failures == _TRIES or (status and status < 500 and status not in _PASSING_STATUSES):
                    raise SourceError(f"cannot {doing}: {why}", _way_out(status)) from None
                asked = response.headers.get("Retry-After", "") if response is not None else ""
                wait = min(_LONGEST_WAIT, int(asked) if asked.isdecimal() else _FIRST_WAIT * 2 ** (failures - 1))
                if wait >= _WORTH_SAYING:
                    self.progress.note(f"cannot {doing} yet: {why}; trying again in {wait:.0f} s")
                self.abandoned.wait(wait)
            except ValueError as error:  # how the client reports a bad name or card, or an upload that is refused
                raise SourceError(f"cannot {doing}: {' '.join(str(error).split()):.300}") from None
        raise Abandoned


def _way_out(status: int | None) -> str:
    if status in (401, 403, 404):
        return "check the name, and log in with a token that may do this: run `hf auth login`, or set HF_TOKEN"
    return "check the network and run the same command again; finished work is kept"
