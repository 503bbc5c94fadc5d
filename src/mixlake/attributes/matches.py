"""The benchmark items that a document matches."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from mixlake.attributes.pattern_files import write_patterns
from mixlake.attributes.patterns import Patterns
from mixlake.attributes.protocol import Attribute, Chunk, Context
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.recipe.fields import non_default
from mixlake.recipe.model import Contamination
from mixlake.storage.files import temporary
from mixlake.storage.lake_files import LakeFiles, Stored


def _pattern_folder(lake: LakeFiles, items: Stored, settings: Contamination, scratch: Path) -> Path:
    """The folder below `scratch` that has a benchmark's patterns. They are written there on first use."""
    folder = scratch / table_key("patterns", 2, non_default(settings), items.sha256)
    if not folder.exists():
        (draft := temporary(scratch)).mkdir()
        write_patterns(lake.local(items), settings, draft)
        draft.rename(folder)
    return folder


def load_patterns(lake: LakeFiles, items: Stored, settings: Contamination, scratch: Path | None = None) -> Patterns:
    """A benchmark's patterns. A run gives its `scratch`, so that its scan finds them there."""
    if scratch:
        return Patterns.open(_pattern_folder(lake, items, settings, scratch), settings)
    with TemporaryDirectory(prefix="mixlake-") as folder:
        return load_patterns(lake, items, settings, Path(folder))


@dataclass(frozen=True)
class Matches(Attribute):
    benchmark: str
    items: Stored
    settings: Contamination
    min_matches: int = 1
    scratch: Path | None = None  # once prepared: the folder that has its patterns
    _opened: list[Patterns] = field(default_factory=list, init=False, compare=False, repr=False)

    is_built_in = True

    @cached_property
    def key(self) -> str:
        settings = non_default(self.settings) | ({"min_matches": self.min_matches} if self.min_matches > 1 else {})
        return table_key("matches", 2, settings, self.benchmark, self.items.sha256)

    def prepared(self, context: Context) -> "Matches":
        _pattern_folder(context.lake, self.items, self.settings, context.scratch)
        return replace(self, scratch=context.scratch)

    def _patterns(self, lake: LakeFiles) -> Patterns:
        """Without `prepared`, as when a publication scans its previews, they are worked out on first use."""
        if not self._opened:
            self._opened.append(load_patterns(lake, self.items, self.settings, self.scratch))
        return self._opened[0]

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        documents, items, matches, evidence, overlap = self._patterns(lake).find(chunk.words, self.min_matches)
        columns = [*chunk.identities(documents), [self.benchmark] * len(items), items, matches, evidence]
        return pa.record_batch([*columns, pa.array(overlap, mask=np.isnan(overlap))], schemas.CONTAMINATION)
