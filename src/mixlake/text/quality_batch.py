"""The words, lines and repeats of a batch of texts, from which the quality measures are taken."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.sentences import inner_sentence_ends
from mixlake.text.strings import buffers, compact, count_between, from_buffers, offsets_of, owners
from mixlake.text.whitespace import collapse
from mixlake.text.words import Words, scramble, spaced

_STOP_WORDS = [
    int.from_bytes(word, "little") for word in (b"the", b"be", b"to", b"of", b"and", b"that", b"have", b"with")
]
_LOWER_CASE = np.uint64(0x2020202020202020)
LineTest = Callable[[pa.Array], pa.Array]


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.maximum(whole, 1)


class Batch:
    """What the measures share, each worked out on first use."""

    def __init__(self, texts: pa.Array) -> None:
        self.count = len(texts)
        self.texts = compact(texts)
        self._repeats: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def collapsed(self) -> pa.Array:
        return collapse(self.texts).strings()

    @cached_property
    def words(self) -> Words:
        data, offsets = spaced(self.collapsed)
        return Words.of(data, data != 32, offsets)

    @property
    def data(self) -> np.ndarray:
        return self.words.data[:-8]

    @cached_property
    def word_count(self) -> np.ndarray:
        return np.diff(self.words.offsets)

    @cached_property
    def word_chars(self) -> np.ndarray:
        return pc.utf8_length(self.collapsed).to_numpy() - np.maximum(self.word_count - 1, 0)

    def per_document(self, documents: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(documents, weights, self.count)

    @cached_property
    def word_documents(self) -> np.ndarray:
        return owners(self.words.offsets)

    @cached_property
    def word_strings(self) -> pa.Array:
        """Each word with the spaces after it."""
        return from_buffers(self.data, np.append(self.words.starts, len(self.data)))

    @cached_property
    def chars_before(self) -> np.ndarray:
        """The characters in all the words before each word."""
        sizes = self.words.ends - self.words.starts
        following = np.flatnonzero(self.data.view(np.int8) < -64)  # the later bytes of a character
        within = np.searchsorted(self.words.starts, following, "right") - 1
        return offsets_of(sizes - np.bincount(within, minlength=len(sizes)))

    def occurrences(self, character: str) -> np.ndarray:
        """Of an ASCII character."""
        data, offsets = buffers(self.texts)
        return count_between(data == ord(character), offsets)

    def lorem_ipsum(self) -> np.ndarray:
        return pc.count_substring_regex(pc.ascii_lower(self.texts), "lorem ipsum").to_numpy()

    def sentences(self) -> np.ndarray:
        lines, documents, _ = self.lines
        return self.per_document(documents, 1 + inner_sentence_ends(lines))

    def ellipses(self) -> np.ndarray:
        return np.sum([pc.count_substring(self.collapsed, mark).to_numpy() for mark in ("...", "…")], axis=0)

    def words_with_letter(self) -> np.ndarray:
        has_letter = (self.data[self.words.starts] | np.uint8(32)) - np.uint8(ord("a")) < 26
        doubtful = np.flatnonzero(~has_letter)
        distinct = self.word_strings.take(doubtful).dictionary_encode()
        answers = np.array([any(map(str.isalpha, word)) for word in distinct.dictionary.to_pylist()], bool)
        has_letter[doubtful] = answers[distinct.indices.to_numpy()]
        return count_between(has_letter, self.words.offsets)

    def stop_words(self) -> np.ndarray:
        """For each stop word, whether each document has it."""
        short = np.flatnonzero(self.words.ends - self.words.starts <= 4)
        lengths = (self.words.ends - self.words.starts)[short].astype(np.uint64)
        folded = self.words.first_bytes[short] | (_LOWER_CASE >> (np.uint64(64) - np.uint64(8) * lengths))
        documents = self.word_documents[short]
        return np.array([self.per_document(documents[folded == word]) > 0 for word in _STOP_WORDS])

    @cached_property
    def lines(self) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """The lines that are not blank, collapsed; the document of each; and its number among all lines."""
        data, offsets = buffers(self.texts)
        bounds = np.union1d(np.flatnonzero(data == ord("\n")) + 1, offsets)
        lines = collapse(from_buffers(data, bounds)).strings()
        filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
        documents = np.searchsorted(offsets, bounds[filled], "right") - 1
        return lines.take(filled), documents, filled

    def share_of_lines(self, test: LineTest) -> np.ndarray:
        lines, documents, _ = self.lines
        chosen = test(lines).to_numpy(zero_copy_only=False)
        return ratio(self.per_document(documents[chosen]), self.per_document(documents))

    @cached_property
    def repeated_lines(self) -> tuple[np.ndarray, np.ndarray]:
        lines, documents, _ = self.lines
        return self._repeated(lines, documents, pc.utf8_length(lines).to_numpy())

    @cached_property
    def repeated_paragraphs(self) -> tuple[np.ndarray, np.ndarray]:
        lines, documents, numbers = self.lines
        opens = (np.diff(numbers, prepend=-2) > 1) | (np.diff(documents, prepend=-1) > 0)
        bounds = np.append(np.flatnonzero(opens), len(lines))
        paragraphs = pc.binary_join(pa.LargeListArray.from_arrays(bounds, lines), pa.scalar("\n", lines.type))
        chars = np.diff(offsets_of(pc.utf8_length(lines).to_numpy())[bounds])
        return self._repeated(paragraphs, documents[opens], chars)

    def _repeated(self, units: pa.Array, documents: np.ndarray, chars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of units that repeat an earlier one of their document: by count, and by characters."""
        again = np.ones(len(units), bool)
        keys = documents << 32 | units.dictionary_encode().indices.to_numpy()
        again[np.unique(keys, return_index=True)[1]] = False
        return (
            ratio(self.per_document(documents[again]), self.per_document(documents)),
            ratio(self.per_document(documents[again], chars[again]), self.per_document(documents, chars)),
        )

    def repeats(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The n-grams that occur more than once in their document: first words, and which open a group of equals.

        They come grouped, each group in order of position. Only the start of a repeated n-gram can
        start a repeated longer one, so each size looks at fewer places than the one before.
        """
        if size not in self._repeats:
            if size == 2:
                first = np.flatnonzero(self.words.fits(2))
            else:
                first = self.repeats(size - 1)[0]
                first = first[first + size <= self.words.offsets[1:][self.word_documents[first]]]
            keys = scramble(self.words.grams(first, size) + self.word_documents[first].view(np.uint64))
            # The position rides in the low bits, because sorting values is several times faster than `argsort`.
            bits = np.uint64(max(20, len(self.words.starts).bit_length()))
            packed = np.sort(keys >> bits << bits | first.view(np.uint64))
            opens = np.ones(len(packed) + 1, bool)
            np.not_equal(packed[1:] >> bits, packed[:-1] >> bits, out=opens[1:-1])
            repeated = ~(opens[:-1] & opens[1:])
            first = (packed[repeated] & ((np.uint64(1) << bits) - np.uint64(1))).view(np.int64)
            self._repeats[size] = self._confirmed(first, opens[:-1][repeated], size)
        return self._repeats[size]

    def _confirmed(self, first: np.ndarray, opens: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Regroup by the whole hash if its leading bits misled, so that no result depends on the rest of the batch."""
        grams, documents = self.words.grams(first, size), self.word_documents[first]
        if not (((grams[1:] != grams[:-1]) | (documents[1:] != documents[:-1])) & ~opens[1:]).any():
            return first, opens
        order = np.lexsort((first, grams, documents))
        edges = np.ones(len(first) + 1, bool)
        edges[1:-1] = (np.diff(grams[order]) != 0) | (np.diff(documents[order]) != 0)
        repeated = ~(edges[:-1] & edges[1:])
        return first[order][repeated], edges[:-1][repeated]

    def top_gram(self, size: int) -> np.ndarray:
        first, opens = self.repeats(size)
        counts, first = np.diff(np.flatnonzero(opens), append=len(opens)), first[opens]
        best = np.zeros(self.count, np.int64)
        chars = self.chars_before[first + size] - self.chars_before[first]
        np.maximum.at(best, self.word_documents[first], counts << 32 | chars)
        return ratio((best >> 32) * (best & 0xFFFFFFFF), self.word_chars)

    def repeated_grams(self, size: int) -> np.ndarray:
        first, opens = self.repeats(size)
        starts = np.sort(first[~opens])
        ends = np.minimum(starts + size, np.append(starts[1:], len(self.chars_before)))  # overlaps count once
        chars = self.chars_before[ends] - self.chars_before[starts]
        return ratio(self.per_document(self.word_documents[starts], chars), self.word_chars)
