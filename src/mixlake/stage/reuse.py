"""What the lake already has of a source's stage, given its settings and its files as they are now."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from mixlake.catalog import format1
from mixlake.catalog.keys import LOCATION_KEYS, table_key
from mixlake.catalog.model import FILE_STRIDE, FileRead, Stage, TokenizerPin, files_begun
from mixlake.progress import Progress
from mixlake.recipe.fields import non_default
from mixlake.recipe.model import Recipe, Source
from mixlake.sources.files import InputFile
from mixlake.sources.listing import shuffled
from mixlake.sources.locate import Listing, locate
from mixlake.stage.tools import DEFAULT_EXTRACTOR, WEB_FORMATS, tool_versions
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.text.main_text import extractor_version

# These say which rows are read, or what becomes of them later. Every other key shapes the rows.
_NOT_SHAPING = (*LOCATION_KEYS, "tokens", "weight", "max_epochs", "file_order", "damaged_files")


def stage_key(source: Source, tokenizer: TokenizerPin) -> str:
    clean = source.clean
    unused = ["quality", "quality_limits"]  # `rules` stands for these
    unused += ["max_chars"] if clean.long == "split" else []
    unused += [] if clean.language else ["min_language_score", "language_model"]
    settings = non_default(source, _NOT_SHAPING) | non_default(clean, unused) | tool_versions(source)
    return table_key("stage", 1, settings | ({"rules": clean.rules} if clean.rules else {}), tokenizer.sha256)


def has_settings(stage: Stage, source: Source, tokenizer: TokenizerPin) -> bool:
    """Whether the staged rows are those that `source` would give. Rows staged without salvage are right with it too."""
    if stage.source != source.name or (stage.salvaging and source.damaged_files != "salvage"):
        return False
    if stage.key == stage_key(source, tokenizer):
        return True
    return stage.key == format1.stage_digest(source, tokenizer.sha256) and not correction_to(stage, source, tokenizer)


def correction_to(stage: Stage, source: Source, tokenizer: TokenizerPin) -> str | None:
    """What format 1 may have staged wrongly for this source."""
    if source.where or source.text_sql or source.min_score is not None:
        return "where, text_sql and min_score"
    if tokenizer.hides_special_tokens:
        return "text that spells a special token"
    return "salvage" if stage.salvaging else None


def list_source(source: Source, recipe: Recipe, commit: str | None, progress: Progress) -> Listing:
    """The source's files in reading order."""
    listing = locate(source, recipe.folder, progress, commit)
    return Listing(shuffled(listing.files), listing.commit) if source.file_order == "shuffled" else listing


def file_read(lake: LakeFiles, file: InputFile) -> FileRead:
    """What identifies an input file: its name, its content, and for web pages the release that parses them."""
    digest = file.digest() if file.is_remote else lake.digests.of(file.location, file.stamp, file.digest, file.name)
    # The key cannot cover this: a recipe need not say that its folder holds web pages. Nor can an archive's name say
    # so, and a new release of the parser therefore does not stage an archive of pages again.
    parser = f"\n{extractor_version(DEFAULT_EXTRACTOR)}" if file.format in WEB_FORMATS else ""
    return FileRead(file.name, digest + parser)


def is_hashed(lake: LakeFiles, file: InputFile) -> bool:
    """Whether `file_read` would answer without reading the file."""
    return file.is_remote or lake.digests.has(file.location, file.stamp, file.name)


def unchanged_count(lake: LakeFiles, read: Sequence[FileRead], files: Sequence[InputFile]) -> int:
    """How many of the leading files are still what was read."""
    pairs = enumerate(zip(read, files, strict=False))
    changed = (index for index, (then, now) in pairs if then.name != now.name or then != file_read(lake, now))
    return next(changed, min(len(read), len(files)))


def rolled_back(lake: LakeFiles, stage: Stage, cursor: int) -> Stage:
    """The stage without the files that hold a row after `cursor`."""
    if cursor >= stage.cursor:
        return stage
    parts = [part for part in stage.parts.read(lake) if part.end <= cursor]
    if len(parts) < stage.parts.count:
        cursor = parts[-1].end if parts else 0
    return replace(
        stage,
        parts=stage.parts.head(lake, len(parts)),
        files=stage.files.head(lake, files_begun(cursor)),
        cursor=cursor,
        checked=stage.checked and min(stage.checked, cursor),
    )


@dataclass(frozen=True)
class Reusable:
    stage: Stage
    changed_file: str | None = None  # the first that is no longer what the stage was read from


def longest_reusable(
    lake: LakeFiles, source: Source, tokenizer: TokenizerPin, files: Sequence[InputFile], candidates: Iterable[Stage]
) -> Reusable:
    """The most that one of `candidates` has of these files' rows; of equals, the first."""
    key = stage_key(source, tokenizer)
    found = []
    for stage in dict.fromkeys(each for each in candidates if has_settings(each, source, tokenizer)):
        with suppress(DamagedTable):
            read = stage.files.read(lake)
            sound = unchanged_count(lake, read, files)
            stage.parts.read(lake)
            usable = replace(rolled_back(lake, stage, sound * FILE_STRIDE), key=key)
            found.append(Reusable(usable, read[sound].name if sound < len(read) else None))
    return max(found, key=lambda each: each.stage.cursor, default=Reusable(Stage(source=source.name, key=key)))
