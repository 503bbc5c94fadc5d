"""A folder in a bucket, or wherever else fsspec can write. Calls are retried, and fail with mixlake's own errors.

An error gives a store's status and code but never its words, which may repeat a key or a signature.
"""

import errno
import os
import random
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from fsspec.config import conf
from fsspec.core import url_to_fs

from mixlake.errors import SourceError, UsageError, first_line

T = TypeVar("T")

ATTEMPTS = 9  # their pauses add up to about a minute
FIRST_PAUSE = 0.2
_RANGE_BYTES = 8 << 20  # of a download: what it holds in memory, and what a failure costs
_S3 = ("s3", "s3a")
_PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504)  # S3 answers 409 while two conditional writes race
_PASSING_CODES = ("RequestTimeout", "BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch")  # their status is 400
_LASTING_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENOTDIR, errno.EISDIR)
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "mtime", "last_modified", "created")  # as various stores name it
_EVERYONE = ("/AllUsers", "/AuthenticatedUsers")


class Absent(SourceError):
    """The object does not exist."""


class Unsupported(SourceError):
    """The store cannot do this at all."""


class _Exists(SourceError):
    """An object that was to be created is there already."""


@dataclass(frozen=True)
class Object:
    """An object as the store describes it. Its `stamp` changes when its content does."""

    size: int
    stamp: str

    @classmethod
    def of(cls, details: dict[str, Any]) -> "Object":
        version = next((str(details[key]).strip('"') for key in _VERSION_KEYS if details.get(key)), "")
        return cls(details["size"], f"{details['size']}:{version}")


@dataclass(frozen=True)
class Version:
    """An overwritten or deleted object that a versioned bucket keeps, or the marker of a deletion."""

    path: str
    id: str
    is_marker: bool


class Bucket:
    """The objects below a URL, by their paths from there. Any thread may call it. `note` is told of long pauses."""

    def __init__(self, url: str, note: Callable[[str], None] = lambda text: None) -> None:
        protocol, _, rest = url.partition("://")
        if "::" in url or "?" in rest or re.match(r"[^/]*:.*@", rest):
            raise UsageError(
                "a bucket's URL may hold no password, query or chain of URLs, since it is stored and printed",
                "write it as s3://BUCKET/FOLDER, and put the keys in the environment",
            )
        self.is_s3, self._note, self._cancelled = protocol in _S3, note, threading.Event()
        options: dict[str, Any] = {"skip_instance_cache": True}  # a cached client would keep expired keys
        if self.is_s3:  # botocore's and s3fs's attempts would multiply those that are made here
            own = conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = {"retries": {"total_max_attempts": 1}} | own
        try:
            self._system, root = url_to_fs(url, **options)
        except ImportError as error:
            way_out = "run: pip install 'mixlake[s3]'" if self.is_s3 else first_line(error)
            raise SourceError(f"{url} needs a package that is not installed", way_out) from None
        except ValueError as error:
            raise UsageError(f"cannot open {url}: {first_line(error)}", "write it as s3://BUCKET/FOLDER") from None
        except Exception as error:  # some file systems connect at once
            raise SourceError(f"cannot open {url}: {_cause(error)}", "check the address and your credentials") from None
        self._root, self.url = root.rstrip("/"), url.rstrip("/")
        if not self._root:
            raise UsageError(f"{url} names no bucket or folder", "write it as s3://BUCKET/FOLDER")
        if self.is_s3:
            self._system.retries = 1
            self._system.max_concurrency = 2  # parts of a large file, each of which takes 50 MB of memory

    def cancel(self) -> None:
        """End the pauses of every thread, and start no further call."""
        self._cancelled.set()

    def names(self) -> list[str]:
        """The files and folders that lie directly below the URL."""
        with suppress(Absent):
            found = self.call("list", "", lambda at: self._fresh().ls(at, detail=False))
            return sorted(filter(None, (name.removeprefix(self._root).strip("/") for name in found)))
        return []

    def sizes(self, folder: str = "") -> dict[str, int]:
        return {path: each.size for path, each in self.objects(folder).items()}

    def objects(self, folder: str = "") -> dict[str, Object]:
        """Each object below `folder`, at any depth."""

        def find(at: str) -> dict[str, Any]:
            # The generic walk would pass over a folder that it cannot list. s3fs does not, and lacks the option.
            return self._fresh().find(at, detail=True, **({} if self.is_s3 else {"on_error": "raise"}))

        with suppress(Absent):
            found = self.call("list", folder, find).items()
            return {name.removeprefix(f"{self._root}/"): Object.of(each) for name, each in found if name[-1] != "/"}
        return {}

    def object(self, path: str) -> Object | None:
        with suppress(Absent):
            details = self.call("read", path, lambda at: self._fresh().info(at))
            return Object.of(details) if details["type"] == "file" else None
        return None

    def read(self, path: str, size: int) -> Iterator[bytes]:
        """The content of an object of `size` bytes, in pieces."""
        for start in range(0, size, _RANGE_BYTES):
            yield self.read_range(path, start, min(size, start + _RANGE_BYTES))

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        return self.call("read", path, lambda at: self._system.cat_file(at, start=start, end=stop))

    def put(self, path: str, content: Path | bytes) -> None:
        """Write an object, over any that is there."""

        def write(at: str) -> None:
            self._make_parent(at)
            if isinstance(content, bytes):
                self._system.pipe_file(at, content)
            else:
                self._system.put_file(str(content), at)

        self.call("write", path, write)

    def open_for_writing(self, path: str) -> BinaryIO:
        """The file system's own file. Pass each use of it to `call`, with one attempt."""

        def opened(at: str) -> BinaryIO:
            self._make_parent(at)
            return self._system.open(at, "wb")

        return self.call("write", path, opened)

    def create(self, path: str, data: bytes) -> bool:
        """Write an object only if there is none. False means that one is there, perhaps from an unanswered attempt."""

        def write(at: str) -> None:
            self._make_parent(at)
            with self._system.open(at, "xb") as file:  # fsspec's generic `pipe_file` would look first and then write
                file.write(data)

        with suppress(_Exists):
            self.call("write", path, write)
            return True
        return False

    def claim(self, marker: str, data: bytes) -> None:
        """Write `marker` if it is absent, and refuse a store that would then let it be created again."""
        with suppress(Unsupported):
            if not self.create(marker, data) or not self.create(marker, data):
                return
            self.remove(marker)
        raise Unsupported(
            f"{self.url} cannot create a file only if it is absent, so two machines could overwrite each other there",
            "use a store that honours conditional writes (If-None-Match), or a Hub repo",
        )

    def remove(self, path: str) -> None:
        """Delete an object, if it is there. s3fs's deletion in bulk would hide a refusal."""
        with suppress(Absent):
            self.call("delete", path, self._system.rm_file)

    def is_public(self) -> bool:
        """Whether S3 says that anyone may use the bucket. A store that does not say is taken to be private."""
        answers: dict[str, Any] = {}
        for method in ("get_bucket_policy_status", "get_bucket_acl") if self.is_s3 else ():
            with suppress(Exception):
                answers |= self._system.call_s3(method, Bucket=self._root.partition("/")[0])
        grantees = [each.get("Grantee", {}).get("URI", "") for each in answers.get("Grants", ())]
        return answers.get("PolicyStatus", {}).get("IsPublic") or any(each.endswith(_EVERYONE) for each in grantees)

    def old_versions(self, folder: str = "") -> list[Version]:
        """What S3 keeps below `folder` beside the present objects. A store that has no versions gives none."""
        versions, after = [], dict[str, str]()
        with suppress(Unsupported):
            while self.is_s3:
                page = self.call_s3(
                    "list the versions of", folder and f"{folder}/", "list_object_versions", "Prefix", **after
                )
                old = [(each, False) for each in page.get("Versions", ()) if not each["IsLatest"]]
                for each, is_marker in (*old, *((each, True) for each in page.get("DeleteMarkers", ()))):
                    versions.append(Version(self.path_of(each["Key"]), each["VersionId"], is_marker))
                if not page.get("IsTruncated"):
                    break
                after = {
                    name: page[f"Next{name}"] for name in ("KeyMarker", "VersionIdMarker") if page.get(f"Next{name}")
                }
        return versions

    def remove_versions(self, versions: Iterable[Version]) -> None:
        """Delete these for good. The markers go last, since removing one brings back the version beneath it."""
        for each in sorted(versions, key=lambda each: each.is_marker):
            with suppress(Absent):
                self.call_s3("delete an old version of", each.path, "delete_object", "Key", VersionId=each.id)

    def call_s3(self, verb: str, path: str, method: str, path_argument: str, **arguments: Any) -> dict[str, Any]:
        """The answer to a method of S3's own, which takes the key of `path` as its `path_argument`."""
        bucket, _, key = f"{self._root}/{path}".partition("/")
        arguments |= {"Bucket": bucket, path_argument: key}
        return self.call(verb, path, lambda _: self._system.call_s3(method, **arguments))

    def path_of(self, key: str) -> str:
        """The path from the URL of one of S3's own keys."""
        return f"{self._root.partition('/')[0]}/{key}".removeprefix(f"{self._root}/")

    def _fresh(self) -> Any:
        self._system.invalidate_cache()
        return self._system

    def _make_parent(self, at: str) -> None:
        if not self.is_s3:  # S3 has no folders, and s3fs would make the bucket
            self._system.makedirs(at.rpartition("/")[0], exist_ok=True)

    def call(self, verb: str, path: str, attempt: Callable[[str], T], attempts: int = ATTEMPTS) -> T:
        """The result of `attempt`, which is given the file system's own name for `path`."""
        failure, failures = f"cannot {verb} {self.url}/{path}".rstrip("/"), 0
        while not self._cancelled.is_set():
            try:
                return attempt(f"{self._root}/{path}".rstrip("/"))
            except MemoryError:
                raise
            except Exception as error:
                cause, failures = _cause(error), failures + 1
                if lasting := self._lasting(error, f"{failure}: {cause}"):
                    raise lasting from None
            if failures >= attempts:
                raise SourceError(
                    f"{failure}: {cause}" + f" ({failures} attempts)" * (failures > 1),
                    "check the address and the network, and run this again; finished work is kept",
                )
            seconds = FIRST_PAUSE * 2 ** (failures - 1) * random.uniform(1, 1.3)
            if seconds > 3:  # long enough to look like a hang
                self._note(f"{cause}; trying again in {seconds:.0f} s")
            self._cancelled.wait(seconds)
        raise SourceError(f"{failure}: the transfer was cancelled")

    def _lasting(self, error: Exception, message: str) -> SourceError | None:
        """The error to raise, or None if another attempt may succeed."""
        (status, code), kind = _answer(error), type(error).__name__
        if status in _PASSING_STATUSES or code in _PASSING_CODES:
            return None
        if isinstance(error, FileExistsError) or status == 412:
            return _Exists(message)
        if code == "NoSuchBucket":
            return SourceError(message, "correct the bucket's name, or make the bucket first")
        if isinstance(error, FileNotFoundError):
            return Absent(message)
        if isinstance(error, PermissionError) or status in (401, 403) or re.search("Token|Credential", code or kind):
            keys = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" if self.is_s3 else "your credentials"
            return SourceError(message, f"check that {keys} are current and allow this; finished work is kept")
        if isinstance(error, NotImplementedError) or status == 501:
            return Unsupported(message)
        is_mistake = isinstance(error, ValueError | TypeError) or kind in ("ParamValidationError", "ProfileNotFound")
        if status or is_mistake or getattr(error, "errno", None) in _LASTING_ERRNOS:
            return SourceError(message, "check the URL, the store and its settings; finished work is kept")
        return None


def _answer(error: BaseException) -> tuple[int, str]:
    """The status and the code with which S3 refused, or 0 and "". s3fs wraps botocore's error, which has them."""
    response = getattr(error.__cause__ or error, "response", None)
    if not isinstance(response, dict):
        return 0, ""
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), response.get("Error", {}).get("Code") or ""


def _cause(error: BaseException) -> str:
    status, code = _answer(error)
    if status:
        return f"the store answered {status} {code if code.isalpha() else ''}".strip()
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else type(error).__name__
