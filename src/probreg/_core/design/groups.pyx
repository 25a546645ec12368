"""Sort rows by group in linear time, with a hash table and a counting sort."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from probreg._core.runtime.blocks cimport ELEMENT_FLOAT32, ELEMENT_FLOAT64, ELEMENT_INT16, ELEMENT_INT32, ELEMENT_INT64

import numpy as np


cdef enum:
    INITIAL_BITS = 13
    PREFETCH_ROWS = 16

cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


cdef inline uint64_t _hash_label(const uint8_t* label, Py_ssize_t size) noexcept nogil:
    """Different labels of eight bytes never share a hash."""
    cdef uint64_t total = 0, word
    cdef Py_ssize_t i
    for i in range(size // 8):
        memcpy(&word, label + 8 * i, 8)
        total = ((total ^ total >> 29) + word) * 0x9E3779B97F4A7C15ULL
    for i in range(size // 8 * 8, size):
        total = ((total ^ total >> 29) + label[i]) * 0x9E3779B97F4A7C15ULL
    return total


cdef struct Slot:
    uint64_t hash
    uint32_t code, rows  # a free slot has no rows


cdef inline Py_ssize_t _assign_codes(const uint8_t* label_bytes, Py_ssize_t rows, Py_ssize_t size, Slot* slots,
                                     int bits, uint32_t* codes, uint32_t* first_rows) noexcept nogil:
    """Return the number of distinct labels, or -1 if they would fill more than half of the slots."""
    cdef Py_ssize_t mask = (<Py_ssize_t>1 << bits) - 1, count = 0, row, slot
    cdef uint64_t hashed
    for row in range(rows):
        hashed = _hash_label(label_bytes + row * size, size)
        slot = hashed >> (64 - bits)
        while slots[slot].rows and (
            slots[slot].hash != hashed
            or (size != 8 and memcmp(label_bytes + row * size, label_bytes + first_rows[slots[slot].code] * size, size))
        ):
            slot = (slot + 1) & mask
        if not slots[slot].rows:
            if 2 * count > mask:
                return -1
            slots[slot].hash, slots[slot].code, first_rows[count] = hashed, count, row
            count += 1
        slots[slot].rows += 1
        codes[row] = slots[slot].code
    return count


def factorize_labels(labels):
    """Return a code for each label, and each code's first row and number of rows. Equal bytes share a code."""
    cdef const uint8_t[::1] label_bytes = np.ascontiguousarray(labels).view(np.uint8)
    cdef Py_ssize_t rows = len(labels), size = labels.itemsize, count = -1, slot
    cdef uint32_t[::1] codes = np.empty(rows, np.uint32), first_rows, sizes
    cdef uint8_t[::1] table
    cdef Slot* slots = NULL
    cdef int bits = INITIAL_BITS - 2
    while count < 0:
        bits += 2
        table, first_rows = np.zeros(sizeof(Slot) << bits, np.uint8), np.empty(<Py_ssize_t>1 << bits, np.uint32)
        slots = <Slot*>&table[0]
        with nogil:
            if size == 8:  # a constant size unrolls the hash
                count = _assign_codes(&label_bytes[0], rows, 8, slots, bits, &codes[0], &first_rows[0])
            else:
                count = _assign_codes(&label_bytes[0], rows, size, slots, bits, &codes[0], &first_rows[0])
    sizes = np.empty(count, np.uint32)
    for slot in range(<Py_ssize_t>1 << bits):
        if slots[slot].rows:
            sizes[slots[slot].code] = slots[slot].rows
    return codes.base, first_rows.base[:count], sizes.base


def sort_by_label(labels):
    """Return the distinct labels in order, the rows label by label, and where each label's rows start and end."""
    if len(labels) >= 2.0 ** 32:
        raise ValueError(f"Unsorted groups may have fewer than 2**32 rows, not {len(labels)}. Sort the rows by group.")
    row_codes, first_rows, sizes = factorize_labels(labels)
    # Different bytes may still be the same label, as 0.0 and -0.0 are.
    distinct, groups = np.unique(labels[first_rows], return_inverse=True)
    bounds = np.append(0, np.bincount(groups, sizes).cumsum()).astype(np.intp)
    cdef uint32_t[::1] codes = row_codes, group_of_code = groups.astype(np.uint32)
    cdef uint32_t[::1] order = np.empty(len(labels), np.uint32), cursors = bounds.astype(np.uint32)
    cdef Py_ssize_t row
    cdef uint32_t group, index
    with nogil:
        for row in range(codes.shape[0]):
            group = group_of_code[codes[row]]
            index = cursors[group]
            order[index], cursors[group] = row, index + 1
    return distinct, order.base, bounds


cdef inline void _copy_rows(const Matrix* matrix, const uint32_t* rows, Py_ssize_t count, Py_ssize_t size,
                            char* destination) noexcept nogil:
    cdef Py_ssize_t columns = matrix.columns, step = matrix.column_stride, row_stride = matrix.row_stride, i, j
    cdef const char* data = matrix.data
    cdef const char* row
    for i in range(count):
        __builtin_prefetch(data + rows[min(i + PREFETCH_ROWS, count - 1)] * row_stride)
        row = data + rows[i] * row_stride
        for j in range(columns):
            memcpy(destination + (i * columns + j) * size, row + j * step, size)


cdef void gather_rows(Matrix* matrix, const uint32_t* rows, Py_ssize_t count, double* memory) noexcept nogil:
    cdef Py_ssize_t size
    if matrix.element_type == ELEMENT_FLOAT64 or matrix.element_type == ELEMENT_INT64:
        size = 8
        _copy_rows(matrix, rows, count, 8, <char*>memory)
    elif matrix.element_type == ELEMENT_FLOAT32 or matrix.element_type == ELEMENT_INT32:
        size = 4
        _copy_rows(matrix, rows, count, 4, <char*>memory)
    else:
        size = 2 if matrix.element_type == ELEMENT_INT16 else 1
        _copy_rows(matrix, rows, count, size, <char*>memory)
    matrix[0] = Matrix(<const char*>memory, count, matrix.columns, matrix.columns * size, size, matrix.element_type)
