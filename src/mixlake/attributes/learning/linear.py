"""A linear model on hashed words and pairs of words, and the attribute that it gives.

A text's margin is the mean weight of its words and pairs. A mean does not grow with the text, so a model cannot tell
texts apart by their length.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from mixlake.attributes.protocol import Attribute, Chunk, Context
from mixlake.catalog.keys import table_key
from mixlake.catalog.kinds import Kind
from mixlake.catalog.model import Trained
from mixlake.catalog.parts import read_table
from mixlake.catalog.schemas import WEIGHTS
from mixlake.kernels import linear
from mixlake.storage.lake_files import LakeFiles
from mixlake.text.words import Grams

FEWEST_WORDS = 8  # a shorter text counts as this long, so that one word cannot give an extreme score


def folds_of(hashes: np.ndarray, folds: int) -> np.ndarray:
    """The fold of each text, from its stage column `hash`."""
    return (hashes % np.uint64(folds)).astype(np.int64)


def weights_table(buckets: np.ndarray, weights: np.ndarray) -> pa.Table:
    lists = pa.FixedSizeListArray.from_arrays(weights.astype(np.float32, copy=False).ravel(), weights.shape[1])
    return pa.table([buckets, lists], WEIGHTS.names).cast(WEIGHTS)


def dense_weights(lake: LakeFiles, model: Trained) -> np.ndarray:
    """By fold, bucket and output."""
    table, outputs = read_table(lake, model.table), len(model.biases)
    dense = np.zeros((model.folds, 1 << model.bits, outputs), np.float32)
    for rows in table.to_batches():
        weights = rows["weights"].flatten().to_numpy().reshape(len(rows), model.folds, outputs)
        dense[:, rows["bucket"].to_numpy()] = weights.swapaxes(0, 1)
    return dense


def values_of(model: Trained, weights: np.ndarray, words: Grams, hashes: np.ndarray) -> pa.Array:
    """Each text is scored by the weights of its fold, which were fitted without the texts of that fold."""
    sums = linear.sums(*words, model.bits, weights, folds_of(hashes, model.folds))
    margins = sums / np.maximum(np.diff(words.offsets), FEWEST_WORDS)[:, None] + model.biases
    if model.measure == "spearman":
        return pa.array(margins[:, 0])
    if model.measure == "auc":
        return pa.array(np.exp(-np.logaddexp(0, -margins[:, 0])))
    scores = 1 / np.exp(margins - margins.max(1, keepdims=True)).sum(1)
    labels = pa.array(model.labels, pa.string()).take(margins.argmax(1))
    return pa.StructArray.from_arrays([labels, pa.array(scores)], ["label", "score"])


@dataclass(frozen=True)
class Learned(Attribute):
    model: Trained | None  # None until it has been trained
    mapped: Path | None = None  # once prepared: its `dense_weights`, which the workers share

    columns = ("text", "hash")
    is_built_in = True

    @cached_property
    def key(self) -> str:
        model = self.model
        return table_key("learned", 1, {}, model and (model.table.sha256, model.measure, model.labels, model.biases))

    @property
    def kind(self) -> Kind:
        return self.model and ({"label": "VARCHAR", "score": "DOUBLE"} if self.model.labels else "DOUBLE")

    def prepared(self, context: Context) -> "Learned":
        assert self.model
        if not (path := context.scratch / f"{self.key}.npy").exists():
            np.save(path, dense_weights(context.lake, self.model))
        return replace(self, mapped=path)

    @cached_property
    def _weights(self) -> np.ndarray:
        assert self.mapped
        return np.load(self.mapped, mmap_mode="r")

    def compute(self, lake: LakeFiles, chunk: Chunk) -> pa.RecordBatch:
        assert self.model
        hashes = chunk.rows["hash"].to_numpy()
        return chunk.with_values(values_of(self.model, self._weights, chunk.words.hashed, hashes))
