"""Factorize a text column without copying it, through Arrow's C stream interface."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

import numpy as np

from probreg._core.runtime.thread_team cimport ThreadTeam, run_tasks


cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags, n_children
    void* children
    void* dictionary
    void (*release)(ArrowSchema*) noexcept
    void* private_data


cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const char** buffers
    void* children
    void* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data


cdef struct ArrowStream:
    int (*get_schema)(ArrowStream*, ArrowSchema*) noexcept
    int (*get_next)(ArrowStream*, ArrowArray*) noexcept


# The entry of one string in a hash table with linear probing.
# Its length and its two ends identify it, if it has at most 16 bytes.
cdef struct Slot:
    uint64_t head, tail
    int64_t size
    const char* text  # NULL in an empty slot
    int32_t code


cdef struct Table:
    Slot* slots
    int bits


cdef enum:
    # A sparse table has few collisions, but clearing it must take less time than reading a short column.
    MIN_INITIAL_BITS = 7
    MAX_INITIAL_BITS = 13
    ROWS_PER_INITIAL_SLOT = 4
    OFFSETS_32 = 0
    OFFSETS_64 = 1
    VIEWS = 2
    INLINE_BYTES = 12
    PART_COUNT = 16
    MIN_BATCH_ROWS = 4096
    MAX_BATCH_ROWS = 65536


cdef struct ChunkContext:
    const ArrowArray* chunk
    int layout
    Table* table
    int32_t* codes
    int64_t cursors[<int>PART_COUNT]
    int64_t ends[<int>PART_COUNT]


_LAYOUTS = {b"u": OFFSETS_32, b"U": OFFSETS_64, b"vu": VIEWS}


cdef inline const char* _get_string(const ArrowArray* chunk, int layout, int64_t row, int64_t* size) noexcept nogil:
    cdef const int32_t* offsets32 = <const int32_t*>chunk.buffers[1]
    cdef const int64_t* offsets64 = <const int64_t*>chunk.buffers[1]
    if layout == OFFSETS_32:
        size[0] = offsets32[row + 1] - offsets32[row]
        return chunk.buffers[2] + offsets32[row]
    if layout == OFFSETS_64:
        size[0] = offsets64[row + 1] - offsets64[row]
        return chunk.buffers[2] + offsets64[row]
    # A view is the length and then the text itself, or else its start, its buffer and its offset there.
    offsets32 += 4 * row
    size[0] = offsets32[0]
    if size[0] <= INLINE_BYTES:
        return <const char*>(offsets32 + 1)
    return chunk.buffers[2 + offsets32[2]] + offsets32[3]


cdef inline void _read_ends(const char* text, int64_t size, uint64_t* head, uint64_t* tail) noexcept nogil:
    cdef uint32_t first, last
    if size >= 8:
        memcpy(head, text, 8)
        memcpy(tail, text + size - 8, 8)
    elif size >= 4:
        memcpy(&first, text, 4)
        memcpy(&last, text + size - 4, 4)
        head[0], tail[0] = first, last
    elif size:
        head[0], tail[0] = <uint8_t>text[0] | <uint8_t>text[size >> 1] << 8, <uint8_t>text[size - 1]
    else:
        head[0], tail[0] = 0, 0


cdef inline Slot* _find_slot(const Table* table, const Slot* key) noexcept nogil:
    """Return the slot that holds the key's text, or else the empty one that it belongs in."""
    cdef uint64_t word, hashed = (key.head + key.size) * 0x9E3779B97F4A7C15ULL
    cdef int64_t start = 8
    while start < key.size - 8:
        memcpy(&word, key.text + start, 8)
        hashed = ((hashed ^ hashed >> 29) + word) * 0x9E3779B97F4A7C15ULL
        start += 8
    cdef uint64_t index = ((hashed ^ hashed >> 29) + key.tail) * 0xC2B2AE3D27D4EB4FULL >> (64 - table.bits)
    cdef Slot* slot = table.slots + index
    while slot.text != NULL and (
        slot.head != key.head
        or slot.tail != key.tail
        or slot.size != key.size
        or (key.size > 16 and memcmp(slot.text, key.text, key.size))
    ):
        index = (index + 1) & ((<uint64_t>1 << table.bits) - 1)
        slot = table.slots + index
    return slot


cdef int _resize_table(Table* table, int bits) except -1:
    cdef Table resized = Table(<Slot*>calloc(<size_t>1 << bits, sizeof(Slot)), bits)
    cdef int64_t index
    if resized.slots == NULL:
        raise MemoryError
    for index in range(0 if table.slots == NULL else <int64_t>1 << table.bits):
        if table.slots[index].text != NULL:
            _find_slot(&resized, table.slots + index)[0] = table.slots[index]
    free(table.slots)
    table[0] = resized
    return 0


cdef inline int64_t _look_up_rows(const ChunkContext* context, int64_t first, int64_t end, Slot* key) noexcept nogil:
    """Write codes until a row has a new text, which is left in `key`. Return that row, or else `end`."""
    cdef ArrowArray chunk = context.chunk[0]
    cdef Table table = context.table[0]
    cdef const uint8_t* valid = <const uint8_t*>chunk.buffers[0] if chunk.null_count else NULL
    cdef int layout = context.layout
    cdef int32_t* codes = context.codes
    cdef int64_t row
    cdef const Slot* slot
    for row in range(chunk.offset + first, chunk.offset + end):
        if valid != NULL and not valid[row >> 3] >> (row & 7) & 1:
            codes[row - chunk.offset] = -1
            continue
        key.text = _get_string(&chunk, layout, row, &key.size)
        _read_ends(key.text, key.size, &key.head, &key.tail)
        slot = _find_slot(&table, key)
        if slot.text == NULL:
            return row - chunk.offset
        codes[row - chunk.offset] = slot.code
    return end


cdef void _look_up_part(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef ChunkContext* context = <ChunkContext*>argument
    cdef Slot key
    context.cursors[part] = _look_up_rows(context, context.cursors[part], context.ends[part], &key)


cdef int _encode_rows(ChunkContext* context, int64_t row, int64_t end, list levels) except -1:
    cdef Table* table = context.table
    cdef Slot key
    cdef bytes level
    while True:
        row = _look_up_rows(context, row, end, &key)
        if row == end:
            return 0
        # The list keeps alive the copy that the slot points to.
        level = PyBytes_FromStringAndSize(key.text, key.size)
        _find_slot(table, &key)[0] = Slot(key.head, key.tail, key.size, PyBytes_AS_STRING(level), len(levels))
        context.codes[row], row = len(levels), row + 1
        levels.append(level)
        if 2 * len(levels) > <int64_t>1 << table.bits:
            _resize_table(table, table.bits + 1)


cdef int _encode_chunk(ThreadTeam team, ChunkContext* context, list levels) except -1:
    """Threads look up a batch of rows in parts. Each stops at its first new text, and one thread then adds those."""
    cdef int64_t first = 0, count, part
    while first < context.chunk.length:
        count = min(context.chunk.length - first, max(<int64_t>MIN_BATCH_ROWS, min(first, <int64_t>MAX_BATCH_ROWS)))
        for part in range(PART_COUNT):
            context.cursors[part] = first + count * part // PART_COUNT
            context.ends[part] = first + count * (part + 1) // PART_COUNT
        if team.team.size > 1 and len(levels) > 0 and count >= MIN_BATCH_ROWS:
            with nogil:
                run_tasks(&team.team, _look_up_part, context, PART_COUNT)
            team.raise_if_stopped()
        for part in range(PART_COUNT):
            _encode_rows(context, context.cursors[part], context.ends[part], levels)
        first += count
    return 0


cdef object _read_layout(ArrowStream* stream):
    cdef ArrowSchema schema
    if stream.get_schema(stream, &schema):
        raise ValueError("A text column could not be read through Arrow. Convert it to a categorical.")
    cdef bytes name = schema.format
    schema.release(&schema)
    return _LAYOUTS[name]


def factorize_text(column, ThreadTeam team=None):
    """Return the codes of an Arrow text column, its distinct texts in order of appearance, and whether it has nulls.

    A null has the code -1.
    """
    capsule = column.__arrow_c_stream__()
    cdef ArrowStream* stream = <ArrowStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    cdef ArrowArray chunk
    cdef list levels = []
    result = np.empty(len(column), np.int32)
    cdef int32_t[::1] codes = result
    cdef Py_ssize_t row_count = 0
    cdef bint may_have_null = False
    cdef Table table = Table(NULL, 0)
    cdef ChunkContext context
    context.chunk, context.layout, context.table = &chunk, _read_layout(stream), &table
    team = team or ThreadTeam(1)
    cdef int bits = MIN_INITIAL_BITS
    while bits < MAX_INITIAL_BITS and ROWS_PER_INITIAL_SLOT << bits < codes.shape[0]:
        bits += 1
    _resize_table(&table, bits)
    try:
        while stream.get_next(stream, &chunk) == 0 and chunk.release != NULL:
            try:
                if 0 < chunk.length <= codes.shape[0] - row_count:
                    context.codes = &codes[row_count]
                    _encode_chunk(team, &context, levels)
                    may_have_null |= chunk.null_count != 0
                row_count += chunk.length
            finally:
                chunk.release(&chunk)
    finally:
        free(table.slots)
    if row_count != codes.shape[0]:
        raise ValueError("A text column could not be read through Arrow. Convert it to a categorical.")
    return result, [level.decode() for level in levels], may_have_null and bool(result.min() < 0)
