"""Solve, for each row, a system that depends on a subset of its columns. Adjacent equal subsets share a factor."""

from libc.math cimport NAN, log
from libc.string cimport memcmp, memcpy, memset

import numpy as np

from probreg._core.linalg.blas cimport potrf, syrk, trsm
from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    BLOCK_ROWS = 64


cdef struct SubsetContext:
    const double* matrix
    const unsigned char* mask
    double* right
    double* log_det
    Py_ssize_t size, width  # `width` is that of `matrix` and `right`
    bint of_rows


cdef double _solve_system(Py_ssize_t order, double* system, Py_ssize_t rows, double* right) noexcept nogil:
    """Return the log-determinant, or NaN if the system is not positive definite."""
    cdef Py_ssize_t j
    cdef double log_det = 0
    if potrf(order, system, order):
        return NAN
    trsm(True, True, rows, order, 1, <const double*>system, order, right, order)
    trsm(True, False, rows, order, 1, <const double*>system, order, right, order)
    for j in range(order):
        log_det += 2 * log(system[j * order + j])
    return log_det


cdef double _solve_submatrix(const SubsetContext* state, const Py_ssize_t* subset, Py_ssize_t count, Py_ssize_t rows,
                             double* right, double* system) noexcept nogil:
    cdef Py_ssize_t i, j, size = state.size
    cdef double* gathered = system + count * count
    for i in range(count):
        for j in range(i + 1):
            system[i * count + j] = state.matrix[subset[i] * size + subset[j]]
    for i in range(rows):
        for j in range(count):
            gathered[i * count + j] = right[i * size + subset[j]]
    cdef double log_det = _solve_system(count, system, rows, gathered)
    memset(right, 0, rows * size * sizeof(double))
    for i in range(rows):
        for j in range(count):
            right[i * size + subset[j]] = gathered[i * count + j]
    return log_det


cdef double _solve_gram(const SubsetContext* state, const Py_ssize_t* subset, Py_ssize_t count, Py_ssize_t rows,
                        double* right, double* system) noexcept nogil:
    cdef Py_ssize_t i, width = state.width
    cdef double* gathered = system + width * width
    for i in range(count):
        memcpy(gathered + i * width, state.matrix + subset[i] * width, width * sizeof(double))
    memset(system, 0, width * width * sizeof(double))
    for i in range(width):
        system[i * width + i] = 1
    syrk(True, width, count, 1, <const double*>gathered, width, 1, system, width)
    return _solve_system(width, system, rows, right)


cdef int _solve_block(void* context, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const SubsetContext* state = <SubsetContext*>context
    cdef Py_ssize_t size = state.size, end = first + rows, run_length, count, j
    cdef Py_ssize_t* subset = <Py_ssize_t*>scratch
    cdef double* system = <double*>scratch + size
    cdef const unsigned char* mask
    cdef double log_det
    while first < end:
        mask, run_length, count = state.mask + first * size, 1, 0
        while first + run_length < end and memcmp(mask, mask + run_length * size, size) == 0:
            run_length += 1
        for j in range(size):
            subset[count] = j
            count += mask[j] != 0
        if state.of_rows:
            log_det = _solve_gram(state, subset, count, run_length, state.right + first * state.width, system)
        else:
            log_det = _solve_submatrix(state, subset, count, run_length, state.right + first * state.width, system)
        for j in range(run_length):
            state.log_det[first + j] = log_det
        first += run_length
    return STATUS_OK


def solve_subsets(ThreadTeam team not None, const double[:, ::1] matrix not None, mask,
                  double[:, ::1] right not None, bint of_rows=False):
    """Overwrite each row of `right` with a solution, and return the systems' log-determinants.

    With s the row of `mask`, the system is matrix[s, s], and the solution is 0 outside s. With `of_rows` it
    is I + matrix[s]' matrix[s].
    """
    cdef const unsigned char[:, ::1] masks = mask.view(np.uint8)
    cdef Py_ssize_t rows = right.shape[0], size = matrix.shape[0], width = matrix.shape[1]
    if mask.shape != (rows, size) or right.shape[1] != width or (width != size and not of_rows):
        raise ValueError(f"Shapes disagree: matrix {np.shape(matrix)}, mask {mask.shape}, right {np.shape(right)}.")
    result = np.zeros(rows)
    if rows == 0 or width == 0:
        return result
    cdef double[::1] log_det = result
    cdef Py_ssize_t max_count = np.count_nonzero(mask, axis=1).max()
    cdef SubsetContext state = SubsetContext(&matrix[0, 0], &masks[0, 0], &right[0, 0], &log_det[0], size, width,
                                             of_rows)
    cdef Py_ssize_t element_count = width * (width + max_count) if of_rows else max_count * (max_count + BLOCK_ROWS)
    cdef Reduction reduction = Reduction(_solve_block, &state, rows, BLOCK_ROWS, 0,
                                         (size + element_count) * sizeof(double))
    reduce_or_raise(team, &reduction, NULL)
    return result
