"""Tell which language each text is in, with py3langid's model or with a fastText model."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from mixlake.errors import UsageError
from mixlake.kernels import language
from mixlake.text import fasttext
from mixlake.text.language_codes import short_code
from mixlake.text.strings import count_between, offsets_of

_VERSION = 3  # raise it with any change to how texts are sampled or scored
_WINDOWS, _WINDOW_BYTES = 6, 128  # what is read of a long text: stretches spread evenly over it
_FASTTEXT_CHARS = 2000
_BLOCK = 1024  # texts scored at once
_STEPS_PER_NAT = 12  # the model's log-probabilities are rounded to this, and then fit a byte
_STEPS_PER_WEIGHT = 16
_NO_LANGUAGE = "zxx"
# The model takes half of the standard Arabic that has some Latin words in it for a dialect, so dialects are pooled.
_DIALECTS = {"ary": "ar", "arz": "ar", "wuu": "zh", "yue": "zh"}


def detector_version(model: Path | None) -> str:
    """What a result depends on, apart from the text and the bytes of `model`."""
    from importlib.metadata import version

    return f"{_VERSION} fasttext" if model else f"{_VERSION} py3langid {version('py3langid')}"


def identify(texts: list[str], model: Path | None) -> tuple[list[str | None], np.ndarray]:
    """Each text's language, as an ISO 639-1 code where there is one, and a score from 0 to 1.

    The score is the detector's probability, lowered for a text that is very short or mostly symbols.
    A text with no sign of any language gets None and 0.
    """
    codes: list[str | None] = []
    scores = np.zeros(len(texts))
    for start in range(0, len(texts), _BLOCK):
        block = texts[start : start + _BLOCK]
        samples = [_sample(text) for text in block]
        found = _by_fasttext(block, model) if model else _built_in().classify(samples)
        for row, ((label, probability), prose) in enumerate(zip(found, _prose(samples), strict=True), start):
            known = label != _NO_LANGUAGE and prose > 0
            codes.append(short_code(label) if known else None)
            scores[row] = probability * prose if known else 0
    return codes, scores.round(4)


def known_codes(names: Sequence[str], model: Path | None) -> set[str]:
    """The codes of these languages. One that the detector never gives is refused, since it would match nothing."""
    known = sorted(
        {*map(short_code, fasttext.labels(model) if model else _built_in().labels.tolist())} - {_NO_LANGUAGE}
    )
    for name in names:
        if short_code(name) not in known:
            raise UsageError(f'the language detector has no language "{name}"', f"choose from: {', '.join(known)}")
    return set(map(short_code, names))


def _windows(text: str, size: int) -> list[str]:
    if len(text) <= _WINDOWS * size:
        return [text]
    middles = (len(text) * (2 * number + 1) // (2 * _WINDOWS) for number in range(_WINDOWS))
    return [text[middle - size // 2 : middle + size // 2] for middle in middles]


def _unshouted(words: list[str]) -> str:
    """The words, in lower case if most are in capitals, which the model has hardly seen."""
    text = " ".join(words)
    return text.lower() if 2 * len([*filter(str.isupper, words)]) > len(words) else text


def _sample(text: str) -> bytes:
    """A bounded part of the text, in the form that the model was trained on."""
    plain = [unicodedata.normalize("NFC", _unshouted(each.split())) for each in _windows(text, _WINDOW_BYTES)]
    return b" ".join(each.encode(errors="replace")[: _WINDOWS * _WINDOW_BYTES // len(plain)] for each in plain)


_IS_LETTER = np.array([byte > 127 or chr(byte).isalpha() for byte in range(256)])
_IS_DIGIT = np.array([chr(byte) in "0123456789" for byte in range(256)])
_IS_SYMBOL = np.array([chr(byte) in "#$%&()*+/;<=>@[\\]^_`{|}~" for byte in range(256)])


def _prose(samples: list[bytes]) -> list[float]:
    """From 0 to 1, how far each sample is running text. The detectors are sure of themselves even about code."""
    data = np.frombuffer(b"".join(samples), np.uint8)
    offsets = offsets_of(np.array([len(sample) for sample in samples]))
    is_letter, is_symbol = _IS_LETTER.take(data), _IS_SYMBOL.take(data)
    is_symbol[1:] |= (data[:-1] == ord(".")) & is_letter[1:] & (data[1:] < 128)  # as in `self.name`
    is_symbol[offsets[:-1][np.diff(offsets) > 0]] = False  # a sample's first byte follows another sample's last
    letters, digits, symbols = (count_between(kind, offsets) for kind in (is_letter, _IS_DIGIT.take(data), is_symbol))
    # A text counts fully up to a clutter of 0.05, and as a tenth from 0.12 on. Under 40 letters it counts for less.
    # News has under 2 symbols to 100 letters, prose about software about 4, and code over 10. A digit is a third.
    clutter = (symbols + digits / 3) / np.maximum(letters, 1)
    return (np.interp(clutter, [0.05, 0.12], [1, 0.1]) * np.minimum(letters / 40, 1)).tolist()


def _by_fasttext(texts: list[str], model: Path) -> list[tuple[str, float]]:
    samples = [" ".join(_windows(text, _FASTTEXT_CHARS // _WINDOWS)) for text in texts]
    return [next(iter(found.items()), (_NO_LANGUAGE, 0)) for found in fasttext.predictions(samples, model, 1)]


class _NaiveBayes:
    """py3langid's model, applied to many texts at once: an automaton finds byte n-grams, and a table scores them.

    The table and the weights are rounded to small whole numbers. Their sums are then exact in any order, so
    a result is the same on every machine.
    """

    def __init__(self) -> None:
        from py3langid.langid import MODEL_DIR, MODEL_FILE
        from py3langid.modelio import load_model

        table, self._priors, classes, moves, rows, features = load_model(MODEL_DIR / MODEL_FILE)
        self._moves = np.asarray(moves, np.uint32)
        self._first_move = np.asarray(rows).astype(np.int64) << 8  # where each state's 256 moves start
        self._feature = np.array(features, np.int32)  # the n-gram that each state has just found, or -1
        self._costs = np.empty(table.shape, np.uint8)
        for start in range(0, len(table), 4096):
            part = table[start : start + 4096].astype(np.float32)
            costs = np.rint((part.max(axis=1, keepdims=True) - part) * _STEPS_PER_NAT)
            self._costs[start : start + 4096] = np.minimum(costs, 255)
        counts = np.arange(_WINDOWS * (_WINDOW_BYTES + 1))
        self._weights = np.rint(np.log1p(counts) * _STEPS_PER_WEIGHT).astype(np.uint8)  # by an n-gram's count
        # Serbian and Uzbek have a column for each of their two scripts.
        self.labels, self._label_of = np.unique([_DIALECTS.get(each, each) for each in classes], return_inverse=True)

    def classify(self, samples: list[bytes]) -> list[tuple[str, float]]:
        sizes = np.array([len(sample) for sample in samples])
        data, model = np.frombuffer(b"".join(samples), np.uint8), (self._moves, self._first_move, self._feature)
        costs, found = language.costs(data, offsets_of(sizes), *model, self._costs, self._weights)
        # py3langid's own calibration: the longer the text, the higher the temperature.
        logits = (self._priors - costs / (_STEPS_PER_NAT * _STEPS_PER_WEIGHT)) / np.sqrt(np.maximum(sizes, 1))[:, None]
        odds = np.zeros((len(self.labels), len(samples)))
        np.add.at(odds, self._label_of, np.exp(logits - logits.max(axis=1, keepdims=True)).T)
        labels = np.where(found > 0, self.labels[odds.argmax(axis=0)], _NO_LANGUAGE)
        return list(zip(labels.tolist(), (odds.max(axis=0) / odds.sum(axis=0)).tolist(), strict=True))


@cache
def _built_in() -> _NaiveBayes:
    return _NaiveBayes()
