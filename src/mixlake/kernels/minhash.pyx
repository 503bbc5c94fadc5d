# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""MinHash signatures of word 5-grams. Lakes store them, so no change here may give other bytes."""

import numpy as np

from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint32_t, uint64_t

cdef enum:
    BINS = 128
    BANDS = 32  # of four bins each
cdef uint64_t ODD = 0x9E3779B97F4A7C15
cdef uint64_t BASE = 0xD6E8FEB86659FD93

# Each byte as it counts in a word: ASCII letters in lower case, and 0 for what lies between words.
cdef uint8_t IN_WORD[256]
for _byte in range(256):
    IN_WORD[_byte] = _byte if _byte > 127 else ord(chr(_byte).lower()) * chr(_byte).isalnum()


cdef inline uint64_t scramble(uint64_t value) noexcept nogil:
    value *= ODD
    value ^= value >> 32
    value *= ODD
    return value ^ (value >> 29)


cdef inline void add_shingle(uint64_t shingle, uint64_t* minima) noexcept nogil:
    """The top bits choose a bin, so each shingle is hashed once and not once for each bin."""
    cdef uint64_t value = scramble(shingle)
    minima[value >> 57] = min(value, minima[value >> 57])


cdef int64_t add_text(const uint8_t* at, const uint8_t* end, uint64_t* minima) noexcept nogil:
    """Give the number of words. A text of fewer than five is one shingle."""
    # `gram2` is the hash of the last two words, and so on.
    cdef uint64_t word, gram1 = 0, gram2 = 0, gram3 = 0, gram4 = 0
    cdef int64_t count = 0
    while at < end:
        if IN_WORD[at[0]]:
            word = 0
            while at < end and IN_WORD[at[0]]:
                word = (word ^ IN_WORD[at[0]]) * ODD
                at += 1
            word = scramble(word)
            count += 1
            if count >= 5:
                add_shingle(gram4 * BASE + word, minima)
            gram4, gram3, gram2, gram1 = gram3 * BASE + word, gram2 * BASE + word, gram1 * BASE + word, word
        at += 1
    if 0 < count < 5:
        add_shingle(gram4, minima)
    return count


cdef void write_signature(const uint64_t* minima, const uint8_t* lenders, uint8_t* out) noexcept nogil:
    """An empty bin borrows from the first of its lenders that is not empty. One byte of each minimum is kept."""
    cdef uint8_t filled[BINS]
    cdef int bin, at, lender, count = 0
    for bin in range(BINS):
        filled[count] = bin
        count += minima[bin] != UINT64_MAX
    for bin in range(BINS):
        lender = bin
        if minima[bin] == UINT64_MAX:
            lender = filled[0]
            for at in range(1, count):
                if lenders[bin * BINS + filled[at]] < lenders[bin * BINS + lender]:
                    lender = filled[at]
        # The bin's number goes in, so that bins which share a minimum agree with another text's independently.
        out[bin] = scramble(minima[lender] + bin) >> 56


def signatures(const uint8_t[::1] data, const int64_t[::1] offsets, const uint8_t[:, ::1] lenders):
    """A row of 128 bytes for each normalised text, and whether the text has any word.

    `lenders[a, b]` is the place of the bin b in the order in which the bin a borrows.
    """
    cdef Py_ssize_t row, bin, count = offsets.shape[0] - 1
    if count < 0 or offsets[0] < 0 or offsets[count] > data.shape[0] or (np.diff(offsets) < 0).any():
        raise ValueError("the offsets do not lie in order within the data")
    if lenders.shape[0] != BINS or lenders.shape[1] != BINS:
        raise ValueError("there must be an order of all bins for each bin")
    result, worded = np.zeros((count, BINS), np.uint8), np.zeros(count, np.uint8)
    cdef uint8_t[:, ::1] out = result
    cdef uint8_t[::1] has_words = worded
    cdef uint64_t minima[BINS]
    cdef const uint8_t* start = &data[0]
    with nogil:
        for row in range(count):
            for bin in range(BINS):
                minima[bin] = UINT64_MAX
            if add_text(start + offsets[row], start + offsets[row + 1], minima):
                has_words[row] = True
                write_signature(minima, &lenders[0, 0], &out[row, 0])
    return result, worded.view(bool)


cdef inline int agreement(const uint8_t* first, const uint8_t* second) noexcept nogil:
    cdef uint8_t count = 0
    cdef int bin
    for bin in range(BINS):
        count += first[bin] == second[bin]
    return count


def alike(
    const uint32_t[:, ::1] queries,
    const uint32_t[:, ::1] indexed,
    const uint32_t[:, ::1] starts,
    const uint32_t[:, :, ::1] members,
    const uint8_t[::1] bars,
    Py_ssize_t most,
    bint only_first,
):
    """The pairs of a query and an indexed signature that share a band, and agree in more bins than that one's bar.

    For each band, `members` has each indexed signature's value there and its number. They are in the order of the
    value's low bits, and `starts` says where each of those begins. At most `most` of a bucket are tried.
    Gives rows of (query, indexed, agreement), and the number of queries done: it stops when it has many rows.
    """
    cdef Py_ssize_t size = indexed.shape[0], slots = starts.shape[1] - 1
    shapes = queries.shape[1], indexed.shape[1], starts.shape[0], members.shape[0], members.shape[1], members.shape[2]
    if shapes != (BANDS, BANDS, BANDS, BANDS, size, 2) or bars.shape[0] != size or slots < 1 or slots & (slots - 1):
        raise ValueError("the arrays are not those of one index")
    result = np.empty((size + (1 << 16), 3), np.uint32)
    cdef uint32_t[:, ::1] found = result
    cdef uint32_t[::1] seen_by = np.zeros(size, np.uint32)
    cdef Py_ssize_t row = 0, count = 0, band, first, length, turn, at, before
    cdef uint32_t value, other, salt
    cdef int agreed
    with nogil:
        while row < queries.shape[0] and count < 1 << 16:
            before, salt = count, 0
            for band in range(BANDS):
                salt ^= queries[row, band]
            for band in range(BANDS):
                value = queries[row, band]
                first = starts[band, value & (slots - 1)]
                length = min(size, <Py_ssize_t>starts[band, (value & (slots - 1)) + 1]) - first
                for turn in range(min(length, most)):
                    # Each query enters a crowded bucket at another place, so that together they reach all of it.
                    at = first + (turn if length <= most else (turn + salt) % length)
                    other = members[band, at, 1]
                    if members[band, at, 0] != value or other >= size or seen_by[other] == row + 1:
                        continue
                    seen_by[other] = row + 1
                    agreed = agreement(<const uint8_t*>&queries[row, 0], <const uint8_t*>&indexed[other, 0])
                    if agreed > bars[other]:
                        found[count, 0], found[count, 1], found[count, 2] = row, other, agreed
                        count += 1
                        if only_first:
                            break
                if only_first and count > before:
                    break
            row += 1
    return result[:count].copy(), row
