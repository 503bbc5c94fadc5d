"""The column `token_hash`, for the stage files of format 1, which lack it."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from mixlake.attributes.protocol import Attribute, Chunk
from mixlake.catalog import schemas
from mixlake.catalog.keys import table_key
from mixlake.catalog.model import Part
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.strings import range_hashes


@dataclass(frozen=True)
class TokenHash(Attribute):
    key: ClassVar = table_key("token_hash", 1, {})
    columns: ClassVar = ("split_hash", "tokens")

    def applies_to(self, source: str, part: Part) -> bool:
        return "token_hash" not in part.extra_columns

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        offsets = chunk.rows["tokens"].offsets.to_numpy()
        hashes = range_hashes(chunk.rows["tokens"].values.to_numpy(), offsets[:-1], offsets[1:])
        return pa.record_batch([*chunk.identities(), chunk.rows["split_hash"], hashes], schemas.TOKEN_HASHES)
