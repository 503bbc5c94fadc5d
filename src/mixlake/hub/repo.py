"""A dataset repo on the Hub, seen as a folder that can be brought to a wanted state."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_session
from huggingface_hub.utils import build_hf_headers, disable_progress_bars, hf_raise_for_status

from mixlake.errors import SourceError, StaleError, UsageError
from mixlake.hub.calls import Retrier
from mixlake.hub.store import ERASURE, Changes, State, StoreFile, Upload
from mixlake.inputs.remote.downloads import check_cancelled
from mixlake.inputs.remote.hub_repo import HubRepo, NoSuchRepo
from mixlake.inputs.remote.retries import TransientError
from mixlake.messages.progress import Meter, Progress

CARD = "README.md"
INITIAL_FILES = {".gitattributes", CARD}  # what a repo made on the Hub's site starts with

FILES_PER_COMMIT = 90  # the Hub asks for under 100
FILES_PER_FOLDER = 10_000  # the most that the Hub takes
_PARALLEL_UPLOADS = 8  # files
_XET_TOKEN = "xet-write-token"


@dataclass
class RepoState(State):
    """The repo at its head."""

    private: bool
    listing: HubRepo


class Repo:
    """A dataset repo, which is a `Store` and also takes publications."""

    has_card = True

    def __init__(self, name: str, progress: Progress, public: bool = False) -> None:
        """`public` allows writing to a repo that anyone can read."""
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
            raise UsageError(
                f'"{name}" is not the name of a Hub repo',
                "write it as OWNER/NAME; a mirror may also be s3://BUCKET/FOLDER",
            )
        self.name, self._public, self._api = name, public, HfApi()
        self._progress, self.label = progress, f"the Hub repo {name}"
        self.key, self._retrier = name.lower(), Retrier(self._note_wait)

    def cancel(self) -> None:
        self._retrier.cancel()

    def _note_wait(self, text: str) -> None:
        self._progress.note(f"{self.name}: {text}")

    def read_state(self) -> RepoState:
        """List the repo at its head."""
        try:
            return self._retrier.retry("read", self.label, self._read_state)
        except NoSuchRepo as error:
            raise SourceError(f"cannot read {self.label}: {error.args[1]}", *error.args[2:]) from None

    def _read_state(self) -> RepoState:
        listing = HubRepo(self.name, "main", self._note_wait)
        entries = {path: listing.entries[path] for path in listing.paths_under("")}
        files = {path: StoreFile(each["size"], (each.get("lfs") or each)["oid"]) for path, each in entries.items()}
        return RepoState(listing.is_private, files, listing)

    def open_for_writing(self) -> RepoState:
        """Make the repo, private, if there is none, and find out at once whether it can be written."""

        def attempt() -> RepoState:
            try:
                state = self._read_state()
            except NoSuchRepo:
                self._api.create_repo(self.name, repo_type="dataset", private=True, exist_ok=True)
                state = self._read_state()
            self._check_visibility(state)
            # Asking how to upload a file takes the right to write, and changes nothing.
            self._preupload([CommitOperationAdd(CARD, b"")])
            return state

        return self._retrier.retry("write to", self.label, attempt)

    def _check_visibility(self, state: RepoState) -> None:
        if not state.private and not self._public:
            raise UsageError(
                f"the Hub repo {self.name} is public, so anyone could read what is written to it",
                "add --public if that is meant, or name a private or a new repo",
            )

    def _preupload(self, additions: list[CommitOperationAdd]) -> None:
        try:
            with disable_progress_bars():
                self._api.preupload_lfs_files(self.name, additions, repo_type="dataset", num_threads=_PARALLEL_UPLOADS)
        except (ConnectionError, RuntimeError) as error:
            # Xet drops the Hub's reason for refusing it a token, such as a full quota, so the Hub is asked again.
            if _XET_TOKEN in str(error):
                url = f"{self._api.endpoint}/api/datasets/{self.name}/{_XET_TOKEN}/main"
                hf_raise_for_status(get_session().get(url, headers=build_hf_headers()))
            raise

    def sync(
        self,
        wanted: Mapping[str, Upload],
        obsolete: Callable[[str], object],
        check: Callable[[RepoState], None],
        title: str,
        meter: Meter | None = None,
    ) -> Changes:
        """Upload what differs, in the order of `wanted`, and then remove the other files that are `obsolete`.

        The last two of `wanted` land in one commit. `check` may refuse the repo's state, and each commit names the
        state that was checked as its parent. After any failure the repo is listed again, so a commit whose
        answer was lost is not repeated.
        """
        for folder, count in Counter(path.rpartition("/")[0] for path in wanted).items():
            if count > FILES_PER_FOLDER:
                raise SourceError(
                    f"cannot write to {self.label}: {folder}/ has {count:,} files,"
                    f" and the Hub takes {FILES_PER_FOLDER:,} in a folder",
                    "raise shard_tokens" if folder.startswith("export") else "divide that source into several",
                )
        changes: Changes | None = None
        landed: list[str] = []

        def step() -> bool:
            nonlocal changes, landed
            state = self._read_state()
            self._check_visibility(state)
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
            if len(new) > FILES_PER_COMMIT:
                new, old = new[: min(FILES_PER_COMMIT, len(new) - 2)], []
            old = old[: FILES_PER_COMMIT - len(new)]
            self._commit({path: wanted[path] for path in new}, old, state.listing.commit, title, meter)
            landed = [*new, *old]
            return False

        # The last step commits nothing: it confirms that the Hub's checksums are those of the files.
        while not self._retrier.retry("write to", self.label, step):
            pass
        return changes or Changes()

    def _commit(self, new: dict[str, Upload], old: list[str], parent: str, title: str, meter: Meter | None) -> None:
        for upload in new.values():
            upload.require_intact()
        additions = [CommitOperationAdd(path, upload.content) for path, upload in new.items()]
        for start in range(0, len(additions), _PARALLEL_UPLOADS):
            group = additions[start : start + _PARALLEL_UPLOADS]
            self._preupload(group)
            check_cancelled()
            if meter:
                meter.advance(sum(new[each.path_in_repo].size for each in group))
        operations: list[CommitOperationAdd | CommitOperationDelete] = [*additions, *map(CommitOperationDelete, old)]
        self._api.create_commit(self.name, operations, commit_message=title, repo_type="dataset", parent_commit=parent)

    def settle_history(self, title: str, command: str, squash: bool) -> None:
        """With `squash`, make the head the only commit of the main branch. `title` is that of a commit made now.

        Raises StaleError while that branch has commits from before the lake's latest erasure.
        """
        if squash:
            call = partial(self._api.super_squash_history, self.name, commit_message=title, repo_type="dataset")
            self._retrier.retry("squash the history of", self.label, call)
        elif not ERASURE.search(title):
            return
        list_refs = partial(self._api.list_repo_refs, self.name, repo_type="dataset", include_pull_requests=True)
        refs = self._retrier.retry("read", self.label, list_refs)
        is_outdated = not squash and self._predates_erasure("main", title)
        own = (*refs.branches, *refs.tags, *(refs.pull_requests or ()))
        others = [
            each.ref
            for each in own
            if each.ref != "refs/heads/main"
            and (not ERASURE.search(title) or self._predates_erasure(each.target_commit, title))
        ]
        # The viewer's copy has commits of its own, whose titles tell nothing.
        others += [each.ref for each in refs.converts if squash or is_outdated]
        advice = (
            f"{self.label} still has its earlier files under {', '.join(others)}: delete those refs, or ask the Hub to"
        )
        if is_outdated:
            raise StaleError(
                f"the head of {self.label} is up to date, but its history may still hold erased text",
                f"end that history for good: mixlake {command} {self.name} --squash",
                advice if others else "",
            )
        if others:
            self._progress.warn(advice)

    def _predates_erasure(self, ref: str, title: str) -> bool:
        call = partial(self._api.list_repo_commits, self.name, repo_type="dataset", revision=ref)
        titles = {commit.title for commit in self._retrier.retry("read", self.label, call)}
        return any(each != title and ERASURE.sub("", each) == ERASURE.sub("", title) for each in titles)

    def download(self, state: RepoState, path: str, file: BinaryIO, check: Callable[[], object]) -> None:
        """Write a file of the repo into `file`, and start again if `check` then raises ValueError."""
        remote = state.listing.file(path, "")

        def attempt() -> None:
            file.truncate(file.seek(0))
            file.writelines(remote.download(0, remote.size))
            file.flush()
            try:
                check()
            except ValueError as error:
                raise TransientError(f"it is damaged: {error}") from None

        self._retrier.retry("download", f"{path} from {self.label}", attempt)
