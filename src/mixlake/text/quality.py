"""What the quality rules measure, for a whole batch. docs/cleaning.md defines each measure."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixlake.text.sentences import ends_sentence, inner_sentence_ends
from mixlake.text.strings import buffers, count_between, from_buffers, offsets_of, owners
from mixlake.text.whitespace import collapse
from mixlake.text.words import Words, mix, spaced

_STOP_WORDS = [
    int.from_bytes(word, "little") for word in (b"the", b"be", b"to", b"of", b"and", b"that", b"have", b"with")
]
_BULLETS = list("•‣⁃◦▪●·*-")
_LOWER_CASE = np.uint64(0x2020202020202020)
_BLOCK = 1 << 20  # characters measured at once; the arrays of words take many times that


def failed_rules(texts: list[str], rules: Mapping[str, float]) -> list[str | None]:
    """For each text, the first of `rules` that it fails."""
    failed: list[str | None] = [None] * len(texts)
    for start, batch in _blocks(texts):
        passing = np.ones(batch.count, bool)
        for rule, limit in rules.items():
            values = _MEASURES[rule.removeprefix("min_").removeprefix("max_")](batch)
            for row in np.flatnonzero(passing & (values < limit if rule.startswith("min_") else values > limit)):
                failed[start + row], passing[row] = rule, False
            if not passing.any():
                break
    return failed


def measures(texts: list[str]) -> dict[str, np.ndarray]:
    """What each rule measures, as doubles, under the names of `MEASURES`."""
    values = {name: np.zeros(len(texts)) for name in MEASURES}
    for start, batch in _blocks(texts):
        for name, measure in _MEASURES.items():
            values[name][start : start + batch.count] = measure(batch)
    return values


def _blocks(texts: list[str]) -> Iterator[tuple[int, "_Batch"]]:
    blocks = np.cumsum([len(text) for text in texts], dtype=np.int64) // _BLOCK
    for start, end in pairwise([*np.flatnonzero(np.diff(blocks, prepend=-1)).tolist(), len(texts)]):
        yield start, _Batch(texts[start:end])


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.maximum(whole, 1)


class _Batch:
    """What the measures share, each worked out on first use."""

    def __init__(self, texts: list[str]) -> None:
        self.count = len(texts)
        self.texts = pa.array(texts, pa.large_string())
        self.collapsed = collapse(self.texts).strings()
        self.data, self.text_offsets = spaced(self.collapsed)
        self.words = Words.of(self.data, self.data != 32, self.text_offsets)
        self.word_count = np.diff(self.words.offsets)
        self.word_chars = pc.utf8_length(self.collapsed).to_numpy() - np.maximum(self.word_count - 1, 0)
        self._repeats: dict[int, tuple[np.ndarray, np.ndarray]] = {}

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
        short = np.flatnonzero(self.words.ends - self.words.starts <= 4)
        lengths = (self.words.ends - self.words.starts)[short].astype(np.uint64)
        folded = self.words.first_bytes[short] | (_LOWER_CASE >> (np.uint64(64) - np.uint64(8) * lengths))
        documents = self.word_documents[short]
        return sum(self.per_document(documents[folded == word]) > 0 for word in _STOP_WORDS)  # type: ignore[return-value]

    @cached_property
    def lines(self) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """The lines that are not blank, collapsed; the document of each; and whether it starts a paragraph."""
        data, offsets = buffers(self.texts)
        bounds = np.union1d(np.flatnonzero(data == ord("\n")) + 1, offsets)
        lines = collapse(from_buffers(data, bounds)).strings()
        filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
        documents = np.searchsorted(offsets, bounds[filled], "right") - 1
        opens = (np.diff(filled, prepend=-2) > 1) | (np.diff(documents, prepend=-1) > 0)
        return lines.take(filled), documents, opens

    def share_of_lines(self, test: Callable[[pa.Array], pa.Array]) -> np.ndarray:
        lines, documents, _ = self.lines
        chosen = test(lines).to_numpy(zero_copy_only=False)
        return _ratio(self.per_document(documents[chosen]), self.per_document(documents))

    @cached_property
    def repeated_lines(self) -> tuple[np.ndarray, np.ndarray]:
        lines, documents, _ = self.lines
        return self._repeated(lines, documents, pc.utf8_length(lines).to_numpy())

    @cached_property
    def repeated_paragraphs(self) -> tuple[np.ndarray, np.ndarray]:
        lines, documents, opens = self.lines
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
            _ratio(self.per_document(documents[again]), self.per_document(documents)),
            _ratio(self.per_document(documents[again], chars[again]), self.per_document(documents, chars)),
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
            keys = mix(self.words.grams(first, size) + self.word_documents[first].view(np.uint64))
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
        return _ratio((best >> 32) * (best & 0xFFFFFFFF), self.word_chars)

    def repeated_grams(self, size: int) -> np.ndarray:
        first, opens = self.repeats(size)
        starts = np.sort(first[~opens])
        ends = np.minimum(starts + size, np.append(starts[1:], len(self.chars_before)))  # overlaps count once
        chars = self.chars_before[ends] - self.chars_before[starts]
        return _ratio(self.per_document(self.word_documents[starts], chars), self.word_chars)


def _starts_with_bullet(lines: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_slice_codeunits(lines, 0, 1), pa.array(_BULLETS, lines.type))


def _ends_with_ellipsis(lines: pa.Array) -> pa.Array:
    return pc.or_(pc.ends_with(lines, "..."), pc.ends_with(lines, "…"))


_MEASURES: dict[str, Callable[[_Batch], np.ndarray]] = {
    "words": lambda batch: batch.word_count,
    "mean_word_length": lambda batch: _ratio(batch.word_chars, batch.word_count),
    "hashes_per_word": lambda batch: _ratio(batch.occurrences("#"), batch.word_count),
    "ellipses_per_word": lambda batch: _ratio(batch.ellipses(), batch.word_count),
    "bullet_lines": lambda batch: batch.share_of_lines(_starts_with_bullet),
    "ellipsis_lines": lambda batch: batch.share_of_lines(_ends_with_ellipsis),
    "words_with_letter": lambda batch: _ratio(batch.words_with_letter(), batch.word_count),
    "stop_words": _Batch.stop_words,
    "repeated_lines": lambda batch: batch.repeated_lines[0],
    "repeated_paragraphs": lambda batch: batch.repeated_paragraphs[0],
    "repeated_line_chars": lambda batch: batch.repeated_lines[1],
    "repeated_paragraph_chars": lambda batch: batch.repeated_paragraphs[1],
    **{f"top_{size}gram": partial(_Batch.top_gram, size=size) for size in range(2, 5)},
    **{f"repeated_{size}gram": partial(_Batch.repeated_grams, size=size) for size in range(5, 11)},
    "lorem_ipsum": lambda batch: pc.count_substring_regex(pc.ascii_lower(batch.texts), "lorem ipsum").to_numpy(),
    "curly_brackets": lambda batch: batch.occurrences("{"),
    "sentences": _Batch.sentences,
    "punctuated_lines": lambda batch: batch.share_of_lines(ends_sentence),
    "short_lines": lambda batch: batch.share_of_lines(lambda lines: pc.less_equal(pc.utf8_length(lines), 30)),
    "copied_line_chars": lambda batch: batch.repeated_lines[1],
    "line_feeds_per_word": lambda batch: _ratio(batch.occurrences("\n"), batch.word_count),
}
MEASURES = tuple(_MEASURES)  # each rule's name without its `min_` or `max_`
