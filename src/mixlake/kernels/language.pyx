# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
# distutils: extra_compile_args = -O3
"""Score texts by a model that finds byte n-grams with an automaton."""

import numpy as np

from libc.stdint cimport int32_t, uint16_t

from mixlake.kernels.text cimport *

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) noexcept nogil


def costs(
    const uint8_t[::1] data,
    const int64_t[::1] offsets,
    const uint32_t[::1] moves,
    const int64_t[::1] first_moves,
    const int32_t[::1] features,
    const uint8_t[:, ::1] table,
    const uint8_t[::1] weights,
):
    """For each text and column of `table`, the sum over the n-grams found of their row's value and their weight.

    The state after a byte is `moves[first_moves[state] + byte]`, and `features` has the row that each state has found,
    or -1. `weights[n]` is that of an n-gram that was found n times, and a text must be shorter than `weights`.
    Also gives each text's number of different n-grams.
    """
    cdef Py_ssize_t row, at, column, found, move, first, step, count = count_texts(data, offsets)
    cdef Py_ssize_t width = table.shape[1], longest = np.diff(offsets).max(initial=0)
    if features.shape[0] != first_moves.shape[0] or not features.shape[0] or not width:
        raise ValueError("the arrays are not those of one model")
    if longest >= min(weights.shape[0], 1 << 15):
        raise ValueError("a text is too long")
    result, totals = np.zeros((count, width), np.uint32), np.zeros(count, np.int64)
    cdef uint32_t[:, ::1] out = result
    cdef int64_t[::1] different = totals
    cdef uint16_t[::1] times = np.zeros(table.shape[0], np.uint16)
    cdef int32_t[::1] seen = np.zeros(weights.shape[0], np.int32)
    cdef int64_t[::1] states = np.zeros(offsets[count], np.int64)
    cdef const uint8_t* values
    cdef uint32_t* sums
    cdef uint16_t weight
    with nogil:
        # Each step waits for memory, so 16 texts take their steps in turn.
        for first in range(0, count, 16):
            for step in range(longest):
                for row in range(first, min(first + 16, count)):
                    at = offsets[row] + step
                    if at < offsets[row + 1]:
                        move = first_moves[states[at - 1] if step else 0] + data[at]
                        if 0 <= move < moves.shape[0] and moves[move] < features.shape[0]:
                            states[at] = moves[move]
        for at in range(offsets[0], offsets[count]):
            states[at] = features[states[at]]
        for row in range(count):
            found = 0
            for at in range(offsets[row], offsets[row + 1]):
                if 0 <= states[at] < table.shape[0]:
                    for column in range(0, width, 64):
                        prefetch(&table[states[at], column])
                    seen[found] = states[at]
                    found += not times[states[at]]
                    times[states[at]] += 1
            different[row], sums = found, &out[row, 0]
            for at in range(found):
                values, weight, times[seen[at]] = &table[seen[at], 0], weights[times[seen[at]]], 0
                for column in range(width):
                    sums[column] += <uint16_t>(weight * values[column])
    return result, totals
