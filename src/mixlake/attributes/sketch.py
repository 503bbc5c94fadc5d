"""A document's MinHash bands. One with no words has none, so it resembles nothing."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from mixlake.attributes.protocol import DECODED, Attribute, Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.minhash import bands_of


@dataclass(frozen=True)
class Sketch(Attribute):
    width: int
    columns: ClassVar = ("text", DECODED)

    @cached_property
    def key(self) -> str:
        return table_key("sketch", 2, {"width": self.width})

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        """A truncated document is sketched from its tokens."""
        bands, has_words = bands_of(chunk.trained.words, self.width)
        values = bands[has_words].ravel()
        lists = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, bands.shape[1], dtype=np.int32), values)
        return pa.record_batch([*chunk.identities(np.flatnonzero(has_words)), lists], schemas.SKETCHES)
