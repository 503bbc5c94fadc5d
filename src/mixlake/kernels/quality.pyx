# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
# distutils: extra_compile_args = -O3
"""Count what the quality measures are made of. A word is a run of characters that are no whitespace."""

import numpy as np

from libc.string cimport memchr, memcmp

from mixlake.kernels.text cimport *

cdef enum:
    WORDS, WORD_CHARS, WORDS_WITH_LETTER, STOP_WORDS, HASHES, CURLY_BRACKETS, LINE_FEEDS, ELLIPSES, SENTENCES
    LINES, LINE_CHARS, BULLET_LINES, ELLIPSIS_LINES, PUNCTUATED_LINES, SHORT_LINES, REPEATED_LINES, REPEATED_LINE_CHARS
    PARAGRAPHS, REPEATED_PARAGRAPHS, REPEATED_PARAGRAPH_CHARS
    GRAMS  # from here on, for each size from 2 to LONGEST_GRAM: the characters of the top n-gram, or of all repeats

cdef enum:
    LONGEST_TOP_GRAM = 4
    LONGEST_GRAM = 10

# The columns of what `counts` gives.
COLUMNS = (
    *("words", "word_chars", "words_with_letter", "stop_words", "hashes", "curly_brackets", "line_feeds", "ellipses"),
    *("sentences", "lines", "line_chars", "bullet_lines", "ellipsis_lines", "punctuated_lines", "short_lines"),
    *("repeated_lines", "repeated_line_chars", "paragraphs", "repeated_paragraphs", "repeated_paragraph_chars"),
    *[f"{'top' if size <= LONGEST_TOP_GRAM else 'repeated'}_{size}gram" for size in range(2, LONGEST_GRAM + 1)],
)


cdef struct Units:  # a text's words, lines or paragraphs
    Buffer hashes
    Buffer chars  # for a word, those of all the words up to its end


cdef inline int add_unit(Units* units, uint64_t hash, uint32_t chars) except -1 nogil:
    append(&units.hashes, &hash, 8)
    return append(&units.chars, &chars, 4)


cdef inline uint8_t last_class(
    const uint8_t* start, const uint8_t* end, const uint8_t* classes, uint8_t skipped
) noexcept nogil:
    """The class of the last character that is not of the class `skipped`."""
    cdef const uint8_t* at
    cdef uint8_t found
    cdef int width = 1
    while end > start:
        at = end - 1
        while at > start and at[0] & 0xC0 == 0x80:
            at -= 1
        found, end = classes[decode(at, end, &width)], at
        if not found & skipped:
            return found
    return 0


cdef Py_ssize_t count_ellipses(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at
    cdef uint32_t count = 0, dotted = 0
    for at in range(size - 2):
        count += (text[at] == 0xE2) & (text[at + 1] == 0x80) & (text[at + 2] == 0xA6)
        dotted += (text[at] == c".") & (text[at + 1] == c".") & (text[at + 2] == c".")
    at = 0
    while dotted and at < size - 2:  # these must not overlap
        if text[at] == c"." and text[at + 1] == c"." and text[at + 2] == c".":
            count, at = count + 1, at + 2
        at += 1
    return count


cdef inline Py_ssize_t occurrences(const uint8_t* text, Py_ssize_t size, uint8_t byte) noexcept nogil:
    cdef Py_ssize_t at
    cdef uint32_t count = 0
    for at in range(size):
        count += text[at] == byte
    return count


cdef class _Counter:
    """Its buffers are used again for each text."""

    cdef Units words, lines, paragraphs
    cdef Buffer plain, slots, times, places, grams
    cdef const uint8_t* classes
    cdef uint64_t stop_words[256]  # by a hash of themselves
    cdef uint64_t stop_factor, stop_words_seen
    cdef uint8_t stop_bits[256]
    cdef Py_ssize_t short_line
    cdef bint with_grams
    cdef int64_t* out

    def __dealloc__(self):
        for data in (
            <size_t>self.words.hashes.data, <size_t>self.words.chars.data, <size_t>self.lines.hashes.data,
            <size_t>self.lines.chars.data, <size_t>self.paragraphs.hashes.data, <size_t>self.paragraphs.chars.data,
            <size_t>self.plain.data, <size_t>self.slots.data, <size_t>self.times.data, <size_t>self.places.data,
            <size_t>self.grams.data,
        ):
            free(<void*><size_t>data)

    cdef int count_text(self, const uint8_t* text, Py_ssize_t size) except -1 nogil:
        cdef Py_ssize_t length, chars, at = 0, paragraph_chars = 0
        cdef uint64_t paragraph = 0
        cdef uint32_t nothing = 0
        cdef const uint8_t* feed
        self.words.hashes.size = self.lines.hashes.size = self.paragraphs.hashes.size = self.stop_words_seen = 0
        self.words.chars.size = self.lines.chars.size = self.paragraphs.chars.size = 0
        append(&self.words.chars, &nothing, 4)
        reserve(&self.plain, size)
        copy_with_plain_spaces(text, size, self.plain.data, self.classes)
        while at <= size:
            feed = <const uint8_t*>memchr(text + at, c"\n", size - at)
            length = feed - text - at if feed else size - at
            chars = self.count_line(self.plain.data + at, length, self.plain.data + size) if length else 0
            if chars:
                paragraph = scramble(paragraph) + (<uint64_t*>self.lines.hashes.data)[self.out[LINES] - 1]
                paragraph_chars += chars
            if paragraph_chars and not (chars and feed):
                add_unit(&self.paragraphs, paragraph, paragraph_chars)
                paragraph = paragraph_chars = 0
            at += length + 1
            self.out[LINE_FEEDS] += feed != NULL
        self.out[HASHES], self.out[CURLY_BRACKETS] = occurrences(text, size, c"#"), occurrences(text, size, c"{")
        self.out[ELLIPSES], self.out[PARAGRAPHS] = count_ellipses(text, size), self.paragraphs.hashes.size // 8
        for at in range(64):
            self.out[STOP_WORDS] += self.stop_words_seen >> at & 1
        self.count_repeats(&self.lines, self.out + REPEATED_LINES)
        self.count_repeats(&self.paragraphs, self.out + REPEATED_PARAGRAPHS)
        return self.count_grams() if self.with_grams else 0

    cdef Py_ssize_t count_line(self, const uint8_t* line, Py_ssize_t size, const uint8_t* limit) except -1 nogil:
        """Gives its characters, with its whitespace collapsed."""
        cdef Walk walk = walk_over(line, size)
        cdef const uint8_t* word = NULL
        cdef const uint8_t* first = NULL
        cdef Py_ssize_t length = 0, words = 0, chars = 0, ends = 0, letters = 0
        cdef bint is_ascii = skip_ascii(line, line + size) == line + size, has_ended = False
        cdef uint64_t hash, lower, slot, whole = 0
        cdef int width = 1
        while next_word(&walk):
            word, length = line + walk.start, walk.end - walk.start
            first = first if words else word
            hash = hash_of(word, length, limit)
            whole, words, ends = whole * BASE + hash, words + 1, ends + has_ended
            if is_ascii or skip_ascii(word, word + length) == word + length:
                chars += length
                letters += self.classes[word[0]] & LETTER != 0 or self.has_letter(word, word + length)
            else:
                chars += count_characters(word, length)
                letters += self.has_letter(word, word + length)
                ends += self.inner_ends(word, word + length)
            has_ended = last_class(word, word + length, self.classes, CLOSER) & TERMINAL != 0
            lower = load_some(word, min(length, 8), limit) | (32 * EACH_BYTE >> (64 - 8 * min(length, 8)))
            slot = lower * self.stop_factor >> 56
            self.stop_words_seen |= <uint64_t>(self.stop_words[slot] == lower) << self.stop_bits[slot]
            if self.with_grams:
                add_unit(&self.words, hash, self.out[WORD_CHARS] + chars)
        if not words:
            return 0
        self.out[WORDS] += words
        self.out[WORD_CHARS] += chars
        self.out[WORDS_WITH_LETTER] += letters
        self.out[SENTENCES] += 1 + ends
        chars += words - 1
        self.out[LINES] += 1
        self.out[LINE_CHARS] += chars
        self.out[SHORT_LINES] += chars <= self.short_line
        self.out[BULLET_LINES] += self.classes[decode(first, line + size, &width)] & BULLET != 0
        self.out[PUNCTUATED_LINES] += last_class(word, word + length, self.classes, 0) & TERMINAL != 0
        if length >= 3:
            word += length - 3
            self.out[ELLIPSIS_LINES] += not memcmp(word, b"...", 3) or not memcmp(word, b"\xe2\x80\xa6", 3)
        add_unit(&self.lines, whole, chars)
        return chars

    cdef inline bint has_letter(self, const uint8_t* at, const uint8_t* end) noexcept nogil:
        cdef int width = 1
        while at < end and not self.classes[decode(at, end, &width)] & LETTER:
            at += width
        return at < end

    cdef Py_ssize_t inner_ends(self, const uint8_t* at, const uint8_t* end) noexcept nogil:
        """The sentences that end within a word. After an ASCII mark none does, or every number would hold an end."""
        cdef Py_ssize_t count = 0
        cdef bint has_ended = False
        cdef uint8_t found
        cdef int width = 1
        while at < end:
            found = self.classes[decode(at, end, &width)]
            if not found & CLOSER:
                count += has_ended and not found & TERMINAL
                has_ended = found & TERMINAL != 0 and width > 1
            at += width
        return count

    cdef uint32_t* tally(self, const uint64_t* hashes, Py_ssize_t count) except NULL nogil:
        """For the first of some equal hashes, how many they are; 0 for the others."""
        cdef Py_ssize_t at, bits = 4
        while (<Py_ssize_t>1 << bits) < (4 * count if count < 1 << 16 else count + count // 2):
            bits += 1
        reserve(&self.slots, <Py_ssize_t>4 << bits)
        reserve(&self.times, 4 * count)
        cdef uint32_t* slots = <uint32_t*>memset(self.slots.data, 0, <Py_ssize_t>4 << bits)
        cdef uint32_t* times = <uint32_t*>self.times.data
        cdef uint64_t slot, mask = (<uint64_t>1 << bits) - 1
        for at in range(count):
            slot, times[at] = hashes[at] * ODD >> (64 - bits), 0
            while slots[slot] and hashes[slots[slot] - 1] != hashes[at]:
                slot = (slot + 1) & mask
            slots[slot] = slots[slot] if slots[slot] else at + 1
            times[slots[slot] - 1] += 1
        return times

    cdef int count_repeats(self, Units* units, int64_t* out) except -1 nogil:
        """The units that repeat an earlier one, and their characters."""
        cdef Py_ssize_t at, count = units.hashes.size // 8
        cdef uint32_t* times = self.tally(<uint64_t*>units.hashes.data, count)
        for at in range(count):
            out[0] += not times[at]
            out[1] += 0 if times[at] else (<uint32_t*>units.chars.data)[at]
        return 0

    cdef int count_grams(self) except -1 nogil:
        """Only where an n-gram is repeated can a longer one be, so each size looks at fewer places than the last."""
        cdef Py_ssize_t at, size, place, kept, covered, words = self.out[WORDS], count = words
        reserve(&self.places, 4 * count)
        reserve(&self.grams, 8 * count)
        cdef const uint64_t* hashes = <uint64_t*>self.words.hashes.data
        cdef const uint32_t* before = <uint32_t*>self.words.chars.data
        cdef uint32_t* places = <uint32_t*>self.places.data
        cdef uint64_t* grams = <uint64_t*>self.grams.data
        cdef uint32_t* times
        cdef uint64_t top
        for at in range(count):
            places[at], grams[at] = at, hashes[at]
        for size in range(2, LONGEST_GRAM + 1):
            count -= count > 0 and places[count - 1] + size > words
            for at in range(count):
                grams[at] = grams[at] * BASE + hashes[places[at] + size - 1]
            times, kept, covered, top = self.tally(grams, count), 0, 0, 0
            for at in range(count):
                place = places[at]
                if size <= LONGEST_TOP_GRAM:
                    top = max(top, <uint64_t>times[at] << 32 | before[place + size] - before[place])
                elif not times[at]:  # overlaps count once
                    self.out[GRAMS + size - 2] += before[place + size] - before[max(place, covered)]
                    covered = place + size
                places[kept], grams[kept] = place, grams[at]
                kept += times[at] != 1
            if top >> 33:
                self.out[GRAMS + size - 2] = (top >> 32) * <uint32_t>top
            count = kept
        return 0


def counts(
    const uint8_t[::1] data,
    const int64_t[::1] offsets,
    const uint8_t[::1] classes,
    stop_words,
    Py_ssize_t short_line,
    bint with_grams,
):
    """A row of `COLUMNS` for each text. `stop_words` are up to 16 words of up to 7 lower-case ASCII letters."""
    cdef Py_ssize_t row, count = count_texts(data, offsets)
    cdef const uint8_t* start = first_byte(data)
    cdef _Counter counter = _Counter()
    counter.classes, counter.short_line, counter.with_grams = class_table(classes), short_line, with_grams
    numbers = {int.from_bytes(word.encode("ascii"), "little") for word in stop_words}
    if len(numbers) > 16 or any(number >> 56 for number in numbers):
        raise ValueError("there are too many stop words, or one is too long")
    factor = ODD
    while len({number * factor % (1 << 64) >> 56 for number in numbers}) < len(numbers):  # each needs its own slot
        factor = scramble(factor) | 1
    counter.stop_factor = factor
    for bit, number in enumerate(numbers):
        slot = number * factor % (1 << 64) >> 56
        counter.stop_words[slot], counter.stop_bits[slot] = number, bit
    result = np.zeros((count, len(COLUMNS)), np.int64)
    cdef int64_t[:, ::1] out = result
    with nogil:
        for row in range(count):
            counter.out = &out[row, 0]
            counter.count_text(start + offsets[row], offsets[row + 1] - offsets[row])
    return result
