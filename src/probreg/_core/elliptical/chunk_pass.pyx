"""The pass of normal and t fits on one chunk of rows, and a source whose passes Python code runs."""

from libc.string cimport memcpy, memset

from collections import namedtuple

import numpy as np

from probreg._core.elliptical.moment_pass cimport Basis, MomentRequest, count_sums, create_request, run_pass
from probreg._core.runtime.blocks cimport ELEMENT_FLOAT64, Matrix, view_matrix
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK, STATUS_STOPPED
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, stop_with_error

# The picklable form of a MomentRequest and its Basis. A matrix that is not in use is None.
PassRequest = namedtuple(
    "PassRequest",
    "intercept outputs weight_scale shift scale negative_coef feature_map whitener weighting df sums_moments",
    module="probreg._core.elliptical.chunk_pass",
)


cdef EllipticalRows view_rows(object features, object outputs, object weights) except *:
    cdef EllipticalRows rows = EllipticalRows(view_matrix(features), view_matrix(outputs), NULL)
    cdef Matrix column
    if rows.features.rows != rows.outputs.rows:
        raise ValueError(f"features has {rows.features.rows} rows, and outputs has {rows.outputs.rows}.")
    if weights is not None:
        column = view_matrix(weights)
        if column.rows != rows.outputs.rows or column.element_type != ELEMENT_FLOAT64 or not weights.flags.c_contiguous:
            raise ValueError(f"weights must be a contiguous float64 array of {rows.outputs.rows} rows.")
        rows.weights = <const double*>column.data
    return rows


cdef object _copy_to_array(const double* values, Py_ssize_t size):
    return np.frombuffer((<const char*>values)[:size * sizeof(double)])


cdef double* _view_doubles(object array, Py_ssize_t size) except? NULL:
    if array is None:
        return NULL
    cdef const double[::1] values = array
    if values.shape[0] != size:
        raise ValueError(f"An array of the request has {values.shape[0]} elements, expected {size}.")
    return <double*>&values[0]


cdef object _export_request(const MomentRequest* request):
    cdef const Basis* basis = request.basis
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs
    return PassRequest(
        intercept=basis.intercept,
        outputs=outputs,
        weight_scale=basis.weight_scale,
        shift=_copy_to_array(basis.shift, width + outputs),
        scale=_copy_to_array(basis.scale, width + outputs),
        negative_coef=_copy_to_array(basis.negative_coef, outputs * width) if basis.has_coef else None,
        feature_map=_copy_to_array(basis.features.inverse, width * width) if basis.features.is_active else None,
        whitener=_copy_to_array(basis.scatter.inverse, outputs * outputs) if basis.scatter.is_active else None,
        weighting=request.weighting,
        df=request.df,
        sums_moments=request.sums_moments,
    )


def compute_chunk_sums(ThreadTeam team not None, request, features, outputs, weights=None):
    """Return a pass's sums over one chunk, as a vector. The vectors of several chunks add up."""
    cdef EllipticalRows rows = view_rows(features, outputs, weights)
    cdef Basis basis
    memset(&basis, 0, sizeof(basis))
    basis.intercept, basis.outputs, basis.weight_scale = bool(request.intercept), request.outputs, request.weight_scale
    basis.width = rows.features.columns + basis.intercept
    if basis.outputs != 0 and basis.outputs != rows.outputs.columns:
        raise ValueError(f"request.outputs is {basis.outputs}, but the chunk has {rows.outputs.columns} outputs.")
    basis.shift = _view_doubles(request.shift, basis.width + basis.outputs)
    basis.scale = _view_doubles(request.scale, basis.width + basis.outputs)
    basis.negative_coef = _view_doubles(request.negative_coef, basis.outputs * basis.width)
    basis.features.inverse = _view_doubles(request.feature_map, basis.width * basis.width)
    basis.scatter.inverse = _view_doubles(request.whitener, basis.outputs * basis.outputs)
    basis.has_coef = request.negative_coef is not None
    basis.features.is_active, basis.scatter.is_active = request.feature_map is not None, request.whitener is not None
    cdef MomentRequest native_request = create_request(&basis, request.weighting, request.df,
                                                       sums_moments=request.sums_moments)
    result = np.empty(count_sums(&native_request))
    cdef double[::1] sums = result
    cdef int status
    with nogil:
        status = run_pass(&team.team, &rows, &native_request, &sums[0])
    team.raise_if_stopped()
    if status == STATUS_NO_MEMORY:
        raise MemoryError
    return result


cdef int _run_in_python(const MomentSource* source, Team* team, const MomentRequest* request,
                        double* sums) noexcept with gil:
    try:
        total = np.ascontiguousarray((<ChunkedRows>source.context).run(_export_request(request)), dtype=float)
        memcpy(sums, _view_doubles(total, count_sums(request)), count_sums(request) * sizeof(double))
    except BaseException as error:
        stop_with_error(team, error)
        return STATUS_STOPPED
    return STATUS_OK


cdef class ChunkedRows:
    """Data that the solvers read by `run(request)`, which returns `compute_chunk_sums` summed over all chunks.

    `features`, `outputs` and `weights` are an evenly spaced sample of 12 or more rows with positive weight.
    """

    def __init__(self, run, Py_ssize_t row_count, features, outputs, weights=None):
        self.run, self.sample = run, (features, outputs, weights)
        self.source = MomentSource(_run_in_python, <void*>self, view_rows(features, outputs, weights), row_count, False)
