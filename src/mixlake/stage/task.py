"""The staging task, which runs on a worker: ranges of a source's rows in, stage files out.

A task may be as long as a whole compressed file. It reports each stage file as it finishes it, so that the coordinator
can commit that, and a worker that takes the task over from a dead one goes on from the last report.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Protocol

import pyarrow as pa
from msgspec import structs

from mixlake.catalog.model import FILE_STRIDE, Computed, Part, TokenizerPin
from mixlake.catalog.parts import passed_tokens, store_part
from mixlake.catalog.schemas import stage_schema
from mixlake.errors import MixlakeError, SourceError, detached
from mixlake.inputs.files import ReadOptions
from mixlake.inputs.remote.prefetch import Prefetcher
from mixlake.inputs.rows import BadRow
from mixlake.recipe.model import Source
from mixlake.stage.batch import RowFailed
from mixlake.stage.chats.tokens import ChatTokenizer
from mixlake.stage.columns import wanted_columns
from mixlake.stage.mailbox import Mailbox
from mixlake.stage.reader import BatchReader, Ranges
from mixlake.stage.steps import StageRows, extra_columns_of, stage_rows
from mixlake.stage.tools import Tools
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.tokenizer import id_type, load_tokenizer
from mixlake.text.words import Words

FIRST_TOKENS_PER_BYTE = 0.3  # on the high side, so that the first guess reads too little rather than too much
_PART_SECONDS = 20.0  # a stage file ends after this long, which bounds what a kill can cost


Redact = Callable[[pa.RecordBatch], pa.RecordBatch]  # takes out of stage rows what the lake must not hold


def unredacted(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows


class Scoring(Protocol):
    """Works attributes out from one stage file's rows, while those are in memory to be written."""

    def take(self, rows: pa.RecordBatch, words: Words | None) -> None: ...

    def stored(self, part: Part) -> list[tuple[str, Computed]]:
        """Each attribute's key, and its values for the finished stage file."""


@dataclass(frozen=True)
class Settings:
    """What all the tasks of a source have in common."""

    lake: LakeFiles
    source: Source
    tokenizer: TokenizerPin
    options: ReadOptions
    tools: Tools
    redact: Redact


@dataclass(frozen=True)
class Staged:
    """What a task has done so far."""

    end: int  # the cursor after `parts`; short of the task's end after an error, or if the task stopped early
    parts: tuple[Part, ...] = ()
    values: tuple[tuple[str, Computed], ...] = ()  # of `parts`, each with its attribute's key
    error: MixlakeError | None = None
    digests: dict[int, str] = field(default_factory=dict)  # of the input files that it has hashed, by index
    passed_over: tuple[str, ...] = ()  # the members of archives that are not data
    position: int = 0  # `end` lies at most this many bytes into its stored file
    size_read: float = 0  # the estimated bytes of text that it has read
    size_left: float = 0  # the estimated bytes of text that it has still to read
    seconds: float = 0


@dataclass(frozen=True, repr=False)  # a remote file's address may hold a secret
class Task:
    """The rows to stage, and when to stop early."""

    settings: Settings
    start: int  # the cursor before it; the ranges' rows up to here are skipped
    ranges: Ranges
    mailbox: Mailbox[Staged]
    scoring: Callable[[], Scoring] | None = None  # called for each stage file
    unhashed: frozenset[int] = frozenset()  # the indexes of the input files that it is to hash
    part_bytes: float = math.inf  # a stage file ends once it has this much text
    tokens: float = math.inf  # it stops early once this many tokens have passed the gates
    seconds: float = math.inf  # or after this long


def stage_task(task: Task) -> Staged:
    """Errors in the input are returned, with the stage files that come before them."""
    return _Staging(task).run()


class _Staging:
    def __init__(self, task: Task) -> None:
        self._task, self._settings = task, task.settings
        self._size = sum(each.size for _, each in task.ranges)
        self._staged = task.mailbox.latest() or Staged(task.start, size_left=self._size)
        self._earlier = self._staged  # what a worker that has died had done of this task
        self._reader = BatchReader(task.settings.source, task.settings.options, self._staged.end)
        self._tokens_wanted = task.tokens - sum(part.tokens for part in self._staged.parts)
        self._tokens = self._bytes = 0  # in the batches so far
        self._started = time.monotonic()

    def run(self) -> Staged:
        task, reader = self._task, self._reader
        if not task.mailbox.is_open():
            return self._staged
        try:
            with self._downloading() as ranges:
                batches = self._staged_batches(ranges)
                for first in batches:
                    self._advance(*self._write_part(chain([first], batches)))
                    if not reader.has_ended:
                        task.mailbox.post(self._staged)
                if reader.cursor > self._staged.end or reader.error:
                    self._advance()
            error = reader.error
        except SourceError as changed:
            error = changed
        return replace(self._staged, error=error and detached(error))

    @contextmanager
    def _downloading(self) -> Iterator[Ranges]:
        """The task's ranges, with their downloads under way. Closing the mailbox cancels even one that has stalled."""
        ranges, mailbox, done = self._task.ranges, self._task.mailbox, threading.Event()
        if not any(each.file.is_remote for _, each in ranges):
            yield ranges
            return
        prefetcher = Prefetcher(wanted_columns(self._settings.source), self._bytes_wanted)

        def watch() -> None:
            while not done.wait(0.2) and mailbox.is_open():
                pass
            prefetcher.close()

        threading.Thread(target=watch, daemon=True).start()
        try:
            with closing(prefetcher), prefetcher.cancelling():
                started = prefetcher.started([each for _, each in ranges], mailbox.warn)
                yield [(index, each) for (index, _), each in zip(ranges, started, strict=True)]
        finally:
            done.set()

    def _bytes_wanted(self) -> float:
        rate = (self._tokens + 1) / self._bytes if self._bytes else FIRST_TOKENS_PER_BYTE
        return (self._tokens_wanted - self._tokens) / rate

    def _staged_batches(self, ranges: Ranges) -> Iterator[StageRows]:
        """The task's stage rows. They end before a row on which a user's function or template fails."""
        task, reader, source, pin = self._task, self._reader, self._settings.source, self._settings.tokenizer
        path = self._settings.lake.local(pin.file)
        tokenizer = (
            ChatTokenizer(path, pin.sha256, id_type(pin.vocab_size))
            if source.has_template
            else load_tokenizer(path, pin.sha256, special_tokens=source.clean.special_tokens)
        )
        schema = stage_schema(id_type(pin.vocab_size), extra_columns_of(source))
        self._started = time.monotonic()  # loading the tokenizer says nothing of the pace
        for batch in reader.batches(ranges, self._bytes_wanted):
            good = len(batch)
            while good:
                try:
                    rows, key_columns, words = stage_rows(batch, source, self._settings.tools, tokenizer, schema)
                except RowFailed as failure:
                    good, reader.cursor, reader.error = failure.row, batch.ordinals[failure.row] - 1, failure.error
                    batch.bad_rows |= dict.fromkeys(range(good, len(batch)), BadRow("no_text", "not reached"))
                else:
                    self._tokens, self._bytes = self._tokens + passed_tokens(rows), self._bytes + batch.size
                    batch.columns, batch.arrays = {}, {}  # writing a huge document needs the room
                    yield StageRows(rows.slice(0, good), key_columns, words)
                    break
            is_late = time.monotonic() - self._started > task.seconds
            if good < len(batch) or self._tokens >= self._tokens_wanted or is_late or not task.mailbox.is_open():
                return

    def _write_part(self, batches: Iterator[StageRows]) -> tuple[Part, list[tuple[str, Computed]]]:
        """Write batches into a stage file until it is full. Gives it with its attributes' values."""
        scoring = self._task.scoring() if self._task.scoring else None
        settings, deadline, key_columns = self._settings, time.monotonic() + _PART_SECONDS, set[str]()

        def until_full() -> Iterator[pa.RecordBatch]:
            size = 0
            for rows, used, words in batches:
                key_columns.update(used)
                stored = settings.redact(rows)
                if scoring:
                    scoring.take(stored, words)
                yield stored
                size += rows["text"].nbytes
                if size >= self._task.part_bytes or time.monotonic() > deadline:
                    return

        part = store_part(settings.lake, settings.source.name, self._staged.end, until_full())
        assert part
        part = structs.replace(part, end=self._reader.cursor, key_columns=tuple(sorted(key_columns)))
        return part, scoring.stored(part) if scoring else []

    def _advance(self, part: Part | None = None, values: Sequence[tuple[str, Computed]] = ()) -> None:
        """Count the rows up to the reader's cursor as staged. Raises SourceError if their files have changed."""
        task, reader, staged = self._task, self._reader, self._staged
        digests = dict(staged.digests)
        for index, file in {index: each.file for index, each in task.ranges}.items():
            if index in task.unhashed and index not in digests and index * FILE_STRIDE < reader.cursor:
                digests[index] = file.digest()
            elif staged.end // FILE_STRIDE <= index <= reader.cursor // FILE_STRIDE:
                file.check_unchanged()
        self._staged = Staged(
            end=reader.cursor,
            parts=(*staged.parts, part) if part else staged.parts,
            values=(*staged.values, *values),
            digests=digests,
            passed_over=(*self._earlier.passed_over, *reader.passed_over),
            position=reader.position,
            size_read=self._earlier.size_read + reader.size_read,
            size_left=max(0, self._size - reader.size_skipped - reader.size_read),
            seconds=self._earlier.seconds + time.monotonic() - self._started,
        )
