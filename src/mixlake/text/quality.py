"""What the quality rules measure, for a whole batch. docs/cleaning.md defines each measure."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from mixlake.kernels import quality
from mixlake.kernels.lines import Phrases
from mixlake.text.characters import classes
from mixlake.text.strings import buffers

_STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
_SHORT_LINE = 30  # characters
_LOREM_IPSUM = Phrases(["lorem ipsum"])
# Each measure is a count, or one count as a share of another. Its name is a rule's without `min_` or `max_`.
_MEASURES: dict[str, tuple[str, str | None]] = {
    "words": ("words", None),
    "mean_word_length": ("word_chars", "words"),
    "hashes_per_word": ("hashes", "words"),
    "ellipses_per_word": ("ellipses", "words"),
    "bullet_lines": ("bullet_lines", "lines"),
    "ellipsis_lines": ("ellipsis_lines", "lines"),
    "words_with_letter": ("words_with_letter", "words"),
    "stop_words": ("stop_words", None),
    "repeated_lines": ("repeated_lines", "lines"),
    "repeated_paragraphs": ("repeated_paragraphs", "paragraphs"),
    "repeated_line_chars": ("repeated_line_chars", "line_chars"),
    "repeated_paragraph_chars": ("repeated_paragraph_chars", "line_chars"),
    **{name: (name, "word_chars") for name in quality.COLUMNS if name.endswith("gram")},
    "lorem_ipsum": ("lorem_ipsum", None),
    "curly_brackets": ("curly_brackets", None),
    "sentences": ("sentences", None),
    "punctuated_lines": ("punctuated_lines", "lines"),
    "short_lines": ("short_lines", "lines"),
    "copied_line_chars": ("repeated_line_chars", "line_chars"),
    "line_feeds_per_word": ("line_feeds", "words"),
}
MEASURES = tuple(_MEASURES)


def measures(texts: pa.Array, names: Sequence[str] = MEASURES) -> dict[str, np.ndarray]:
    """These measures of each text, as doubles."""
    data, offsets = buffers(texts)
    with_grams = any(name.endswith("gram") for name in names)
    table = quality.counts(data, offsets, classes(), _STOP_WORDS, _SHORT_LINE, with_grams)
    counts = dict(zip(quality.COLUMNS, table.T, strict=True))
    if "lorem_ipsum" in names:
        counts["lorem_ipsum"] = _LOREM_IPSUM.counts(data, offsets)
    shares = ((name, *_MEASURES[name]) for name in names)
    return {name: counts[part] / (np.maximum(counts[whole], 1) if whole else 1) for name, part, whole in shares}


def failed_rules(texts: pa.Array, rules: Mapping[str, float]) -> list[str | None]:
    """For each text, the first of `rules` that it fails."""
    names = [rule.removeprefix("min_").removeprefix("max_") for rule in rules]
    values, failed = measures(texts, names), np.full(len(texts), None)
    for name, (rule, limit) in reversed(list(zip(names, rules.items(), strict=True))):
        failed[values[name] < limit if rule.startswith("min_") else values[name] > limit] = rule
    return failed.tolist()
