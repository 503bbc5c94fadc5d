"""Write an object piece by piece, so that it never has to lie whole on this machine."""

from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from mixlake.errors import SourceError
from mixlake.storage.buckets import Absent, Bucket

PART_BYTES = 16 << 20
_MOST_PARTS = 10_000  # S3's limit
_CONNECTIONS = 4


class Multipart:
    """An object of `size` bytes. S3 takes its parts side by side, and shows it only once it is finished."""

    def __init__(self, bucket: Bucket, path: str, size: int) -> None:
        self._bucket, self._path = bucket, path
        self._part_bytes, self._buffer = max(PART_BYTES, -(-size // _MOST_PARTS)), bytearray()
        self._parts: list[Future[dict[str, Any]]] = []
        self._running: deque[Future[dict[str, Any]]] = deque()
        self._pool = ThreadPoolExecutor(_CONNECTIONS)
        self._file = None if bucket.is_s3 else bucket.open_for_writing(path)
        self._id = self._call("create_multipart_upload")["UploadId"] if bucket.is_s3 else ""

    def write(self, data: bytes) -> None:
        if file := self._file:
            self._bucket.call("write", self._path, lambda _: file.write(data), attempts=1)
            return
        self._buffer += data
        while len(self._buffer) > self._part_bytes:
            self._send_part()

    def finish(self) -> None:
        if file := self._file:
            self._bucket.call("write", self._path, lambda _: file.close(), attempts=1)
            return
        self._send_part()
        parts = [{"PartNumber": number, "ETag": each.result()["ETag"]} for number, each in enumerate(self._parts, 1)]
        self._pool.shutdown()
        try:
            self._call("complete_multipart_upload", UploadId=self._id, MultipartUpload={"Parts": parts})
        except Absent:  # an attempt whose answer was lost may have completed it
            if self._bucket.object(self._path) is None:
                raise

    def _send_part(self) -> None:
        if len(self._running) >= _CONNECTIONS:
            self._running.popleft().result()
        body, number = bytes(memoryview(self._buffer)[: self._part_bytes]), len(self._parts) + 1
        del self._buffer[: self._part_bytes]
        self._parts.append(
            self._pool.submit(self._call, "upload_part", UploadId=self._id, PartNumber=number, Body=body)
        )
        self._running.append(self._parts[-1])

    def _call(self, method: str, **arguments: Any) -> dict[str, Any]:
        return self._bucket.call_s3("write", self._path, method, "Key", **arguments)


def abandon_unfinished(bucket: Bucket, paths: Collection[str]) -> None:
    """Delete the parts that killed uploads of these objects have left, which S3 would keep unseen."""
    if not (bucket.is_s3 and paths):
        return
    with suppress(SourceError):  # a key may be allowed to write, and not to do this
        for each in bucket.call_s3("list the uploads in", "", "list_multipart_uploads", "Prefix").get("Uploads", ()):
            if (path := bucket.path_of(each["Key"])) in paths:
                bucket.call_s3("abandon", path, "abort_multipart_upload", "Key", UploadId=each["UploadId"])
