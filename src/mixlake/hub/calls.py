"""Call the Hub's library, which does all writing, with the same retries as every other request."""

import json
import re
import threading
from collections.abc import Callable
from typing import TypeVar

import httpx2
from huggingface_hub import get_session
from huggingface_hub.errors import OfflineModeIsEnabled

from mixlake.errors import SourceError, first_line
from mixlake.inputs.remote.downloads import cancelled_by, check_cancelled, retrying
from mixlake.inputs.remote.retries import TransientError
from mixlake.inputs.remote.web import RETRIED_STATUSES, status_of, transient_error

T = TypeVar("T")

_TIMEOUT_SECONDS = 90  # without an answer; the Hub itself gives up on a commit after 60 s
_XET_STATUS = re.compile(r"(?:HTTP status \w+ error \(|Status\()([45][0-9][0-9])")  # Xet gives it only in words


class Retrier:
    """Retries the calls to one repo, on any thread. `note` is given a line for each long wait."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note, self._cancelled = note, threading.Event()

    def retry(self, verb: str, thing: str, attempt: Callable[[], T]) -> T:
        """The result of `attempt`, which is repeated after a transient error. Errors say "cannot `verb` `thing`"."""
        with cancelled_by(self._cancelled):
            return retrying(thing, self._note, verb).run(lambda: _call(f"{verb} {thing}", attempt))

    def cancel(self) -> None:
        """End the calls and the pauses of every thread."""
        self._cancelled.set()


def _call(doing: str, attempt: Callable[[], T]) -> T:
    check_cancelled()
    session = get_session()
    if session.timeout.read is None:  # most of the library's calls would wait for ever, and take no timeout
        session.timeout = httpx2.Timeout(_TIMEOUT_SECONDS)
    try:
        return attempt()
    except OfflineModeIsEnabled:
        raise SourceError(f"cannot {doing}: HF_HUB_OFFLINE is set", "unset it") from None
    except (httpx2.HTTPError, RuntimeError, ConnectionError, TimeoutError, json.JSONDecodeError) as error:
        # The library wraps a failed upload in a RuntimeError.
        raise _translated(doing, (isinstance(error, RuntimeError) and error.__cause__) or error) from None
    except ValueError as error:  # how the library reports a bad name or card, or an upload that is refused
        raise SourceError(f"cannot {doing}: {' '.join(str(error).split()):.300}") from None


def _translated(doing: str, error: BaseException) -> Exception:
    """A TransientError if the library's error is worth another attempt, or else a SourceError."""
    if (response := getattr(error, "response", None)) is not None:
        if (status := response.status_code) in RETRIED_STATUSES:
            return transient_error(response, "the Hub")
        why = f"the Hub answered {status_of(response)}"
    else:
        why, found = re.sub(r"\?\S+", "", first_line(error)), _XET_STATUS.search(str(error))  # less any signature
        if not found or (status := int(found[1])) in RETRIED_STATUSES:
            return TransientError(why)
        why = f"Xet, the Hub's store, refused the upload ({why}); HF_HUB_DISABLE_XET=1 uploads another way"
    log_in = "check the name, and log in with a token that may do this: `hf auth login`, or set HF_TOKEN"
    return SourceError(f"cannot {doing}: {why}", log_in if status in (401, 403, 404) else "finished uploads are kept")
