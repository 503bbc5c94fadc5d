# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
# distutils: extra_compile_args = -O3
"""Look for a benchmark's n-grams in documents, which come as the hashes of their words."""

import numpy as np

from libc.stdint cimport int32_t
from libc.stdlib cimport qsort

from mixlake.kernels.text cimport *

cdef enum:
    GRAM = 4  # words, for the overlap

cdef int64_t ASKED = <int64_t>1 << 62  # more than any text weighs


cdef Py_ssize_t count_documents(const uint64_t[::1] words, const int64_t[::1] offsets) except -1:
    cdef Py_ssize_t row, count = offsets.shape[0] - 1
    if count < 0 or offsets[0] < 0 or offsets[count] > words.shape[0]:
        raise ValueError("the offsets do not lie within the words")
    for row in range(count):
        if not 0 <= offsets[row + 1] - offsets[row] < 2147483647:
            raise ValueError("the offsets are not in order, or a document has too many words")
    return count


cdef struct Bloom:  # a hash's high bits choose one slot, in which it has four bits
    const uint64_t* slots
    int shift


cdef Bloom bloom_of(const uint64_t[::1] slots) except *:
    if slots.shape[0] < 2 or slots.shape[0] & (slots.shape[0] - 1):
        raise ValueError("a filter's size must be a power of two")
    return Bloom(&slots[0], 65 - int(slots.shape[0]).bit_length())


cdef inline uint64_t bits_of(uint64_t value) noexcept nogil:
    cdef uint64_t one = 1
    return one << (value >> 8 & 63) | one << (value >> 14 & 63) | one << (value >> 20 & 63) | one << (value >> 26 & 63)


cdef inline bint may_hold(Bloom bloom, uint64_t value) noexcept nogil:
    return not bits_of(value) & ~bloom.slots[value >> bloom.shift]


def bloom_bits(const uint64_t[::1] hashes):
    """The bits that each hash has in its slot."""
    result = np.empty(hashes.shape[0], np.uint64)
    cdef uint64_t[::1] out = result
    cdef Py_ssize_t at
    for at in range(hashes.shape[0]):
        out[at] = bits_of(hashes[at])
    return result


cdef inline Py_ssize_t place_of(const uint64_t[::1] values, uint64_t value) noexcept nogil:
    cdef Py_ssize_t low = 0, high = values.shape[0], middle
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return low


def find(
    const uint64_t[::1] words,
    const int64_t[::1] offsets,
    const uint64_t[::1] patterns,
    const uint8_t[::1] has_size,
    const uint64_t[::1] endings,
):
    """Rows of (document, pattern, first word, words) for each run of words that is a pattern.

    `patterns` are sorted hashes, and a row names the first that is equal. `has_size[n]` says whether any has n words.
    `endings` is a Bloom filter of their last words, as many as the shortest has.
    """
    cdef Py_ssize_t row, at, size, first, count = count_documents(words, offsets), shortest = np.argmax(has_size)
    if shortest < 1:
        raise ValueError("a pattern must have a word")
    cdef Bloom bloom = bloom_of(endings)
    cdef uint64_t rolling, gram, factor, power = pow(BASE + <object>0, shortest, 1 << 64)
    cdef Buffer found = Buffer(NULL, 0, 0)
    cdef int64_t hit[4]
    try:
        with nogil:
            for row in range(count):
                first, rolling = offsets[row], 0
                for at in range(first, offsets[row + 1]):
                    rolling = rolling * BASE + words[at]
                    rolling -= words[at - shortest] * power if at - first >= shortest else 0
                    if not may_hold(bloom, rolling):
                        continue
                    gram, factor = 0, 1
                    for size in range(1, min(at - first + 2, has_size.shape[0])):
                        gram, factor = gram + factor * words[at + 1 - size], factor * BASE
                        if has_size[size]:
                            hit[0], hit[1], hit[2], hit[3] = row, place_of(patterns, gram), at + 1 - size - first, size
                            if hit[1] < patterns.shape[0] and patterns[hit[1]] == gram:
                                append(&found, hit, sizeof(hit))
        return np.frombuffer(contents(&found), np.int64).reshape(-1, 4)
    finally:
        free(found.data)


cdef struct Hit:  # a place where the document may have one of the grams. The first hit of a gram is its head
    uint64_t gram
    int32_t word
    int32_t next  # another hit of this gram, or -1
    int32_t is_head
    int32_t inside  # of a head: how many of its hits lie in the present stretch


cdef struct Share:  # a gram that a document shares with a text. `key` is the text, or else the gram's first word
    int64_t key, head, weight


cdef int by_key(const void* one, const void* other) noexcept nogil:
    return ((<Share*>one).key > (<Share*>other).key) - ((<Share*>one).key < (<Share*>other).key)


cdef inline uint64_t shape(uint64_t word) noexcept nogil:
    return 1 if word & 1 else word  # every number is the same word


cdef class _Search:
    """First adds up what each text shares with a whole document. Only where that is enough does it try stretches."""

    cdef Bloom bloom
    cdef const uint64_t[::1] grams
    cdef const uint32_t[::1] texts
    cdef const int64_t[::1] weights, needed, stretches
    cdef int64_t[::1] sums
    cdef Buffer hits, table, touched, shares, places, found

    def __dealloc__(self):
        free(self.hits.data)
        free(self.table.data)
        free(self.touched.data)
        free(self.shares.data)
        free(self.places.data)
        free(self.found.data)

    cdef int collect(self, const uint64_t* words, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t at
        cdef uint64_t rolling = 0, power = BASE * BASE * BASE * BASE
        cdef Bloom bloom = self.bloom
        cdef Hit hit
        self.hits.size = 0
        for at in range(count):
            rolling = rolling * BASE + shape(words[at]) - (shape(words[at - GRAM]) * power if at >= GRAM else 0)
            if may_hold(bloom, rolling) and at + 1 >= GRAM:
                hit = Hit(rolling, at + 1 - GRAM, -1, False, 0)
                append(&self.hits, &hit, sizeof(Hit))
        return 0

    cdef int link(self) except -1 nogil:
        """Chain the hits of each gram, so that one which is repeated is looked up once."""
        cdef Hit* hits = <Hit*>self.hits.data
        cdef Py_ssize_t at, slot, count = self.hits.size // sizeof(Hit), slots = 4
        while slots < 2 * count:
            slots *= 2
        reserve(&self.table, 4 * slots)
        cdef int32_t* heads = <int32_t*>self.table.data
        memset(heads, 255, 4 * slots)
        for at in range(count):
            slot = scramble(hits[at].gram) & (slots - 1)
            while heads[slot] >= 0 and hits[heads[slot]].gram != hits[at].gram:
                slot = (slot + 1) & (slots - 1)
            if heads[slot] < 0:
                heads[slot], hits[at].is_head = at, True
            else:
                hits[at].next, hits[heads[slot]].next = hits[heads[slot]].next, at
        return 0

    cdef inline int add(self, int64_t text, int64_t weight) except -1 nogil:
        if not 0 <= text < self.sums.shape[0] or weight < 1:
            with gil:
                raise ValueError("the arrays are not those of one benchmark")
        if not self.sums[text]:
            append(&self.touched, &text, 8)
        self.sums[text] += weight
        return 0

    cdef int go_through_texts(self, bint is_summed) except -1 nogil:
        """For each gram and text that has it: add its weight, or once that is done, list it if the sum is enough."""
        cdef Hit* hits = <Hit*>self.hits.data
        cdef Py_ssize_t at, entry
        cdef Share share
        for at in range(self.hits.size // sizeof(Hit)):
            entry = place_of(self.grams, hits[at].gram) if hits[at].is_head else self.grams.shape[0]
            while entry < self.grams.shape[0] and self.grams[entry] == hits[at].gram:
                share = Share(self.texts[entry], at, self.weights[entry])
                if not is_summed:
                    self.add(share.key, share.weight)
                elif self.sums[share.key] >= self.needed[share.key]:
                    append(&self.shares, &share, sizeof(Share))
                entry += 1
        return 0

    cdef int measure_all(self, Py_ssize_t row) except -1 nogil:
        cdef int64_t* touched = <int64_t*>self.touched.data
        cdef Py_ssize_t at, start = 0, count = self.touched.size // 8
        self.shares.size = 0
        for at in range(count):
            if self.sums[touched[at]] >= self.needed[touched[at]]:
                self.go_through_texts(True)
                break
        cdef Share* shares = <Share*>self.shares.data
        if self.shares.size:
            qsort(shares, self.shares.size // sizeof(Share), sizeof(Share), by_key)
        for at in range(1, self.shares.size // sizeof(Share) + 1):
            if at * sizeof(Share) == self.shares.size or shares[at].key != shares[start].key:
                self.measure(row, shares + start, at - start)
                start = at
        for at in range(count):
            self.sums[touched[at]] = 0
        self.touched.size = 0
        return 0

    cdef int measure(self, Py_ssize_t row, const Share* shares, Py_ssize_t count) except -1 nogil:
        """Find the stretch that holds most of one text."""
        cdef Hit* hits = <Hit*>self.hits.data
        cdef Py_ssize_t at, hit, left = 0, first = 0, last = 0, text = shares[0].key
        cdef Share place
        self.places.size = 0
        for at in range(count):
            hit = shares[at].head
            hits[hit].inside = 0
            while hit >= 0:
                place, hit = Share(hits[hit].word, shares[at].head, shares[at].weight), hits[hit].next
                append(&self.places, &place, sizeof(Share))
        cdef Share* places = <Share*>self.places.data
        qsort(places, self.places.size // sizeof(Share), sizeof(Share), by_key)
        cdef int64_t weight = 0, best = 0
        for at in range(self.places.size // sizeof(Share)):
            weight += 0 if hits[places[at].head].inside else places[at].weight
            hits[places[at].head].inside += 1
            while left < at and places[at].key + GRAM - places[left].key > self.stretches[text]:
                hits[places[left].head].inside -= 1
                weight -= 0 if hits[places[left].head].inside else places[left].weight
                left += 1
            if weight > best:
                best, first, last = weight, left, at
        if best < self.needed[text] and self.sums[text] < ASKED:
            return 0
        cdef int64_t result[5]
        result[0], result[1], result[2], result[3], result[4] = row, text, best, 0, 0
        for at in range(first, last + 1):
            if places[at].key - places[first].key != at - first:
                first = at
            if at - first + GRAM > result[4]:
                result[3], result[4] = places[first].key, at - first + GRAM
        return append(&self.found, result, sizeof(result))


def overlaps(
    const uint64_t[::1] words,
    const int64_t[::1] offsets,
    const int64_t[:, ::1] asked,
    const uint64_t[::1] bloom,
    const uint64_t[::1] grams,
    const uint32_t[::1] texts,
    const int64_t[::1] weights,
    const int64_t[::1] needed,
    const int64_t[::1] stretches,
):
    """Rows of (document, text, weight, first word, words) for each document that holds a text's `needed` weight.

    The weight is that of the distinct 4-grams in the best stretch of `stretches[text]` words, and the words are the
    longest run of those there. `grams` are sorted, and each comes with one text that has it and with its weight. The
    distinct pairs of document and text in `asked`, which are in order, are measured whatever they need.
    """
    cdef Py_ssize_t row, pair = 0, count = count_documents(words, offsets)
    if not (grams.shape[0] == texts.shape[0] == weights.shape[0] and needed.shape[0] == stretches.shape[0]):
        raise ValueError("the arrays are not those of one benchmark")
    if asked.shape[1] != 2:
        raise ValueError("what is asked must be pairs")
    cdef const uint64_t* start = &words[0] if words.shape[0] else NULL
    cdef _Search search = _Search()
    search.bloom, search.grams, search.texts, search.weights = bloom_of(bloom), grams, texts, weights
    search.needed, search.stretches, search.sums = needed, stretches, np.zeros(needed.shape[0], np.int64)
    with nogil:
        for row in range(count):
            search.collect(start + offsets[row], offsets[row + 1] - offsets[row])
            search.link()
            search.go_through_texts(False)
            while pair < asked.shape[0] and asked[pair, 0] <= row:
                search.add(asked[pair, 1], ASKED)
                pair += 1
            search.measure_all(row)
    return np.frombuffer(contents(&search.found), np.int64).reshape(-1, 5)
