"""An output folder in a bucket. Files are written in a local folder, and leave it as soon as they are uploaded.

A bucket has no lock. Instead, a writer reads the marker back before it replaces it, and stops if it is another's.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mixlake.errors import BusyError, MixlakeError
from mixlake.storage.multipart import Multipart, abandon_unfinished
from mixlake.storage.output import OutputFolder, Written, refuse_other_kind
from mixlake.storage.places import BucketPath

_CONNECTIONS = 8
_UPLOADING_BYTES = 100 << 20  # no upload starts while this much is under way, since s3fs holds each file in memory
_READ_BYTES = 4 << 20


@dataclass
class _Growing:
    """A file that is uploaded while its later stretches are still being written."""

    upload: Multipart
    sent: int = 0
    waiting: dict[int, tuple[Path, int]] = field(default_factory=dict)  # by its start: a stretch's file and its end
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)


class BucketOutput(OutputFolder):
    """The output at `place`. Only the thread that made it may call it."""

    place: BucketPath

    def __init__(self, place: BucketPath, folder: Path, marker_name: str) -> None:
        self._bucket, self._pool = place.bucket, ThreadPoolExecutor(_CONNECTIONS)
        self._uploads: dict[Future[Written], tuple[str, int]] = {}
        self._growing: dict[str, _Growing] = {}
        self._last_marker = self._read(place / marker_name)
        super().__init__(folder, marker_name, place)
        self._inherited = set(self.marker.files)  # until the first save, which a refused export does not reach

    def spool_room(self) -> int | None:
        return shutil.disk_usage(self.folder).free // 2

    def write(self, name: str, data: bytes) -> None:
        super().write(name, data)
        if self._read(self.place / name) != data:
            self._bucket.put(name, data)

    def remove(self, names: Iterable[str]) -> None:
        present = [name for name in names if self.has(name)]
        list(self._pool.map(self._bucket.remove, present))
        for name in present:
            (self.place.listing or {}).pop(name, None)

    def has(self, name: str) -> bool:
        return (self.place / name).exists()

    def add(self, written: Mapping[str, Written], at_once: bool = False) -> None:
        """Start uploading these files. This waits while earlier ones are in the way, which holds the writers back."""
        for name, each in written.items():
            while (
                len(self._uploads) >= _CONNECTIONS
                or sum(size for _, size in self._uploads.values()) >= _UPLOADING_BYTES
            ):
                self._record_uploads(None)
            self._uploads[self._pool.submit(self._upload, name, each)] = name, each.size
        self._record_uploads(0)

    def add_stretch(self, name: str, size: int, file: Path, start: int, stop: int) -> None:
        """`file` has the bytes from `start` to `stop` of `name`, at that offset. It is deleted once they are sent."""
        if name not in self._growing:
            self.remove([name])  # so that a damaged copy cannot be taken for this upload's result
            self._growing[name] = _Growing(Multipart(self._bucket, name, size))
        growing = self._growing[name]
        growing.waiting[start] = file, stop
        while growing.sent in growing.waiting:
            file, stop = growing.waiting.pop(growing.sent)
            with open(file, "rb") as stretch:
                stretch.seek(growing.sent)
                while data := stretch.read(_READ_BYTES):
                    growing.digest.update(data)
                    growing.upload.write(data)
                assert stretch.tell() == stop
            file.unlink()
            growing.sent = stop
        if growing.sent == size:
            growing.upload.finish()
            del self._growing[name]
            super().add({name: self._landed(name, growing.digest.hexdigest(), size)}, at_once=True)

    def settle(self) -> None:
        while self._uploads:
            self._record_uploads(None)
        super().settle()
        self.place = self.place.listed()
        if not all(self.is_finished(name) for name, written in self.marker.files.items() if written):
            raise self._taken_over()

    def close(self, is_interrupted: bool) -> None:
        """After a failure, record the uploads that succeed, and leave no parts behind. An interrupt does not wait."""
        if not is_interrupted and (self._uploads or self._growing):
            with suppress(MixlakeError):  # the first error is the one to report
                done = (future for future in self._uploads if not future.exception())
                super().add({self._uploads[future][0]: future.result() for future in done})
                self.save()
                abandon_unfinished(self._bucket, self._growing)
        self._pool.shutdown(wait=not is_interrupted, cancel_futures=True)
        if is_interrupted:
            self._bucket.cancel()

    def _upload(self, name: str, written: Written) -> Written:
        self._bucket.put(name, self.folder / name)
        (self.folder / name).unlink()
        return self._landed(name, written.sha256, written.size)

    def _landed(self, name: str, sha256: str, size: int) -> Written:
        if (found := self._bucket.object(name)) is None or found.size != size:
            raise self._taken_over()
        return Written(sha256, size, found.stamp)

    def _record_uploads(self, timeout: float | None) -> None:
        done = wait(self._uploads, timeout, FIRST_COMPLETED).done
        super().add({self._uploads[future][0]: future.result() for future in done})
        for future in done:
            del self._uploads[future]

    def _is_as_written(self, name: str, written: Written) -> bool:
        if (found := (self.place / name).found()) is None or found.size != written.size:
            return False
        if found.stamp != written.stamp:
            digest = hashlib.sha256()
            for piece in (self.place / name).pieces():
                digest.update(piece)
            if digest.hexdigest() != written.sha256:
                return False
            written.stamp = found.stamp
        return True

    def _write_marker(self, data: bytes) -> None:
        if self._read(BucketPath(self._bucket, self._marker_name)) != self._last_marker:
            raise self._taken_over()
        if data != self._last_marker:
            self._bucket.put(self._marker_name, data)
            self._last_marker = data
        abandon_unfinished(self._bucket, self._inherited)
        self._inherited.clear()

    def _taken_over(self) -> BusyError:
        return BusyError(
            f"another process is writing {self.place}", "wait for it to end, or stop it, and run this again"
        )

    @staticmethod
    def _read(file: BucketPath) -> bytes | None:
        with suppress(FileNotFoundError):
            return file.read_bytes()
        return None


@contextmanager
def bucket_output(place: BucketPath, folder: Path, marker_name: str) -> Iterator[BucketOutput]:
    """Like `output_folder`, for a URL. `folder` is an empty one that this process holds."""
    place = place.listed()
    refuse_other_kind(place, marker_name)
    output, is_interrupted = BucketOutput(place, folder, marker_name), False
    try:
        yield output
    except BaseException as error:
        is_interrupted = not isinstance(error, Exception)
        raise
    finally:
        output.close(is_interrupted)
