"""A document's MinHash bands. One with no words has none, so it resembles nothing."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from mixlake.attributes.protocol import DECODED, Attribute, Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.minhash import bands_of
from mixlake.text.words import shingles_of


@dataclass(frozen=True)
class Sketch(Attribute):
    width: int
    columns: ClassVar = ("text", DECODED)

    @property
    def key(self) -> str:
        return table_key("sketch", 1, {"width": self.width})

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        worded = np.flatnonzero(np.diff(chunk.trained_words.offsets))
        bands = bands_of(*shingles_of(chunk.trained_words), self.width)[worded]
        lists = pa.ListArray.from_arrays(np.arange(0, bands.size + 1, bands.shape[1], dtype=np.int32), bands.ravel())
        return pa.record_batch([*chunk.identities(worded), lists], schemas.SKETCHES)
