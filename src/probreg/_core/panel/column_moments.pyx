"""The absolute moments of each column of a matrix, in one pass."""

from libc.math cimport fabs

import numpy as np

from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    BLOCK_ROWS = 64


cdef struct MomentContext:
    const double* values
    Py_ssize_t stride, column_count
    const double* scales
    const double* weights
    const double* unit_weights


cdef int _sum_block(void* argument, Py_ssize_t first, Py_ssize_t row_count, double* sums, void* scratch) noexcept nogil:
    cdef const MomentContext* context = <MomentContext*>argument
    cdef Py_ssize_t column_count = context.column_count, i, j
    cdef const double* row
    cdef double value, scale, weight, unit_weight
    for i in range(first, first + row_count):
        row = context.values + i * context.stride
        scale, weight, unit_weight = context.scales[i], context.weights[i], context.unit_weights[i]
        for j in range(column_count):
            value = scale * fabs(row[j])
            sums[j] += weight * value
            value *= value
            sums[column_count + j] += weight * value
            sums[2 * column_count + j] += weight * value * unit_weight * value
    return STATUS_OK


def sum_absolute_moments(ThreadTeam thread_team not None, const double[:, :] values not None,
                         const double[::1] scales not None, const double[::1] weights not None,
                         const double[::1] unit_weights not None):
    """With z = |scale * value|, return the column sums of weight * z, weight * z**2 and weight * unit_weight * z**4."""
    cdef Py_ssize_t row_count = values.shape[0], column_count = values.shape[1]
    if not scales.shape[0] == weights.shape[0] == unit_weights.shape[0] == row_count:
        raise ValueError(f"scales, weights and unit_weights must have {row_count} rows.")
    if column_count > 1 and values.strides[1] != sizeof(double):
        raise ValueError("The rows of values must be contiguous.")
    result = np.empty((3, column_count))
    cdef double[:, ::1] sums = result
    cdef MomentContext context = MomentContext(
        values=&values[0, 0], stride=values.strides[0] // <int>sizeof(double), column_count=column_count,
        scales=&scales[0], weights=&weights[0], unit_weights=&unit_weights[0],
    )
    cdef Reduction reduction = Reduction(_sum_block, &context, row_count, BLOCK_ROWS, 3 * column_count, 0)
    reduce_or_raise(thread_team, &reduction, &sums[0, 0])
    return result
