"""What it takes to stage a source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path

from mixlake.catalog.model import TokenizerPin
from mixlake.recipe.model import Source
from mixlake.sources.files import InputFile, ReadOptions
from mixlake.sources.splitting import Splitter
from mixlake.stage.columns import staging_options, wanted_columns
from mixlake.stage.redaction import Redaction
from mixlake.stage.task import Settings
from mixlake.stage.tools import Tools
from mixlake.storage.lake_files import LakeFiles


@dataclass(frozen=True)
class SourceInput:
    """A source with its files as they were listed, and the lake that it is staged into."""

    lake: LakeFiles
    scratch: Path
    source: Source
    files: list[InputFile]
    options: ReadOptions
    tokenizer: TokenizerPin
    redact: Redaction | None = None

    @cached_property
    def settings(self) -> Settings:
        options = staging_options(self.source, self.options)
        return Settings(self.lake, self.source, self.tokenizer, options, Tools.of(self.source), self.redact)

    def splitter(self, files: Sequence[InputFile], bytes_wanted: Callable[[], float] = lambda: inf) -> Splitter:
        return Splitter(files, self.settings.options, wanted_columns(self.source), self.scratch, bytes_wanted)
