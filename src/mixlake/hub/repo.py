"""A dataset repo on the Hub, seen as a folder that can be brought to a wanted state."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, get_session, hf_hub_url
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.utils import build_hf_headers, disable_progress_bars, hf_raise_for_status

from mixlake.errors import DamageError, SourceError, UsageError
from mixlake.hub.calls import Caller
from mixlake.runtime.progress import Meter, Progress
from mixlake.runtime.retries import Setback
from mixlake.storage.files import sha256_of

CARD = "README.md"
BLANK = {".gitattributes", CARD}  # what a repo made on the Hub's site starts with

_COMMIT_FILES = 90  # the Hub asks for under 100
_UPLOADS = 8  # files in flight


@dataclass(frozen=True)
class Upload:
    content: Path | bytes
    size: int
    sha256: str

    @classmethod
    def of(cls, data: bytes) -> "Upload":
        return cls(data, len(data), hashlib.sha256(data).hexdigest())

    @cached_property
    def git_id(self) -> str | None:
        if not self.is_sound():
            return None
        data = self.content if isinstance(self.content, bytes) else self.content.read_bytes()
        return hashlib.sha1(b"blob %d\0" % self.size + data, usedforsecurity=False).hexdigest()

    def is_sound(self) -> bool:
        if isinstance(self.content, bytes):
            return True
        try:
            return sha256_of(self.content) == self.sha256
        except FileNotFoundError:
            return False


@dataclass(frozen=True)
class Entry:
    """A file in the repo. Its `id` is the sha256 of a large file, and git's own id of a small one."""

    size: int
    id: str


@dataclass
class State:
    head: str
    private: bool
    files: dict[str, Entry]

    def holds(self, path: str, upload: Upload) -> bool:
        entry = self.files.get(path)
        if entry is None or entry.size != upload.size:
            return False
        return entry.id == (upload.sha256 if len(entry.id) == len(upload.sha256) else upload.git_id)


@dataclass
class Changes:
    files: int = 0
    bytes: int = 0
    removed: int = 0


class Repo:
    def __init__(self, name: str, progress: Progress, public: bool = False) -> None:
        """`public` allows writing to a repo that anyone can read."""
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
            raise UsageError(f'"{name}" is not the name of a Hub repo', "write it as OWNER/NAME")
        self.name, self._public, self._api = name, public, HfApi()
        self.caller = Caller(progress)

    def look(self) -> State:
        return self.caller.retry(f"read the Hub repo {self.name}", self._look)

    def _look(self) -> State:
        info = self._api.dataset_info(self.name)
        assert info.sha
        files = {
            each.path: Entry(each.size, each.lfs.sha256 if each.lfs else each.blob_id)
            for each in self._api.list_repo_tree(self.name, recursive=True, revision=info.sha, repo_type="dataset")
            if isinstance(each, RepoFile)
        }
        return State(info.sha, bool(info.private), files)

    def open_for_writing(self) -> State:
        """Make the repo, private, if there is none, and find out at once whether it can be written."""

        def attempt() -> State:
            try:
                state = self._look()
            except RepositoryNotFoundError:
                self._api.create_repo(self.name, repo_type="dataset", private=True, exist_ok=True)
                state = self._look()
            self._check_audience(state)
            # Asking how to upload a file takes the right to write, and changes nothing.
            self._preupload([CommitOperationAdd(CARD, b"")])
            return state

        return self.caller.retry(f"write to the Hub repo {self.name}", attempt)

    def _check_audience(self, state: State) -> None:
        if not state.private and not self._public:
            raise UsageError(
                f"the Hub repo {self.name} is public, so anyone could read what is written to it",
                "add --public if that is meant, or name a private or a new repo",
            )

    def _preupload(self, additions: list[CommitOperationAdd]) -> None:
        with disable_progress_bars():
            self._api.preupload_lfs_files(self.name, additions, repo_type="dataset", num_threads=_UPLOADS)

    def sync(
        self,
        wanted: Mapping[str, Upload],
        obsolete: Callable[[str], object],
        check: Callable[[State], None],
        title: str,
        meter: Meter | None = None,
    ) -> Changes:
        """Upload what differs, in the order of `wanted`, and then remove the other files that are `obsolete`.

        The last two of `wanted` land in one commit. `check` may refuse the repo's state, and each commit names the
        state that was checked as its parent. After any failure the repo is listed again, so a commit that landed
        unheard is not repeated.
        """
        changes: Changes | None = None
        landed: list[str] = []

        def step() -> bool:
            nonlocal changes, landed
            state = self._look()
            self._check_audience(state)
            check(state)
            new = [path for path, upload in wanted.items() if not state.holds(path, upload)]
            old = [path for path in state.files if path not in wanted and obsolete(path)]
            if lost := set(landed) & {*new, *old}:
                raise SourceError(
                    f"the Hub repo {self.name} did not keep the change to {min(lost)}",
                    "see that nothing else writes to it, and that it has no .gitignore",
                )
            size = sum(wanted[path].size for path in new)
            changes = changes or Changes(len(new), size, len(old))
            if meter:
                meter.total = changes.bytes
                meter.update(changes.bytes - size)
            if not new and not old:
                return True
            if len(new) > _COMMIT_FILES:
                new, old = new[: min(_COMMIT_FILES, len(new) - 2)], []
            old = old[: _COMMIT_FILES - len(new)]
            self._commit({path: wanted[path] for path in new}, old, state.head, title, meter)
            landed = [*new, *old]
            return False

        # The last step commits nothing: it confirms that the Hub's checksums are those of the files.
        while not self.caller.retry(f"write to the Hub repo {self.name}", step):
            pass
        return changes or Changes()

    def _commit(self, new: dict[str, Upload], old: list[str], parent: str, title: str, meter: Meter | None) -> None:
        for upload in new.values():
            if not upload.is_sound():
                raise DamageError(
                    f"{upload.content!s} is damaged or missing", "run `mixlake build`, which makes it again"
                )
        additions = [CommitOperationAdd(path, upload.content) for path, upload in new.items()]
        for start in range(0, len(additions), _UPLOADS):
            group = additions[start : start + _UPLOADS]
            self._preupload(group)
            self.caller.check_wanted()
            if meter:
                meter.advance(sum(new[each.path_in_repo].size for each in group))
        operations: list[CommitOperationAdd | CommitOperationDelete] = [*additions, *map(CommitOperationDelete, old)]
        self._api.create_commit(self.name, operations, commit_message=title, repo_type="dataset", parent_commit=parent)

    def download(self, state: State, path: str, file: BinaryIO, check: Callable[[], object]) -> None:
        """Write a file of the repo into `file`. A broken download goes on where it stopped; one for which `check`
        raises ValueError starts again."""
        url = hf_hub_url(self.name, path, repo_type="dataset", revision=state.head)

        def attempt() -> None:
            if file.tell() < state.files[path].size:
                headers = build_hf_headers() | {"Accept-Encoding": "identity"}
                headers |= {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
                with get_session().stream("GET", url, headers=headers) as response:
                    hf_raise_for_status(response)
                    if response.status_code != 206:
                        file.truncate(file.seek(0))
                    for chunk in response.iter_bytes():
                        self.caller.check_wanted()
                        file.write(chunk)
            file.flush()
            try:
                check()
            except ValueError as error:
                file.truncate(file.seek(0))
                raise Setback(f"it is damaged: {error}") from None

        self.caller.retry(f"download {path} from the Hub repo {self.name}", attempt)
