# The pattern of a lower triangular factor whose first columns are sparse, and whose trailing square is dense.
# One array holds a matrix in this pattern: the sparse columns, each with its diagonal first, then the square by rows.
# Rows and columns are positions in the elimination order.

from libc.stdint cimport int32_t, int64_t

from probreg._core.effects.search cimport find_lower_bound


cdef struct Pattern:
    Py_ssize_t size, sparse_count, dense_order, dense_offset
    const int64_t* starts
    const int32_t* rows  # ascending within a column
    const int32_t* positions  # of each effect


cdef enum:
    LOOKUP_ROWS = 128
    NOT_IN_PATTERN = -1
    NO_EFFECT = -2


# Writes the index of the element for each of at most LOOKUP_ROWS pairs of effects, or NO_EFFECT for a negative one.
cdef void find_pair_elements(const Pattern* pattern, const int32_t* first, const int32_t* second, Py_ssize_t count,
                             Py_ssize_t* indices) noexcept nogil


cdef class SparsePattern:
    cdef Pattern pattern
    cdef readonly object positions, starts, rows
    cdef readonly Py_ssize_t value_count
    cdef int check_values(self, const double[::1] values) except -1


cdef inline Py_ssize_t find_element(const Pattern* pattern, Py_ssize_t first, Py_ssize_t second) noexcept nogil:
    # Returns the index of an element of a symmetric matrix, or NOT_IN_PATTERN.
    cdef Py_ssize_t column = min(first, second), row = max(first, second), low, high
    if column >= pattern.sparse_count:
        return get_dense_row(pattern, row) + column
    low, high = pattern.starts[column], pattern.starts[column + 1]
    if row == column:
        return low
    low = find_lower_bound(pattern.rows, low + 1, high, row)
    return low if low < high and pattern.rows[low] == row else NOT_IN_PATTERN


cdef inline Py_ssize_t get_dense_row(const Pattern* pattern, Py_ssize_t row) noexcept nogil:
    # Add a dense column's position to this for the index of the element.
    return pattern.dense_offset + (row - pattern.sparse_count) * pattern.dense_order - pattern.sparse_count


cdef inline Py_ssize_t find_dense_start(const Pattern* pattern, Py_ssize_t column) noexcept nogil:
    # Returns the index of a sparse column's first element in a dense row.
    cdef Py_ssize_t index = pattern.starts[column] + 1
    while index < pattern.starts[column + 1] and pattern.rows[index] < pattern.sparse_count:
        index += 1
    return index


cdef inline Py_ssize_t get_parent(const Pattern* pattern, Py_ssize_t column) noexcept nogil:
    # Returns a sparse column's parent in the elimination tree, or `size` for a root.
    cdef Py_ssize_t index = pattern.starts[column] + 1
    return pattern.rows[index] if index < pattern.starts[column + 1] else pattern.size
