"""What the lake already has of a source's stage, given its settings and its files as they are now."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from mixlake.catalog.keys import stage_settings, table_key
from mixlake.catalog.model import FILE_STRIDE, FileRead, Stage, TokenizerPin, files_begun
from mixlake.progress import Progress
from mixlake.recipe.model import Recipe, Source
from mixlake.sources.files import InputFile
from mixlake.sources.listing import shuffled
from mixlake.sources.locate import Listing, locate, not_to_train_on
from mixlake.stage.tools import DEFAULT_EXTRACTOR, WEB_FORMATS, tool_versions
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.text.main_text import extractor_version

_STAGE_VERSION = 2


def empty_stage(source: Source, tokenizer: TokenizerPin) -> Stage:
    """A stage with no rows yet, under the keys that today's code gives the source."""
    settings = stage_settings(source, tokenizer.sha256, source.recipe_origin.pins)
    key = table_key("stage", _STAGE_VERSION, tool_versions(source), settings)
    return Stage(source=source.name, key=key, settings=settings)


def may_serve(stage: Stage, source: Source) -> bool:
    """Rows that were staged without salvage are right with it too."""
    return stage.source == source.name and (not stage.salvaging or source.damaged_files == "salvage")


def list_source(source: Source, recipe: Recipe, commit: str | None, progress: Progress) -> Listing:
    """The source's files in reading order."""
    listing = locate(source, recipe.folder, progress, commit, not_to_train_on(recipe))
    return Listing(shuffled(listing.files), listing.commit) if source.file_order == "shuffled" else listing


def file_read(lake: LakeFiles, file: InputFile) -> FileRead:
    """What identifies an input file: its name, its content, and for web pages the release that parses them."""
    digest = file.digest() if file.is_remote else lake.digests.of(file.location, file.stamp, file.digest)
    # The key cannot cover this: a recipe need not say that its folder holds web pages. Nor can an archive's name say
    # so, and a new release of the parser therefore does not stage an archive of pages again.
    parser = f"\n{extractor_version(DEFAULT_EXTRACTOR)}" if file.format in WEB_FORMATS else ""
    return FileRead(file.name, digest + parser)


def is_hashed(lake: LakeFiles, file: InputFile) -> bool:
    """Whether `file_read` would answer without reading the file."""
    return file.is_remote or lake.digests.has(file.location, file.stamp)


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
        checked=min(stage.checked, cursor),
    )


@dataclass(frozen=True)
class Reusable:
    stage: Stage
    changed_file: str | None = None  # the first that is no longer what the stage was read from


def longest_reusable(
    lake: LakeFiles, source: Source, tokenizer: TokenizerPin, files: Sequence[InputFile], candidates: Iterable[Stage]
) -> Reusable:
    """The most that one of `candidates` has of these files' rows; of equals, the first."""
    empty = empty_stage(source, tokenizer)
    found = []
    for stage in dict.fromkeys(each for each in candidates if each.key == empty.key and may_serve(each, source)):
        with suppress(DamagedTable):
            read = stage.files.read(lake)
            sound = unchanged_count(lake, read, files)
            stage.parts.read(lake)
            usable = rolled_back(lake, stage, sound * FILE_STRIDE)
            found.append(Reusable(usable, read[sound].name if sound < len(read) else None))
    return max(found, key=lambda each: each.stage.cursor, default=Reusable(empty))
