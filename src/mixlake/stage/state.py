"""What of a source's stage still holds, given its settings and its files as they are now."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

from mixlake.catalog.model import FILE_STRIDE, FileRead, Part, SourceStage, TokenizerPin
from mixlake.catalog.store import Writer, is_intact
from mixlake.errors import SourceError
from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Recipe, Source
from mixlake.runtime.files import digest_of
from mixlake.runtime.progress import Progress
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.listing import shuffled
from mixlake.sources.locate import Listing, address_of, locate
from mixlake.sources.rows import Rows
from mixlake.sources.spans import Cutting, Span, cut
from mixlake.stage.columns import wanted_columns
from mixlake.stage.task import Piece, stage_piece

_RESTAGED_SPAN = 8 << 20
_SHAPING_KEYS = (
    *("text", "text_sql", "sample", "key", "score", "min_score", "where", "keep_columns"),
    *("format", "encoding", "delimiter"),
)


def settings_digest(source: Source, tokenizer: TokenizerPin) -> str:
    clean = table_of(source.clean) | {"quality": source.clean.rules, "quality_limits": None}
    shaping = {key: getattr(source, key) for key in _SHAPING_KEYS}
    return digest_of(tokenizer.sha256, clean, shaping)


def has_settings(stage: SourceStage, source: Source, tokenizer: TokenizerPin) -> bool:
    """Whether the staged rows are those that `source` would give. Rows staged without salvage are right with it too."""
    return stage.settings == settings_digest(source, tokenizer) and (
        source.damaged_files == "salvage" or not stage.salvaging
    )


def address_digest(source: Source) -> str:
    return digest_of(address_of(source), source.file_order)


def list_source(source: Source, recipe: Recipe, commit: str | None, progress: Progress) -> Listing:
    """The source's files in reading order."""
    listing = locate(source, recipe.folder, progress, commit)
    return Listing(shuffled(listing.files), listing.commit) if source.file_order == "shuffled" else listing


def unchanged_count(read: Sequence[FileRead], files: Sequence[InputFile]) -> int:
    """How many of the leading files are still what was read. Those that were only touched are restamped."""
    for index, (then, now) in enumerate(zip(read, files, strict=False)):
        if then.name != now.name or (then.stamp != now.stamp and then.digest != now.digest()):
            return index
        then.stamp = now.stamp
    return min(len(read), len(files))


def reconcile(
    lake: Path,
    stage: SourceStage,
    files: Sequence[InputFile],
    label: str,
    progress: Progress,
    restage: Callable[[int, Part], Part | None],
) -> None:
    """Drop the parts from the first one that holds rows of a changed file, or is damaged and cannot be made again.

    `restage` is `restage_part` with all but its last two arguments given.
    """
    sound = unchanged_count(stage.files, files)
    limit = stage.cursor
    if sound < len(stage.files):
        limit = min(limit, sound * FILE_STRIDE)
        progress.note(f"{label}: its files have changed, from {stage.files[sound].name} on")
    count = sum(part.end <= limit for part in stage.parts)
    broken = [index for index in range(count) if not is_intact(lake, stage.parts[index])]
    for done, index in enumerate(broken):
        progress.warn(f"{label}: {stage.parts[index].path} is damaged or missing, so its rows are staged again")
        # This process makes them one by one, so where most are damaged the workers are sooner done with all.
        worth_it = 2 * (len(broken) - done) <= count - index
        part = restage(stage.parts[index - 1].end if index else 0, stage.parts[index]) if worth_it else None
        if part is None:
            count = index
            break
        stage.parts[index] = part
    if count < len(stage.parts):
        del stage.parts[count:]
        limit = stage.parts[-1].end if stage.parts else 0
    stage.cursor, stage.file_count = limit, len(files)
    del stage.files[-(-limit // FILE_STRIDE) :]


def restage_part(
    writer: Writer, source: Source, files: Sequence[InputFile], options: ReadOptions, start: int, part: Part
) -> Part | None:
    """A new stage file with the rows of `part`, which follow the cursor `start`. None if they cannot be had."""
    assert writer.catalog.tokenizer
    cutting = Cutting(options, wanted_columns(source), writer.scratch, lambda: _RESTAGED_SPAN)
    spans: list[tuple[int, Span]] = []
    try:
        for index in range(start // FILE_STRIDE, -(-part.end // FILE_STRIDE)):
            last = part.end - index * FILE_STRIDE
            for span in cut(files[index], max(0, start - index * FILE_STRIDE), cutting):
                spans.append((index, span.fetched()))
                if last < FILE_STRIDE and (span.last is None or span.last >= last):
                    whole = spans[-1][1]
                    spans[-1] = index, _Head(file=span.file, after=span.after, last=last, spool=whole.spool, of=whole)
                    break
        staged = stage_piece(Piece(writer.lake, source, writer.catalog.tokenizer, options, start, tuple(spans), inf))
    except SourceError:
        return None  # staging meets the fault again, and reports it in its turn
    finally:
        for spool in filter(None, (span.spool for _, span in spans)):
            spool.unlink(missing_ok=True)
    same = not staged.fault and [(each.end, each.rows) for each in staged.parts] == [(part.end, part.rows)]
    return staged.parts[0] if same else None


@dataclass(frozen=True, kw_only=True)
class _Head(Span):
    """Another span's rows up to `last`."""

    of: Span

    def rows(self, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Rows]:
        assert self.last
        for rows in self.of.rows(options, wanted):
            if stop := bisect_right(rows.numbers, self.last):
                yield rows.between(0, stop)
            if rows.numbers[-1] >= self.last:
                return
