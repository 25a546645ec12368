"""Describe a dense matrix as a source of passes, and fit a family to it."""

from libc.stdlib cimport calloc, free
from libc.string cimport memset

from probreg._core.design.columns cimport Columns
from probreg._core.glm.family_fit cimport fit_family
from probreg._core.glm.pass_source cimport LossSource
from probreg._core.glm.row_data cimport RowData
from probreg._core.glm.row_source cimport connect_rows
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK


cdef int fit_dense(const DenseRows* data, bint intercept, Family* family, const FitOptions* options,
                   FitOutput* output) noexcept nogil:
    cdef Py_ssize_t width = data.X.columns + intercept, size = width * family.predictors, j
    cdef Py_ssize_t cache_size = data.y.rows if family.predictors == 1 else 0
    cdef Py_ssize_t* indices = <Py_ssize_t*>calloc(width + family.predictors + 1, sizeof(Py_ssize_t))
    cdef double* memory = <double*>calloc(4 * size + cache_size + 1, sizeof(double))
    cdef Matrix features = data.X
    cdef Columns columns
    cdef RowData rows
    cdef LossSource source
    cdef int status = STATUS_NO_MEMORY
    memset(&columns, 0, sizeof(columns))
    memset(&rows, 0, sizeof(rows))
    memset(&source, 0, sizeof(source))
    if indices != NULL and memory != NULL:
        for j in range(width):
            indices[j] = j
        for j in range(family.predictors + 1):
            indices[width + j] = j * width
        columns.width, columns.dense_width, columns.intercept = width, width, intercept
        columns.n_matrices, columns.matrices, columns.position = features.columns > 0, &features, indices
        rows.designs, rows.n_designs, rows.y, rows.offset = &columns, 1, data.y, data.offset
        rows.weight, rows.exposure_or_trials = data.weights, data.size
        rows.cached_coef, rows.cached_predictor = memory + 3 * size, memory + 4 * size if cache_size else NULL
        source.rows, source.predictors, source.size = data.y.rows, family.predictors, size
        source.starts = indices + width
        source.shift, source.scale, source.max_abs = memory, memory + size, memory + 2 * size
        status = connect_rows(&source, &rows)
    if status == STATUS_OK:
        status = fit_family(NULL, &source, family, options, output)
    free(indices)
    free(memory)
    return status
