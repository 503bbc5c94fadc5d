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
from mixlake.text.words import Words, shingles_of


@dataclass(frozen=True)
class Sketch(Attribute):
    width: int
    columns: ClassVar = ("text", DECODED)

    @property
    def key(self) -> str:
        return table_key("sketch", 1, {"width": self.width})

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        """A truncated document is sketched from its tokens. The others' words are shared with other attributes."""
        is_cut = chunk.rows[DECODED].is_valid()
        cut = Chunk(chunk.rows.filter(is_cut))
        whole = self._bands(chunk, chunk.words, ~is_cut.to_numpy(zero_copy_only=False))
        if not len(cut.rows):
            return whole
        return pa.concat_batches([whole, self._bands(cut, cut.trained_words, True)]).sort_by("ordinal")

    def _bands(self, chunk: Chunk, words: Words, wanted: np.ndarray | bool) -> pa.RecordBatch:
        worded = np.flatnonzero((np.diff(words.offsets) > 0) & wanted)
        bands = bands_of(*shingles_of(words), self.width)[worded]
        lists = pa.ListArray.from_arrays(np.arange(0, bands.size + 1, bands.shape[1], dtype=np.int32), bands.ravel())
        return pa.record_batch([*chunk.identities(worded), lists], schemas.SKETCHES)
