from libc.stdint cimport int32_t


# A sparse matrix with the same number of entries in every row. Both arrays are entries x rows.
cdef struct EffectEntries:
    Py_ssize_t row_count, entry_count, effect_count
    const int32_t* indices  # of the effects; an entry with a negative index is absent
    const double* values  # NULL if all are 1
    const int32_t* predictors  # of each entry


# Threads divide sums by effect into strips, which take turns at runs of effects. A task reads the rows of its strip in
# order, so no sum depends on the number of strips.
cdef enum:
    STRIP_RUN_BITS = 7
    MIN_STRIP_EFFECTS = 512
    MIN_STRIP_ROWS = 2048


cdef class EffectColumns:
    cdef EffectEntries entries
    cdef readonly object indices, values, predictors
    cdef readonly Py_ssize_t predictor_count


cdef inline Py_ssize_t get_pair_index(Py_ssize_t first, Py_ssize_t second) noexcept nogil:
    # In a lower triangle that is packed by rows, as a family's information is.
    return max(first, second) * (max(first, second) + 1) // 2 + min(first, second)


cdef inline Py_ssize_t count_strips(const EffectEntries* entries, Py_ssize_t task_count,
                                    int thread_count) noexcept nogil:
    # Returns the power of two by which to multiply `task_count` so that each thread has a task.
    cdef Py_ssize_t count = 1, limit = min(entries.effect_count // MIN_STRIP_EFFECTS,
                                           entries.row_count // MIN_STRIP_ROWS)
    while count * task_count < thread_count and 2 * count <= limit:
        count *= 2
    return count


cdef inline Py_ssize_t select_strip_rows(const int32_t* indices, Py_ssize_t count, Py_ssize_t strip,
                                         Py_ssize_t strip_count, int32_t* rows) noexcept nogil:
    # Writes the rows whose effect is in the strip, and returns their number.
    cdef Py_ssize_t row, selected_count = 0
    for row in range(count):
        rows[selected_count] = row
        selected_count += (indices[row] >= 0) & (indices[row] >> STRIP_RUN_BITS & (strip_count - 1) == strip)
    return selected_count
