"""The gates that look at one row alone, before it is tokenised. A new one is a function and a line in `GATES`."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mixlake.stage.documents import Documents
from mixlake.text.language import identify, known_codes
from mixlake.text.quality import failed_rules
from mixlake.text.whitespace import collapse

_ENGLISH_WORDS = (" the ", " and ", " of ", " to ", " that ", " is ", " in ", " for ", " with ", " as ")
_ENGLISH_CHARS, _LEAST_ENGLISH_WORDS = 600, 3  # a text reads as English if its start has so many of those words


class Gate(NamedTuple):
    meaning: str  # what its reason means, for `why` and the report
    # Takes the indices of the rows still passing, and gives those that it drops, each with its evidence.
    drops: Callable[[Documents, np.ndarray], Iterable[tuple[int, str]]]


def _filtered(documents: Documents, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    if not (where := documents.source.where):
        return ()
    values = documents.batch.where(where)
    return [(row, f"where is {'null' if values[row] is None else 'false'}") for row in rows if values[row] is not True]


def _not_sampled(documents: Documents, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    sample = documents.source.sample
    if sample is None or sample >= 1:
        return ()
    numerator, denominator = sample.as_integer_ratio()
    bound = np.uint64(-(-(numerator << 64) // denominator))  # `sample` times 2**64, rounded up, with no float's error
    return [(row, f"sample = {sample:g}") for row in rows[documents.hashes[rows] >= bound].tolist()]


def _too_short(documents: Documents, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    least = documents.source.clean.min_chars
    return [(row, f"min_chars = {least}") for row in rows[documents.n_chars[rows] < least].tolist()]


def _low_score(documents: Documents, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    if (least := documents.source.min_score) is None:
        return ()
    scored = ((row, documents.scores[row]) for row in rows.tolist())
    low = ((row, score) for row, score in scored if score is None or score < least)
    return [(row, "no score" if score is None else f"min_score = {least:g}") for row, score in low]


def _non_english(documents: Documents, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    if not documents.source.clean.english:
        return ()
    heads = pc.utf8_slice_codeunits(collapse(documents.prose).strings(), 0, _ENGLISH_CHARS).to_pylist()
    found = ((row, sum(map(heads[row].lower().__contains__, _ENGLISH_WORDS))) for row in rows.tolist())
    return [(row, f"{count} of the 10 common English words") for row, count in found if count < _LEAST_ENGLISH_WORDS]


def _wrong_language(documents: Documents, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    clean, file = documents.source.clean, documents.tools.language_model
    if not clean.language:
        return ()
    model = file.path if file else None
    wanted = known_codes(clean.language, model)
    texts = documents.prose.to_pylist() if documents.chats else documents.texts
    codes, scores = identify([texts[row] for row in rows.tolist()], model)

    def detail(code: str | None, score: float) -> str:
        if code in wanted:
            shown = math.floor(score * 100) / 100
            return f"{code}, but its score {shown:.2f} is under min_language_score = {clean.min_language_score:g}"
        return f"{code} ({score:.2f})" if code else "no language"

    return [
        (row, detail(code, score))
        for row, code, score in zip(rows.tolist(), codes, scores.tolist(), strict=True)
        if code not in wanted or score < clean.min_language_score
    ]


def _low_quality(documents: Documents, rows: np.ndarray) -> Iterable[tuple[int, str]]:
    if not (rules := documents.source.clean.rules):
        return ()
    failed = failed_rules(documents.prose if len(rows) == documents.count else documents.prose.take(rows), rules)
    return [(row, rule) for row, rule in zip(rows.tolist(), failed, strict=True) if rule]


GATES = {
    "filtered": Gate("the source's where is not true", _filtered),
    "not_sampled": Gate("outside the source's sample", _not_sampled),
    "too_short": Gate("too few characters", _too_short),
    "low_score": Gate("too low a score", _low_score),
    "non_english": Gate("does not read as English", _non_english),
    "wrong_language": Gate("not surely in a wanted language", _wrong_language),
    "low_quality": Gate("fails a quality rule", _low_quality),
}


def apply_gates(documents: Documents) -> None:
    for name, gate in GATES.items():
        for row, detail in gate.drops(documents, np.flatnonzero(documents.passing)):
            documents.drop(row, name, detail)
