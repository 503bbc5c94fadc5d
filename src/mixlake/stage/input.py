"""What it takes to stage a source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path

from mixlake.catalog.model import Stage, TokenizerPin
from mixlake.inputs.files import InputFile, ReadOptions
from mixlake.inputs.splitting import Splitter
from mixlake.recipe.model import Source
from mixlake.stage.columns import staging_options, wanted_columns
from mixlake.stage.identity import may_serve
from mixlake.stage.task import Redact, Settings, unredacted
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
    blank: Stage  # a stage of it that has no rows yet
    redact: Redact = unredacted

    def may_take_from(self, stage: Stage) -> bool:
        """Whether `stage` has rows as this source's settings make them."""
        return stage.key == self.blank.key and may_serve(stage, self.source)

    @cached_property
    def settings(self) -> Settings:
        options = staging_options(self.source, self.options)
        return Settings(self.lake, self.source, self.tokenizer, options, Tools.of(self.source), self.redact)

    def splitter(self, files: Sequence[InputFile], bytes_wanted: Callable[[], float] = lambda: inf) -> Splitter:
        options = staging_options(self.source, self.options)  # `settings` would fetch tools that no row may need
        return Splitter(files, options, wanted_columns(self.source), self.scratch, bytes_wanted)
