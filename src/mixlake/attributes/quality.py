"""`use = "quality"`."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from mixlake.attributes.protocol import Attribute, Chunk
from mixlake.catalog.keys import table_key
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.quality import MEASURES, measures


@dataclass(frozen=True)
class Quality(Attribute):
    key: ClassVar = table_key("quality", 2, {}, MEASURES)
    kind: ClassVar = dict.fromkeys(MEASURES, "DOUBLE")
    is_built_in = is_python_bound = is_costly = True

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        found = measures(chunk.rows["text"])
        fields = [pa.array(found[name].astype(float)) for name in MEASURES]
        return chunk.with_values(pa.StructArray.from_arrays(fields, MEASURES))
