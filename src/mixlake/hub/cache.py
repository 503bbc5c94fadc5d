"""`cache`: the first N texts of a source, as a JSON Lines file that a later run resumes or extends.

A bookmark beside the file says how far it is good, and where in the source that is. Without one that
fits, the source is read from its start and compared with the file's lines, so none is ever doubled or lost.
"""

import fcntl
import json
import math
import os
import shutil
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import xxhash

from mixlake.errors import BusyError, SourceError, StaleError, UsageError
from mixlake.recipe.model import Source
from mixlake.runtime.files import digest_of, machine_faults, remove_temporaries, settle, temporary
from mixlake.runtime.progress import Progress
from mixlake.runtime.quantities import counted
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.locate import address_of, is_hub_id, locate
from mixlake.sources.reading import find_columns, missing_column
from mixlake.sources.remote_spans import Cutter
from mixlake.sources.rows import Rows
from mixlake.sources.spans import Cutting, Span

_SPAN = 4 << 20
_SPANS_AHEAD = 12
_FIRST_GUESS = 1 << 18  # bytes to read before the size of a row is known
_BOOKMARK_SECONDS = 1.0


class _Bookmark(msgspec.Struct):
    source: str  # a digest of what was asked for
    commit: str | None = None
    files: str = ""  # a digest of the source's files, up to and with the current one
    file: int = 0
    row: int = 0
    texts: int = 0
    size: int = 0
    checksum: str = xxhash.xxh3_64_hexdigest(b"")


@dataclass(frozen=True)
class Cached:
    texts: int
    added: int


def source_for(name: str, config: str | None, split: str | None, text: str) -> Source:
    """The source that a command line's word stands for."""
    if is_hub_id(name, Path()):
        return Source(name=name, hub=name, config=config, split=(split or "train",), text=text)
    if config or split:
        raise UsageError(f"--config and --split apply only to a Hub dataset, and {name} is a path", "leave them out")
    return Source(name=name.partition("?")[0], path=(name if "://" in name else os.path.abspath(name),), text=text)


def cache_texts(source: Source, wanted: int, out: Path, progress: Progress) -> Cached:
    """Make `out` hold the first `wanted` non-empty texts of `source`, unless it holds that many already."""
    if out.is_dir() or out.suffix in (".gz", ".zst", ".bz2", ".xz", ".parquet"):
        raise UsageError(f"--out must name a plain JSON Lines file, not {out}", "name one such as texts.jsonl")
    with machine_faults(out.parent), _locked(out) as file:
        cache = _Cache(file, out, digest_of(address_of(source), source.text))
        held = cache.texts + cache.unverified
        if held >= wanted:
            if cache.unverified:
                progress.warn(f"{out} has enough texts, but no bookmark vouches that they are of {source.name}")
            cache.drop_broken_end()
            return Cached(held, 0)
        listing = locate(source, Path(), progress, cache.mark.commit)
        files = [each for each in listing.files if not _is_same(each, out)]
        cache.start(files, listing.commit)
        held = cache.texts + cache.unverified
        scratch = _scratch_of(out)
        scratch.mkdir(exist_ok=True)
        try:
            remove_temporaries(scratch)
            _fill(cache, source, files, wanted, scratch, progress)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        if cache.unverified:
            raise cache.refusal("more texts than the source has")
        if not cache.texts:
            raise SourceError(f'{source.label} has no text in its column "{source.text}"', "name another with --text")
        if cache.texts < wanted:
            progress.warn(
                f"{source.label} ran out after {counted(cache.texts, 'text')}, {wanted - cache.texts:,} short"
            )
        return Cached(cache.texts, cache.texts - held)


def _is_same(file: InputFile, out: Path) -> bool:
    return not file.is_remote and out.samefile(file.location)


@contextmanager
def _locked(out: Path) -> Iterator[BinaryIO]:
    out.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(out, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BusyError(f"another process is writing {out}", "wait for it to end, or stop it") from None
        try:
            yield file
        finally:
            if not file.seek(0, os.SEEK_END):  # an empty file would pass for a cache
                out.unlink(missing_ok=True)
                _bookmark_of(out).unlink(missing_ok=True)


def _bookmark_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.mixlake")


def _scratch_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.mixlake-scratch")


class _Cache:
    """The file. It holds `texts` lines that are known to be right, and then `unverified` ones."""

    def __init__(self, file: BinaryIO, out: Path, source: str) -> None:
        self._file, self._out = file, out
        self._files: Sequence[InputFile] = ()
        self._torn = b""  # a last line without its end
        try:
            self.mark = msgspec.json.decode(_bookmark_of(out).read_bytes(), type=_Bookmark)
        except (FileNotFoundError, msgspec.DecodeError):
            self.mark = _Bookmark(source)
        self.texts, self.unverified, self._hasher = self.mark.texts, 0, xxhash.xxh3_64()
        while chunk := file.read(min(1 << 20, self.mark.size - file.tell())):
            self._hasher.update(chunk)
        if not self.mark.texts or self._hasher.hexdigest() != self.mark.checksum:
            self.mark = _Bookmark(source, self.mark.commit if self.mark.source == source else None)
            self._rewind()
        elif self.mark.source != source:
            raise self.refusal("the texts of another source, config, split or column")
        elif file.read(1):
            file.truncate(self.mark.size)  # written after the bookmark, by a run that was then killed
            file.seek(self.mark.size)

    def start(self, files: Sequence[InputFile], commit: str | None) -> None:
        self._files, self.mark.commit = files, commit
        if self.texts and self.mark.files != self._digest(self.mark.file):
            self.mark = _Bookmark(self.mark.source, commit)
            self._rewind()

    def add(self, text: str) -> None:
        line = json.dumps({"text": text}).encode() + b"\n"
        if self.unverified:
            line, self.unverified = self._file.readline(), self.unverified - 1
            if _text_of(line) != text:
                raise self.refusal(f"other texts than the source's, from line {self.texts + 1:,} on")
        else:
            if self._torn:
                if not line.startswith(self._torn) and _text_of(self._torn) != text:
                    raise self.refusal(f"other texts than the source's, in line {self.texts + 1:,}")
                self._file.truncate(self._file.seek(-len(self._torn), os.SEEK_END))
                self._torn = b""
            self._file.write(line)
        self._hasher.update(line)
        self.texts += 1

    def bookmark(self, file: int, row: int) -> None:
        """Record that every text up to this row of this file has been added."""
        if self.unverified or self._torn:  # what follows a bookmark is cut off, and these lines may not be mixlake's
            return
        self._file.flush()
        os.fsync(self._file.fileno())
        place = (self._digest(file), file, row, self.texts, self._file.tell(), self._hasher.hexdigest())
        self.mark = _Bookmark(self.mark.source, self.mark.commit, *place)
        draft = temporary(_scratch_of(self._out))
        draft.write_bytes(msgspec.json.encode(self.mark))
        settle(draft, _bookmark_of(self._out))

    def drop_broken_end(self) -> None:
        """Half a line would stop whatever reads the file."""
        if self._torn and not _text_of(self._torn):
            self._file.truncate(self._file.seek(-len(self._torn), os.SEEK_END))

    def refusal(self, what: str) -> StaleError:
        return StaleError(f"{self._out} holds {what}", "delete it, or name another file with --out")

    def _rewind(self) -> None:
        self._file.seek(0)
        self.texts, self.unverified, self._hasher = 0, 0, xxhash.xxh3_64()
        for line in self._file:
            if not line.endswith(b"\n") and line.startswith(b"{"):
                self._torn = line
            elif _text_of(line):
                self.unverified += 1
            else:
                raise self.refusal(f"something other than a text in line {self.unverified + 1:,}")
        self._file.seek(0)

    def _digest(self, last: int) -> str:
        return digest_of([(file.name, file.stamp) for file in self._files[: last + 1]])


def _text_of(line: bytes) -> Any:
    try:
        return json.loads(line)["text"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _fill(
    cache: _Cache, source: Source, files: Sequence[InputFile], wanted: int, scratch: Path, progress: Progress
) -> None:
    file, row, skipped = cache.mark.file, cache.mark.row, 0
    due = time.monotonic()
    with (
        progress.step(f"cache {source.name}", wanted, "texts", cache.texts) as meter,
        closing(_batches(cache, source, files, wanted, scratch)) as batches,
    ):
        for file, rows in batches:
            for index, value in enumerate(rows.column(source.text)):
                row, text = rows.numbers[index], _as_text(value)
                skipped += index in rows.faults or (text is None and isinstance(value, bytes))
                if text and not text.isspace():
                    cache.add(text)
                    if cache.texts == wanted:
                        break
            meter.update(cache.texts)
            if cache.texts == wanted:
                break
            if time.monotonic() >= due:
                cache.bookmark(file, row)
                due = time.monotonic() + _BOOKMARK_SECONDS
        cache.bookmark(file, row)
    if skipped:
        progress.warn(f"{source.label}: skipped {counted(skipped, 'row')} that could not be read")


def _as_text(value: Any) -> str | None:
    try:
        return value.decode() if isinstance(value, bytes) else value if isinstance(value, str) else None
    except UnicodeDecodeError:
        return None


def _batches(
    cache: _Cache, source: Source, files: Sequence[InputFile], wanted: int, scratch: Path
) -> Generator[tuple[int, Rows], None, None]:
    """The rows after the bookmark, with their files' indexes. Downloads run only as far ahead as `wanted` needs."""
    options, columns = ReadOptions(), [source.text]
    first, after, texts_before, size_read = cache.mark.file, cache.mark.row, cache.texts, 0
    waiting: deque[tuple[int, Span]] = deque()

    def ahead() -> float:
        needed = (wanted - cache.texts) * size_read / max(1, cache.texts - texts_before) if size_read else _FIRST_GUESS
        return max(0, needed - sum(span.size for _, span in waiting))

    cutting = Cutting(options, columns, scratch, lambda: math.ceil(min(_SPAN, max(_FIRST_GUESS, ahead()))))
    with closing(Cutter(files, cutting, ahead)) as cutter:
        indexes = range(first, len(files))
        spans = ((index, span) for index in indexes for span in cutter.spans(index, after if index == first else 0))
        checked = -1
        while True:
            while not waiting or (len(waiting) < _SPANS_AHEAD and ahead()):
                if (following := next(spans, None)) is None:
                    break
                waiting.append(following)
            if not waiting:
                return
            index, span = waiting.popleft()
            ready = span.fetched()
            span.file.check_unchanged()
            for rows in ready.rows(options, columns):
                if source.text in rows.columns:
                    checked = index
                elif checked < index:
                    checked = index
                    _require_column(span.file, options, source.text)
                yield index, rows
            size_read += span.size
            if span.spool:
                span.spool.unlink()


def _require_column(file: InputFile, options: ReadOptions, column: str) -> None:
    unmet, names = find_columns(file, options, [(column,)])
    if unmet:
        raise UsageError(*missing_column(file, unmet[0], names or [], "").args[:2], "name one of them with --text")
