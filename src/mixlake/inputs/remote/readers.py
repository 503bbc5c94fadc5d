"""Seekable files over a network, which download ahead of their reader as far as is likely to be of use."""

import io
import os
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from mixlake.errors import SourceError
from mixlake.inputs.remote.downloads import CONNECTIONS, Downloads

BLOCK = 1 << 20  # large enough to outweigh a round trip, small enough to spread a chunk over the connections
_SMALLEST_BLOCK = 1 << 17
_MOST_AHEAD = 2 * CONNECTIONS * BLOCK

Fetch = Callable[[int, int], bytes]


@dataclass(frozen=True)
class ReadAhead:
    """Ranges that will each be read from the start, and the share of each that is thought to be still needed."""

    ranges: Sequence[range]
    share: Callable[[], float]
    downloads: Downloads

    @classmethod
    def of(cls, size: int) -> "ReadAhead":
        """For a reader that may stop anywhere."""
        return cls([range(size)], lambda: 0.0, Downloads())


class _Pipeline:
    """One of the ranges that are read ahead, and its blocks that are on their way."""

    def __init__(self, whole: range, read_ahead: ReadAhead, fetch: Fetch) -> None:
        self.whole, self._read_ahead, self._fetch = whole, read_ahead, fetch
        self._blocks: deque[tuple[range, Future[bytes]]] = deque()
        self._start = self._asked = whole.start

    def read(self, start: int, stop: int) -> bytes:
        """The bytes from `start`, up to `stop` or the end of their block."""
        while self._blocks and self._blocks[0][0].stop <= start:
            self._blocks.popleft()[1].cancel()
        if not (start in self._blocks[0][0] if self._blocks else start == self._asked):  # a seek
            self.cancel()
            self._start = self._asked = start
        self.ask(start, stop)
        block, future = self._blocks[0]
        return future.result()[start - block.start : stop - block.start]

    def ask(self, start: int, stop: int) -> None:
        # Where the estimate has fallen short, an eighth of what has been read bounds the waste.
        expected = start + int(min(1, self._read_ahead.share()) * len(self.whole))
        reach = max(stop, min(start + _MOST_AHEAD, max(expected, start + (start - self._start) // 8)))
        size = max(_SMALLEST_BLOCK, min(BLOCK, (reach - start) // CONNECTIONS))
        while self._asked < min(reach, self.whole.stop):
            block = range(self._asked, min(self._asked + size, self.whole.stop))
            self._blocks.append((block, self._read_ahead.downloads.submit(self._fetch, block.start, block.stop)))
            self._asked = block.stop

    def cancel(self) -> None:
        while self._blocks:
            self._blocks.pop()[1].cancel()


class _Reader(io.BufferedIOBase):
    def __init__(self) -> None:
        self._position = 0
        self._failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        base = self._length() if whence == os.SEEK_END else self._position if whence == os.SEEK_CUR else 0
        self._position = max(0, base + offset)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        try:
            data = self._read(self._position, self._length() if size is None or size < 0 else self._position + size)
        except BaseException as error:
            self._failure = error
            raise
        self._position += len(data)
        return data

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)

    def __exit__(self, _: Any, error: BaseException | None, *__: Any) -> None:
        self.close()
        # Arrow may pass a failed read on as an error of its own, which would be taken for a damaged file.
        if isinstance(error, Exception) and self._failure and error is not self._failure:
            raise self._failure from None

    def _length(self) -> int:
        raise NotImplementedError

    def _read(self, start: int, stop: int) -> bytes:
        raise NotImplementedError


class RangeReader(_Reader):
    """Reads ahead within the given ranges. Elsewhere it fetches exactly what is asked for."""

    def __init__(self, fetch: Fetch, size: int, read_ahead: ReadAhead | None) -> None:
        super().__init__()
        self._fetch, self._size = fetch, size
        self._pipelines = [_Pipeline(whole, read_ahead, fetch) for whole in read_ahead.ranges] if read_ahead else []
        for pipeline in self._pipelines:
            pipeline.ask(pipeline.whole.start, pipeline.whole.start + 1)

    def close(self) -> None:
        for pipeline in self._pipelines:
            pipeline.cancel()
        super().close()

    def _length(self) -> int:
        return self._size

    def _read(self, start: int, stop: int) -> bytes:
        chunks, stop = [], min(stop, self._size)
        while start < stop:
            pipeline = next((pipeline for pipeline in self._pipelines if start in pipeline.whole), None)
            chunks.append(pipeline.read(start, stop) if pipeline else self._fetch(start, stop))
            start += len(chunks[-1])
        return b"".join(chunks)


class ParquetReader(RangeReader):
    """For a file whose footer has been found. The probes for its two ends then need no byte of any column."""

    def __init__(self, fetch: Fetch, size: int, read_ahead: ReadAhead | None, footer: int) -> None:
        super().__init__(fetch, size, read_ahead)
        self._footer = footer

    def _read(self, start: int, stop: int) -> bytes:
        if start < self._footer and stop == self._size:
            return bytes(self._footer - start) + super()._read(self._footer, stop)
        return b"PAR1"[:stop] if start == 0 else super()._read(start, stop)


class SequentialReader(_Reader):
    """For a server that knows no ranges: what has come so far waits in a nameless temporary file."""

    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        super().__init__()
        self._chunks, self._size = chunks, 0
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115

    def close(self) -> None:
        self._chunks.close()
        self._copy.close()
        super().close()

    def _length(self) -> int:
        self._fill(float("inf"))
        return self._size

    def _read(self, start: int, stop: int) -> bytes:
        self._fill(stop)
        self._copy.seek(start)
        return self._copy.read(max(0, stop - start))

    def _fill(self, stop: float) -> None:
        if self._failure:  # the download is over, and must not pass for the file's end
            raise self._failure
        self._copy.seek(self._size)
        try:
            while self._size < stop and (chunk := next(self._chunks, None)):
                self._size += self._copy.write(chunk)
        except SourceError as error:
            self._failure = error
            raise
