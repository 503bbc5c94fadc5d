# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
# distutils: extra_compile_args = -O3
"""MinHash signatures of word 5-grams. Lakes store them, so no change here may give other bytes."""

import numpy as np

from libc.stdint cimport UINT64_MAX

from mixlake.kernels.text cimport *

cdef enum:
    BINS = 128
    BANDS = 32  # of four bins each

cdef inline void add_shingle(uint64_t shingle, uint64_t* minima) noexcept nogil:
    """The top bits choose a bin, so each shingle is hashed once and not once for each bin."""
    cdef uint64_t value = scramble(shingle)
    minima[value >> 57] = min(value, minima[value >> 57])


cdef bint find_minima(const uint8_t* text, Py_ssize_t size, const uint8_t* lenders, uint64_t* minima) noexcept nogil:
    """False if the text has no word. One of fewer than five is one shingle.

    An empty bin borrows from the first of its lenders that is not empty.
    """
    # `gram2` is the hash of the last two words, and so on.
    cdef uint64_t word, gram1 = 0, gram2 = 0, gram3 = 0, gram4 = 0
    cdef Py_ssize_t words = 0
    cdef Walk walk = walk_over(text, size)
    cdef uint8_t filled[BINS]
    cdef int bin, at, lender, count = 0
    for bin in range(BINS):
        minima[bin] = UINT64_MAX
    while next_word(&walk):
        word, words = word_hash(&walk), words + 1
        if words >= 5:
            add_shingle(gram4 * BASE + word, minima)
        gram4, gram3, gram2, gram1 = gram3 * BASE + word, gram2 * BASE + word, gram1 * BASE + word, word
    if 0 < words < 5:
        add_shingle(gram4, minima)
    for bin in range(BINS):
        filled[count] = bin
        count += minima[bin] != UINT64_MAX
    for bin in range(BINS if count else 0):
        if minima[bin] == UINT64_MAX:
            lender = filled[0]
            for at in range(1, count):
                if lenders[bin * BINS + filled[at]] < lenders[bin * BINS + lender]:
                    lender = filled[at]
            minima[bin] = minima[lender]
    return count > 0


def bands(const uint8_t[::1] data, const int64_t[::1] offsets, const uint8_t[:, ::1] lenders, Py_ssize_t width):
    """For each text of spelt words, a hash of each `width` of its 128 minima; and whether the text has any word.

    `lenders[a, b]` is the place of the bin b in the order in which the bin a borrows.
    """
    cdef Py_ssize_t row, band, bin, count = count_texts(data, offsets)
    if lenders.shape[0] != BINS or lenders.shape[1] != BINS or not 0 < width <= BINS:
        raise ValueError("there must be an order of all bins for each bin, and a band must have some of them")
    result, worded = np.zeros((count, BINS // width), np.uint64), np.zeros(count, np.uint8)
    cdef uint64_t[:, ::1] out = result
    cdef uint8_t[::1] has_words = worded
    cdef uint64_t minima[BINS]
    cdef uint64_t value
    cdef const uint8_t* start = first_byte(data)
    with nogil:
        for row in range(count):
            has_words[row] = find_minima(start + offsets[row], offsets[row + 1] - offsets[row], &lenders[0, 0], minima)
            for band in range(out.shape[1] * has_words[row]):
                value = band  # so that bins which share a minimum agree with another text's independently
                for bin in range(band * width, (band + 1) * width):
                    value = scramble(value + minima[bin])
                out[row, band] = value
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
