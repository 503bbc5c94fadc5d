"""One source being staged: cuts its next piece, and takes the results in order."""

import math
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future

from mixlake.catalog.model import FILE_STRIDE, FileRead, SourceStage
from mixlake.catalog.store import Writer
from mixlake.errors import MixlakeError, SourceError
from mixlake.recipe.model import Source
from mixlake.runtime.progress import Meter, Progress
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.remote.spans import Cutter
from mixlake.sources.spans import Cutting, Failure, Span, text_size
from mixlake.stage.columns import wanted_columns
from mixlake.stage.task import Piece, Staged
from mixlake.text.strings import offsets_of

_TASK_SECONDS = 20.0
_HEADROOM = 2.5  # a piece that runs out of time costs the pieces after it, so each is sized to take far less
_SMALLEST_PIECE = 1 << 18
_FIRST_TOKENS_PER_BYTE = 0.3  # on the high side, so that the first guess reads too little rather than too much


class Feed:
    def __init__(
        self,
        writer: Writer,
        source: Source,
        files: list[InputFile],
        options: ReadOptions,
        seconds: float | None,
        progress: Progress,
    ) -> None:
        self.source, self.files = source, files
        self.is_remote = any(file.is_remote for file in files)
        self.stage: SourceStage = writer.catalog.stage[source.name]
        self.target: float = source.tokens or math.inf  # tokens past the gates to have in the stage
        self.fault: MixlakeError | None = None  # what stops the source at its cursor
        self.running: deque[tuple[Piece, Future[Staged]]] = deque()
        self._writer, self._options, self._progress = writer, options, progress
        self.stint: float | None = None  # the bytes of text that a task is safely done with in time, once measured
        self._seconds, self._deadline = seconds, math.inf
        self._tokens = self.stage.tokens
        self._seen = [0.0, 0.0]  # tokens, and the estimated bytes that gave them
        self._size, self._whole = 0, 0.0
        self._stored_before = offsets_of([file.size for file in files]).tolist()  # type: ignore[arg-type]
        self._text_before = offsets_of([text_size(file) for file in files]).tolist()  # type: ignore[arg-type]
        self._meter: Meter | None = None
        self._cut_up_to: int
        self._start_cutting(self.stage.cursor)

    def wanted_bytes(self) -> float:
        """An estimate of the text that is still to be handed out; 0 if there is none."""
        index = self._cut_up_to // FILE_STRIDE
        if self.fault or index >= len(self.files) or time.monotonic() > self._deadline:
            return 0
        file = self.files[index]
        left = self._text_before[-1] - self._text_before[index] - text_size(file) * self._position / max(file.size, 1)
        rate = (self._seen[0] + 1) / self._seen[1] if self._seen[1] else _FIRST_TOKENS_PER_BYTE
        underway = sum(span.size for piece, _ in self.running for _, span in piece.spans)
        return max(0, min(max(left, 1), (self.target - self._tokens) / rate - underway))

    def next_piece(self, size: float, whole: float, part_bytes: int) -> Piece:
        """A piece of about `size` bytes of text, or of up to `whole` if that saves cutting a file."""
        if self._seconds and self._deadline == math.inf:
            self._deadline = time.monotonic() + self._seconds
        if self._meter is None:
            done, total, unit = self._reach(self.stage.cursor // FILE_STRIDE, 0)
            self._meter = self._progress.meter(f"stage {self.source.name}", total, unit, done)
        if self.source.tokens:
            size, whole = (min(each, self.wanted_bytes()) for each in (size, whole))
        room = int(max(_SMALLEST_PIECE, size))
        self._size, self._whole = room, whole
        spans = []
        for index, span in self._spans:
            spans.append((index, span))
            room -= span.size
            if room < self._size / 2 or isinstance(span, Failure):
                break
        tokenizer = self._writer.catalog.tokenizer
        assert tokenizer
        seconds = min(_TASK_SECONDS, self._seconds or math.inf)
        piece = Piece(
            self._writer.lake, self.source, tokenizer, self._options, self._cut_up_to, tuple(spans), seconds, part_bytes
        )
        self._cut_up_to, self._position = piece.end, 0 if span.last is None else span.position
        return piece

    def collect(self) -> bool:
        """Take the finished pieces at the head of the line into the catalog. True if there were any."""
        collected = False
        while self.running and self.running[0][1].done():
            piece, future = self.running.popleft()
            self._record(piece, future.result())
            _discard_spools(piece)
            collected = True
        if self._meter and not self.running and not self.wanted_bytes():
            self._meter.finish()
            self._meter = None
        return collected

    def is_out_of_time(self) -> bool:
        """Whether only the clock keeps it from being read further."""
        unfinished = self._tokens < self.target and not self.stage.exhausted and not self.fault
        return unfinished and time.monotonic() > self._deadline

    def close(self) -> None:
        self._spans.close()
        self._cutter.close()

    def _record(self, piece: Piece, staged: Staged) -> None:
        stage = self.stage
        touched = self.files[len(stage.files) : -(-staged.end // FILE_STRIDE)]
        try:  # files are hashed only now, while the workers have pieces to go on with
            stage.files += [FileRead(file.name, file.digest(), file.stamp) for file in touched]
        except SourceError as error:
            staged = Staged([], piece.start, staged.fault or error)
        tokens, size = sum(part.tokens for part in staged.parts), sum(span.size for _, span in piece.spans)
        stage.parts += staged.parts
        self._tokens += tokens
        stage.cursor, self.fault = staged.end, staged.fault
        if staged.end == piece.end:
            self._seen[0] += tokens
            self._seen[1] += size
            if size and staged.seconds:
                self.stint = size * piece.seconds / staged.seconds / _HEADROOM
            if self._meter:
                index, span = piece.spans[-1]
                self._meter.update(self._reach(index, span.position)[0])
        if staged.end != piece.end or staged.fault:  # the later pieces no longer join on
            if staged.end < piece.end:
                self.stint = size / 4
            while self.running:
                later, future = self.running.pop()
                future.cancel()
                future.add_done_callback(lambda _, later=later: _discard_spools(later))  # type: ignore[misc]
            self.close()
            self._start_cutting(staged.end)

    def _reach(self, index: int, position: int) -> tuple[float, float, str]:
        """Progress: in tokens toward a budget, or else in bytes of the files."""
        if self.source.tokens:
            return self._tokens, self.target, "tokens"
        return self._stored_before[index] + position, self._stored_before[-1], "B"

    def _start_cutting(self, cursor: int) -> None:
        columns, scratch = wanted_columns(self.source), self._writer.scratch
        cutting = Cutting(self._options, columns, scratch, lambda: self._size, lambda: self._whole)
        self._cutter = Cutter(self.files, cutting, self._bytes_to_fetch)
        self._spans = self._cut_from(cursor)
        self._cut_up_to = cursor
        self._position = 0  # in the file that is being cut

    def _bytes_to_fetch(self) -> float:
        """How far downloads may run ahead, in bytes of text."""
        return self.wanted_bytes() if self.source.tokens else math.inf

    def _cut_from(self, cursor: int) -> Generator[tuple[int, Span], None, None]:
        first, after = divmod(cursor, FILE_STRIDE)
        for index in range(first, len(self.files)):
            for span in self._cutter.spans(index, after if index == first else 0):
                yield index, span


def _discard_spools(piece: Piece) -> None:
    for _, span in piece.spans:
        if span.spool:
            span.spool.unlink(missing_ok=True)
