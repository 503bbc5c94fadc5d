"""`use = "language"`."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import pyarrow as pa

from mixlake.attributes.protocol import Attribute, Chunk
from mixlake.catalog.keys import table_key
from mixlake.extensions.models import ModelFile
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.language import detector_version, identify


@dataclass(frozen=True)
class Language(Attribute):
    model: ModelFile | None

    kind: ClassVar = {"code": "VARCHAR", "score": "DOUBLE"}
    is_built_in = is_python_bound = is_costly = True

    @cached_property
    def key(self) -> str:
        return table_key("language", 1, {}, self.model.sha256 if self.model else detector_version(None))

    def check(self) -> None:
        if self.model:
            identify(["a trial"], self.model.path)

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        codes, scores = identify(chunk.texts, self.model.path if self.model else None)
        fields = [pa.array(codes, pa.string()), pa.array(scores, pa.float64())]
        return chunk.with_values(pa.StructArray.from_arrays(fields, list(self.kind)))
