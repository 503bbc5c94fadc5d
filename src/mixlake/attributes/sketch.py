"""A document's MinHash bands. One with no words has none, so it resembles nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.attributes.protocol import DECODED, Attribute, Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.minhash import bands_of
from mixlake.text.signatures import signature_bands, signatures_of
from mixlake.text.words import Words, words_of

COMPARED_COLUMNS = ("text", DECODED, "dialogue")
_WIDE_BAND = 5  # bins. A stored signature has a byte of each, and with fewer, unrelated documents would share bands


def compared_words(chunk: Chunk) -> Words:
    """The words by which documents resemble each other: a truncated one's as it trains, and a chat's dialogue."""
    dialogue = chunk.rows["dialogue"]
    if dialogue.null_count == len(dialogue):
        return chunk.trained.words
    return words_of(pc.coalesce(dialogue, chunk.rows["text"]))


@dataclass(frozen=True)
class Sketch(Attribute):
    width: int

    @property
    def columns(self) -> Sequence[str]:
        return ("signature", DECODED) if self.width >= _WIDE_BAND else COMPARED_COLUMNS

    @cached_property
    def key(self) -> str:
        return table_key("sketch", 3, {"width": self.width})

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        if self.width >= _WIDE_BAND:
            decoded = chunk.rows[DECODED]
            signatures = pc.if_else(decoded.is_valid(), signatures_of(decoded.fill_null("")), chunk.rows["signature"])
            bands, has_words = signature_bands(signatures, self.width)
        else:
            bands, has_words = bands_of(compared_words(chunk), self.width)
        values = bands[has_words].ravel()
        lists = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, bands.shape[1], dtype=np.int32), values)
        return pa.record_batch([*chunk.identities(np.flatnonzero(has_words)), lists], schemas.SKETCHES)
