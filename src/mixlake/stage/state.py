"""What of a source's stage still holds, given its settings and its files as they are now."""

from collections.abc import Sequence
from pathlib import Path

from mixlake.catalog.model import FILE_STRIDE, FileRead, SourceStage, TokenizerPin
from mixlake.catalog.store import is_intact
from mixlake.recipe.fields import table_of
from mixlake.recipe.model import Recipe, Source
from mixlake.runtime.files import digest_of
from mixlake.runtime.progress import Progress
from mixlake.sources.files import InputFile
from mixlake.sources.listing import shuffled
from mixlake.sources.locate import Listing, address_of, locate

_SHAPING_KEYS = (
    *("text", "text_sql", "sample", "key", "score", "min_score", "where", "keep_columns"),
    *("format", "encoding", "delimiter"),
)


def settings_digest(source: Source, tokenizer: TokenizerPin) -> str:
    clean = table_of(source.clean) | {"quality": source.clean.rules, "quality_limits": None}
    shaping = {key: getattr(source, key) for key in _SHAPING_KEYS}
    return digest_of(tokenizer.sha256, clean, shaping, source.damaged_files == "salvage")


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


def reconcile(lake: Path, stage: SourceStage, files: Sequence[InputFile], label: str, progress: Progress) -> None:
    """Drop the parts from the first one that is damaged or that holds rows of a changed file."""
    sound = unchanged_count(stage.files, files)
    limit = stage.cursor
    if sound < len(stage.files):
        limit = min(limit, sound * FILE_STRIDE)
        progress.note(f"{label}: its files have changed, from {stage.files[sound].name} on")
    for index, part in enumerate(stage.parts):
        broken = part.end <= limit and not is_intact(lake, part)
        if broken:
            progress.warn(f"{label}: {part.path} is damaged or missing, so its rows are staged again")
        if broken or part.end > limit:
            del stage.parts[index:]
            limit = stage.parts[-1].end if stage.parts else 0
            break
    stage.cursor, stage.file_count = limit, len(files)
    del stage.files[-(-limit // FILE_STRIDE) :]
