"""Call the Hub's client, and tell the failures that may pass from those that will not."""

import json
import threading
from collections.abc import Callable
from typing import TypeVar

from huggingface_hub import get_session
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import httpx

from mixlake.errors import SourceError, first_line
from mixlake.runtime.progress import Progress
from mixlake.runtime.retries import Backoff, Setback, wait_asked

T = TypeVar("T")

_LONGEST_WAIT = 3600  # the Hub counts commits by the hour
_TIMEOUT = 90  # of silence; the Hub gives up on a commit after 60 s
_PASSING_STATUSES = (408, 409, 412, 429)  # 409 and 412: another commit came first, so look again


class Abandoned(Exception):
    """The work was called off."""


class Caller:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._heard = progress, False
        self._abandoned = threading.Event()

    def retry(self, doing: str, attempt: Callable[[], T]) -> T:
        """The result of `attempt`, which may raise a Setback of its own. `doing` completes "cannot …"."""
        backoff = Backoff(
            doing, lambda text: self._progress.note(f"cannot {doing} yet: {text}"), self.check_wanted, _LONGEST_WAIT
        )
        return backoff.run(lambda: self._call(doing, attempt))

    def abandon(self) -> None:
        """Call off the work of every thread."""
        self._abandoned.set()

    def check_wanted(self, pause: float = 0) -> None:
        if self._abandoned.wait(pause):
            raise Abandoned

    def _call(self, doing: str, attempt: Callable[[], T]) -> T:
        self.check_wanted()
        session = get_session()
        if session.timeout.read is None:  # most of the client's calls would wait for ever, and take no timeout
            session.timeout = httpx.Timeout(_TIMEOUT)
        try:
            result = attempt()
        except OfflineModeIsEnabled:
            raise SourceError(f"cannot {doing}: HF_HUB_OFFLINE is set", "unset it") from None
        except (httpx.HTTPError, RuntimeError, ConnectionError, json.JSONDecodeError) as error:
            # The client wraps a failed upload in a RuntimeError.
            raise self._meaning(doing, (isinstance(error, RuntimeError) and error.__cause__) or error) from None
        except ValueError as error:  # how the client reports a bad name or card, or an upload that is refused
            raise SourceError(f"cannot {doing}: {' '.join(str(error).split()):.300}") from None
        self._heard = True
        return result

    def _meaning(self, doing: str, error: BaseException) -> Exception:
        if (response := getattr(error, "response", None)) is None:
            return Setback(first_line(error), never_answered=not self._heard)
        self._heard = True
        status, said = response.status_code, " ".join((getattr(error, "server_message", None) or "").split())
        why = f"the Hub answered {status}" + (f" ({said:.200})" if said else "")
        if status >= 500 or status in _PASSING_STATUSES:
            return Setback(why, wait_asked(response.headers))
        return SourceError(
            f"cannot {doing}: {why}",
            "check the name, and log in with a token that may do this: `hf auth login`, or set HF_TOKEN",
        )
