# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
# distutils: extra_compile_args = -O3
"""The buckets of a text's words and pairs of words, and the sums of a linear model's weights over those."""

import numpy as np

from mixlake.kernels.text cimport *


cdef inline uint64_t bucket(uint64_t before, uint64_t word, int bits) noexcept nogil:
    """Of a pair, or of a word if `before` is 0. Only a hash's high half counts. Lakes store models that rely on this."""
    return ((before >> 32) * BASE + (word >> 32)) * ODD >> (64 - bits)


cdef Py_ssize_t count_ranges(const uint64_t[::1] words, const int64_t[::1] offsets, int bits) except -1:
    cdef Py_ssize_t row, count = offsets.shape[0] - 1
    if count < 0 or offsets[0] < 0 or offsets[count] > words.shape[0] or not 0 < bits < 31:
        raise ValueError("the offsets do not lie within the words, or the bits are not from 1 to 30")
    for row in range(count):
        if offsets[row + 1] < offsets[row]:
            raise ValueError("the offsets are not in order")
    return count


def buckets(const uint64_t[::1] words, const int64_t[::1] offsets, int bits):
    """The bucket of each word and of each pair of neighbours, and each text's offset into those."""
    cdef Py_ssize_t row, at, done = 0, count = count_ranges(words, offsets, bits)
    result, bounds = np.empty(2 * (offsets[count] - offsets[0]), np.int32), np.zeros(count + 1, np.int64)
    cdef int[::1] out = result
    cdef int64_t[::1] ends = bounds
    with nogil:
        for row in range(count):
            for at in range(offsets[row], offsets[row + 1]):
                out[done], done = bucket(0, words[at], bits), done + 1
                if at > offsets[row]:
                    out[done], done = bucket(words[at - 1], words[at], bits), done + 1
            ends[row + 1] = done
    return result[:done], bounds


def sums(
    const uint64_t[::1] words, const int64_t[::1] offsets, int bits, const float[:, :, ::1] weights,
    const int64_t[::1] models,
):
    """For each text and output, the sum of `weights[models[text], bucket, output]` over the text's `buckets`."""
    cdef Py_ssize_t row, at, output, outputs = weights.shape[2], count = count_ranges(words, offsets, bits)
    if weights.shape[1] != 1 << bits or not outputs or models.shape[0] != count:
        raise ValueError("each bucket needs weights, and each text a model")
    for row in range(count):
        if not 0 <= models[row] < weights.shape[0]:
            raise ValueError("a text's model is not among the weights")
    result = np.zeros((count, outputs), np.float64)
    cdef double[:, ::1] out = result
    cdef const float* table
    cdef const float* single
    cdef const float* pair
    cdef double* totals
    with nogil:
        for row in range(count):
            table, totals = &weights[models[row], 0, 0], &out[row, 0]
            for at in range(offsets[row], offsets[row + 1]):
                single = table + bucket(0, words[at], bits) * outputs
                if at == offsets[row]:
                    for output in range(outputs):
                        totals[output] += single[output]
                else:
                    pair = table + bucket(words[at - 1], words[at], bits) * outputs
                    for output in range(outputs):
                        totals[output] += single[output] + pair[output]
    return result
