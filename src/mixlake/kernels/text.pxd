"""What the kernels over text share: UTF-8, hashes, the walk from word to word, and arrays that grow."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

cdef extern from *:
    int lowest_bit "__builtin_ctzll"(uint64_t) noexcept nogil
    const uint64_t ODD "0x9E3779B97F4A7C15ULL"
    const uint64_t BASE "0xD6E8FEB86659FD93ULL"  # an n-gram's hash is a polynomial in this, of its words' hashes
    const uint64_t HIGH_BITS "0x8080808080808080ULL"
    const uint64_t EACH_BYTE "0x0101010101010101ULL"

cdef enum:
    CODE_POINTS = 0x110000
    # The bits of text/characters.py's table.
    SPACE = 1
    LETTER = 2
    DIGIT = 4
    TERMINAL = 8
    CLOSER = 16
    BULLET = 32


cdef inline Py_ssize_t count_texts(const uint8_t[::1] data, const int64_t[::1] offsets) except -1:
    """Check Arrow's offsets against its bytes. After this, a kernel reads no byte outside a text."""
    cdef Py_ssize_t row, count = offsets.shape[0] - 1
    if count < 0 or offsets[0] < 0 or offsets[count] > data.shape[0]:
        raise ValueError("the offsets do not lie within the data")
    for row in range(count):
        if not 0 <= offsets[row + 1] - offsets[row] < 2147483647:
            raise ValueError("the offsets are not in order, or a text is over 2 GB")
    return count


cdef inline const uint8_t* first_byte(const uint8_t[::1] data) noexcept:
    return &data[0] if data.shape[0] else <const uint8_t*>""


cdef inline const uint8_t* class_table(const uint8_t[::1] classes) except NULL:
    if classes.shape[0] != CODE_POINTS:
        raise ValueError("the table must have an entry for each code point")
    return &classes[0]


cdef struct Buffer:
    uint8_t* data
    Py_ssize_t size, room  # in bytes


cdef inline int reserve(Buffer* buffer, Py_ssize_t more) except -1 nogil:
    """Make room for `more` bytes after those that it has. The owner frees `data`."""
    cdef void* moved
    if buffer.size + more > buffer.room or not buffer.data:
        buffer.room = buffer.size + buffer.size // 4 + more + 64
        moved = realloc(buffer.data, buffer.room)
        if not moved:
            with gil:
                raise MemoryError
        buffer.data = <uint8_t*>moved
    return 0


cdef inline int append(Buffer* buffer, const void* value, Py_ssize_t size) except -1 nogil:
    reserve(buffer, size)
    memcpy(buffer.data + buffer.size, value, size)
    buffer.size += size
    return 0


cdef inline bytes contents(Buffer* buffer):
    return (<char*>buffer.data)[:buffer.size] if buffer.size else b""


cdef inline uint64_t load(const uint8_t* at) noexcept nogil:
    cdef uint64_t value = 0
    memcpy(&value, at, 8)
    return value


cdef inline uint64_t load_some(const uint8_t* at, Py_ssize_t count, const uint8_t* end) noexcept nogil:
    """From 1 to 8 bytes as a number. It reads nothing from `end` on."""
    cdef uint64_t value = 0
    if end - at >= 8:
        return load(at) & (~<uint64_t>0 >> (64 - 8 * count))
    memcpy(&value, at, count)
    return value


cdef inline uint32_t decode(const uint8_t* at, const uint8_t* end, int* size) noexcept nogil:
    """The code point that starts here. A byte that starts none counts as U+FFFD."""
    cdef uint32_t code = at[0]
    size[0] = 1
    if code < 0x80:
        return code
    if 0xC0 <= code < 0xE0 and end - at >= 2:
        size[0] = 2
        return (code & 31) << 6 | at[1] & 63
    if 0xE0 <= code < 0xF0 and end - at >= 3:
        size[0] = 3
        return (code & 15) << 12 | (at[1] & 63) << 6 | at[2] & 63
    if code >= 0xF0 and end - at >= 4:
        size[0] = 4
        return min(<uint32_t>(CODE_POINTS - 1), (code & 7) << 18 | (at[1] & 63) << 12 | (at[2] & 63) << 6 | at[3] & 63)
    return 0xFFFD


cdef inline const uint8_t* skip_ascii(const uint8_t* at, const uint8_t* end) noexcept nogil:
    while end - at >= 8 and not load(at) & HIGH_BITS:
        at += 8
    while at < end and at[0] < 0x80:
        at += 1
    return at


cdef inline Py_ssize_t count_characters(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t place
    cdef uint32_t count = 0
    for place in range(size):
        count += <signed char>at[place] >= -64
    return count


cdef inline void copy_with_plain_spaces(
    const uint8_t* text, Py_ssize_t size, uint8_t* out, const uint8_t* classes
) noexcept nogil:
    """Copy a text, with a space for each byte of a character that `str.split` splits on."""
    cdef Py_ssize_t place
    cdef uint8_t byte
    cdef int width = 1
    for place in range(size):
        byte = text[place]
        out[place] = 32 if (<uint8_t>(byte - 9) < 5) | (<uint8_t>(byte - 28) < 4) else byte
    cdef const uint8_t* at = skip_ascii(text, text + size)
    while at < text + size:
        if classes[decode(at, text + size, &width)] & SPACE:
            memset(out + (at - text), 32, width)
        at = skip_ascii(at + width, text + size)


cdef inline uint64_t scramble(uint64_t value) noexcept nogil:
    value *= ODD
    value ^= value >> 32
    value *= ODD
    return value ^ (value >> 29)


cdef inline uint64_t hash_of(const uint8_t* at, Py_ssize_t size, const uint8_t* end) noexcept nogil:
    """Of a word. Lakes store signatures that are made of these, so it must never change."""
    cdef uint64_t value = size * BASE
    while size > 8:
        value = scramble(value ^ load(at))
        at, size = at + 8, size - 8
    return scramble(value ^ load_some(at, size, end))


cdef inline uint64_t word_bits(const uint8_t* at, Py_ssize_t size) noexcept nogil:
    """A bit for each of the next 64 bytes that is no space. There are only `size` to read."""
    cdef uint8_t padded[64]
    cdef uint64_t bits = 0, eight
    cdef int part
    if size < 64:
        memset(padded, 32, 64)
        memcpy(padded, at, size)
        at = padded
    for part in range(8):
        eight = load(at + 8 * part) ^ (32 * EACH_BYTE)
        eight = (((eight & ~HIGH_BITS) + ~HIGH_BITS) | eight) & HIGH_BITS
        bits |= ((eight >> 7) * <uint64_t>0x0102040810204080 >> 56) << (8 * part)  # gathers the eight high bits
    return bits


# A loop over bytes mispredicts a branch at the end of nearly every word. This finds the edges of 64 bytes at once.
cdef struct Walk:
    const uint8_t* text
    Py_ssize_t size, block
    uint64_t edges, carried
    Py_ssize_t start, end  # of the word that it stands at


cdef inline Walk walk_over(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    return Walk(text, size, -64, 0, 0, 0, 0)


cdef inline Py_ssize_t next_edge(Walk* walk) noexcept nogil:
    cdef uint64_t bits
    while not walk.edges:
        walk.block += 64
        if walk.block > walk.size:
            return -1
        bits = word_bits(walk.text + walk.block, walk.size - walk.block)
        walk.edges, walk.carried = bits ^ (bits << 1 | walk.carried), bits >> 63
    cdef Py_ssize_t edge = walk.block + lowest_bit(walk.edges)
    walk.edges &= walk.edges - 1
    return edge


cdef inline bint next_word(Walk* walk) noexcept nogil:
    """Go to the next run of bytes that are no spaces. False at the text's end."""
    walk.start = next_edge(walk)
    if walk.start >= 0:
        walk.end = next_edge(walk)
    return walk.start >= 0


cdef inline uint64_t word_hash(Walk* walk) noexcept nogil:
    return hash_of(walk.text + walk.start, walk.end - walk.start, walk.text + walk.size)
