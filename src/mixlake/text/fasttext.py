"""Run a fastText classifier over texts."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mixlake.errors import SourceError, UsageError, first_line, suggestion
from mixlake.storage.files import stamp_of


def _load(model: Path) -> Any:
    """The model as its file now is, read once in each process."""
    return _read(model, stamp_of(model))


@lru_cache(maxsize=8)
def _read(model: Path, stamp: str) -> Any:
    try:
        import fasttext
    except ImportError:
        raise UsageError(
            "the recipe names a fastText model, and fastText is not installed",
            'install the extra: pip install ".[fasttext]"',
        ) from None
    try:
        loaded = fasttext.load_model(str(model))
        loaded.predict([""])  # word vectors load too, and fail only here
    except (ValueError, RuntimeError) as error:
        raise SourceError(
            f"{model} is not a fastText classifier: {first_line(error)}", "name a supervised model's .bin or .ftz file"
        ) from None
    return loaded


def labels(model: Path) -> list[str]:
    return list(_load(model).get_labels())


def predictions(texts: list[str], model: Path, count: int) -> list[dict[str, float]]:
    """For each text, the `count` likeliest labels (-1: all) with their probabilities, likeliest first."""
    lines = [text.replace("\n", " ") for text in texts]  # fastText stops reading at a line feed
    names, shares = _load(model).predict(lines, k=count)
    # fastText adds 0.00001 to each probability, so one can exceed 1.
    return [
        dict(zip(row, np.minimum(share, 1).tolist(), strict=True)) for row, share in zip(names, shares, strict=True)
    ]


def probabilities(texts: list[str], model: Path, label: str) -> np.ndarray:
    """The probability of `label` for each text."""
    if label not in (known := labels(model)):
        raise UsageError(f'the fastText model {model} has no label "{label}"', suggestion(label, known))
    return np.array([found.get(label, 0) for found in predictions(texts, model, -1)], np.float64)
