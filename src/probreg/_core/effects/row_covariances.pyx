"""The covariance of each row's effects, from the inverse within a `SparsePattern` and the factor outside it."""

import numpy as np

from probreg._core.effects.effect_columns cimport EffectColumns, EffectEntries, get_pair_index
from probreg._core.effects.sparse_pattern cimport (
    LOOKUP_ROWS, NO_EFFECT, NOT_IN_PATTERN, Pattern, SparsePattern, find_dense_start, find_element, find_pair_elements,
    get_parent,
)
from probreg._core.runtime.thread_team cimport ThreadTeam, get_team_size, run_tasks


cdef enum:
    TASK_ROWS = 4096


cdef struct CovarianceContext:
    const Pattern* pattern
    const double* factor
    const double* inverse
    const EffectEntries* entries
    double* work  # for each thread, two vectors by position that are 0 between calls
    double* out


cdef Py_ssize_t _solve_unit_vector(const CovarianceContext* context, Py_ssize_t column, double* x,
                                   double value) noexcept nogil:
    """Substitute forward along the column's path in the elimination tree, and return the path's last sparse column.

    The `value` 0 clears what the `value` 1 wrote.
    """
    cdef const Pattern* pattern = context.pattern
    cdef Py_ssize_t last = column, index
    x[column] = value
    while column < pattern.sparse_count:
        for index in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            x[pattern.rows[index]] = x[pattern.rows[index]] - context.factor[index] * x[column] if value else 0
        last, column = column, get_parent(pattern, column)
    return last


cdef double _multiply_dense_row(const CovarianceContext* context, Py_ssize_t row, Py_ssize_t last,
                                const double* x) noexcept nogil:
    """Return a dense row of the inverse times the dense part of `x`, whose pattern is that of the column `last`."""
    cdef const Pattern* pattern = context.pattern
    cdef Py_ssize_t index
    cdef double total = 0
    for index in range(find_dense_start(pattern, last), pattern.starts[last + 1]):
        total += context.inverse[find_element(pattern, row, pattern.rows[index])] * x[pattern.rows[index]]
    return total


cdef double _compute_missing_element(const CovarianceContext* context, Py_ssize_t first, Py_ssize_t second,
                                     double* work) noexcept nogil:
    """Return an element of the inverse outside the pattern. `first` is the smaller position, so it is sparse."""
    cdef const Pattern* pattern = context.pattern
    cdef double* x = work
    cdef double* y = work + pattern.size
    cdef Py_ssize_t last = _solve_unit_vector(context, first, x, 1), other_last, column = second, index
    cdef double total = 0
    if second >= pattern.sparse_count:
        total = _multiply_dense_row(context, second, last, x)
    else:
        other_last = _solve_unit_vector(context, second, y, 1)
        while column < pattern.sparse_count:
            total += x[column] * y[column] * context.factor[pattern.starts[column]]
            column = get_parent(pattern, column)
        for index in range(find_dense_start(pattern, other_last), pattern.starts[other_last + 1]):
            total += y[pattern.rows[index]] * _multiply_dense_row(context, pattern.rows[index], last, x)
        _solve_unit_vector(context, second, y, 0)
    _solve_unit_vector(context, first, x, 0)
    return total


cdef void _add_pair_covariances(const CovarianceContext* context, Py_ssize_t first, Py_ssize_t second,
                                Py_ssize_t start, Py_ssize_t count, double* work) noexcept nogil:
    """Add the covariance of two entries to some rows."""
    cdef const Pattern* pattern = context.pattern
    cdef const EffectEntries* entries = context.entries
    cdef Py_ssize_t left = first * entries.row_count + start, right = second * entries.row_count + start, row, i, j
    cdef Py_ssize_t pair = get_pair_index(entries.predictors[first], entries.predictors[second])
    cdef double factor = 2 if first != second and entries.predictors[first] == entries.predictors[second] else 1
    cdef double terms[<int>LOOKUP_ROWS]
    cdef Py_ssize_t indices[<int>LOOKUP_ROWS]
    find_pair_elements(pattern, entries.indices + left, entries.indices + right, count, indices)
    for row in range(count):
        terms[row] = context.inverse[max(indices[row], 0)]
    for row in range(count):
        if indices[row] == NO_EFFECT:
            continue
        if indices[row] == NOT_IN_PATTERN:
            i, j = pattern.positions[entries.indices[left + row]], pattern.positions[entries.indices[right + row]]
            terms[row] = _compute_missing_element(context, min(i, j), max(i, j), work)
        if entries.values != NULL:
            terms[row] *= entries.values[left + row] * entries.values[right + row]
        context.out[pair * entries.row_count + start + row] += factor * terms[row]


cdef void _add_row_covariances(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const CovarianceContext* context = <CovarianceContext*>argument
    cdef Py_ssize_t start = task * TASK_ROWS, end = min(start + TASK_ROWS, context.entries.row_count), first, second
    cdef double* work = context.work + 2 * worker * context.pattern.size
    while start < end:
        for first in range(context.entries.entry_count):
            for second in range(first + 1):
                _add_pair_covariances(context, first, second, start, min(<Py_ssize_t>LOOKUP_ROWS, end - start), work)
        start += LOOKUP_ROWS


def compute_row_covariances(ThreadTeam team not None, SparsePattern pattern not None, const double[::1] factor not None,
                            const double[::1] inverse, EffectColumns columns not None):
    """Return z' inverse z for each row of Z and pair of predictors, as pairs x rows.

    `factor` holds the sparse columns of the factorization, which give the elements outside the pattern.
    """
    pattern.check_values(inverse)
    if factor.shape[0] < pattern.pattern.dense_offset or columns.entries.effect_count != pattern.pattern.size:
        raise ValueError(f"factor or columns does not match the pattern of {pattern.pattern.size} effects.")
    result = np.zeros((get_pair_index(columns.predictor_count, 0), columns.entries.row_count))
    cdef double[:, ::1] out = result
    cdef double[::1] work = np.zeros(2 * get_team_size(&team.team) * pattern.pattern.size)
    cdef CovarianceContext context = CovarianceContext(
        &pattern.pattern, &factor[0], &inverse[0], &columns.entries, &work[0], &out[0, 0]
    )
    with nogil:
        run_tasks(&team.team, _add_row_covariances, &context, (columns.entries.row_count + TASK_ROWS - 1) // TASK_ROWS)
    team.raise_if_stopped()
    return result
