"""Find the files that a URL stands for: on a web server, in S3, or wherever else fsspec reaches."""

import glob
import os
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from fsspec.config import conf
from fsspec.core import url_to_fs

from mixlake.errors import SourceError, UsageError, first_line
from mixlake.progress import Progress
from mixlake.quantities import counted
from mixlake.recipe.portable import SECRET_LEFT_OUT, without_credentials
from mixlake.sources.files import InputFile
from mixlake.sources.listing import Reserved, choose_data, folder_in, refuse_splits_in, without_reserved
from mixlake.sources.naming import EXTENSIONS, format_of
from mixlake.sources.remote.downloads import Downloads, retrying
from mixlake.sources.remote.files import FileCache, RemoteFile
from mixlake.sources.remote.retries import TransientError
from mixlake.sources.remote.web import web_file
from mixlake.sources.table_folders import refuse_remote_table
from mixlake.sources.walking import alternatives, is_named_by_extension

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

        from mixlake.sources.remote.hub_repo import HubFile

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


def list_urls(
    urls: Sequence[str], label: str, progress: Progress, format: str | None, reserved: Reserved = None
) -> list[InputFile]:
    """Every data file under `urls` (files, folders or globs), once. Names are as they would be on a disk."""

    def warn(text: str) -> None:
        progress.warn(f"{label}: {text}")

    roots: list[str] = []
    chosen: dict[str, Details] = {}
    for url in (each for given in urls for each in _alternatives(given)):
        if url.endswith(SECRET_LEFT_OUT):
            raise SourceError(
                f"{label}: the lake does not store the credentials or the query of {without_credentials(url)}",
                "name the recipe that has them",
            )
        if "::" in url.partition("://")[0]:
            raise UsageError(
                f"{label}: {without_credentials(url)} is a chain of URLs", "give the file's own URL, or unpack it"
            )
        root_url, found = _expand(url, warn)
        roots.append(os.path.dirname(_path_of(url)) if list(found) == [url] else _path_of(root_url))
        if not found and url in urls:
            raise SourceError(f'{label}: no file matches "{without_credentials(url)}"', "correct path")
        if list(found) != [url]:
            by_extension = {each for each in found if _is_glob(url) and is_named_by_extension(each, url)}
            offered = without_reserved(
                [each for each in found if each not in urls], reserved, label, progress, root_url
            )
            data = choose_data(offered, format, label, progress, root_url, by_extension)
            if reserved is not None and not _is_glob(folder_in(url)):
                refuse_splits_in(without_credentials(url), [each.removeprefix(root_url) for each in data], label)
            found = {each: found[each] for each in data}
        elif not (format or format_of(_path_of(url))):
            raise SourceError(
                f"{label}: the name {without_credentials(url)} does not tell its format",
                f"set format to one of: {', '.join(EXTENSIONS)}",
            )
        chosen |= found
    if not chosen:
        raise SourceError(
            f"{label}: {', '.join(map(without_credentials, urls))} holds no data file",
            f"mixlake reads {', '.join(EXTENSIONS)}; for files with other extensions, set format",
        )
    root = os.path.commonpath(roots)

    def described(url: str) -> InputFile:
        name = os.path.relpath(_path_of(url), root)
        kind, details = format or format_of(name) or "", chosen[url]
        if _is_web(url):
            return web_file(name, url, kind, warn)
        stored = StoredFile(name, url, kind, details["size"], _stamp(details), True, FileCache(warn))
        if url.startswith("hf://datasets/"):
            return retrying(url, warn).run(lambda: _OnTheHub.of(stored, bool(details.get("lfs"))))
        return stored

    with closing(Downloads()) as downloads:
        files = [future.result() for future in [downloads.submit(described, url) for url in chosen]]
    if empty := sum(not file.size for file in files):
        warn(f"skipped {counted(empty, 'empty file')}")
    return [file for file in files if file.size]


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


def _expand(url: str, warn: Callable[[str], None]) -> tuple[str, dict[str, Details]]:
    """The URL of the folder that names are relative to, and the files. A URL that is a file comes back as given."""
    if _is_web(url) and not _is_glob(url) and not _path_of(url).endswith("/"):
        return url, {url: {}}

    def listed() -> tuple[str, dict[str, Details]]:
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
                return url, {url: details}
            else:
                found = system.find(inside, detail=True)
        # Names are joined to the URL as it was given, since some file systems leave the host out of theirs.
        given = url.rstrip("/").rsplit("/", len(pattern))[0]
        below = {name[len(base) :].lstrip("/"): each for name, each in found.items() if name.startswith(base)}
        refuse_remote_table([*below, *index], without_credentials(url))
        return given, {
            f"{given}/{name}": details
            for name, details in below.items()
            if details["type"] == "file" and not name.endswith("/") and not _HIDDEN_FOLDER.search(name)
        }

    return retrying(without_credentials(url), warn).run(listed)
