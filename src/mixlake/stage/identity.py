"""What a source's stage is known by: its settings, and the content of its input files."""

import json
from collections.abc import Sequence

from mixlake.catalog.keys import stage_settings, table_key
from mixlake.catalog.model import FileRead, Stage, TokenizerPin, files_begun
from mixlake.inputs.files import InputFile
from mixlake.inputs.find.listing import shuffled
from mixlake.inputs.find.locate import Listing, locate, not_to_train_on
from mixlake.messages.progress import Progress
from mixlake.recipe.model import Recipe, Source
from mixlake.stage.tools import DEFAULT_EXTRACTOR, WEB_FORMATS, tool_versions
from mixlake.storage.lake_files import DamagedTable, LakeFiles
from mixlake.text.main_text import extractor_version

_STAGE_VERSION = 3


def empty_stage(source: Source, tokenizer: TokenizerPin) -> Stage:
    """A stage with no rows yet, under the keys that today's code gives the source."""
    settings = stage_settings(source, tokenizer.sha256, source.recipe_origin.pins)
    key = table_key("stage", _STAGE_VERSION, tool_versions(source), settings)
    return Stage(source=source.name, key=key, settings=settings)


def may_serve(stage: Stage, source: Source) -> bool:
    """Rows that were staged without salvage are right with it too."""
    return not stage.salvaging or source.damaged_files == "salvage"


def list_source(source: Source, recipe: Recipe, commit: str | None, progress: Progress) -> Listing:
    """The source's files in reading order."""
    listing = locate(source, recipe.folder, progress, commit, not_to_train_on(recipe))
    return Listing(shuffled(listing.files), listing.commit) if source.file_order == "shuffled" else listing


def file_read(lake: LakeFiles, file: InputFile) -> FileRead:
    """What identifies an input file: its name, content and partition values, and the release that parses pages."""
    digest = file.digest() if file.is_remote else lake.digests.of(file.location, file.stamp, file.digest)
    # The key cannot cover this: a recipe need not say that its folder holds web pages. Nor can an archive's name say
    # so, and a new release of the parser therefore does not stage an archive of pages again.
    parser = f"\n{extractor_version(DEFAULT_EXTRACTOR)}" if file.format in WEB_FORMATS else ""
    partitions = f"\n{json.dumps(file.partitions)}" if file.partitions else ""
    return FileRead(file.name, digest + parser + partitions, file.size)


def is_hashed(lake: LakeFiles, file: InputFile) -> bool:
    """Whether `file_read` would answer without reading the file."""
    return file.is_remote or lake.digests.has(file.location, file.stamp)


def unchanged_count(lake: LakeFiles, read: Sequence[FileRead], files: Sequence[InputFile]) -> int:
    """How many of the leading files are still what was read."""
    pairs = enumerate(zip(read, files, strict=False))
    changed = (
        index for index, (then, now) in pairs if then.name != now.name or then.digest != file_read(lake, now).digest
    )
    return next(changed, min(len(read), len(files)))


def changed_file(lake: LakeFiles, stage: Stage, files: Sequence[InputFile], up_to: int | None = None) -> str | None:
    """The first input file, before the ordinal `up_to`, that is no longer what the stage has read at its place."""
    try:
        read = stage.files.read(lake)[: None if up_to is None else files_begun(up_to)]
    except DamagedTable:
        return files[0].name if files else None
    return next((each.name for each in read[unchanged_count(lake, read, files) :]), None)
