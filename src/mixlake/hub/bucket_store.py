"""A mirror in a bucket, which has no commits: files go first, and then a numbered catalog that must not exist yet.

    .mixlake-mirror
    catalogs/0000000007.json       the head: the lake's catalog, and where each of its files lies
    files/0000000003/parts/…       a file that was uploaded for catalog 3

A new catalog names only files of the one before it, and files under its own number. So once a catalog exists, a file
of its number or a lower one that it does not name is never needed again, and any machine may delete it at any time.
"""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import BinaryIO

import msgspec

from mixlake.errors import SourceError, StaleError, UsageError
from mixlake.hub.store import ERASURE, Changes, State, StoreFile, Upload
from mixlake.inputs.remote.downloads import CONNECTIONS, Downloads
from mixlake.messages.progress import Meter, Progress
from mixlake.messages.quantities import counted
from mixlake.storage.buckets import Absent, Bucket
from mixlake.storage.folders import CATALOG, MIRROR_MARKER

_FORMAT = 1
_UPLOADING_BYTES = 100 << 20  # no upload starts while this much is under way, since s3fs holds each file in memory
_READS = 3  # of an object that arrives damaged
_MARKER = b"This is a mirror of a mixlake lake. `mixlake pull` fetches it.\n"
_CATALOG_KEY = re.compile(r"catalogs/([0-9]{10})\.json")
_FILE_KEY = re.compile(r"files/([0-9]{10})/(.+)")


class _Entry(msgspec.Struct, array_like=True):
    number: int  # of the catalog for which it was uploaded
    size: int
    sha256: str


class _Head(msgspec.Struct, kw_only=True):
    format: int
    title: str
    catalog: str
    files: dict[str, _Entry]
    # Catalogs from the number `since` on are from after the latest erasure, and `retired` has the files that they
    # named and this one does not. Old versions of those hold no erased text.
    since: int
    retired: list[str]


@dataclass
class BucketState(State):
    """The bucket at its highest catalog. `objects` has the size of everything that mixlake has put there."""

    number: int
    head: _Head
    objects: dict[str, int]


def _catalog_key(number: int) -> str:
    return f"catalogs/{number:010}.json"


def _file_key(number: int, path: str) -> str:
    return f"files/{number:010}/{path}"


def _number_of(key: str) -> int:
    """The catalog that an object belongs to, or 0 if it is not mixlake's."""
    found = _CATALOG_KEY.fullmatch(key) or _FILE_KEY.fullmatch(key)
    return int(found[1]) if found else 0


class BucketStore:
    """The `Store` at a URL."""

    has_card = False

    def __init__(self, url: str, progress: Progress, public: bool = False) -> None:
        """`public` allows writing to a bucket that anyone can read."""
        self._bucket = Bucket(url, lambda text: progress.note(f"{self.name}: {text}"))
        self.name = self.key = self.label = self._bucket.url
        self._progress, self._public = progress, public

    def cancel(self) -> None:
        self._bucket.cancel()

    def read_state(self) -> BucketState:
        number, head, catalogs = self._read_head()
        objects = {key: size for key, size in (catalogs | self._bucket.sizes("files")).items() if _number_of(key)}
        files = {
            path: StoreFile(each.size, each.sha256)
            for path, each in head.files.items()
            if objects.get(_file_key(each.number, path)) == each.size
        }
        if number:
            files[CATALOG] = StoreFile(len(data := head.catalog.encode()), hashlib.sha256(data).hexdigest())
        return BucketState(None, files, number, head, objects)

    def _read_head(self) -> tuple[int, _Head, dict[str, int]]:
        """The highest catalog's number and content, and the sizes of all catalogs."""
        for _ in range(_READS):
            catalogs = self._bucket.sizes("catalogs")
            if not (number := max(map(_number_of, catalogs), default=0)):
                return 0, _Head(format=_FORMAT, title="", catalog="", files={}, since=0, retired=[]), {}
            key = _catalog_key(number)
            with suppress(Absent, msgspec.DecodeError, UnicodeDecodeError):  # a push may have replaced it just now
                data = b"".join(self._bucket.read(key, catalogs[key]))
                if msgspec.json.decode(data, type=dict).get("format", _FORMAT) != _FORMAT:
                    raise SourceError(f"{self.name} was pushed by a later release of mixlake", "upgrade mixlake")
                return number, msgspec.json.decode(data, type=_Head), catalogs
        raise SourceError(
            f"cannot read {self.name}/{key}: it is damaged",
            "delete it if an earlier catalog lies beside it; otherwise empty the mirror's folder and push again",
        )

    def open_for_writing(self) -> BucketState:
        if (names := self._bucket.names()) and MIRROR_MARKER not in names:
            raise SourceError(
                f"{self.name} holds files that are not a mirror's, such as {names[0]}", "name a new or an empty folder"
            )
        if (is_public := self._bucket.is_public()) and not self._public:
            raise UsageError(
                f"the bucket of {self.name} is public, so anyone could read what is written to it",
                "add --public if that is meant, or name a private bucket",
            )
        self._bucket.claim(MIRROR_MARKER, _MARKER)
        state = self.read_state()
        state.private = False if is_public else None
        return state

    def sync(
        self,
        wanted: Mapping[str, Upload],
        obsolete: Callable[[str], object],
        check: Callable[[State], None],
        title: str,
        meter: Meter | None = None,
    ) -> Changes:
        """Every file here is the mirror's own, so all that are not `wanted` are obsolete.

        After each attempt the bucket is listed again. That shows whose catalog has won, even if no answer came.
        """
        changes, state = Changes(), self.read_state()
        while True:
            check(state)
            if all(state.holds(path, upload) for path, upload in wanted.items()):
                changes.removed += self._sweep(state)
                return changes
            number = state.number + 1
            entries = self._upload(wanted, state, changes, meter)
            self._bucket.create(_catalog_key(number), _next_head(state, entries, wanted[CATALOG], title))
            changes.files, changes.bytes = changes.files + 1, changes.bytes + wanted[CATALOG].size
            state = self.read_state()
            if state.number < number or (state.head.files == entries and entries.keys() - state.files.keys()):
                raise SourceError(
                    f"{self.name} does not list all that was just written to it",
                    "see that nothing else deletes files there, and push again",
                )
            if not state.holds(CATALOG, wanted[CATALOG]):
                self._sweep(state)  # the loser's files may hold text that the winner has erased

    def _upload(
        self, wanted: Mapping[str, Upload], state: BucketState, changes: Changes, meter: Meter | None
    ) -> dict[str, _Entry]:
        """Upload the files that the next catalog lacks, and give all its entries."""
        entries = {
            path: state.head.files[path]
            if state.holds(path, each)
            else _Entry(state.number + 1, each.size, each.sha256)
            for path, each in wanted.items()
            if path != CATALOG
        }
        keys = {_file_key(entry.number, path): wanted[path] for path, entry in entries.items()}
        new = {key: each for key, each in keys.items() if state.objects.get(key) != each.size}
        changes.files, changes.bytes = changes.files + len(new), changes.bytes + sum(each.size for each in new.values())
        if meter:
            meter.total = changes.bytes
        waiting, running = deque(new), deque[tuple[Future[None], int]]()
        with closing(Downloads()) as pool:
            while waiting or running:
                while waiting and len(running) < CONNECTIONS and sum(size for _, size in running) < _UPLOADING_BYTES:
                    key = waiting.popleft()
                    running.append((pool.submit(self._put, key, new[key]), new[key].size))
                future, size = running.popleft()
                future.result()
                if meter:
                    meter.advance(size)
        return entries

    def _put(self, key: str, upload: Upload) -> None:
        upload.require_intact()
        self._bucket.put(key, upload.content)

    def _sweep(self, state: BucketState) -> int:
        """Delete what no catalog from this one on can need. Gives the number of the lake's files among that."""
        needed = {
            _catalog_key(state.number),
            *(_file_key(each.number, path) for path, each in state.head.files.items()),
        }
        old = [key for key in state.objects if _number_of(key) <= state.number and key not in needed]
        with closing(Downloads()) as pool:
            for future in [pool.submit(self._bucket.remove, key) for key in old]:
                future.result()
        return sum(1 for key in old if _FILE_KEY.fullmatch(key))

    def settle_history(self, title: str, command: str, squash: bool) -> None:
        """The history of a bucket is the old versions of its objects, if it keeps any."""
        if not (squash or ERASURE.search(title)):
            return
        if not self._bucket.is_s3:
            self._progress.note(f"if the store of {self.name} keeps deleted files, remove them there yourself")
            return
        versions = [each for folder in ("files", "catalogs") for each in self._bucket.old_versions(folder)]
        versions = [each for each in versions if _number_of(each.path)]
        if squash:
            self._bucket.remove_versions(versions)
            return
        head = self._read_head()[1]
        clean = {*head.files, *head.retired}

        def is_clean(key: str) -> bool:
            return file[2] in clean if (file := _FILE_KEY.fullmatch(key)) else _number_of(key) >= head.since

        if kept := [each for each in versions if not each.is_marker and not is_clean(each.path)]:
            raise StaleError(
                f"{self.name} is up to date, but its bucket keeps {counted(len(kept), 'old version')}"
                " that may still hold erased text",
                f"delete the old versions for good: mixlake {command} {self.name} --squash",
            )

    def download(self, state: BucketState, path: str, file: BinaryIO, check: Callable[[], object]) -> None:
        is_inline = path == CATALOG
        key = _catalog_key(state.number) if is_inline else _file_key(state.head.files[path].number, path)
        for _ in range(_READS):
            file.truncate(file.seek(0))
            try:
                file.writelines(
                    [state.head.catalog.encode()] if is_inline else self._bucket.read(key, state.objects[key])
                )
            except Absent:
                raise SourceError(
                    f"{self.name} changed while it was being read", "run this again; finished downloads are kept"
                ) from None
            file.flush()
            with suppress(ValueError):
                check()
                return
        raise SourceError(
            f"cannot download {self.name}/{key}: it is damaged",
            "delete that object, and push again from a machine that has the lake",
        )


def _next_head(state: BucketState, files: dict[str, _Entry], catalog: Upload, title: str) -> bytes:
    assert isinstance(catalog.content, bytes)
    old, since, retired = state.head, state.number + 1, list[str]()
    if old.title == title and ERASURE.search(title):
        since, retired = old.since, sorted({*old.retired, *old.files} - files.keys())
    text = catalog.content.decode()
    return msgspec.json.encode(
        _Head(format=_FORMAT, title=title, catalog=text, files=files, since=since, retired=retired)
    )
