"""Where an export lies: in a folder, or below a URL. fsspec is imported only once a URL is met."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from mixlake.errors import UsageError
from mixlake.storage.folders import DEFAULT_MIX, PathLike, export_folder, is_url, local_path

if TYPE_CHECKING:
    from mixlake.storage.buckets import Bucket, Object


@dataclass(frozen=True, eq=False)
class BucketPath:
    """A URL, or a file below it, with the few methods of `Path` that reading an export takes.

    With a `listing`, it answers from that whether a file exists. Without one, it asks the store each time.
    """

    bucket: "Bucket"
    path: str = ""
    listing: "dict[str, Object] | None" = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.bucket.url}/{self.path}".rstrip("/")

    def __truediv__(self, name: str) -> "BucketPath":
        return replace(self, path=f"{self.path}/{name}".lstrip("/"))

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> "BucketPath":
        return replace(self, path=self.path.rpartition("/")[0])

    def listed(self) -> "BucketPath":
        """The same place, with a listing of the store as it is now."""
        return replace(self, listing=self.bucket.objects())

    def found(self) -> "Object | None":
        return self.bucket.object(self.path) if self.listing is None else self.listing.get(self.path)

    def is_file(self) -> bool:
        return self.found() is not None

    exists = is_file

    def pieces(self) -> Iterator[bytes]:
        if (found := self.found()) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self.bucket.read(self.path, found.size)

    def read_bytes(self) -> bytes:
        return b"".join(self.pieces())


Place: TypeAlias = Path | BucketPath


def place_of(path: PathLike, what: str) -> Place:
    """The folder or the URL that a user has named. `what` names it in an error, as in "--out"."""
    if not is_url(path):
        return local_path(path, what)
    if "://" not in os.fspath(path):
        raise UsageError(f"{what} is a URL with a single slash", "write it as s3://BUCKET/FOLDER, and not as a Path")
    if (protocol := os.fspath(path).partition("://")[0].lower()) in ("hf", "http", "https"):
        raise UsageError(
            f"{what} is the URL of a web site ({protocol}://), not of a bucket",
            "name a folder or s3://BUCKET/FOLDER; `mixlake publish --with-export DIR` puts shards on the Hub",
        )
    from mixlake.storage.buckets import Bucket

    return BucketPath(Bucket(os.fspath(path)))


def export_place(out: PathLike | None, format: str, mix: str = DEFAULT_MIX) -> Place:
    """Like `export_folder`, but `out` may be a URL."""
    return export_folder(None, format, mix) if out is None else place_of(out, "--out")


def ref_to(folder: Place) -> PathLike:
    """The export as a reference to its snapshot."""
    return folder if isinstance(folder, Path) else str(folder)


def matching(folder: Place, pattern: str) -> list[str]:
    """The files below `folder` that a glob matches, by their paths from there."""
    if isinstance(folder, Path):
        return sorted(path.relative_to(folder).as_posix() for path in folder.glob(pattern) if not path.is_dir())
    steps = pattern.split("/")
    paths = (path.split("/") for path in (folder.bucket.objects() if folder.listing is None else folder.listing))
    return sorted("/".join(each) for each in paths if len(each) == len(steps) and all(map(fnmatchcase, each, steps)))


@contextmanager
def fetching(folder: Place, names: Iterable[str], local: Path) -> Iterator[None]:
    """A block within which `local` has those of these files that a bucket has. A folder is its own `local`."""
    copies = []
    try:
        for name in names:
            if isinstance(file := folder / name, BucketPath) and file.is_file():
                copies.append(local / name)
                copies[-1].parent.mkdir(parents=True, exist_ok=True)
                with open(copies[-1], "wb") as copy:
                    copy.writelines(file.pieces())
        yield
    finally:
        for path in copies:
            path.unlink(missing_ok=True)
