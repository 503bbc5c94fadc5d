"""A dataset repo on the Hub: its commits, its tree and its files. Sources, `pull` and `push` all read through it.

The Hub's library supplies the endpoint, the token and the connections. The requests are made here,
because its own calls wait for ever on a stalled connection, and some give up at the first 429.
"""

import json
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urljoin

import httpx2
from huggingface_hub import constants, get_session, get_token
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers

from mixlake import __version__
from mixlake.errors import SourceError
from mixlake.inputs.remote.downloads import retrying
from mixlake.inputs.remote.files import FileCache, RemoteFile
from mixlake.inputs.remote.retries import TransientError
from mixlake.inputs.remote.web import answer, bytes_from, range_headers, status_of

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_MOST_REDIRECTS = 5
_LARGEST_IN_GIT = 10 << 20


class NoSuchRepo(SourceError):
    """The Hub does not say whether it is absent or private."""


def hub_credentials() -> dict[str, Any]:
    """This process's endpoint and token, by the names that the Hub's library has for them."""
    return {"endpoint": constants.ENDPOINT, "token": None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()}


@contextmanager
def _hub_answer(
    url: str, headers: dict[str, str], method: str = "GET", credentials: Mapping[str, Any] | None = None
) -> Iterator[httpx2.Response]:
    credentials = credentials or {"endpoint": constants.ENDPOINT, "token": None}  # None has the library find the token
    if url.startswith(f"{credentials['endpoint']}/"):  # the token goes nowhere else, and is never stored
        own = build_hf_headers(token=credentials["token"], library_name="mixlake", library_version=__version__)
        headers = own | headers
    try:
        with answer(get_session(), url, headers, constants.HF_HUB_DOWNLOAD_TIMEOUT, method) as response:
            yield response
    except OfflineModeIsEnabled:
        raise SourceError("cannot reach the Hub: HF_HUB_OFFLINE is set", "unset it, and run this again") from None


def _refusal(repo: str, thing: str, response: httpx2.Response) -> SourceError:
    code, answered = response.headers.get("x-error-code"), f"the Hub answered {status_of(response)}"
    if code == "GatedRepo":
        return SourceError(
            f'the dataset "{repo}" is gated',
            answered,
            f"ask for access at {constants.ENDPOINT}/datasets/{repo}, then {_LOG_IN}",
        )
    if code == "RevisionNotFound":
        return SourceError(
            f'the dataset "{repo}" has no {thing}', "correct revision; if a pinned commit is gone, pass --refresh"
        )
    if code == "RepoNotFound" or response.status_code == 401:
        return NoSuchRepo(
            f'the Hub has no dataset "{repo}" that you may read',
            answered,
            f"check the name; if it is private or gated, {_LOG_IN}",
        )
    return SourceError(
        f'cannot read the {thing} of the dataset "{repo}": {answered}',
        f"{_LOG_IN}, with a token that may read it" if response.status_code == 403 else "check the name, and try again",
    )


@dataclass
class _Shared:
    """What many threads need of one file, and only the first of them asks for."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    link: str | None = None
    content: bytes | None = None


_finding = threading.Lock()  # without it, two threads that miss one of these caches would each get a `_Shared`
_links = lru_cache(maxsize=4096)(lambda location, stamp: _Shared())
_contents = lru_cache(maxsize=4)(lambda location, stamp: _Shared())  # each of at most 10 MB
# For each URL, a list that is empty until `HubRepo.text` has put the answer in it.
_texts: Callable[[str], list[str | None]] = lru_cache(maxsize=64)(lambda url: [])


@dataclass(frozen=True)
class HubFile(RemoteFile):
    """`name` is its path in the repo, and `location` its address at the Hub's resolver.

    The resolver has a quota, so a file costs one call. For a large file that gives a signed link, which serves any
    range for an hour. A small one, kept in git, has no such link and is fetched whole.
    """

    repo: str = ""
    is_large: bool = True

    @property
    def address(self) -> str:
        return f'{self.name} of the dataset "{self.repo}"'

    def download(self, start: int, stop: int | None) -> Generator[bytes, None, None]:
        if self.is_large or (stop is not None and start >= stop) or (start, stop) == (0, self.size):
            yield from super().download(start, stop)
            return
        with _finding:
            shared = _contents(self.location, self.stamp)
        with shared.lock:
            shared.content = shared.content or b"".join(super().download(0, self.size))
        yield shared.content[start:stop]

    def _own_credentials(self) -> Mapping[str, Any]:
        return hub_credentials()

    def _request(self, start: int, stop: int | None) -> Generator[bytes, None, None]:
        with _finding:
            shared = _links(self.location, self.stamp) if self.is_large else _Shared(link=self.location)
        with shared.lock:
            # The cache carries the link from the coordinator to the workers, which then need not ask for their own.
            link = shared.link or self.cache.redirects.get(self.location) or self._signed_link()
            shared.link = self.cache.redirects[self.location] = link
        for _ in range(2):  # the file server sometimes refuses a good link once
            with _hub_answer(link, range_headers(start, stop), credentials=self.credentials) as response:
                if response.is_success:
                    yield from bytes_from(response, start, stop)
                    return
                if link == self.location:
                    raise _refusal(self.repo, f"file {self.name}", response)
                status = status_of(response)
        with shared.lock:
            shared.link = None if shared.link == link else shared.link  # it has expired, unless another has renewed it
            self.cache.redirects.pop(self.location, None)
        raise TransientError(f"the Hub's file server answered {status}")

    def _signed_link(self) -> str:
        """Asked for with a range, the link would serve only that range. A mirror may serve the file itself."""
        url, endpoint = self.location, self.credentials.get("endpoint", constants.ENDPOINT)
        for _ in range(_MOST_REDIRECTS):  # a repo that was renamed leads to the resolver again
            with _hub_answer(url, {"Accept-Encoding": "identity"}, "HEAD", self.credentials) as response:
                if response.is_error:
                    raise _refusal(self.repo, f"file {self.name}", response)
                if not response.has_redirect_location:
                    break
                url = urljoin(url, response.headers["location"])
            if not url.startswith(f"{endpoint}/datasets/"):
                break
        return url


def _commit_and_privacy(body: bytes) -> tuple[str, bool]:
    info = json.loads(body)
    return info["sha"], bool(info.get("private"))


class HubRepo:
    """A dataset at the commit that `revision` stands for now."""

    def __init__(self, name: str, revision: str, warn: Callable[[str], None]) -> None:
        self.name, self._warn = name, warn
        self._api = f"{constants.ENDPOINT}/api/datasets/{name}"
        self._listed: list[str] = []
        self.entries: dict[str, dict[str, Any]] = {}  # of the files listed so far, as the Hub describes them
        url = f"{self._api}/revision/{quote(revision, safe='')}?expand=sha&expand=private"
        found = self._ask(url, f'revision "{revision}"', _commit_and_privacy, optional=False)[0]
        self.commit: str = found[0]
        self.is_private: bool = found[1]

    def text(self, path: str) -> str | None:
        """A small file, if the repo has it. The sources that share a dataset ask for its card only once."""
        if not (found := _texts(url := self._url(path))):
            found.append(self._ask(url, f"file {path}", lambda body: body.decode("utf-8-sig", "replace"))[0])
        return found[0]

    def paths_under(self, folder: str) -> list[str]:
        """Every file in or below `folder`. Only what is asked for is listed: a repo may hold 100,000 files."""
        prefix = f"{folder}/" if folder else ""
        if not any(prefix.startswith(listed) for listed in self._listed):
            url: str | None = f"{self._api}/tree/{self.commit}/{quote(folder, safe='')}".rstrip("/") + "?recursive=true"
            while url:
                page, url = self._ask(url, "list of files", json.loads)
                self.entries |= {entry["path"]: entry for entry in page or () if entry["type"] == "file"}
            self._listed.append(prefix)
        return [path for path in self.entries if path.startswith(prefix)]

    def file(self, path: str, format: str) -> HubFile:
        entry = self.entries[path]
        content = entry["oid"]  # git's hash of the content, or of the pointer that holds its sha256
        cache, is_large = FileCache(self._warn), bool(entry.get("lfs")) or entry["size"] > _LARGEST_IN_GIT
        return HubFile(
            path, self._url(path), format, entry["size"], content, True, cache, repo=self.name, is_large=is_large
        )

    def _url(self, path: str) -> str:
        return f"{constants.ENDPOINT}/datasets/{self.name}/resolve/{self.commit}/{quote(path)}"

    def _ask(
        self, url: str, thing: str, parse: Callable[[bytes], Any], optional: bool = True
    ) -> tuple[Any, str | None]:
        """The parsed answer, or None for an optional thing that is absent; and the address of the next page."""

        def attempt() -> tuple[Any, str | None]:
            with _hub_answer(url, {}) as response:
                absent = response.headers.get("x-error-code", "EntryNotFound") == "EntryNotFound"
                if optional and response.status_code == 404 and absent and "cursor=" not in url:
                    return None, None
                if not response.is_success:
                    raise _refusal(self.name, thing, response)
                following = response.links.get("next", {}).get("url")
                try:
                    return parse(response.read()), following and urljoin(url, following)
                except (ValueError, KeyError, TypeError):
                    raise TransientError(
                        f"{constants.ENDPOINT} did not answer as the Hub does", never_answered=True
                    ) from None

        return retrying(f'the dataset "{self.name}"', self._warn).run(attempt)
