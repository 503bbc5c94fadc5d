"""Files over HTTP: one attempt at a request, and what its failure means."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

import httpx2

from mixlake.errors import SourceError, first_line
from mixlake.runtime.retries import Setback, wait_asked
from mixlake.sources.remote.downloads import retrying
from mixlake.sources.remote.files import Memory, RemoteFile

STALL_SECONDS = 30.0
_PASSING = {408, 425, 429, *range(500, 600)} - {501, 505}

_hosts_heard_from: set[str] = set()


def without_secrets(url: str) -> str:
    """`url` less its password and its query, which may be a signature."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1).partition("?")[0]


@contextmanager
def answer(client: httpx2.Client, url: str, headers: Mapping[str, str], timeout: float) -> Iterator[httpx2.Response]:
    """The response to one GET, with its body still to be read. Whatever may pass is raised as a Setback."""
    host = urlsplit(without_secrets(url)).netloc
    try:
        with client.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
            _hosts_heard_from.add(host)
            if response.status_code in _PASSING:
                raise Setback(f"{host} answered {status_of(response)}", wait_asked(response.headers))
            yield response
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects, httpx2.LocalProtocolError) as error:
        # The text of a protocol error may quote a header, and so a token.
        raise SourceError(f"cannot ask for {without_secrets(url)}: {type(error).__name__}", "correct it") from None
    except httpx2.TimeoutException as error:
        never_answered = isinstance(error, httpx2.ConnectTimeout) and host not in _hosts_heard_from
        raise Setback(f"{host} sent nothing for {timeout:g} s", never_answered=never_answered) from None
    except httpx2.ConnectError as error:
        raise Setback(
            f"no connection to {host}: {first_line(error)}", never_answered=host not in _hosts_heard_from
        ) from None
    except (httpx2.TransportError, httpx2.DecodingError):
        raise Setback(f"the connection to {host} broke") from None
    except RuntimeError:
        if not client.is_closed:  # the Hub's library closes its shared client after a failure of its own
            raise
        raise Setback(f"the connection to {host} broke") from None


def status_of(response: httpx2.Response) -> str:
    return f"{response.status_code} {response.reason_phrase}".strip()


@cache
def _client() -> httpx2.Client:
    return httpx2.Client()


def _range_headers(start: int, stop: int | None) -> dict[str, str]:
    wanted = {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}
    return wanted | {"Accept-Encoding": "identity"}  # offsets count the bytes as they are stored


def _version_of(response: httpx2.Response) -> str:
    return response.headers.get("etag", "").removeprefix("W/").strip('"') or response.headers.get("last-modified", "")


def _refusal(url: str, response: httpx2.Response) -> SourceError:
    denied = response.status_code in (401, 403)
    return SourceError(
        f"cannot read {without_secrets(url)}: the server answered {status_of(response)}",
        "give a URL that needs no login, such as a freshly signed one" if denied else "correct path",
    )


@dataclass(frozen=True)
class WebFile(RemoteFile):
    @property
    def address(self) -> str:
        return without_secrets(self.location)

    def _request(self, start: int, stop: int | None) -> Generator[bytes, None, None]:
        # Going straight to where the first request led saves a round trip, and the origin's rate limit.
        redirects, headers = self.memory.redirects, _range_headers(start, stop)
        if (link := redirects.get(self.location, self.location)) != self.location:
            with self._get(link, headers) as response:
                if response.is_success:
                    yield from self._body(response, start, stop)
                    return
            redirects[self.location] = self.location  # links expire here, or are each signed for one range
        with self._get(self.location, headers) as response:
            if response.history and response.is_success:
                redirects.setdefault(self.location, str(response.url))
            yield from self._body(response, start, stop)

    def _body(self, response: httpx2.Response, start: int, stop: int | None) -> Iterator[bytes]:
        self._check(response)
        sent = re.match(r"bytes ([0-9]+)-", response.headers.get("content-range", ""))
        position = int(sent[1]) if sent and response.status_code == 206 else 0
        if position > start:
            raise Setback("the server sent other bytes than were asked for")
        for chunk in response.iter_raw():
            yield chunk[max(0, start - position) :]
            position += len(chunk)
            if stop is not None and position > stop:
                return

    @contextmanager
    def _get(self, url: str, headers: dict[str, str]) -> Iterator[httpx2.Response]:
        with answer(_client(), url, headers, STALL_SECONDS) as response:
            yield response

    def _check(self, response: httpx2.Response) -> None:
        if response.status_code == 416 or (response.is_success and _stamp_of(response) != self.stamp):
            raise self._changed()
        if not response.is_success:
            raise _refusal(self.location, response)


def _size_of(response: httpx2.Response) -> int | None:
    ranged = response.status_code in (206, 416)
    size = response.headers.get("content-range" if ranged else "content-length", "").rpartition("/")[2]
    return int(size) if size.isdecimal() else 0 if response.status_code == 416 else None


def _stamp_of(response: httpx2.Response) -> str:
    return f"{_size_of(response)}:{_version_of(response)}"


def web_file(name: str, url: str, format: str, warn: Callable[[str], None]) -> WebFile:
    """Ask for the first byte, which tells the size, the version and whether ranges work. Signed URLs refuse HEAD."""

    def probe() -> WebFile:
        with answer(_client(), url, _range_headers(0, 1), STALL_SECONDS) as response:
            size = _size_of(response)
            if not response.is_success and response.status_code != 416:
                raise _refusal(url, response)
            if size != 0 and not _version_of(response):
                warn("its server gives no ETag or date, so a change that keeps a file's size goes unnoticed")
            has_ranges = response.status_code == 206 and size is not None
            return WebFile(
                name, url, format, 1 if size is None else size, _stamp_of(response), has_ranges, Memory(warn)
            )

    return retrying(without_secrets(url), warn).run(probe)
