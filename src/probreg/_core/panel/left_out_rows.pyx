"""The per-row computations of leave-one-out validation. Array shapes are not checked."""

from collections import namedtuple

import numpy as np

from probreg._core.linalg.blas cimport gemm
from probreg._core.runtime.dispatch cimport get_elementary_kernels
from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    BLOCK_ELEMENTS = 32768

# Leaving out a row retains at least this fraction of a specific variance.
cdef double MIN_REMAINING_FRACTION = 0.1

# The fields are described in the .pyi file.
LeftOutRows = namedtuple("LeftOutRows",
                         ["weight_fractions", "residual_fractions", "factor_leverages", "norms", "mean_decrease",
                          "typical_decrease", "log_remaining", "log_rescale"])


cdef struct WhiteningContext:
    const double* residuals
    Py_ssize_t stride, output_count, factor_count
    const double* scales
    const double* directions
    const double* scores
    const double* whitened_scores
    const double* fractions
    double* whitened
    double* mean_decrease
    double* typical_decrease
    double* log_remaining


cdef int _whiten_block(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const WhiteningContext* context = <WhiteningContext*>argument
    cdef Py_ssize_t output_count = context.output_count, factor_count = context.factor_count, i, j
    cdef double* block = context.whitened + first * output_count
    cdef double* remaining = <double*>scratch
    cdef double* relative_increase = remaining + output_count
    cdef double* row
    cdef double fraction, squares, distance_increase, decrease, logs
    for i in range(first, first + rows):
        for j in range(output_count):
            context.whitened[i * output_count + j] = context.residuals[i * context.stride + j] * context.scales[j]
    gemm(False, False, rows, output_count, factor_count, -1.0, context.scores + first * factor_count, factor_count,
         context.directions, output_count, 1.0, block, output_count)
    for i in range(first, first + rows):
        row, fraction, squares = context.whitened + i * output_count, context.fractions[i], 1e-300
        distance_increase, decrease, logs = 1e-300, 0, 0
        for j in range(output_count):
            remaining[j] = max(1 - row[j] * row[j] * fraction, MIN_REMAINING_FRACTION)
            relative_increase[j] = 1 / remaining[j] - 1
        for j in range(output_count):
            decrease += row[j] * row[j] * (1 - remaining[j])
        get_elementary_kernels().log(output_count, remaining, remaining)
        for j in range(output_count):
            squares += row[j] * row[j]
            distance_increase += row[j] * row[j] * relative_increase[j]
            logs += remaining[j]
        context.mean_decrease[i], context.log_remaining[i] = decrease / squares, logs
        context.typical_decrease[i] = min(1 - decrease / distance_increase, 1 - MIN_REMAINING_FRACTION)
    gemm(False, False, rows, output_count, factor_count, 1.0, context.whitened_scores + first * factor_count,
         factor_count, context.directions, output_count, 1.0, block, output_count)
    return STATUS_OK


def whiten_rows(ThreadTeam thread_team not None, const double[:, :] residuals not None,
                const double[::1] scales not None, const double[:, ::1] directions not None,
                const double[:, ::1] scores not None, const double[:, ::1] whitened_scores not None,
                const double[::1] fractions not None):
    """Return the scaled residuals with their scores on `directions` replaced, and three arrays of shape (rows,).

    Leaving out a row decreases each specific variance by the row's fraction times its squared residual. The arrays are
    `mean_decrease`, `typical_decrease` and `log_remaining` of `LeftOutRows`.
    """
    cdef Py_ssize_t rows = residuals.shape[0], output_count = residuals.shape[1]
    whitened, changes = np.empty((rows, output_count)), np.empty((3, rows))
    cdef double[:, ::1] whitened_view = whitened, changes_view = changes
    cdef WhiteningContext context = WhiteningContext(
        residuals=&residuals[0, 0], stride=residuals.strides[0] // sizeof(double), output_count=output_count,
        factor_count=scores.shape[1], scales=&scales[0], directions=&directions[0, 0], scores=&scores[0, 0],
        whitened_scores=&whitened_scores[0, 0], fractions=&fractions[0], whitened=&whitened_view[0, 0],
        mean_decrease=&changes_view[0, 0], typical_decrease=&changes_view[1, 0], log_remaining=&changes_view[2, 0],
    )
    cdef Reduction reduction = Reduction(_whiten_block, &context, rows, max(BLOCK_ELEMENTS // output_count, 8), 0,
                                         2 * output_count * sizeof(double))
    reduce_or_raise(thread_team, &reduction, NULL)
    return whitened, changes[0], changes[1], changes[2]


def evaluate_left_out_rows(rows, const double[:, ::1] distances not None, double shrinkage, double target_weight,
                           double log_det, double target_fraction):
    """Return each row's squared distance and log-determinant under the fit to the others.

    `distances` holds the rows' squared lengths under the inverse scatter of all rows, and under its square.
    """
    cdef const double[::1] weight_fractions = rows.weight_fractions, residual_fractions = rows.residual_fractions
    cdef const double[::1] factor_leverages = rows.factor_leverages, norms = rows.norms
    cdef const double[::1] mean_decrease = rows.mean_decrease, typical_decrease = rows.typical_decrease
    cdef const double[::1] log_remaining = rows.log_remaining, log_rescale = rows.log_rescale
    cdef Py_ssize_t row_count = distances.shape[0], i
    result = np.empty((2, row_count))
    cdef double[:, ::1] view = result
    cdef double* squared_distances = &view[0, 0]
    cdef double* log_dets = &view[1, 0]
    cdef double in_sample, determinant_ratio, target_part
    with nogil:
        for i in range(row_count):
            in_sample = distances[i, 0]
            determinant_ratio = 1 - ((1 - shrinkage) * weight_fractions[i] / residual_fractions[i]
                                     * (in_sample - factor_leverages[i]))
            # Without the row, the scatter is still at least its target term.
            log_dets[i] = determinant_ratio = min(max(determinant_ratio, target_weight * in_sample / norms[i] + 1e-300),
                                                  1)
            # Only the target's part of the variance along the row decreases with the specific variances.
            target_part = min(target_weight * distances[i, 1] / (determinant_ratio * in_sample + 1e-300), 1)
            squared_distances[i] = (
                in_sample * (1 + target_part * mean_decrease[i] / (1 - target_part * typical_decrease[i]))
                / determinant_ratio * (1 - weight_fractions[i]) / residual_fractions[i] ** 2
            )
        get_elementary_kernels().log(row_count, log_dets, log_dets)
        for i in range(row_count):
            log_dets[i] += log_det + log_rescale[i] + target_fraction * log_remaining[i]
    return result[0], result[1]
