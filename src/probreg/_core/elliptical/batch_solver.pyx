"""Many normal or t fits in one call, each with a status of its own."""

from libc.math cimport isnan
from libc.stdint cimport uint32_t

from probreg._core.design.groups cimport gather_rows
from probreg._core.elliptical.chunk_pass cimport view_rows
from probreg._core.elliptical.least_squares cimport EllipticalEstimate
from probreg._core.elliptical.moment_pass cimport EllipticalRows, MomentSource, create_memory_source
from probreg._core.elliptical.solver cimport EllipticalOptions, count_observations, fit_elliptical
from probreg._core.elliptical.solver_calls cimport Solution, SolverOptions, view_start
from probreg._core.runtime.blocks cimport (
    ELEMENT_FLOAT64, Matrix, allocate_aligned, free_aligned, pack_rows, pad_row_count, restrict_rows,
)
from probreg._core.runtime.status cimport STATUS_NO_MEMORY
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, run_tasks

import numpy as np


cdef struct FitStatistics:
    double df, loglik, weight_sum
    int n_iter, status


cdef object _STATISTICS_DTYPE = np.dtype(
    [("df", float), ("loglik", float), ("weight_sum", float), ("n_iter", np.intc), ("status", np.intc)])


cdef struct BatchContext:
    Team* team  # for each fit, when the fits run one after another
    EllipticalRows rows
    const Py_ssize_t* bounds
    const uint32_t* order  # of the features and outputs, or NULL if they are sorted by group, as the weights are
    Py_ssize_t columns  # the fits in a group
    bint is_separate, skips_missing, has_relative_weights
    EllipticalOptions options
    EllipticalEstimate estimates, starts  # the first fit's, with the others' after it
    const double* start_dfs  # NULL without starts
    FitStatistics* statistics


cdef EllipticalEstimate _get_estimate(const BatchContext* batch, EllipticalEstimate first,
                                      Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t features = batch.rows.features.columns, width = features + batch.options.intercept
    cdef Py_ssize_t outputs = 1 if batch.is_separate else batch.rows.outputs.columns
    first.coef += index * outputs * features
    first.centre += index * features
    first.level += index * outputs
    first.root += index * outputs * outputs
    if first.scatter != NULL:
        first.scatter += index * outputs * outputs
        first.information += index * width * width
        first.information_scale += index * width
        first.aliased += index * width
    return first


cdef void _select_column(EllipticalRows* rows, Py_ssize_t column, bint skips_missing, double* memory) noexcept nogil:
    """Keep one output, as a contiguous copy. With `skips_missing`, a row where it is NaN gets the weight 0."""
    cdef Py_ssize_t count = rows.outputs.rows, i
    cdef double* weights = memory + pad_row_count(count)
    rows.outputs.data += column * rows.outputs.column_stride
    rows.outputs.columns = 1
    pack_rows(&rows.outputs, 0, count, NULL, NULL, memory, 0)
    rows.outputs = Matrix(<const char*>memory, count, 1, sizeof(double), sizeof(double), ELEMENT_FLOAT64)
    if skips_missing:
        for i in range(count):
            weights[i] = 0 if isnan(memory[i]) else (1 if rows.weights == NULL else rows.weights[i])
        rows.weights = weights


cdef double* _select_rows(const BatchContext* batch, Py_ssize_t index, EllipticalRows* rows) noexcept nogil:
    """Restrict `rows` to one fit. Return the buffer of any copies for the caller to free, or NULL without memory."""
    cdef Py_ssize_t first = batch.bounds[index // batch.columns], end = batch.bounds[index // batch.columns + 1]
    cdef Py_ssize_t count = end - first, column_capacity = 2 * pad_row_count(count) * batch.is_separate
    cdef Py_ssize_t gathered = 0 if batch.order == NULL else count * (rows.features.columns + rows.outputs.columns)
    cdef double* memory = <double*>allocate_aligned((1 + column_capacity + gathered) * sizeof(double))
    if memory == NULL:
        return NULL
    if batch.order == NULL:
        restrict_rows(&rows.features, first, end)
        restrict_rows(&rows.outputs, first, end)
    else:
        gather_rows(&rows.features, batch.order + first, count, memory + column_capacity)
        gather_rows(&rows.outputs, batch.order + first, count, memory + column_capacity + count * rows.features.columns)
    if rows.weights != NULL:
        rows.weights += first
    if batch.is_separate:
        _select_column(rows, index % batch.columns, batch.skips_missing, memory)
    return memory


cdef void _run_fit_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const BatchContext* batch = <BatchContext*>context
    cdef EllipticalRows rows = batch.rows
    cdef EllipticalEstimate estimate = _get_estimate(batch, batch.estimates, index), start
    cdef const EllipticalEstimate* start_pointer = NULL
    cdef double* memory = _select_rows(batch, index, &rows)
    if memory == NULL:
        batch.statistics[index].status = STATUS_NO_MEMORY
        return
    if batch.start_dfs != NULL and batch.start_dfs[index] > 0:
        start, start_pointer = _get_estimate(batch, batch.starts, index), &start
        start.df = batch.start_dfs[index]
    cdef MomentSource source = create_memory_source(rows)
    cdef EllipticalOptions options = batch.options
    if options.adjusts_df:
        count_observations(&rows, batch.has_relative_weights, &options)
    cdef int status = fit_elliptical(batch.team, &source, &options, start_pointer, &estimate)
    batch.statistics[index] = FitStatistics(
        df=estimate.df, loglik=estimate.loglik, weight_sum=estimate.weight_sum, n_iter=estimate.n_iter, status=status)
    free_aligned(memory)


def fit_batch(ThreadTeam team not None, tuple data not None, SolverOptions options not None, start, *,
              const Py_ssize_t[::1] bounds not None, const uint32_t[::1] order, bint is_separate, bint skips_missing,
              bint is_sequential):
    """Fit each range of rows, or each output in it. Return a stacked Solution, and an array of FitStatistics.

    The first arguments are as for `fit_source`, but `start` is stacked, with df=NaN for fits that have none. With
    `is_sequential`, the team works on one fit at a time. With `order`, the ranges are those of features[order] and
    outputs[order], and each fit gathers its own rows.
    """
    cdef BatchContext batch
    batch.rows, batch.options = view_rows(data[0], data[1], data[2]), options.options
    batch.has_relative_weights = options.has_relative_weights
    if len(bounds) < 2 or bounds[0] < 0 or np.max(bounds) > len(data[1]) or np.diff(bounds).min() < 1:
        raise ValueError(f"bounds must be increasing, from 0 to at most {len(data[1])}.")
    batch.team, batch.bounds = &team.team if is_sequential else NULL, &bounds[0]
    batch.is_separate, batch.skips_missing = is_separate, skips_missing
    if order is not None and len(order) != len(data[1]):
        raise ValueError(f"order has {len(order)} rows, expected {len(data[1])}.")
    batch.order = NULL if order is None else &order[0]
    batch.columns = batch.rows.outputs.columns if is_separate else 1
    cdef Py_ssize_t count = (len(bounds) - 1) * batch.columns, index
    cdef Py_ssize_t features = batch.rows.features.columns, outputs = batch.rows.outputs.columns // batch.columns
    cdef Solution solution = Solution(features, outputs, batch.options.intercept, count)
    cdef const double[::1] start_dfs
    result = np.zeros(count, _STATISTICS_DTYPE)
    cdef FitStatistics[::1] statistics = result
    batch.estimates, batch.statistics, batch.start_dfs = solution.estimate, &statistics[0], NULL
    if start is not None:
        start_dfs = start.df.reshape(count)
        batch.starts, batch.start_dfs = view_start(start, features, outputs, count), &start_dfs[0]
    with nogil:
        if is_sequential:
            for index in range(count):
                if not team.team.stopped:
                    _run_fit_task(&batch, index, 0)
        else:
            run_tasks(&team.team, _run_fit_task, &batch, count)
    team.raise_if_stopped()
    if (result["status"] == STATUS_NO_MEMORY).any():
        raise MemoryError
    return solution, result
