# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
# distutils: extra_compile_args = -O3
"""Kernels that look at a text's whitespace and lines."""

import numpy as np

from libc.string cimport memchr, memcmp, memmove

from mixlake.kernels.text cimport *


cdef Py_ssize_t collapse_in_place(uint8_t* text, Py_ssize_t size) noexcept nogil:
    """Take out each space that follows another or starts the text, and a last one. Gives the new size."""
    cdef Py_ssize_t block, at, length, done = 0
    cdef uint64_t words, kept, carried = 0
    for block in range(0, size, 64):
        words = word_bits(text + block, size - block)
        kept, carried = words | words << 1 | carried, words >> 63
        if size - block < 64:
            kept &= (<uint64_t>1 << (size - block)) - 1
        while kept:  # a run of kept bytes at a time; in prose that is mostly the whole block
            at = lowest_bit(kept)
            length = lowest_bit(~(kept >> at)) if ~kept else 64
            memmove(text + done, text + block + at, length)
            done += length
            kept &= kept + (<uint64_t>1 << at)
    return done - (done > 0 and text[done - 1] == 32)


def collapse(const uint8_t[::1] data, const int64_t[::1] offsets, const uint8_t[::1] classes):
    """`" ".join(text.split())` of each text: the bytes, their offsets, and each one's number of characters."""
    cdef Py_ssize_t row, size, count = count_texts(data, offsets)
    cdef const uint8_t* table = class_table(classes)
    cdef const uint8_t* start = first_byte(data)
    result = np.empty(data.shape[0] + 1, np.uint8)
    bounds, lengths = np.zeros(count + 1, np.int64), np.zeros(count, np.int64)
    cdef uint8_t[::1] out = result
    cdef int64_t[::1] ends = bounds, chars = lengths
    with nogil:
        for row in range(count):
            copy_with_plain_spaces(start + offsets[row], offsets[row + 1] - offsets[row], &out[ends[row]], table)
            size = collapse_in_place(&out[ends[row]], offsets[row + 1] - offsets[row])
            chars[row], ends[row + 1] = count_characters(&out[ends[row]], size), ends[row] + size
    return result[:bounds[count]], bounds, lengths


cdef class Phrases:
    """Some phrases in lower-case ASCII, of four bytes or more, which are found in any case."""

    cdef list _kept
    cdef const char* _texts[8]
    cdef Py_ssize_t _sizes[8]
    cdef uint8_t _openings[4096]  # by a hash of four bytes, a bit for each phrase that may start so

    def __init__(self, phrases):
        self._kept = [phrase.encode("ascii") for phrase in phrases]
        if len(phrases) > 8 or any(len(each) < 4 or each != each.lower() for each in self._kept):
            raise ValueError("there may be eight phrases, in lower case and of four bytes or more")
        for number, phrase in enumerate(self._kept):
            self._texts[number], self._sizes[number] = <bytes>phrase, len(phrase)
            self._openings[opening(<bytes>phrase)] |= 1 << number

    cdef Py_ssize_t count_in(self, const uint8_t* text, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t at, count = 0
        cdef int number, likely
        for at in range(size - 3):
            likely = self._openings[opening(text + at)]
            while likely:
                number, likely = lowest_bit(likely), likely & (likely - 1)
                if self._sizes[number] <= size - at:
                    count += is_spelt(text + at, self._texts[number], self._sizes[number])
        return count

    def counts(self, const uint8_t[::1] data, const int64_t[::1] offsets):
        """How often they occur in each text."""
        cdef Py_ssize_t row, count = count_texts(data, offsets)
        cdef const uint8_t* start = first_byte(data)
        result = np.zeros(count, np.int64)
        cdef int64_t[::1] out = result
        with nogil:
            for row in range(count):
                out[row] = self.count_in(start + offsets[row], offsets[row + 1] - offsets[row])
        return result


cdef inline uint32_t opening(const uint8_t* at) noexcept nogil:
    cdef uint32_t four = 0
    memcpy(&four, at, 4)
    return <uint32_t>((four | 0x20202020U) * 0x9E3779B1U) >> 20


cdef inline bint is_spelt(const uint8_t* text, const char* phrase, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(size):
        if text[at] + 32 * (<uint8_t>(text[at] - 65) < 26) != phrase[at]:
            return False
    return True


cdef Py_ssize_t citation_size(const uint8_t* mark, const uint8_t* end, const uint8_t* classes) noexcept nogil:
    """The bytes of `[12]`, `[]`, `[edit]` or `[citation needed]` if one starts at this bracket, or else 0."""
    cdef const uint8_t* at = mark + 1
    cdef int width = 1
    if end - at >= 5 and not memcmp(at, b"edit]", 5):
        return 6
    if end - at >= 16 and not memcmp(at, b"citation needed]", 16):
        return 17
    while at < end and classes[decode(at, end, &width)] & DIGIT:
        at += width
    return at + 1 - mark if at < end and at[0] == c"]" else 0


cdef Py_ssize_t copy_without_citations(
    const uint8_t* at, const uint8_t* end, uint8_t* out, const uint8_t* classes
) noexcept nogil:
    cdef Py_ssize_t size, done = 0
    cdef const uint8_t* mark
    while at < end:
        mark = <const uint8_t*>memchr(at, c"[", end - at)
        size = citation_size(mark, end, classes) if mark else 0
        mark = mark + (not size) if mark else end
        memcpy(out + done, at, mark - at)
        done, at = done + (mark - at), mark + size
    return done


cdef struct Line:
    Py_ssize_t start, end  # without the whitespace around it
    Py_ssize_t words, longest_word


cdef Line line_of(const uint8_t* plain, Py_ssize_t size, Py_ssize_t long_word) noexcept nogil:
    """`longest_word` counts only words of over `long_word` bytes."""
    cdef Line line = Line(0, 0, 0, 0)
    cdef Walk walk = walk_over(plain, size)
    while next_word(&walk):
        line.start, line.end, line.words = line.start if line.words else walk.start, walk.end, line.words + 1
        if walk.end - walk.start > long_word:
            line.longest_word = max(line.longest_word, count_characters(plain + walk.start, walk.end - walk.start))
    return line


def kept_lines(
    const uint8_t[::1] data,
    const int64_t[::1] offsets,
    const uint8_t[::1] classes,
    *,
    Py_ssize_t least_words=0,
    Py_ssize_t longest_word=2147483647,
    bytes last_marks=b"",
    Phrases boilerplate=None,
):
    """The texts with only the lines that pass: their bytes, their offsets, and how many lines each has lost or changed.

    With `last_marks`, a line must end in one of those and not in an ellipsis. With `boilerplate`, a line is stripped
    and loses its citation marks, and must then have none of those phrases.
    """
    cdef Py_ssize_t row, at, size, length, done = 0, count = count_texts(data, offsets), marks = len(last_marks)
    cdef const uint8_t* table = class_table(classes)
    cdef const uint8_t* text
    cdef const uint8_t* feed
    cdef const uint8_t* start = first_byte(data)
    cdef const char* enders = last_marks
    result = np.empty(data.shape[0] + 2, np.uint8)
    bounds, changed = np.zeros(count + 1, np.int64), np.zeros(count, np.int64)
    cdef uint8_t[::1] out = result, plain = np.empty(np.diff(offsets).max(initial=0) + 1, np.uint8)
    cdef int64_t[::1] ends = bounds, changes = changed
    cdef bint passes, cleans = boilerplate is not None
    cdef Line line
    with nogil:
        for row in range(count):
            text, size, at = start + offsets[row], offsets[row + 1] - offsets[row], 0
            copy_with_plain_spaces(text, size, &plain[0], table)
            while at <= size:
                feed = <const uint8_t*>memchr(text + at, c"\n", size - at)
                length = feed - text - at if feed else size - at
                line = line_of(&plain[at], length, longest_word)
                passes = line.words >= least_words and line.longest_word <= longest_word
                if passes and marks:
                    passes = line.end > 0 and memchr(enders, text[at + line.end - 1], marks) != NULL
                    passes = passes and (line.end < 3 or memcmp(text + at + line.end - 3, b"...", 3) != 0)
                if not cleans:
                    line.end = length
                if passes and cleans:
                    line.end = copy_without_citations(text + at + line.start, text + at + line.end, &out[done], table)
                    passes = not boilerplate.count_in(&out[done], line.end)
                elif passes:
                    memcpy(&out[done], text + at, length)
                if passes:
                    out[done + line.end], done = c"\n", done + line.end + 1
                changes[row] += not passes or line.end != length
                at += length + 1
            done -= done > ends[row]  # the last line has no line feed
            ends[row + 1] = done
    return result[:done], bounds, changed
