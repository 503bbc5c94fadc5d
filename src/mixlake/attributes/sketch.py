"""A document's MinHash bands. One with no words has none, so it resembles nothing."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar

import numpy as np
import pyarrow as pa

from mixlake.attributes.protocol import DECODED, Attribute, Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.minhash import bands_of, minima_of
from mixlake.text.words import SHINGLE_WORDS, shingles_of


@dataclass(frozen=True)
class Sketch(Attribute):
    width: int
    columns: ClassVar = ("text", DECODED)

    @cached_property
    def key(self) -> str:
        return table_key("sketch", 1, {"width": self.width})

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        """A truncated document is sketched from its tokens. The others' words are shared with other attributes."""
        is_cut = chunk.rows[DECODED].is_valid()
        cut = Chunk(chunk.rows.filter(is_cut))
        batches = [self._bands(cut, cut.trained, True)] if len(cut.rows) else []
        if len(cut.rows) < len(chunk.rows):
            batches.append(self._bands(chunk, chunk, ~is_cut.to_numpy(zero_copy_only=False)))
        return pa.concat_batches(batches).sort_by("ordinal")

    def _bands(self, chunk: Chunk, texts: Chunk, wanted: np.ndarray | bool) -> pa.RecordBatch:
        minima, counts = [], []
        for words, _ in texts.word_sections(SHINGLE_WORDS):
            minima.append(minima_of(*shingles_of(words)))
            counts.append(np.diff(words.offsets))
        worded = np.flatnonzero(np.any(counts, axis=0) & wanted)
        bands = bands_of(reduce(np.minimum, minima), self.width)[worded]
        lists = pa.ListArray.from_arrays(np.arange(0, bands.size + 1, bands.shape[1], dtype=np.int32), bands.ravel())
        return pa.record_batch([*chunk.identities(worded), lists], schemas.SKETCHES)
