"""Fit a family to one source, or to a batch of them, for callers in Python."""

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from collections import namedtuple

import numpy as np

from probreg._core.families.family cimport Family, Kernel
from probreg._core.glm.family_fit cimport fit_family
from probreg._core.glm.fit_arguments cimport IS_ALIASED, IS_DROPPED, IS_ON_BOUNDARY, IS_SEPARATED, FitOptions, FitOutput
from probreg._core.glm.pass_source cimport LossSource, PassSource
from probreg._core.glm.penalty cimport CompiledPenalty
from probreg._core.glm.row_data cimport RowData
from probreg._core.glm.row_source cimport RowSource, connect_rows
from probreg._core.runtime.blocks cimport ELEMENT_FLOAT64, Matrix, pack_rows, pad_row_count
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_NOT_CONVERGED, STATUS_OK
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, run_tasks

CONVERGED, NOT_CONVERGED, BAD_INPUT = STATUS_OK, STATUS_NOT_CONVERGED, STATUS_BAD_INPUT
ALIASED, SEPARATED, ON_BOUNDARY, DROPPED = IS_ALIASED, IS_SEPARATED, IS_ON_BOUNDARY, IS_DROPPED

# A fit with a pass this long parallelizes well by itself, and would delay Ctrl-C if it ran as one task.
cdef double LONG_FIT_CYCLES = 5e7

cdef object empty = np.empty, zeros = np.zeros, BYTE = np.dtype(np.uint8)


# STATISTICS_DTYPE must match this struct field by field.
cdef struct Statistics:
    Py_ssize_t status, n_iter
    double loglik, deviance, null_deviance, pearson, weight_sum, dispersion, power, mean_information, parameter_count
    double null_intercept, outcome_sum
    unsigned char has_fractional_response


FLOAT_STATISTICS = (
    "loglik", "deviance", "null_deviance", "pearson", "weight_sum", "dispersion", "power", "mean_information",
    "parameter_count", "null_intercept", "outcome_sum",
)
cdef object STATISTICS_DTYPE = np.dtype(
    [("status", np.intp), ("n_iter", np.intp), *[(name, float) for name in FLOAT_STATISTICS],
     ("has_fractional_response", bool)], align=True)
assert STATISTICS_DTYPE.itemsize == sizeof(Statistics)
SolverStatistics = namedtuple("SolverStatistics", STATISTICS_DTYPE.names, module=__name__)


cdef struct BatchContext:
    Family family
    FitOptions options
    Py_ssize_t size
    double* coef
    double* center
    double* scale
    Statistics* statistics
    double* lower
    unsigned char* flags
    Team* team  # for each fit, or NULL if the fits are the tasks
    # For a batch.
    const LossSource* source
    const RowData* data
    const Py_ssize_t* bounds
    Py_ssize_t responses


cdef inline void* _get_address(array) except? NULL:
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE)
    cdef void* address = buffer.buf
    PyBuffer_Release(&buffer)
    return address


cdef class Solutions:
    """The results of `count` fits. Parameters run predictor by predictor, each as its intercept and its slopes.

    `coef`, `centre` (of the columns), `scale` and `flags` are count x parameters. `lower` and `scale` are the factor of
    the expected information for each unit of weight, as in `Information`. Without `information` or under a lasso,
    `lower` is None and `scale` is each ridge over the information's diagonal. `flags` has the bits ALIASED, SEPARATED,
    ON_BOUNDARY and DROPPED. `statistics` is a structured array with the fields of `SolverStatistics`.
    """

    cdef readonly object coef, centre, scale, lower, flags, statistics
    cdef BatchContext batch
    cdef CompiledPenalty penalty

    def __init__(self, Kernel kernel not None, Py_ssize_t count, Py_ssize_t size, *, int estimate, double tol,
                 int max_iter, CompiledPenalty penalty=None, start=None, bint information=True):
        cdef BatchContext* batch = &self.batch
        cdef const double[::1] start_values
        cdef tuple shape = (count, size)
        self.coef, self.centre, self.scale, self.flags = zeros(shape), zeros(shape), zeros(shape), zeros(shape, BYTE)
        self.statistics = zeros(count, STATISTICS_DTYPE)
        batch.family, batch.size = kernel.family, size
        batch.coef, batch.center = <double*>_get_address(self.coef), <double*>_get_address(self.centre)
        batch.scale, batch.flags = <double*>_get_address(self.scale), <unsigned char*>_get_address(self.flags)
        batch.statistics = <Statistics*>_get_address(self.statistics)
        if information and not (penalty is not None and penalty.penalty.has_lasso):
            self.lower = empty((count, size, size))
            batch.lower = <double*>_get_address(self.lower)
        batch.options = FitOptions(tol=tol, max_iter=max_iter, estimate=estimate, penalty=NULL, start=NULL)
        if penalty is not None:
            if penalty.penalty.size != size:
                raise ValueError(f"penalty has {penalty.penalty.size} parameters, expected {size}.")
            self.penalty, batch.options.penalty = penalty, &penalty.penalty
        if start is not None:
            start_values = start
            if start_values.shape[0] != count * size:
                raise ValueError(f"start has {start_values.shape[0]} values, expected {count * size}.")
            batch.options.start = &start_values[0]

    def get_statistics(self, Py_ssize_t index=0):
        """Return one fit's statistics as Python scalars."""
        return tuple.__new__(SolverStatistics, self.statistics.item(index))

    cdef int raise_if_failed(self, ThreadTeam team, Kernel kernel) except -1:
        cdef Py_ssize_t index
        team.raise_if_stopped()
        kernel.raise_if_failed()
        for index in range(len(self.statistics)):
            if self.batch.statistics[index].status == STATUS_NO_MEMORY:
                raise MemoryError
        return 0


cdef void _fit_source(const BatchContext* batch, const LossSource* source, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t size = batch.size
    cdef Family family = batch.family
    cdef FitOptions options = batch.options
    cdef FitOutput output
    output.coef, output.scale = batch.coef + size * index, batch.scale + size * index
    output.flags = batch.flags + size * index
    output.lower = batch.lower + size * size * index if batch.lower else NULL
    if options.start != NULL:
        options.start += size * index
    cdef int status = fit_family(batch.team, source, &family, &options, &output)
    batch.statistics[index].status = status
    if status != STATUS_OK and status != STATUS_NOT_CONVERGED:
        return
    batch.statistics[index] = Statistics(
        status=status, n_iter=output.n_iter, loglik=output.summary.loglik, deviance=output.summary.deviance,
        null_deviance=output.null_deviance, pearson=output.summary.pearson, weight_sum=output.summary.weight,
        dispersion=family.dispersion, power=family.power, mean_information=output.mean_information,
        parameter_count=output.parameter_count, null_intercept=output.null_intercept, outcome_sum=output.outcome_sum,
        has_fractional_response=output.summary.has_fractional_response != 0)
    memcpy(batch.center + size * index, source.shift, size * sizeof(double))


def solve_predictors(ThreadTeam team not None, PassSource source not None, Kernel kernel not None, **options):
    """Return the `Solutions` of one fit. `options` are the keyword arguments of `Solutions`."""
    if kernel.family.predictors != source.source.predictors:
        raise ValueError(f"source has {source.source.predictors} predictors, expected {kernel.family.predictors}.")
    cdef Solutions solutions = Solutions(kernel, 1, source.source.size, **options)
    solutions.batch.team = &team.team
    with nogil:
        _fit_source(&solutions.batch, &source.source, 0)
    solutions.raise_if_failed(team, kernel)
    return solutions


cdef void _fit_batch_item(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const BatchContext* batch = <BatchContext*>context
    cdef Py_ssize_t group = index // batch.responses, size = batch.size
    cdef LossSource source = batch.source[0]
    cdef RowData data = batch.data[0]
    data.first, source.rows = batch.bounds[group], batch.bounds[group + 1] - batch.bounds[group]
    source.shift = <double*>malloc((4 * size + 2 * pad_row_count(source.rows) + 1) * sizeof(double))
    if source.shift == NULL:
        batch.statistics[index].status = STATUS_NO_MEMORY
        return
    source.scale = source.shift + size
    source.max_abs, data.cached_coef = source.shift + 2 * size, source.shift + 3 * size
    data.cached_predictor = source.shift + 4 * size if source.predictors == 1 else NULL
    if batch.responses > 1:
        _isolate_response(
            &data, index % batch.responses, source.rows, source.shift + 4 * size + pad_row_count(source.rows)
        )
    if connect_rows(&source, &data) == STATUS_OK:
        _fit_source(batch, &source, index)
    else:
        batch.statistics[index].status = STATUS_NO_MEMORY
    free(source.shift)


cdef void _isolate_response(RowData* data, Py_ssize_t column, Py_ssize_t rows, double* copy) noexcept nogil:
    """Make one column the response, from a copy, since its elements may have a large stride."""
    data.y.data, data.y.columns = data.y.data + column * data.y.column_stride, 1
    pack_rows(&data.y, data.first, rows, NULL, NULL, copy, pad_row_count(rows))
    data.y = Matrix(<char*>(copy - data.first), data.first + rows, 1, sizeof(double), sizeof(double), ELEMENT_FLOAT64)


def solve_predictor_batch(ThreadTeam team not None, RowSource source not None, Kernel kernel not None,
                          const Py_ssize_t[::1] bounds not None, **options):
    """Return the `Solutions` for each range of rows between `bounds` and, within it, for each response in y."""
    cdef Py_ssize_t responses = source.data.y.columns // kernel.family.outputs, index
    cdef Py_ssize_t count = (bounds.shape[0] - 1) * responses
    if kernel.family.predictors != source.source.predictors or (responses > 1 and kernel.family.outputs > 1):
        raise ValueError(f"source has {source.source.predictors} predictors or a y that does not match the family.")
    if (np.diff(bounds, prepend=0, append=source.source.rows) < 0).any():
        raise ValueError(f"bounds must be ascending, from 0 to {source.source.rows}.")
    cdef Solutions solutions = Solutions(kernel, count, source.source.size, **options)
    cdef BatchContext* batch = &solutions.batch
    batch.source, batch.data, batch.bounds, batch.responses = &source.source, &source.data, &bounds[0], responses
    cdef double order = source.source.size, max_rows = np.diff(bounds).max(initial=0)
    cdef double cycles = max_rows * (source.source.gradient_cost + source.source.hessian_cost) + order ** 3 / 100
    if count < team.team.size or cycles > LONG_FIT_CYCLES:
        batch.team = &team.team
    with nogil:
        if batch.team == NULL:
            run_tasks(&team.team, _fit_batch_item, batch, count)
        else:
            for index in range(count):
                if not batch.team.stopped:
                    _fit_batch_item(batch, index, 0)
    solutions.raise_if_failed(team, kernel)
    return solutions
