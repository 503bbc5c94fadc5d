"""Fit the model of `linear.py`. Only training imports this module, and with it scikit-learn.

All three kinds of target are fitted by ridge regression, whose solver works on the matrix where it lies. A fit to the
margins of held-out texts then turns margins into probabilities or grades.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, lsqr
from scipy.special import log_softmax
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from mixlake.attributes.learning.linear import FEWEST_WORDS, folds_of, weights_table
from mixlake.kernels import linear
from mixlake.messages.progress import Meter
from mixlake.text.strings import offsets_of

FOLDS = 5
_PENALTIES = (0.1, 0.5, 2.5, 12.5)  # noisy targets need a large one
_PENALTY_OF_LABELS = 0.5  # trying the others would cost a fit for each label
_ENOUGH_HELD_OUT = 2000  # texts
_MOST_ITERATIONS, _TOLERANCE = 40, 1e-3
_BATCH_WORDS = 1 << 20
_MOST_BITS, _MOST_WEIGHT_BITS = 20, 23  # many topics share fewer buckets, so a model takes at most 32 MB


@dataclass(frozen=True)
class Fitted:
    table: pa.Table
    bits: int
    folds: int
    biases: tuple[float, ...]
    quality: float
    held_out: int


class _Problem:
    """The texts as a matrix of mean counts, with rare buckets scaled up.

    A short text's means are noisy and large, so its row and its target are scaled down by `scales`.
    """

    def __init__(self, texts: list[np.ndarray], classes: np.ndarray | None, bits: int) -> None:
        lengths = np.array(list(map(len, texts)))
        counts, buckets, bounds = _counted(texts, lengths, bits)
        texts_with = np.zeros(1 << bits, np.int64)
        for start in range(0, len(buckets), _BATCH_WORDS):
            texts_with += np.bincount(buckets[start : start + _BATCH_WORDS], minlength=1 << bits)
        # What only one text has gets no weight, so the model does not record that text's own words.
        self.buckets = np.flatnonzero(texts_with > 1)
        rarity = np.where(texts_with > 1, np.log((1 + len(lengths)) / (1 + texts_with)) + 0.1, 0).astype(np.float32)
        columns = np.maximum(np.cumsum(texts_with > 1) - 1, 0).astype(np.int32)
        norms, sizes = np.zeros(len(lengths)), np.maximum(lengths, FEWEST_WORDS)
        stretches = [(first, end, slice(bounds[first], bounds[end])) for first, end in _batches(lengths)]
        for first, end, own in stretches:
            counts[own] *= rarity[buckets[own]]
            buckets[own] = columns[buckets[own]]
            norms[first:end] = np.sqrt(np.add.reduceat(counts[own] ** 2, bounds[first:end] - bounds[first]))
        norms /= sizes
        usual = float(np.median(norms)) or 1
        self.scales = usual / np.maximum(norms, usual)
        if classes is not None:  # each class counts the same, however many and however long its texts are
            totals = np.bincount(classes, self.scales**2)
            self.scales *= np.sqrt(totals.mean() / totals)[classes]
        for first, end, own in stretches:
            counts[own] *= np.repeat((self.scales / sizes / usual)[first:end], np.diff(bounds[first : end + 1]))
        self.matrix = csr_array((counts, buckets, bounds.astype(np.int32)), (len(lengths), max(1, len(self.buckets))))
        self.matrix.eliminate_zeros()
        self.to_weights = rarity[self.buckets, None] / np.float32(usual)

    def fit(self, rows: np.ndarray, targets: np.ndarray, penalty: float, meter: Meter) -> np.ndarray:
        """The coefficients, by column and output, that these rows give."""
        # scikit-learn's Ridge calls the same solver, but on two copies of the matrix. Here the other rows count as 0.
        matrix, transposed = self.matrix, self.matrix.T
        chosen = LinearOperator(
            matrix.shape,
            lambda columns: matrix @ columns.astype(np.float32, copy=False) * rows,
            lambda texts: transposed @ (texts * rows).astype(np.float32, copy=False),
            dtype=np.float32,
        )
        found = np.empty((matrix.shape[1], targets.shape[1]), np.float32)
        for output, target in enumerate(targets.T):
            scaled = (target * self.scales * rows).astype(np.float32)
            found[:, output] = lsqr(chosen, scaled, penalty**0.5, _TOLERANCE, _TOLERANCE, iter_lim=_MOST_ITERATIONS)[0]
            meter.advance()
        return found

    def margins(self, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return self.matrix[rows] @ coefficients / self.scales[rows, None]


def _batches(lengths: np.ndarray) -> list[tuple[int, int]]:
    starts = np.flatnonzero(np.diff(offsets_of(lengths)[:-1] // _BATCH_WORDS, prepend=-1))
    return list(pairwise([*starts.tolist(), len(lengths)]))


def _counted(texts: list[np.ndarray], lengths: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How often each text has each bucket, as the arrays of a sparse matrix. It empties `texts`, to free them."""
    counts, buckets = (np.empty(2 * lengths.sum(), kind) for kind in (np.float32, np.int32))
    bounds = np.zeros(len(texts) + 1, np.int64)
    for first, end in _batches(lengths):
        words = np.concatenate(texts[first:end]).astype(np.uint64) << np.uint64(32)
        found, offsets = linear.buckets(words, offsets_of(lengths[first:end]), bits)
        batch = csr_array((np.ones(len(found), np.float32), found, offsets), (end - first, 1 << bits))
        batch.sum_duplicates()
        bounds[first : end + 1] = bounds[first] + batch.indptr
        counts[bounds[first] : bounds[end]], buckets[bounds[first] : bounds[end]] = batch.data, batch.indices
    texts.clear()
    return counts[: bounds[-1]], buckets[: bounds[-1]], bounds


def fitted(
    texts: list[np.ndarray], hashes: np.ndarray, truth: np.ndarray, measure: str, by_fold: bool, meter: Meter
) -> Fitted:
    """Fit `truth`, which is 0 or 1 for "auc", a number for "spearman", and a label's index for "accuracy".

    Each text is the high halves of its words' hashes, and has at least one. With `by_fold`, each fold gets weights of
    its own, which are fitted without it.
    """
    targets = truth[:, None] == np.arange(truth.max() + 1) if measure == "accuracy" else truth[:, None]
    outputs, folds = targets.shape[1], folds_of(hashes, FOLDS)
    bits = min(_MOST_BITS, _MOST_WEIGHT_BITS - math.ceil(math.log2(outputs)))
    tried = next(
        (n for n in range(1, FOLDS) if (folds < n).sum() >= _ENOUGH_HELD_OUT and np.ptp(truth[folds < n])), FOLDS
    )
    penalties = _PENALTIES if outputs == 1 else (_PENALTY_OF_LABELS,)
    meter.total = outputs * (len(penalties) * tried + (FOLDS - tried if by_fold else 1))
    with threadpool_limits(1):  # a sum's last digits depend on the number of threads
        problem = _Problem(texts, truth if measure == "auc" else None, bits)
        means = np.array([np.average(target, weights=problem.scales**2) for target in targets.T])
        targets = np.subtract(targets, means, dtype=np.float32)

        def without(fold: int, penalty: float) -> np.ndarray:
            return problem.fit(folds != fold, targets, penalty, meter)

        def judged(models: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            """The margins and the truth of the texts that these models have not seen."""
            margins = [problem.margins(folds == fold, each) for fold, each in enumerate(models)]
            return np.concatenate(margins), np.concatenate([truth[folds == fold] for fold in range(len(models))])

        trials = ((penalty, [without(fold, penalty) for fold in range(tried)]) for penalty in reversed(penalties))
        penalty, models = max(trials, key=lambda trial: _quality(*judged(trial[1]), measure))
        if by_fold:
            models += [without(fold, penalty) for fold in range(tried, FOLDS)]
        margins, held_out = judged(models)
        slope, biases = _calibration(margins, held_out, measure, means, by_fold)
        weights = np.hstack(models) if by_fold else without(FOLDS, penalty)
    weights = weights[: len(problem.buckets)] * problem.to_weights * np.float32(slope)
    table, quality = weights_table(problem.buckets, weights), _quality(margins + means, held_out, measure)
    return Fitted(table, bits, FOLDS if by_fold else 1, tuple(map(float, biases)), quality, len(held_out))


def _quality(margins: np.ndarray, truth: np.ndarray, measure: str) -> float:
    if measure == "accuracy":
        return float(np.mean(margins.argmax(1) == truth))
    if measure == "auc":
        return float(roc_auc_score(truth, margins[:, 0]))
    return float(spearmanr(truth, margins[:, 0]).statistic) if np.ptp(margins) else 0.0


def _calibration(
    margins: np.ndarray, truth: np.ndarray, measure: str, means: np.ndarray, is_balanced: bool
) -> tuple[float, np.ndarray]:
    """The factor of the margins, and what is added to each output. The factor is positive, so it changes no ranking."""
    if measure == "accuracy":
        slopes = np.geomspace(1, 64, 37)
        fits = [log_softmax(each * (margins + means), 1)[np.arange(len(truth)), truth].sum() for each in slopes]
        return (slope := slopes[np.argmax(fits)]), slope * means
    centre, spread = margins.mean(), margins.std() or 1
    standard = (margins - centre) / spread
    if measure == "auc":
        line = LogisticRegression(class_weight="balanced" if is_balanced else None).fit(standard, truth)
        slope, level = max(line.coef_[0, 0], 0.01), line.intercept_[0]
    else:
        slope, level = max(np.mean(standard[:, 0] * (truth - truth.mean())), 0.01 * truth.std()), truth.mean()
    return slope / spread, np.array([level - slope * centre / spread])
