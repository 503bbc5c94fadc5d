# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
# distutils: extra_compile_args = -O3
"""Rewrite texts as their words, and find the words and the n-grams in what that gives."""

import numpy as np

from mixlake.kernels.text cimport *

cdef enum:
    # An entry of the table of forms has a code point in its low 21 bits, a combining class in the next 8, and a kind.
    UNKNOWN, BETWEEN, IN_WORD, ALONE, INVISIBLE, IN_CONTEXT


cdef inline int encode(uint32_t code, uint8_t* out) noexcept nogil:
    cdef int at, size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    for at in range(size - 1, 0, -1):
        out[at], code = 0x80 | code & 63, code >> 6
    out[0] = code | (0xF00 >> size if size > 1 else 0)
    return size


cdef inline void copy_ascii_words(const uint8_t* text, Py_ssize_t size, uint8_t* out) noexcept nogil:
    cdef Py_ssize_t at
    cdef uint8_t lower
    for at in range(size):
        lower = text[at] | 32
        out[at] = lower if (<uint8_t>(lower - 97) < 26) | (<uint8_t>(text[at] - 48) < 10) else 32


cdef class _Spelling:
    cdef Buffer out
    cdef const uint32_t[::1] forms
    cdef object learn, in_context

    def __dealloc__(self):
        free(self.out.data)

    cdef int add_text(self, const uint8_t* text, const uint8_t* end) except -1 nogil:
        cdef const uint8_t* at = text
        cdef const uint8_t* stop
        while at < end:
            stop = skip_ascii(at, end)
            reserve(&self.out, stop - at)
            copy_ascii_words(at, stop - at, self.out.data + self.out.size)
            self.out.size += stop - at
            at = self.add_run(stop, end, stop > at) if stop < end else end
        return 0

    cdef const uint8_t* add_run(self, const uint8_t* start, const uint8_t* end, int before) except NULL nogil:
        """Add the characters outside ASCII that start here. A mark may join the `before` bytes that precede them."""
        cdef const uint8_t* at = start
        cdef Py_ssize_t size_before = self.out.size - before
        cdef uint32_t code, form, kind, order, last_order = 0
        cdef int width = 1
        while at < end and at[0] >= 0x80:
            code = decode(at, end, &width)
            if not self.forms[code]:
                with gil:
                    self.learn(code)
            form = self.forms[code]
            kind, order = form >> 29, form >> 21 & 255
            if kind == IN_CONTEXT or 0 < order < last_order:
                while at < end and at[0] >= 0x80:
                    at += 1
                self.out.size = size_before
                with gil:
                    self.add_bytes(self.in_context((<const char*>start - before)[:at - start + before]))
                return at
            at += width
            if kind != INVISIBLE:
                last_order = order
                self.add_character(form & 0x1FFFFF, kind)
        return at

    cdef inline int add_character(self, uint32_t code, uint32_t kind) except -1 nogil:
        reserve(&self.out, 6)
        cdef uint8_t* out = self.out.data + self.out.size
        out[0] = 32
        out += kind != IN_WORD
        if kind != BETWEEN:
            out += encode(code, out)
        out[0] = 32
        self.out.size = out + (kind == ALONE) - self.out.data
        return 0

    cdef int add_bytes(self, bytes form) except -1:
        return append(&self.out, <const char*>form, len(form))

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.out.data, self.out.size, True, flags)


cdef extern from "Python.h":
    int PyBuffer_FillInfo(Py_buffer*, object, void*, Py_ssize_t, int, int) except -1


def spell(const uint8_t[::1] data, const int64_t[::1] offsets, const uint32_t[::1] forms, learn, in_context):
    """The texts as their words in lower case with spaces between, and their offsets.

    `forms` says what each code point becomes, and `learn(code)` fills an entry that is still 0. Where that depends on
    the neighbours, `in_context` is given the bytes of the whole run, and gives what they become.
    """
    cdef Py_ssize_t row, count = count_texts(data, offsets)
    if forms.shape[0] != CODE_POINTS:
        raise ValueError("the table must have an entry for each code point")
    cdef _Spelling spelling = _Spelling()
    spelling.forms, spelling.learn, spelling.in_context = forms, learn, in_context
    result = np.zeros(count + 1, np.int64)
    cdef int64_t[::1] ends = result
    cdef const uint8_t* start = first_byte(data)
    with nogil:
        reserve(&spelling.out, offsets[count] - offsets[0])
        for row in range(count):
            spelling.add_text(start + offsets[row], start + offsets[row + 1])
            ends[row + 1] = spelling.out.size
    return np.frombuffer(spelling, np.uint8), result


cdef inline bint is_number(const uint8_t* at, const uint8_t* end, const uint8_t* classes) noexcept nogil:
    cdef int width = 1
    while at < end and classes[decode(at, end, &width)] & DIGIT:
        at += width
    return at >= end


def hashes(const uint8_t[::1] data, const int64_t[::1] offsets, const uint8_t[::1] classes):
    """The hash of each word, which is odd for a word of digits and for no other, and each text's offset into those."""
    cdef Py_ssize_t row, done = 0, count = count_texts(data, offsets)
    cdef const uint8_t* table = class_table(classes)
    cdef const uint8_t* start = first_byte(data)
    result, bounds = np.empty((offsets[count] - offsets[0] + count) // 2, np.uint64), np.zeros(count + 1, np.int64)
    cdef uint64_t[::1] out = result
    cdef int64_t[::1] ends = bounds
    cdef Walk walk
    with nogil:
        for row in range(count):
            walk = walk_over(start + offsets[row], offsets[row + 1] - offsets[row])
            while next_word(&walk):
                out[done] = word_hash(&walk) << 1 | is_number(walk.text + walk.start, walk.text + walk.end, table)
                done += 1
            ends[row + 1] = done
    return result[:done], bounds


def grams(const uint64_t[::1] words, const int64_t[::1] starts, const int64_t[::1] ends, int64_t size, int64_t ending):
    """The hash of each run of `size` words in each range, and the ranges' offsets into those. A shorter one is one run.

    A hash covers the last `ending` words of its run.
    """
    cdef Py_ssize_t row, at, done = 0
    if not 0 < ending <= size or starts.shape[0] != ends.shape[0]:
        raise ValueError("an ending must lie within its run, and each range needs a start and an end")
    for row in range(starts.shape[0]):
        if not 0 <= starts[row] <= ends[row] <= words.shape[0]:
            raise ValueError("the ranges do not lie within the words")
    bounds = np.append(0, np.cumsum(np.maximum(np.subtract(ends, starts) - size + 1, 1)))
    result = np.empty(bounds[starts.shape[0]], np.uint64)
    cdef uint64_t[::1] out = result
    cdef uint64_t rolling, power = pow(BASE + <object>0, ending, 1 << 64)
    with nogil:
        for row in range(starts.shape[0]):
            rolling = 0
            for at in range(starts[row], ends[row]):
                rolling = rolling * BASE + words[at] - (words[at - ending] * power if at - starts[row] >= ending else 0)
                if at - starts[row] + 1 >= size:
                    out[done], done = rolling, done + 1
            if ends[row] - starts[row] < size:
                out[done], done = rolling, done + 1
    return result, bounds


def common(const uint64_t[::1] first, const uint64_t[::1] second):
    """How many values two sorted sets share."""
    cdef Py_ssize_t left = 0, right = 0, count = 0
    cdef uint64_t one, other
    with nogil:
        while left < first.shape[0] and right < second.shape[0]:
            one, other = first[left], second[right]
            count, left, right = count + (one == other), left + (one <= other), right + (other <= one)
    return count
