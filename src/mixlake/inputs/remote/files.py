"""A file on another machine, read by ranges. No copy of it goes to a download cache."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, ClassVar, Self, cast

from mixlake.errors import SourceError
from mixlake.inputs.files import InputFile
from mixlake.inputs.remote.downloads import check_cancelled, retrying
from mixlake.inputs.remote.readers import ParquetReader, RangeReader, ReadAhead, SequentialReader
from mixlake.inputs.remote.retries import TransientError

_REMEMBERED = 4 << 20  # the most bytes that are cached of what checking a file's columns has read
_SMALL_PARQUET = 1 << 16  # Arrow reads this much of any file to find its footer


def _ignore(warning: str) -> None:
    pass


@dataclass
class FileCache:
    """What has been learnt of a file, so that it is not asked for again."""

    warn: Callable[[str], None] = _ignore  # told of long pauses
    blocks: dict[int, bytes] = field(default_factory=dict)  # by offset: its footer, and what checking its columns read
    redirects: dict[str, str] = field(default_factory=dict)  # the signed link that its address has led to
    footer: Future[int | None] | None = None  # where a Parquet footer starts

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return FileCache, (_ignore, self.blocks, self.redirects)

    def copy(self, warn: Callable[[str], None]) -> "FileCache":
        return FileCache(warn, dict(self.blocks), dict(self.redirects))

    def forget(self) -> None:
        self.blocks, self.footer, self.redirects = {}, None, {}


@dataclass(frozen=True)
class RemoteFile(InputFile):
    """`stamp` is the server's name for the content. A kind of server supplies `_request`."""

    has_ranges: bool = True  # if not, it can only be read from its start, and `size` may be a guess
    cache: FileCache = field(default_factory=FileCache, compare=False, repr=False)
    # The coordinator's, on a worker. While it is empty, a process finds its own.
    credentials: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    prefetched: Sequence[tuple[range, Future[bytes]]] = field(default=(), compare=False, repr=False)  # in order
    read_ahead: ReadAhead | None = field(default=None, compare=False, repr=False)

    is_remote: ClassVar[bool] = True

    def open(self) -> BinaryIO:
        if not self.has_ranges:
            return cast(BinaryIO, SequentialReader(self.download(0, None)))
        read = self.fetch if self.read_ahead or self.prefetched else self._fetch_and_remember
        footer = self.footer_start() if self.format == "parquet" else None
        if footer is not None:
            return cast(BinaryIO, ParquetReader(read, self.size, self.read_ahead, footer))
        read_ahead = self.read_ahead or (None if self.prefetched else ReadAhead.of(self.size))
        return cast(BinaryIO, RangeReader(read, self.size, read_ahead))

    def for_worker(self) -> Self:
        """A copy to send in a task, with what this process has learnt of the file and its credentials for it."""
        return replace(self, cache=self.cache.copy(self.cache.warn), credentials=self._own_credentials())

    def digest(self) -> str:
        return self.stamp

    def check_unchanged(self) -> None:
        """Nothing to do, where each request is tied to the version that was listed."""

    def footer_start(self) -> int | None:
        """Fetch a Parquet file's footer, once. None if the file has none, or is so small that it came whole."""
        return self.cache.footer.result() if self.cache.footer else self.fetch_footer()

    def fetch_footer(self) -> int | None:
        if self.size <= _SMALL_PARQUET:
            self.cache.blocks[0] = self.fetch(0, self.size)
            return None
        end = self.size - 8
        tail = self.cache.blocks[end] = self.fetch(end, self.size)
        start = end - int.from_bytes(tail[:4], "little")
        if tail[4:] != b"PAR1" or start < 4:
            return None
        self.cache.blocks[start] = self.fetch(start, end)
        return start

    def fetch(self, start: int, stop: int) -> bytes:
        """These bytes, of which only those that are not at hand are downloaded."""
        fragments: list[bytes] = []
        for offset, data in self._at_hand(start, stop):
            if offset + len(data) > start:
                fragments += self.download(start, offset)
                fragments.append(data[max(0, start - offset) :])
                start = offset + len(data)
        fragments += self.download(start, stop)
        return b"".join(fragments)

    def download(self, start: int, stop: int | None) -> Generator[bytes, None, None]:
        """The bytes up to `stop`, or else to the end. A broken transfer is taken up where it broke."""
        backoff = retrying(self.address, self.cache.warn)
        while stop is None or start < stop:
            try:
                with closing(self._request(start, stop)) as chunks:
                    for chunk in chunks:
                        check_cancelled()
                        if chunk := chunk[: None if stop is None else stop - start]:
                            start, backoff.failures = start + len(chunk), 0
                            yield chunk
                if stop is None:
                    return
                if start < stop:
                    self.check_unchanged()
                    raise TransientError("the server sent too few bytes")
            except TransientError as error:
                backoff.after(error)

    @property
    def address(self) -> str:
        """For messages."""
        return self.location

    def _own_credentials(self) -> Mapping[str, Any]:
        return {}

    def _request(self, start: int, stop: int | None) -> Generator[bytes, None, None]:
        """One attempt. Raises TransientError if another is worth making, else SourceError."""
        raise NotImplementedError

    def _changed(self) -> SourceError:
        return SourceError(f"{self.address} changed while it was being read", "run this again to read the new version")

    def _fetch_and_remember(self, start: int, stop: int) -> bytes:
        data, blocks = self.fetch(start, stop), self.cache.blocks
        if len(blocks.get(start, b"")) < len(data) <= _REMEMBERED - sum(map(len, list(blocks.values()))):
            blocks[start] = data
        return data

    def _at_hand(self, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """What has been prefetched or cached of these bytes, by rising offset."""
        if self.prefetched:
            first = bisect_right(self.prefetched, start, key=lambda each: each[0].stop)
            for block, future in self.prefetched[first:]:
                if block.start >= stop:
                    break
                yield max(start, block.start), future.result()[max(0, start - block.start) : stop - block.start]
            return
        for offset, data in sorted(self.cache.blocks.copy().items()):
            if offset < stop and offset + len(data) > start:
                yield max(start, offset), data[max(0, start - offset) : stop - offset]
