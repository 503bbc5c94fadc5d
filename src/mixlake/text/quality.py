"""What the quality rules measure, for a whole batch. docs/cleaning.md defines each measure."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from operator import methodcaller

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.quality_batch import Batch, ratio
from mixlake.text.quality_huge import HugeText
from mixlake.text.sections import is_huge, ranks_apart
from mixlake.text.sentences import ends_sentence
from mixlake.text.strings import buffers

_BULLETS = list("•‣⁃◦▪●·*-")
_BLOCK = 1 << 20  # characters measured at once; the arrays of words take many times that


def failed_rules(texts: list[str], rules: Mapping[str, float]) -> list[str | None]:
    """For each text, the first of `rules` that it fails."""
    failed: list[str | None] = [None] * len(texts)
    for start, end in _blocks(np.array([len(text) for text in texts], np.int64)):
        batch = (
            HugeText(texts[start])
            if is_huge(len(texts[start]))
            else Batch(pa.array(texts[start:end], pa.large_string()))
        )
        passing = np.ones(batch.count, bool)
        for rule, limit in rules.items():
            values = _MEASURES[rule.removeprefix("min_").removeprefix("max_")](batch)
            for row in np.flatnonzero(passing & (values < limit if rule.startswith("min_") else values > limit)):
                failed[start + row], passing[row] = rule, False
            if not passing.any():
                break
    return failed


def measures(texts: pa.Array) -> dict[str, np.ndarray]:
    """What each rule measures, as doubles, under the names of `MEASURES`."""
    values = {name: np.zeros(len(texts)) for name in MEASURES}
    data, bounds = buffers(texts)
    for start, end in _blocks(sizes := np.diff(bounds)):
        batch = HugeText(data[bounds[start] : bounds[end]].data) if is_huge(sizes[start]) else Batch(texts[start:end])
        for name, measure in _MEASURES.items():
            values[name][start:end] = measure(batch)
    return values


def _blocks(sizes: np.ndarray) -> Iterator[tuple[int, int]]:
    """The ranges of texts that are measured together. A huge one is alone."""
    blocks = np.cumsum(sizes) // _BLOCK + ranks_apart(sizes)
    return pairwise([*np.flatnonzero(np.diff(blocks, prepend=-1)).tolist(), len(sizes)])


def _starts_with_bullet(lines: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_slice_codeunits(lines, 0, 1), pa.array(_BULLETS, lines.type))


def _ends_with_ellipsis(lines: pa.Array) -> pa.Array:
    return pc.or_(pc.ends_with(lines, "..."), pc.ends_with(lines, "…"))


_MEASURES: dict[str, Callable[[Batch | HugeText], np.ndarray]] = {
    "words": lambda batch: batch.word_count,
    "mean_word_length": lambda batch: ratio(batch.word_chars, batch.word_count),
    "hashes_per_word": lambda batch: ratio(batch.occurrences("#"), batch.word_count),
    "ellipses_per_word": lambda batch: ratio(batch.ellipses(), batch.word_count),
    "bullet_lines": lambda batch: batch.share_of_lines(_starts_with_bullet),
    "ellipsis_lines": lambda batch: batch.share_of_lines(_ends_with_ellipsis),
    "words_with_letter": lambda batch: ratio(batch.words_with_letter(), batch.word_count),
    "stop_words": lambda batch: batch.stop_words().sum(axis=0),
    "repeated_lines": lambda batch: batch.repeated_lines[0],
    "repeated_paragraphs": lambda batch: batch.repeated_paragraphs[0],
    "repeated_line_chars": lambda batch: batch.repeated_lines[1],
    "repeated_paragraph_chars": lambda batch: batch.repeated_paragraphs[1],
    **{f"top_{size}gram": methodcaller("top_gram", size) for size in range(2, 5)},
    **{f"repeated_{size}gram": methodcaller("repeated_grams", size) for size in range(5, 11)},
    "lorem_ipsum": lambda batch: batch.lorem_ipsum(),
    "curly_brackets": lambda batch: batch.occurrences("{"),
    "sentences": lambda batch: batch.sentences(),
    "punctuated_lines": lambda batch: batch.share_of_lines(ends_sentence),
    "short_lines": lambda batch: batch.share_of_lines(lambda lines: pc.less_equal(pc.utf8_length(lines), 30)),
    "copied_line_chars": lambda batch: batch.repeated_lines[1],
    "line_feeds_per_word": lambda batch: ratio(batch.occurrences("\n"), batch.word_count),
}
MEASURES = tuple(_MEASURES)  # each rule's name without its `min_` or `max_`
