"""`fasttext`: the probability that a model gives to one label."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import pyarrow as pa

from mixlake.attributes.protocol import Attribute, Chunk
from mixlake.catalog.keys import table_key
from mixlake.errors import UsageError, suggestion
from mixlake.extensions.models import ModelFile
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.fasttext import full_label, labels, probabilities


@dataclass(frozen=True)
class FastText(Attribute):
    model: ModelFile
    label: str

    kind: ClassVar = "DOUBLE"
    is_python_bound = is_costly = True

    @cached_property
    def key(self) -> str:
        return table_key("fasttext", 2, {"label": self.label}, self.model.sha256)

    def check(self) -> None:
        known = labels(self.model.path)
        if full_label(self.label, known) not in known:
            raise UsageError(
                f'{self.title}: {self.model.spec} has no label "{self.label}"', suggestion(self.label, known)
            )

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        return chunk.with_values(pa.array(probabilities(chunk.texts, self.model.path, self.label), pa.float64()))
