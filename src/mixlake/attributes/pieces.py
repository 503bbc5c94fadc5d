"""The pieces of the documents that have several, for the planner."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from mixlake.attributes.protocol import Attribute, Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.catalog.model import Part
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.strings import offsets_of, owners


@dataclass(frozen=True)
class Pieces(Attribute):
    key: ClassVar = table_key("pieces", 1, {})
    columns: ClassVar = ("piece_tokens", "piece_hashes")

    def applies_to(self, source: str, part: Part) -> bool:
        return "piece_tokens" in part.extra_columns

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        split = Chunk(chunk.rows.filter(chunk.rows["piece_tokens"].is_valid()))
        sizes = split.rows["piece_tokens"].flatten().to_numpy()
        firsts = offsets_of(split.rows["piece_tokens"].value_lengths().to_numpy())
        rows, hashes = owners(firsts), split.rows["piece_hashes"].flatten()
        numbers = (np.arange(len(rows)) - firsts[rows]).astype(np.int32)
        return pa.record_batch([*split.identities(rows), numbers, sizes, hashes], schemas.PIECES)
