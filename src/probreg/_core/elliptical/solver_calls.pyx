"""Run the normal and t solver from Python."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memset

from collections import namedtuple

import numpy as np

from probreg._core.elliptical.chunk_pass cimport ChunkedRows, view_rows
from probreg._core.elliptical.least_squares cimport STATUS_SINGULAR, STATUS_UNBOUNDED
from probreg._core.elliptical.moment_pass cimport MomentSource, create_memory_source
from probreg._core.elliptical.row_gram_cache cimport RowGramCache, free_gram_cache
from probreg._core.elliptical.solver cimport fit_elliptical
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_NOT_CONVERGED, STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam

OK, NOT_CONVERGED, BAD_INPUT = STATUS_OK, STATUS_NOT_CONVERGED, STATUS_BAD_INPUT
SINGULAR, UNBOUNDED = STATUS_SINGULAR, STATUS_UNBOUNDED

# An earlier fit as contiguous float64 arrays. `root` is the Cholesky factor of its scatter.
WarmStart = namedtuple("WarmStart", "coef centre level root df", module=__name__)

cdef object _empty = np.empty
cdef object _BOOL = np.dtype(bool)


cdef void* _get_address(object array, Py_ssize_t byte_count) except? NULL:
    """Return the memory of a C-contiguous array, after checking its size."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_SIMPLE)
    cdef void* address = buffer.buf
    cdef Py_ssize_t actual_count = buffer.len
    PyBuffer_Release(&buffer)
    if actual_count != byte_count:
        raise ValueError(f"An array has {actual_count} bytes, expected {byte_count}.")
    return address


cdef inline double* _view_doubles(object array, Py_ssize_t element_count) except? NULL:
    return <double*>_get_address(array, element_count * sizeof(double))


cdef class Solution:
    """The fields of an EllipticalEstimate, and the solver's status. With `count`, the arrays are stacked."""

    def __init__(self, Py_ssize_t features, Py_ssize_t outputs, bint intercept, count=None):
        cdef Py_ssize_t width = features + intercept, fit_count = 1 if count is None else count
        cdef tuple stack = () if count is None else (count,)
        self.coef = _empty(stack + (outputs, features))
        self.centre, self.level = _empty(stack + (features,)), _empty(stack + (outputs,))
        self.scatter, self.root = _empty(stack + (outputs, outputs)), _empty(stack + (outputs, outputs))
        self.information, self.information_scale = _empty(stack + (width, width)), _empty(stack + (width,))
        self.aliased = np.zeros(stack + (width,), _BOOL)
        self.estimate.coef = _view_doubles(self.coef, fit_count * outputs * features)
        self.estimate.centre = _view_doubles(self.centre, fit_count * features)
        self.estimate.level = _view_doubles(self.level, fit_count * outputs)
        self.estimate.scatter = _view_doubles(self.scatter, fit_count * outputs * outputs)
        self.estimate.root = _view_doubles(self.root, fit_count * outputs * outputs)
        self.estimate.information = _view_doubles(self.information, fit_count * width * width)
        self.estimate.information_scale = _view_doubles(self.information_scale, fit_count * width)
        self.estimate.aliased = <unsigned char*>_get_address(self.aliased, fit_count * width)

    @property
    def df(self):
        return self.estimate.df

    @property
    def loglik(self):
        return self.estimate.loglik

    @property
    def weight_sum(self):
        return self.estimate.weight_sum

    @property
    def n_iter(self):
        return self.estimate.n_iter


cdef class SolverOptions:
    """The fields of EllipticalOptions, with df=None for an estimate. Batches also read `has_relative_weights`."""

    def __init__(self, *, bint fit_intercept, double alpha, df, double tol, max_iter, bint adjusts_df,
                 double observation_count, double concentration, bint has_relative_weights):
        self.options = EllipticalOptions(
            intercept=fit_intercept, alpha=alpha, df=0 if df is None else df, tol=tol, max_iter=min(max_iter, 1 << 30),
            adjusts_df=adjusts_df, observation_count=observation_count, concentration=concentration)
        self.has_relative_weights = has_relative_weights


cdef class RollingState:
    """The cache that each window's t fit updates for the next, before which `removed_row_count` rows leave."""

    cdef RowGramCache gram_cache

    def __init__(self, Py_ssize_t removed_row_count):
        self.gram_cache.removed_count = removed_row_count

    def __dealloc__(self):
        free_gram_cache(&self.gram_cache)


cdef EllipticalEstimate view_start(start, Py_ssize_t features, Py_ssize_t outputs, Py_ssize_t count) except *:
    """Describe the arrays of `count` stacked starts without a copy. The caller sets df."""
    cdef EllipticalEstimate estimate
    memset(&estimate, 0, sizeof(estimate))
    estimate.coef = _view_doubles(start.coef, count * outputs * features)
    estimate.centre = _view_doubles(start.centre, count * features)
    estimate.level = _view_doubles(start.level, count * outputs)
    estimate.root = _view_doubles(start.root, count * outputs * outputs)
    return estimate


def fit_source(ThreadTeam team not None, data, SolverOptions options not None, start=None,
               RollingState rolling_state=None):
    """Fit ChunkedRows, or (features, outputs, weights). `start` is a WarmStart."""
    cdef MomentSource source
    if isinstance(data, ChunkedRows):
        source = (<ChunkedRows>data).source
    else:
        source = create_memory_source(view_rows(data[0], data[1], data[2]))
    cdef Py_ssize_t features = source.rows.features.columns, outputs = source.rows.outputs.columns
    cdef Solution solution = Solution(features, outputs, options.options.intercept)
    if rolling_state is not None:
        solution.estimate.gram_cache = &rolling_state.gram_cache
    cdef EllipticalEstimate start_estimate
    cdef const EllipticalEstimate* start_pointer = NULL
    if start is not None:
        start_estimate, start_pointer = view_start(start, features, outputs, 1), &start_estimate
        start_estimate.df = start.df
    with nogil:
        solution.status = fit_elliptical(&team.team, &source, &options.options, start_pointer, &solution.estimate)
    if rolling_state is not None and (solution.estimate.gram_cache == NULL or solution.status != STATUS_OK):
        rolling_state.gram_cache.rows = 0
    team.raise_if_stopped()
    if solution.status == STATUS_NO_MEMORY:
        raise MemoryError
    return solution
