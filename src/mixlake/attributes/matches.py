"""The benchmark items that a document matches."""

import threading
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from mixlake.attributes.patterns import Patterns
from mixlake.attributes.protocol import Attribute, Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.recipe.fields import non_default
from mixlake.recipe.model import Contamination
from mixlake.storage.lake_files import LakeFiles, Stored

_patterns: dict[tuple[str, Contamination], Patterns] = {}
_patterns_lock = threading.Lock()


def load_patterns(lake: LakeFiles, items: Stored, settings: Contamination) -> Patterns:
    """A benchmark's patterns, worked out once in each process."""
    with _patterns_lock:
        if (items.sha256, settings) not in _patterns:
            _patterns[items.sha256, settings] = Patterns.of(pq.ParquetFile(lake.local(items)).read(), settings)
        return _patterns[items.sha256, settings]


@dataclass(frozen=True)
class Matches(Attribute):
    benchmark: str
    items: Stored
    settings: Contamination
    min_matches: int = 1

    @property
    def key(self) -> str:
        settings = non_default(self.settings) | ({"min_matches": self.min_matches} if self.min_matches > 1 else {})
        return table_key("matches", 1, settings, self.benchmark, self.items.sha256)

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        patterns = load_patterns(lake, self.items, self.settings)
        documents, items, matches, evidence = patterns.find(chunk.words, self.min_matches)
        columns = [*chunk.identities(documents), [self.benchmark] * len(items), items, matches, evidence]
        return pa.record_batch(columns, schemas.CONTAMINATION)
