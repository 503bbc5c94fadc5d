"""Files over HTTP: one attempt at a request, and what its failure means."""

import json
import re
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

import httpx2

from mixlake.errors import SourceError, first_line
from mixlake.inputs.remote.downloads import retrying
from mixlake.inputs.remote.files import FileCache, RemoteFile
from mixlake.inputs.remote.retries import TransientError, wait_asked
from mixlake.recipe.portable import without_credentials

STALL_SECONDS = 30.0
# The statuses that are tried again, whoever sends them. 409 and 412 say that another commit came first.
RETRIED_STATUSES = {408, 409, 412, 425, 429, *range(500, 600)} - {501, 505}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}

_hosts_heard_from: set[str] = set()
_making_client, _shared_client = threading.Lock(), cache(httpx2.Client)


@contextmanager
def answer(
    client: httpx2.Client, url: str, headers: Mapping[str, str], timeout: float, method: str = "GET"
) -> Iterator[httpx2.Response]:
    """The response to one request, with its body still to be read. Whatever may pass is raised as a TransientError.

    A GET follows redirects, and a HEAD reports them.
    """
    host = urlsplit(without_credentials(url)).netloc
    try:
        with client.stream(method, url, headers=headers, timeout=timeout, follow_redirects=method == "GET") as response:
            _hosts_heard_from.add(host)
            if response.status_code in RETRIED_STATUSES:
                raise transient_error(response, host)
            yield response
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects, httpx2.LocalProtocolError) as error:
        # The text of a protocol error may quote a header, and so a token.
        raise SourceError(f"cannot ask for {without_credentials(url)}: {type(error).__name__}", "correct it") from None
    except httpx2.TimeoutException as error:
        never_answered = isinstance(error, httpx2.ConnectTimeout) and host not in _hosts_heard_from
        raise TransientError(f"{host} sent nothing for {timeout:g} s", never_answered=never_answered) from None
    except httpx2.ConnectError as error:
        raise TransientError(
            f"no connection to {host}: {first_line(error)}", never_answered=host not in _hosts_heard_from
        ) from None
    except (httpx2.TransportError, httpx2.DecodingError):
        raise TransientError(f"the connection to {host} broke") from None
    except RuntimeError:
        if not client.is_closed:  # the Hub's library closes its shared client after a failure of its own
            raise
        raise TransientError(f"the connection to {host} broke") from None


def transient_error(response: httpx2.Response, server: str) -> TransientError:
    """For a status that may pass. At its limit on commits, the Hub gives the wait only in words."""
    status = status_of(response)
    asked = re.search(r"\bin (?:about )?([0-9]{1,6}) (second|minute|hour|day)", status)
    in_words = int(asked[1]) * _SECONDS[asked[2]] if asked and response.status_code == 429 else 0
    return TransientError(f"{server} answered {status}", max(wait_asked(response.headers), in_words))


def status_of(response: httpx2.Response) -> str:
    """A failure's status and message: the Hub's, in a header or in JSON, or a file store's, in XML."""
    body, said = b"", response.headers.get("x-error-message", "")
    with suppress(httpx2.HTTPError, httpx2.StreamError):
        body = next(response.iter_bytes(1 << 14), b"")
    with suppress(ValueError, AttributeError):
        said = str(json.loads(body).get("error") or said)
    if in_xml := re.search(rb"<Message>([^<]*)</Message>", body):  # the rest of it may repeat the link's signature
        said = in_xml[1].decode(errors="replace")
    status = f"{response.status_code} {response.reason_phrase}".strip()
    return f"{status} ({' '.join(said.split()):.400})" if said.strip() else status


def _client() -> httpx2.Client:
    # Making one loads the certificates, which takes 50 ms. Without the lock, each download thread would make its own.
    with _making_client:
        return _shared_client()


def range_headers(start: int, stop: int | None) -> dict[str, str]:
    wanted = {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}
    return wanted | {"Accept-Encoding": "identity"}  # offsets count the bytes as they are stored


def _version_of(response: httpx2.Response) -> str:
    return response.headers.get("etag", "").removeprefix("W/").strip('"') or response.headers.get("last-modified", "")


def _refusal(url: str, response: httpx2.Response) -> SourceError:
    denied = response.status_code in (401, 403)
    return SourceError(
        f"cannot read {without_credentials(url)}: the server answered {status_of(response)}",
        "give a URL that needs no login, such as a freshly signed one" if denied else "correct path",
    )


@dataclass(frozen=True)
class WebFile(RemoteFile):
    @property
    def address(self) -> str:
        return without_credentials(self.location)

    def _request(self, start: int, stop: int | None) -> Generator[bytes, None, None]:
        # Going straight to where the first request led saves a round trip, and the origin's rate limit.
        redirects, headers = self.cache.redirects, range_headers(start, stop)
        if (link := redirects.get(self.location, self.location)) != self.location:
            with answer(_client(), link, headers, STALL_SECONDS) as response:
                if response.is_success:
                    yield from self._body(response, start, stop)
                    return
            redirects[self.location] = self.location  # links expire here, or are each signed for one range
        with answer(_client(), self.location, headers, STALL_SECONDS) as response:
            if response.history and response.is_success:
                redirects.setdefault(self.location, str(response.url))
            yield from self._body(response, start, stop)

    def _body(self, response: httpx2.Response, start: int, stop: int | None) -> Iterator[bytes]:
        if response.status_code == 416 or (response.is_success and _stamp_of(response) != self.stamp):
            raise self._changed()
        if not response.is_success:
            raise _refusal(self.location, response)
        return bytes_from(response, start, stop)


def bytes_from(response: httpx2.Response, start: int, stop: int | None) -> Iterator[bytes]:
    """The body from the file's offset `start` on, whether or not the server heeded the range."""
    sent = re.match(r"bytes ([0-9]+)-", response.headers.get("content-range", ""))
    position = int(sent[1]) if sent and response.status_code == 206 else 0
    if position > start:
        raise TransientError("the server sent other bytes than were asked for")
    for chunk in response.iter_raw():
        yield chunk[max(0, start - position) :]
        position += len(chunk)
        if stop is not None and position > stop:
            return


def _size_of(response: httpx2.Response) -> int | None:
    ranged = response.status_code in (206, 416)
    size = response.headers.get("content-range" if ranged else "content-length", "").rpartition("/")[2]
    return int(size) if size.isdecimal() else 0 if response.status_code == 416 else None


def _stamp_of(response: httpx2.Response) -> str:
    return f"{_size_of(response)}:{_version_of(response)}"


def web_file(name: str, url: str, format: str, warn: Callable[[str], None]) -> WebFile:
    """Ask for the first byte, which tells the size, the version and whether ranges work. Signed URLs refuse HEAD."""

    def probe() -> WebFile:
        with answer(_client(), url, range_headers(0, 1), STALL_SECONDS) as response:
            size = _size_of(response)
            if not response.is_success and response.status_code != 416:
                raise _refusal(url, response)
            if size != 0 and not _version_of(response):
                warn("its server gives no ETag or date, so a change that keeps a file's size goes unnoticed")
            has_ranges = response.status_code == 206 and size is not None
            return WebFile(
                name, url, format, 1 if size is None else size, _stamp_of(response), has_ranges, FileCache(warn)
            )

    return retrying(without_credentials(url), warn).run(probe)
