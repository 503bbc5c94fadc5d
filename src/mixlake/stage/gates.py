"""The gates that look at one row alone, before it is tokenised. A new one is a function and a line in `GATES`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixlake.recipe.model import Source
from mixlake.sources.expressions import evaluate
from mixlake.stage.batch import Batch
from mixlake.text.quality import failed_rules

_ENGLISH_WORDS = (" the ", " and ", " of ", " to ", " that ", " is ", " in ", " for ", " with ", " as ")


@dataclass(frozen=True)
class Subject:
    """A batch as the gates see it."""

    source: Source
    batch: Batch
    texts: list[str]
    collapsed_head: Callable[[int], list[str]]  # the first so many characters of each collapsed text
    hashes: np.ndarray
    n_chars: np.ndarray
    scores: list[float | None]


class Gate(NamedTuple):
    meaning: str  # of its reason, for `why` and the report
    # Takes the indices of the rows still standing, and gives those that it drops, each with its evidence.
    drops: Callable[[Subject, np.ndarray], Iterable[tuple[int, str]]]


def _filtered(subject: Subject, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    if not (where := subject.source.where):
        return ()
    batch = subject.batch
    values, _ = evaluate(where, "where", batch.columns, len(batch), batch.untyped)
    return [(row, f"where is {'null' if values[row] is None else 'false'}") for row in rows if values[row] is not True]


def _not_sampled(subject: Subject, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    sample = subject.source.sample
    if sample is None or sample >= 1:
        return ()
    numerator, denominator = sample.as_integer_ratio()
    bound = np.uint64(-(-(numerator << 64) // denominator))
    return [(row, f"sample = {sample:g}") for row in rows[subject.hashes[rows] >= bound].tolist()]


def _too_short(subject: Subject, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    least = subject.source.clean.min_chars
    return [(row, f"min_chars = {least}") for row in rows[subject.n_chars[rows] < least].tolist()]


def _low_score(subject: Subject, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    if (least := subject.source.min_score) is None:
        return ()
    scored = ((row, subject.scores[row]) for row in rows.tolist())
    return [(row, f"min_score = {least:g}") for row, score in scored if score is not None and score < least]


def _non_english(subject: Subject, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    if not subject.source.clean.english:
        return ()
    heads = subject.collapsed_head(600)
    found = ((row, sum(map(heads[row].lower().__contains__, _ENGLISH_WORDS))) for row in rows.tolist())
    return [(row, f"{count} of the 10 common English words") for row, count in found if count < 3]


def _low_quality(subject: Subject, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    if not (rules := subject.source.clean.rules):
        return ()
    failed = failed_rules([subject.texts[row] for row in rows.tolist()], rules)
    return [(row, rule) for row, rule in zip(rows.tolist(), failed, strict=True) if rule]


GATES = {
    "filtered": Gate("the source's where is not true", _filtered),
    "not_sampled": Gate("outside the source's sample", _not_sampled),
    "too_short": Gate("too few characters", _too_short),
    "low_score": Gate("too low a score", _low_score),
    "non_english": Gate("does not read as English", _non_english),
    "low_quality": Gate("fails a quality rule", _low_quality),
}
