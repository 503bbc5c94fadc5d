"""`cache`: the first N texts of a source, as a JSON Lines file that a later run resumes or extends."""

import math
import os
import shutil
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixlake.errors import SourceError, UsageError, machine_errors
from mixlake.hub.cache_file import CacheFile, locked, scratch_of
from mixlake.inputs.files import FailedChecksum, InputFile, ReadOptions
from mixlake.inputs.find.locate import address_of, is_hub_id, locate
from mixlake.inputs.formats.streams import check_members
from mixlake.inputs.reading import find_columns, missing_column
from mixlake.inputs.remote.prefetch import Prefetcher
from mixlake.inputs.row_ranges import RowRange
from mixlake.inputs.rows import Rows
from mixlake.inputs.splitting import Splitter
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted
from mixlake.recipe.model import Source
from mixlake.storage.digests import digest_of
from mixlake.storage.files import remove_temporaries

_RANGE_BYTES = 4 << 20
_RANGES_AHEAD = 12
_FIRST_READ_BYTES = 1 << 18  # bytes to read before the size of a row is known
_BOOKMARK_SECONDS = 1.0


@dataclass(frozen=True)
class Cached:
    """How many texts the file holds."""

    texts: int
    added: int  # of those, by this run


def source_for(name: str, config: str | None, split: str | None, text: str) -> Source:
    """The source that the command's SOURCE and options stand for."""
    if is_hub_id(name, Path()):
        return Source(name=name, hub=name, config=config, split=(split or "train",), text=text)
    if config or split:
        raise UsageError(f"--config and --split apply only to a Hub dataset, and {name} is a path", "leave them out")
    return Source(name=name.partition("?")[0], path=(name if "://" in name else os.path.abspath(name),), text=text)


def cache_texts(source: Source, wanted: int, out: Path, progress: Progress) -> Cached:
    """Make `out` hold the first `wanted` non-empty texts of `source`, unless it holds that many already."""
    if out.is_dir() or out.suffix in (".gz", ".zst", ".bz2", ".xz", ".parquet"):
        raise UsageError(f"--out must name a plain JSON Lines file, not {out}", "name one such as texts.jsonl")
    with machine_errors(out.parent), locked(out) as file:
        cache = CacheFile(file, out, digest_of(address_of(source), source.text))
        held = cache.texts + cache.unverified
        if held >= wanted:
            if cache.unverified:
                progress.warn(f"{out} has enough texts, but no bookmark vouches that they are of {source.name}")
            cache.drop_partial_line()
            return Cached(held, 0)
        listing = locate(source, Path(), progress, cache.mark.commit)
        files = [each for each in listing.files if not _is_same(each, out)]
        cache.start(files, listing.commit)
        held = cache.texts + cache.unverified
        scratch = scratch_of(out)
        scratch.mkdir(exist_ok=True)
        try:
            remove_temporaries(scratch)
            _fill(cache, source, files, wanted, scratch, progress)
        except FailedChecksum as error:
            cache.discard_file([each.location for each in files].index(error.location))
            raise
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


def _fill(
    cache: CacheFile, source: Source, files: Sequence[InputFile], wanted: int, scratch: Path, progress: Progress
) -> None:
    """Add the source's texts from the bookmark on, until the file has `wanted` or the source ends."""
    file, row, skipped = cache.mark.file, cache.mark.row, 0
    due = time.monotonic()
    with (
        progress.step(f"cache {source.name}", wanted, "texts", cache.texts) as meter,
        closing(_batches(cache, source, files, wanted, scratch)) as batches,
    ):
        for file, rows in batches:
            cache.enter_file(file)
            for index, value in enumerate(rows.column(source.text)):
                row, text = rows.numbers[index], _as_text(value)
                skipped += index in rows.bad_rows or (text is None and isinstance(value, bytes))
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
        if cache.texts == wanted and not files[file].is_remote:
            check_members(files[file], ReadOptions(), rows.position or files[file].size)
        cache.bookmark(file, row)
    if skipped:
        progress.warn(f"{source.label}: skipped {counted(skipped, 'row')} that could not be read")


def _as_text(value: Any) -> str | None:
    try:
        return value.decode() if isinstance(value, bytes) else value if isinstance(value, str) else None
    except UnicodeDecodeError:
        return None


def _batches(
    cache: CacheFile, source: Source, files: Sequence[InputFile], wanted: int, scratch: Path
) -> Generator[tuple[int, Rows], None, None]:
    """The rows after the bookmark, with their files' indexes. Downloads run only as far ahead as `wanted` needs."""
    options, columns = ReadOptions(), [source.text]
    first, after, texts_before, size_read = cache.mark.file, cache.mark.row, cache.texts, 0
    waiting: deque[tuple[int, RowRange]] = deque()

    def ahead() -> float:
        needed = (
            (wanted - cache.texts) * size_read / max(1, cache.texts - texts_before) if size_read else _FIRST_READ_BYTES
        )
        return max(0, needed - sum(row_range.size for _, row_range in waiting))

    with (
        closing(Splitter(files, options, columns, scratch, ahead)) as splitter,
        closing(Prefetcher(columns, lambda: math.inf)) as prefetcher,  # each range is already sized by `ahead`
    ):
        indexes = range(first, len(files))
        ranges = (
            (index, row_range)
            for index in indexes
            for row_range in splitter.ranges(index, after if index == first else 0)
        )
        checked = -1
        while True:
            while not waiting or (len(waiting) < _RANGES_AHEAD and ahead()):
                splitter.size = min(_RANGE_BYTES, max(_FIRST_READ_BYTES, ahead()))
                splitter.largest_whole = min(4 * _RANGE_BYTES, ahead())
                if (following := next(ranges, None)) is None:
                    break
                waiting.append((following[0], prefetcher.started([following[1]])[0]))
            if not waiting:
                return
            index, row_range = waiting.popleft()
            row_range.file.check_unchanged()
            for rows in row_range.rows(options, columns):
                if source.text in rows.columns:
                    checked = index
                elif checked < index:
                    checked = index
                    _require_column(row_range.file, options, source.text)
                yield index, rows
            size_read += row_range.size
            if row_range.spool:
                row_range.spool.unlink()


def _require_column(file: InputFile, options: ReadOptions, column: str) -> None:
    unmet, names = find_columns(file, options, [(column,)])
    if unmet:
        raise UsageError(*missing_column(file, unmet[0], names or [], "").args[:2], "name one of them with --text")
