"""Find the files that a URL stands for: on a web server, in S3, or wherever else fsspec reaches."""

import glob
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from fsspec.config import conf
from fsspec.core import url_to_fs

from mixlake.errors import SourceError, UsageError, first_line
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.naming import format_to_read
from mixlake.inputs.find.table_folders import refuse_remote_table
from mixlake.inputs.find.walking import alternatives, is_named_by_extension
from mixlake.inputs.remote.downloads import Downloads, retrying
from mixlake.inputs.remote.files import FileCache, RemoteFile
from mixlake.inputs.remote.retries import TransientError
from mixlake.inputs.remote.web import web_file
from mixlake.messages.progress import Progress
from mixlake.recipe.portable import SECRET_LEFT_OUT, without_credentials
from mixlake.storage.folders import CATALOG_BACKUP, EXPORT_MARKER, MIRROR_MARKER, PUBLICATION_MARKER

_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "https", "https": "https"}
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "last_modified", "created")
_HIDDEN_FOLDER = re.compile(r"(^|/)(\.[^/]*|__MACOSX|_temporary|_delta_log)/")
_S3_OPTIONS = {  # s3fs's options, and the variables that set each
    "key": ("AWS_ACCESS_KEY_ID",),
    "secret": ("AWS_SECRET_ACCESS_KEY",),
    "token": ("AWS_SESSION_TOKEN",),
    "endpoint_url": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
}

Details = dict[str, Any]


@dataclass(frozen=True)
class StoredFile(RemoteFile):
    """A file of an fsspec file system."""

    @property
    def address(self) -> str:
        return without_credentials(self.location)

    def check_unchanged(self) -> None:
        def current() -> Details:
            with _reaching(self.location, options=self.credentials) as (system, path):
                system.invalidate_cache()
                return system.info(path)

        if _stamp(retrying(self.address, self.cache.warn).run(current)) != self.stamp:
            raise self._changed()

    def _own_credentials(self) -> Mapping[str, Any]:
        """What the environment and fsspec's settings say. Profiles and roles are left to each machine."""
        protocol = self.location.partition("://")[0]
        options = dict(conf.get(protocol, {}))
        if _EXTRAS.get(protocol) != "s3" or options.keys() & {"anon", "profile", "client_kwargs", *_S3_OPTIONS}:
            return options
        values = {option: filter(None, map(os.environ.get, names)) for option, names in _S3_OPTIONS.items()}
        return options | {option: value for option, found in values.items() if (value := next(found, None))}

    def _request(self, start: int, stop: int | None) -> Generator[bytes, None, None]:
        with _reaching(self.location, options=self.credentials) as (system, path):
            data = system.cat_file(path, start=start, end=stop)
        yield data


@dataclass(frozen=True)
class _OnTheHub(StoredFile):
    """A file of an hf:// URL. fsspec lists it, but would call the Hub's resolver for every range that is read."""

    file: RemoteFile | None = field(default=None, compare=False)

    @classmethod
    def of(cls, stored: StoredFile, is_large: bool) -> "_OnTheHub":
        from huggingface_hub import hf_hub_url

        from mixlake.inputs.remote.hub_repo import HubFile

        with _reaching(stored.location) as (system, path):
            found = system.resolve_path(path)
        url = hf_hub_url(found.repo_id, found.path_in_repo, repo_type="dataset", revision=found.revision)
        shared = (stored.format, stored.size, stored.stamp, True, stored.cache)
        file = HubFile(found.path_in_repo, url, *shared, repo=found.repo_id, is_large=is_large)
        return cls(stored.name, stored.location, *shared, file=file)

    def download(self, start: int, stop: int | None) -> Generator[bytes, None, None]:
        assert self.file
        return replace(self.file, cache=self.cache, credentials=self.credentials).download(start, stop)

    def _own_credentials(self) -> Mapping[str, Any]:
        assert self.file
        return self.file._own_credentials()


def _is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _stamp(details: Details) -> str:
    version = next((str(details[key]).strip('"') for key in _VERSION_KEYS if details.get(key)), "")
    return f"{details['size']}:{version}"


@contextmanager
def _reaching(
    url: str, first_contact: bool = False, options: Mapping[str, Any] | None = None
) -> Iterator[tuple[Any, str]]:
    """The URL's file system and its path there. Each kind has errors of its own, which are sorted here."""
    protocol = url.partition("://")[0]
    try:
        try:
            system, path = url_to_fs(url, **options or {})
        except ValueError as error:
            raise UsageError(f"cannot read {without_credentials(url)}: {first_line(error)}", "correct path") from None
        yield system, path
    except (UsageError, MemoryError):
        raise
    except ImportError as error:
        way_out = f"run: pip install 'mixlake[{_EXTRAS[protocol]}]'" if protocol in _EXTRAS else first_line(error)
        raise SourceError(
            f"reading {without_credentials(url)} needs a package that is not installed", way_out
        ) from None
    except FileNotFoundError:
        raise SourceError(f"there is nothing at {without_credentials(url)}", "correct path") from None
    except Exception as error:
        if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
            keys = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or FSSPEC_S3_ANON=true for a public bucket"
            way_out = keys if _EXTRAS.get(protocol) == "s3" else "check your credentials"
            raise SourceError(f"cannot read {without_credentials(url)}: {first_line(error)}", way_out) from None
        raise TransientError(first_line(error), never_answered=first_contact) from None


class UrlWalker:
    """Finds the files that a recipe's URLs stand for. Their names are as they would be on a disk."""

    def __init__(self, label: str, progress: Progress) -> None:
        self._label, self._progress = label, progress
        self.outputs: set[str] = set()
        self.hidden: set[str] = set()
        self.by_extension: set[str] = set()
        self._details: dict[str, Details] = {}
        self._files: set[str] = set()  # the patterns that are files

    def _warn(self, text: str) -> None:
        self._progress.warn(f"{self._label}: {text}")

    def expand(self, pattern: str) -> tuple[str, list[str]]:
        if pattern.endswith(SECRET_LEFT_OUT):
            raise SourceError(
                f"{self._label}: the lake does not store the credentials or the query of {self.shown(pattern)}",
                "name the recipe that has them",
            )
        if "::" in pattern.partition("://")[0]:
            raise UsageError(
                f"{self._label}: {self.shown(pattern)} is a chain of URLs", "give the file's own URL, or unpack it"
            )
        roots, paths = [], list[str]()
        for url in _alternatives(pattern):
            root, found, outputs = _expand(url, self._warn)
            hidden = {each: _HIDDEN_FOLDER.search(each[len(root) :]) for each in found}
            self.hidden |= {each[: len(root) + inside.end() - 1] for each, inside in hidden.items() if inside}
            found = {each: details for each, details in found.items() if not hidden[each]}
            roots.append(os.path.dirname(_path_of(url)) if list(found) == [url] else _path_of(root))
            paths += found
            self._details |= found
            self.outputs |= outputs
            self.by_extension |= {
                each for each in found if each == url or (_is_glob(url) and is_named_by_extension(each, url))
            }
        if not paths:
            raise SourceError(f'{self._label}: no file matches "{self.shown(pattern)}"', "correct path")
        self._files |= {pattern} if paths == [pattern] else set()
        return self.common_root(roots), paths

    def is_file(self, pattern: str) -> bool:
        return pattern in self._files

    def is_folder(self, pattern: str) -> bool:
        return not (self.is_file(pattern) or _is_glob(pattern) or _alternatives(pattern) != [pattern])

    def common_root(self, roots: Iterable[str]) -> str:
        return os.path.commonpath(list(roots))

    def name_of(self, path: str, root: str) -> str:
        return os.path.relpath(_path_of(path), root)

    def shown(self, pattern: str) -> str:
        return without_credentials(pattern)

    def head_of(self, path: str, unpacked: bool = False) -> bytes:
        return b""

    def outdated(self, paths: Sequence[str]) -> set[str]:
        return set()  # `expand` refuses a table that has an index

    def described(self, paths: Sequence[str], root: str, format: str | None) -> list[InputFile]:
        def describe(url: str) -> InputFile:
            name, details = self.name_of(url, root), self._details[url]
            kind = format_to_read(name, format)
            if _is_web(url):
                return web_file(name, url, kind, self._warn)
            stored = StoredFile(name, url, kind, details["size"], _stamp(details), True, FileCache(self._warn))
            if url.startswith("hf://datasets/"):
                return retrying(url, self._warn).run(lambda: _OnTheHub.of(stored, bool(details.get("lfs"))))
            return stored

        with closing(Downloads()) as downloads:
            return [future.result() for future in [downloads.submit(describe, url) for url in paths]]


def _path_of(url: str) -> str:
    """The host or bucket, and the path on it."""
    address = re.sub(r"(?<=://)[^/]*@", "", url, count=1).partition("?")[0] if _is_web(url) else url
    path = re.sub(r"(?<=://)[^/]*:[^/]*@", "", address).partition("://")[2].lstrip("/")
    return "/" + (unquote(path) if _is_web(url) else path)


def _is_glob(url: str) -> bool:
    return bool(re.search(r"\*" if _is_web(url) else r"[*?[]", _path_of(url)))


def _alternatives(url: str) -> list[str]:
    address, mark, query = url.partition("?") if _is_web(url) else (url, "", "")
    return [each + mark + query for each in alternatives(address)]


def _expand(url: str, warn: Callable[[str], None]) -> tuple[str, dict[str, Details], set[str]]:
    """The URL of the folder that names are relative to, the files, and the folders left out as mixlake's own output.

    A URL that is a file comes back as given.
    """
    if _is_web(url) and not _is_glob(url) and not _path_of(url).endswith("/"):
        return url, {url: {}}, set()

    def listed() -> tuple[str, dict[str, Details], set[str]]:
        index: list[str] = []
        with _reaching(url, first_contact=True) as (system, inside):
            system.invalidate_cache()  # an earlier build in this process may have listed it
            # As on a disk, the leading parts that exist are taken literally.
            steps, fixed = inside.rstrip("/").split("/"), 0
            while fixed < len(steps) and (
                not re.search(r"\*" if _is_web(url) else r"[*?[]", steps[fixed])
                or ("*" not in steps[fixed] and system.exists("/".join(steps[: fixed + 1])))
            ):
                fixed += 1
            base, pattern = "/".join(steps[:fixed]), steps[fixed:]
            if pattern:
                escaped = base if _is_web(url) else glob.escape(base)
                found = system.glob("/".join([escaped, *pattern]), detail=True)
                for folder in [name for name, details in found.items() if details["type"] == "directory"]:
                    found |= {} if "**" in inside else system.find(folder, detail=True)
                if not _is_web(url):
                    index = [each for each in ("_delta_log/", ".hoodie/") if system.exists(f"{base}/{each}")]
            elif not _is_web(url) and (details := system.info(inside))["type"] != "directory":
                return url, {url: details}, set()
            else:
                found = system.find(inside, detail=True)
        # Names are joined to the URL as it was given, since some file systems leave the host out of theirs.
        given = url.rstrip("/").rsplit("/", len(pattern))[0]
        below = {name[len(base) :].lstrip("/"): each for name, each in found.items() if name.startswith(base)}
        refuse_remote_table([*below, *index], without_credentials(url))
        folders = {os.path.dirname(name) for name in below} if pattern and not _is_web(url) else set()
        outputs = tuple(each + "/" for each in _outputs_among(below, folders, given))
        files = {
            f"{given}/{name}": details
            for name, details in below.items()
            if details["type"] == "file" and not (name.endswith("/") or name.startswith(outputs))
        }
        return given, files, {f"{given}/{each}" for each in outputs}

    return retrying(without_credentials(url), warn).run(listed)


def _outputs_among(names: Iterable[str], folders: Iterable[str], root: str) -> set[str]:
    """The folders below `root` that are exports, publications or lakes.

    `names` may show their markers. A glob does not, so those above its `folders` are asked for.
    """
    markers = (EXPORT_MARKER, PUBLICATION_MARKER, MIRROR_MARKER, CATALOG_BACKUP)
    found = {os.path.dirname(name) for name in names if os.path.basename(name) in markers}
    if above := {
        str(each) for folder in folders for each in (PurePosixPath(folder), *PurePosixPath(folder).parents)
    } - {"."}:
        with _reaching(root) as (system, base):
            listings = {each: map(os.path.basename, system.ls(f"{base}/{each}", detail=False)) for each in above}
        found |= {each for each, listed in listings.items() if not set(markers).isdisjoint(listed)}
    return found - {""}
