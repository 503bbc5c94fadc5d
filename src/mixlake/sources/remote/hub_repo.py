"""A dataset repo on the Hub: its commits, its tree and its files.

The Hub's library supplies the endpoint, the token and the connections. The requests are made here,
because its own calls wait for ever on a stalled connection, and some give up at the first 429.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urljoin

import httpx2
from huggingface_hub import constants, get_session
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers

from mixlake import __version__
from mixlake.errors import SourceError
from mixlake.runtime.retries import Setback
from mixlake.sources.remote.downloads import retrying
from mixlake.sources.remote.files import Memory
from mixlake.sources.remote.web import WebFile, answer, status_of

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


@contextmanager
def _hub_answer(url: str, headers: dict[str, str]) -> Iterator[httpx2.Response]:
    if url.startswith(f"{constants.ENDPOINT}/"):  # the token goes nowhere else, and is never stored
        headers = build_hf_headers(library_name="mixlake", library_version=__version__) | headers
    try:
        with answer(get_session(), url, headers, constants.HF_HUB_DOWNLOAD_TIMEOUT) as response:
            yield response
    except OfflineModeIsEnabled:
        raise SourceError("cannot reach the Hub: HF_HUB_OFFLINE is set", "unset it, and run this again") from None


def _refusal(repo: str, thing: str, response: httpx2.Response) -> SourceError:
    code = response.headers.get("x-error-code")
    if code == "GatedRepo":
        return SourceError(
            f'the dataset "{repo}" is gated', f"ask for access at {constants.ENDPOINT}/datasets/{repo}, then {_LOG_IN}"
        )
    if code == "RevisionNotFound":
        return SourceError(
            f'the dataset "{repo}" has no {thing}', "correct revision; if a pinned commit is gone, pass --refresh"
        )
    if code == "RepoNotFound" or response.status_code == 401:
        return SourceError(
            f'the Hub has no dataset "{repo}" that you may read',
            f"check the name; if it is private or gated, {_LOG_IN}",
        )
    return SourceError(
        f'cannot read the {thing} of the dataset "{repo}": the Hub answered {status_of(response)}',
        f"{_LOG_IN}, with a token that may read it" if response.status_code == 403 else "check the name, and try again",
    )


@dataclass(frozen=True)
class HubFile(WebFile):
    """`name` is its path in the repo, and `location` names the commit, so it cannot change."""

    repo: str = ""

    @property
    def address(self) -> str:
        return f'{self.name} of the dataset "{self.repo}"'

    @contextmanager
    def _get(self, url: str, headers: dict[str, str]) -> Iterator[httpx2.Response]:
        with _hub_answer(url, headers) as response:
            yield response

    def _check(self, response: httpx2.Response) -> None:
        if not response.is_success:
            raise _refusal(self.repo, f"file {self.name} at the pinned commit", response)


class HubRepo:
    """A dataset at the commit that `revision` stands for now."""

    def __init__(self, name: str, revision: str, warn: Callable[[str], None]) -> None:
        self.name, self._warn = name, warn
        self._api = f"{constants.ENDPOINT}/api/datasets/{name}"
        self._listed: list[str] = []
        self._entries: dict[str, dict[str, Any]] = {}
        url = f"{self._api}/revision/{quote(revision, safe='')}?expand=sha"
        self.commit: str = self._ask(url, f'revision "{revision}"', lambda body: json.loads(body)["sha"], False)[0]

    def text(self, path: str) -> str | None:
        """A small file, if the repo has it."""
        return self._ask(self._url(path), f"file {path}", lambda body: body.decode("utf-8-sig", "replace"))[0]

    def paths_under(self, folder: str) -> list[str]:
        """Every file in or below `folder`. Only what is asked for is listed: a repo may hold 100,000 files."""
        prefix = f"{folder}/" if folder else ""
        if not any(prefix.startswith(listed) for listed in self._listed):
            url: str | None = f"{self._api}/tree/{self.commit}/{quote(folder, safe='')}".rstrip("/") + "?recursive=true"
            while url:
                page, url = self._ask(url, "list of files", json.loads)
                self._entries |= {entry["path"]: entry for entry in page or () if entry["type"] == "file"}
            self._listed.append(prefix)
        return [path for path in self._entries if path.startswith(prefix)]

    def file(self, path: str, format: str) -> HubFile:
        entry = self._entries[path]
        content = entry["oid"]  # git's hash of the content, or of the pointer that holds its sha256
        return HubFile(path, self._url(path), format, entry["size"], content, True, Memory(self._warn), repo=self.name)

    def _url(self, path: str) -> str:
        return f"{constants.ENDPOINT}/datasets/{self.name}/resolve/{self.commit}/{quote(path)}"

    def _ask(
        self, url: str, thing: str, parse: Callable[[bytes], Any], optional: bool = True
    ) -> tuple[Any, str | None]:
        """The parsed answer, or None for an optional thing that is absent; and the address of the next page."""

        def attempt() -> tuple[Any, str | None]:
            with _hub_answer(url, {}) as response:
                body = response.read()
                absent = response.headers.get("x-error-code", "EntryNotFound") == "EntryNotFound"
                if optional and response.status_code == 404 and absent and "cursor=" not in url:
                    return None, None
                if not response.is_success:
                    raise _refusal(self.name, thing, response)
                following = response.links.get("next", {}).get("url")
                try:
                    return parse(body), following and urljoin(url, following)
                except (ValueError, KeyError, TypeError):
                    raise Setback(f"{constants.ENDPOINT} did not answer as the Hub does", never_answered=True) from None

        return retrying(f'the dataset "{self.name}"', self._warn).run(attempt)
