"""Run a fastText classifier over texts."""

import os
import re
import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mixlake.errors import SourceError, UsageError, first_line, suggestion
from mixlake.storage.digests import stamp_of

_HEADER = struct.Struct("<8xi60xi")  # of a model's file: the size of its vectors, and its number of labels
_PREFIX = "__label__"
# fastText stops reading at a line feed, and at the word that it stands for.
_END_OF_LINE = re.compile(r"</s>(?<![^ \n\r\t\v\f\0]</s>)(?![^ \n\r\t\v\f\0])")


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
    cause = "it is cut short, or is another kind of file"
    try:
        if _is_whole(model):
            return fasttext.load_model(str(model))
    except (ValueError, RuntimeError) as error:
        cause = first_line(error)
    raise SourceError(
        f"{model} is not a fastText classifier: {cause}", "name a supervised model's .bin or .ftz, or download it again"
    )


def _is_whole(model: Path) -> bool:
    """Whether the file ends with the output matrix that its header announces.

    fastText loads a file that is cut short with no complaint, and then gives wrong probabilities.
    """
    size = model.stat().st_size
    with model.open("rb") as file:
        dim, label_count = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        # How each kind of last block begins, and the floats after that: plain, quantised, quantised with norms.
        endings = [
            (struct.pack("<2q", label_count, dim), label_count * dim),
            (struct.pack("<i", dim), 3 + 256 * dim),
            (struct.pack("<4i", 1, 1, 1, 1), 256),
        ]
        starts = [(head, size - 4 * floats - len(head)) for head, floats in endings if min(dim, label_count) > 0]
        return any(start > 0 and os.pread(file.fileno(), len(head), start) == head for head, start in starts)


def labels(model: Path) -> list[str]:
    return list(_load(model).get_labels())


def full_label(label: str, known: list[str]) -> str:
    """The model's own name for a label, which may be given without its prefix."""
    return _PREFIX + label if _PREFIX + label in known else label


def predictions(texts: list[str], model: Path, count: int) -> list[dict[str, float]]:
    """For each text, the `count` likeliest labels (-1: all) with their probabilities, likeliest first."""
    lines = [_END_OF_LINE.sub("", text).replace("\n", " ") for text in texts]
    names, shares = _load(model).predict(lines, k=count)
    # fastText adds 0.00001 to each probability, so one can exceed 1.
    return [
        dict(zip(row, np.minimum(share, 1).tolist(), strict=True)) for row, share in zip(names, shares, strict=True)
    ]


def probabilities(texts: list[str], model: Path, label: str) -> np.ndarray:
    """The probability of `label` for each text."""
    known = labels(model)
    if (label := full_label(label, known)) not in known:
        raise UsageError(f'the fastText model {model} has no label "{label}"', suggestion(label, known))
    return np.array([found.get(label, 0) for found in predictions(texts, model, -1)], np.float64)
