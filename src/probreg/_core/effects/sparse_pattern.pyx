"""The symbolic Cholesky factorization of Z' W Z, and sums and changes of variables in its pattern."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport qsort
from libc.string cimport memset

import numpy as np

from probreg._core.effects.effect_columns cimport (
    EffectColumns, EffectEntries, count_strips, get_pair_index, select_strip_rows,
)
from probreg._core.runtime.thread_team cimport ThreadTeam, run_tasks


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


cdef enum:
    # A column is cheaper as part of the dense square if more than one in this many of its rows are nonzero.
    SPARSE_COST_RATIO = 10
    POLL_PERIOD = 1024
    TASK_ELEMENTS = 16384


cdef int _compare_rows(const void* first, const void* second) noexcept nogil:
    return (<const int32_t*>first)[0] - (<const int32_t*>second)[0]


def analyze_pattern(const int64_t[::1] indptr not None, const int32_t[::1] neighbors not None,
                    const int32_t[::1] order not None, const int32_t[::1] later_siblings not None, double max_work):
    """Return the `starts` and `rows` of the sparse columns, which end early if they take more than `max_work`.

    `indptr` and `neighbors` give the symmetric pattern by effect. `order` lists the effects by position.
    `later_siblings` counts, for each effect, the effects of the same level that follow it directly.
    """
    cdef Py_ssize_t size = order.shape[0], column, count, index, child, row, end = 0, sparse_count = size
    cdef int32_t[::1] positions = np.empty(size, np.int32), found = np.empty(size, np.int32)
    cdef int32_t[::1] marks = np.full(size, -1, np.int32)
    # The elimination tree, as linked lists of children.
    cdef int32_t[::1] first_child = np.full(size, -1, np.int32), next_child = np.empty(size, np.int32)
    cdef int64_t[::1] starts = np.zeros(size + 1, np.int64)
    cdef int32_t[::1] rows = np.empty(neighbors.shape[0] // 2 + size, np.int32)
    cdef double work = 0
    for column in range(size):
        positions[order[column]] = column
    for column in range(size):
        count = later_siblings[order[column]] + 1
        for index in range(count):
            found[index], marks[column + index] = column + index, column
        for index in range(indptr[order[column]], indptr[order[column] + 1]):
            row = positions[neighbors[index]]
            if row > column and marks[row] != column:
                found[count], marks[row], count = row, column, count + 1
        child = first_child[column]
        while child >= 0:
            for index in range(starts[child] + 1, starts[child + 1]):
                if marks[rows[index]] != column:
                    found[count], marks[rows[index]], count = rows[index], column, count + 1
            child = next_child[child]
        work += <double>count * count
        if SPARSE_COST_RATIO * (count - 1) > size - column or work > max_work:
            sparse_count = column
            break
        qsort(&found[0], count, sizeof(int32_t), _compare_rows)
        if end + count > rows.shape[0]:
            rows = np.concatenate([rows, np.empty(rows.shape[0] + count, np.int32)])
        for index in range(count):
            rows[end + index] = found[index]
        end += count
        starts[column + 1] = end
        if count > 1:
            next_child[column], first_child[found[1]] = first_child[found[1]], column
        if column % POLL_PERIOD == 0:
            PyErr_CheckSignals()
    return np.array(starts[:sparse_count + 1]), np.array(rows[:end])


cdef void find_pair_elements(const Pattern* pattern, const int32_t* first, const int32_t* second, Py_ssize_t count,
                             Py_ssize_t* indices) noexcept nogil:
    # Each lookup is a chain of cache misses. Running its stages over many rows lets them overlap.
    cdef int32_t left[<int>LOOKUP_ROWS]
    cdef int32_t right[<int>LOOKUP_ROWS]
    cdef Py_ssize_t row
    for row in range(count):
        left[row], right[row] = pattern.positions[max(first[row], 0)], pattern.positions[max(second[row], 0)]
    for row in range(count):
        indices[row] = pattern.starts[min(left[row], right[row], pattern.sparse_count)]
    for row in range(count if first != second else 0):
        __builtin_prefetch(pattern.rows + indices[row])
    for row in range(count):
        indices[row] = NO_EFFECT if min(first[row], second[row]) < 0 else find_element(pattern, left[row], right[row])


cdef struct GramContext:
    const Pattern* pattern
    const EffectEntries* entries
    const double* information
    double* gram
    Py_ssize_t strip_count


cdef void _add_pair_products(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    """Add the products of two entries in one strip. No other task shares an element with them."""
    cdef const GramContext* context = <GramContext*>argument
    cdef const EffectEntries* entries = context.entries
    cdef Py_ssize_t pair = task // context.strip_count, first = 0
    while get_pair_index(first + 1, 0) <= pair:
        first += 1
    cdef Py_ssize_t second = pair - get_pair_index(first, 0)
    cdef Py_ssize_t weight_row = get_pair_index(entries.predictors[first], entries.predictors[second])
    cdef const double* weights = context.information + weight_row * entries.row_count
    cdef const Pattern* pattern = context.pattern
    cdef double* gram = context.gram
    cdef Py_ssize_t indices[<int>LOOKUP_ROWS]
    cdef int32_t rows[<int>LOOKUP_ROWS]
    cdef int32_t effects[2][<int>LOOKUP_ROWS]
    cdef Py_ssize_t left = first * entries.row_count, right = second * entries.row_count, start = 0, count, row, i
    cdef double term
    while start < entries.row_count:
        count = select_strip_rows(entries.indices + right + start,
                                  min(<Py_ssize_t>LOOKUP_ROWS, entries.row_count - start), task % context.strip_count,
                                  context.strip_count, rows)
        for i in range(count):
            effects[0][i], effects[1][i] = entries.indices[left + start
                                                           + rows[i]], entries.indices[right + start + rows[i]]
        find_pair_elements(pattern, effects[0], effects[first != second], count, indices)
        for i in range(count):
            row = start + rows[i]
            term = weights[row]
            if entries.values != NULL:
                term *= entries.values[left + row] * entries.values[right + row]
            if indices[i] >= 0:
                gram[indices[i]] += term
        start += LOOKUP_ROWS


cdef class SparsePattern:
    """`positions` has each effect's index in the elimination order. The others are from `analyze_pattern`."""

    def __init__(self, const int32_t[::1] positions not None, const int64_t[::1] starts not None,
                 const int32_t[::1] rows not None):
        cdef Py_ssize_t size = positions.shape[0], sparse_count = starts.shape[0] - 1, column, index
        self.positions, self.starts, self.rows = np.asarray(positions), np.asarray(starts), np.asarray(rows)
        cdef bint is_valid = (
            0 <= sparse_count <= size and starts[0] == 0 and starts[sparse_count] == rows.shape[0]
            and (np.diff(starts) > 0).all() and self.rows.max(initial=0) < size
            and 0 <= self.positions.min() <= self.positions.max() < size
        )
        for column in range(sparse_count if is_valid else 0):
            is_valid &= rows[starts[column]] == column
            for index in range(starts[column] + 1, starts[column + 1]):
                is_valid &= rows[index] > rows[index - 1]
        if not is_valid:
            raise ValueError(f"starts and rows do not describe a lower triangle of order {size}.")
        self.pattern = Pattern(
            size, sparse_count, size - sparse_count, rows.shape[0], &starts[0], &rows[0], &positions[0]
        )
        self.value_count = rows.shape[0] + (size - sparse_count) * (size - sparse_count)

    def __reduce__(self):
        return SparsePattern, (self.positions, self.starts, self.rows)

    cdef int check_values(self, const double[::1] values) except -1:
        if values is None or values.shape[0] != self.value_count:
            raise ValueError(f"values has shape {np.shape(values)}, expected ({self.value_count},).")
        return 0

    def compute_gram(self, ThreadTeam team not None, EffectColumns columns not None,
                     const double[:, ::1] information not None):
        """Return Z' W Z. `information` has a row for each pair of predictors, and a column for each row of Z."""
        cdef const EffectEntries* entries = &columns.entries
        expected_shape = get_pair_index(columns.predictor_count, 0), entries.row_count
        if entries.effect_count != self.pattern.size or np.shape(information) != expected_shape:
            raise ValueError(f"information has shape {np.shape(information)}, expected {expected_shape}.")
        result = np.zeros(self.value_count)
        cdef double[::1] gram = result
        cdef Py_ssize_t pair_count = get_pair_index(entries.entry_count, 0)
        cdef GramContext context = GramContext(
            &self.pattern, entries, &information[0, 0], &gram[0], count_strips(entries, pair_count, team.team.size)
        )
        with nogil:
            run_tasks(&team.team, _add_pair_products, &context, pair_count * context.strip_count)
        team.raise_if_stopped()
        return result

    def transform(self, ThreadTeam team not None, const double[::1] values, const int32_t[::1] entries not None,
                  const double[:, ::1] loadings not None, const int32_t[:, ::1] spans not None):
        """Return L' A L for the matrix A in `values`, where L mixes the effects of each level.

        The effect at position p belongs to the entry `entries[p]` of Z. `loadings` is L for one row's entries, and
        `spans` has each entry's range of entries of the same term.
        """
        self.check_values(values)
        cdef const Pattern* pattern = &self.pattern
        if entries.shape[0] != pattern.size:
            raise ValueError(f"entries has {entries.shape[0]} values, expected {pattern.size}.")
        result = np.empty(self.value_count)
        cdef double[::1] out = result
        cdef Py_ssize_t task_count = 1 + out.shape[0] // TASK_ELEMENTS
        cdef Transform transform = Transform(
            pattern, &values[0], &entries[0], &loadings[0, 0], loadings.shape[1], &spans[0, 0], &out[0], task_count
        )
        with nogil:
            run_tasks(&team.team, _transform_elements, &transform, task_count)
        team.raise_if_stopped()
        return result

    def find_elements(self, const int32_t[::1] first not None, const int32_t[::1] second not None):
        """Return the index in a matrix's values of each pair of effects, or -1."""
        if first.shape[0] != second.shape[0] or not 0 <= np.min(first) <= np.max(first) < self.pattern.size or (
            not 0 <= np.min(second) <= np.max(second) < self.pattern.size
        ):
            raise ValueError(f"first and second must have equal lengths, and effects below {self.pattern.size}.")
        result = np.empty(first.shape[0], np.intp)
        cdef Py_ssize_t[::1] indices = result
        cdef const int32_t* positions = self.pattern.positions
        cdef Py_ssize_t index
        for index in range(first.shape[0]):
            indices[index] = find_element(&self.pattern, positions[first[index]], positions[second[index]])
        return result


cdef struct Transform:
    const Pattern* pattern
    const double* values
    const int32_t* entries
    const double* loadings
    Py_ssize_t entry_count
    const int32_t* spans
    double* out
    Py_ssize_t task_count


cdef inline double _transform_element(const Transform* transform, Py_ssize_t row, Py_ssize_t column,
                                      Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t left = transform.entries[row], right = transform.entries[column], i, j, source
    cdef const int32_t* spans = transform.spans
    cdef double total = 0
    for i in range(spans[2 * left], spans[2 * left + 1]):
        for j in range(spans[2 * right], spans[2 * right + 1]):
            source = index
            if i != left or j != right:
                source = find_element(transform.pattern, row + i - left, column + j - right)
            if source >= 0:
                total += (
                    transform.loadings[i * transform.entry_count + left]
                    * transform.loadings[j * transform.entry_count + right]
                    * transform.values[source]
                )
    return total


cdef void _transform_elements(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    """Write the task's fraction of the sparse columns and of the dense rows."""
    cdef Transform transform = (<Transform*>argument)[0]
    cdef const Pattern* pattern = transform.pattern
    cdef Py_ssize_t split = pattern.sparse_count, order = pattern.dense_order, count = transform.task_count
    cdef Py_ssize_t row, column, index
    for column in range(split * task // count, split * (task + 1) // count):
        for index in range(pattern.starts[column], pattern.starts[column + 1]):
            transform.out[index] = _transform_element(&transform, pattern.rows[index], column, index)
    for row in range(split + order * task // count, split + order * (task + 1) // count):
        index = get_dense_row(pattern, row)
        for column in range(split, row + 1):
            transform.out[index + column] = _transform_element(&transform, row, column, index + column)
        memset(transform.out + index + row + 1, 0, (pattern.size - row - 1) * sizeof(double))
