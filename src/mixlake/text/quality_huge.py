"""What `quality_batch.Batch` gives, for one text that is too large for it. It keeps only hashes of words and lines."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.quality_batch import Batch, LineTest, ratio
from mixlake.text.sections import sections
from mixlake.text.strings import buffers
from mixlake.text.words import Words, grams_of, scramble

_WORD_START = r"(?<=\s)(?<![mM] )"  # but never within "lorem ipsum"
_LINE_START = r"(?<=\n)"
_BLOCK = 1 << 18  # words at once


class HugeText:
    count = 1

    def __init__(self, text: str | memoryview) -> None:
        """The text may come as UTF-8, which is decoded a section at a time."""
        self._text = text
        self._word_sections, self._line_sections = (
            list(sections(text, re.compile(each if isinstance(text, str) else each.encode())))
            for each in (_WORD_START, _LINE_START)
        )
        self._size, self._likely = 0, np.empty(0, bool)  # where the n-grams of that size occur more than once

    def _batches(self, ranges: list[slice]) -> Iterator[Batch]:
        return (Batch(pa.array([text], pa.large_string())) for text in self._texts(ranges))

    def _texts(self, ranges: list[slice]) -> Iterator[str]:
        texts = (self._text[section] for section in ranges)
        return (each if isinstance(each, str) else str(each, "utf-8") for each in texts)

    def _total(self, measure: Callable[[Batch], np.ndarray]) -> np.ndarray:
        return np.sum([measure(batch) for batch in self._batches(self._word_sections)], axis=0)

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._total(lambda each: np.array([each.word_count, each.word_chars]))

    @property
    def word_count(self) -> np.ndarray:
        return self._counts[0]

    @property
    def word_chars(self) -> np.ndarray:
        return self._counts[1]

    def occurrences(self, character: str) -> np.ndarray:
        return np.array([sum(text.count(character) for text in self._texts(self._word_sections))])

    def ellipses(self) -> np.ndarray:
        return self.occurrences("...") + self.occurrences("…")

    def lorem_ipsum(self) -> np.ndarray:
        return self._total(Batch.lorem_ipsum)

    def words_with_letter(self) -> np.ndarray:
        return self._total(Batch.words_with_letter)

    def stop_words(self) -> np.ndarray:
        return self._total(Batch.stop_words) > 0

    def sentences(self) -> np.ndarray:
        return np.sum([batch.sentences() for batch in self._batches(self._line_sections)], axis=0)

    def share_of_lines(self, test: LineTest) -> np.ndarray:
        lines = (batch.lines[0] for batch in self._batches(self._line_sections))
        chosen, total = np.sum([[[test(own).true_count], [len(own)]] for own in lines], axis=0)
        return ratio(chosen, total)

    @cached_property
    def _repeated_units(self) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
        found, done = [], 0
        for batch in self._batches(self._line_sections):
            lines, _, numbers = batch.lines
            data, bounds = buffers(lines)
            hashes = Words(np.append(data, np.zeros(8, np.uint8)), bounds[:-1], bounds[1:], bounds[:0]).hashes
            found.append((hashes, pc.utf8_length(lines).to_numpy(), done + numbers))
            done += batch.occurrences("\n")[0]
        hashes, chars, numbers = map(np.concatenate, zip(*found, strict=True))
        del found
        firsts = np.flatnonzero(np.diff(numbers, prepend=-2) > 1)
        if not len(firsts):
            return _repeated(hashes, chars), _repeated(hashes, chars)
        # A paragraph's hash is the sum of those of its lines, each stirred with its place in the paragraph.
        places = np.arange(len(hashes)) - np.repeat(firsts, np.diff(firsts, append=len(hashes)))
        paragraphs = np.add.reduceat(scramble(hashes + scramble(places.view(np.uint64))), firsts)
        return _repeated(hashes, chars), _repeated(paragraphs, np.add.reduceat(chars, firsts))

    @property
    def repeated_lines(self) -> tuple[np.ndarray, np.ndarray]:
        return self._repeated_units[0]

    @property
    def repeated_paragraphs(self) -> tuple[np.ndarray, np.ndarray]:
        return self._repeated_units[1]

    @cached_property
    def _words(self) -> tuple[np.ndarray, np.ndarray]:
        """Each word's hash, and the characters in all the words before it."""
        hashes, before, done = np.empty(self.word_count[0], np.uint64), np.zeros(self.word_count[0] + 1, np.uint32), 0
        for batch in self._batches(self._word_sections):
            end = done + batch.word_count[0]
            hashes[done:end], before[done : end + 1] = batch.words.hashes, before[done] + batch.chars_before
            done = end
        return hashes, before

    def _grams(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In blocks, the first words and the hashes of the n-grams that may occur more than once."""
        hashes = self._words[0]
        for start in range(0, len(hashes) - size + 1, _BLOCK):
            grams = grams_of(hashes[start : start + _BLOCK + size - 1], size)
            first = np.flatnonzero(self._likely[start : start + len(grams)])
            yield start + first, grams[first]

    def _repeats(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """In order of position, the n-grams that occur more than once: first words, how often, and which come again."""
        if not 0 < self._size <= size:  # otherwise only the start of a repeated n-gram can start a repeated longer one
            self._likely = np.ones(self.word_count[0], bool)
        self._size = size
        grams, done = np.empty(np.count_nonzero(self._likely), np.uint64), 0
        for _, own in self._grams(size):
            grams[done : done + len(own)] = own
            done += len(own)
        grams = grams[:done]
        grams.sort()
        seen = np.zeros(done, bool)  # at the first place of each hash in `grams`
        for first, own in self._grams(size):
            distinct, earliest, which = np.unique(own, return_index=True, return_inverse=True)
            low = grams.searchsorted(distinct)
            counts, again = (grams.searchsorted(distinct, "right") - low)[which], np.ones(len(own), bool)
            again[earliest], seen[low] = seen[low], True
            self._likely[first] = repeated = counts > 1
            yield first[repeated], counts[repeated], again[repeated]

    def top_gram(self, size: int) -> np.ndarray:
        before, best = self._words[1], 0
        for first, counts, _ in self._repeats(size):
            best = max(best, (counts << 32 | before[first + size] - before[first]).max(initial=0))
        return ratio(np.array([(best >> 32) * (best & 0xFFFFFFFF)]), self.word_chars)

    def repeated_grams(self, size: int) -> np.ndarray:
        before, chars, covered = self._words[1], 0, 0
        for first, _, again in self._repeats(size):
            ends = np.append(covered, first[again] + size)
            chars += int((before[ends[1:]] - before[np.maximum(first[again], ends[:-1])]).sum())  # overlaps count once
            covered = ends[-1]
        return ratio(np.array([chars]), self.word_chars)


def _repeated(hashes: np.ndarray, chars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of units that repeat an earlier one: by count, and by characters."""
    firsts = np.unique(hashes, return_index=True)[1]
    count, total = np.array([len(hashes)]), np.array([chars.sum()])
    return ratio(count - len(firsts), count), ratio(total - chars[firsts].sum(), total)
