"""The leading principal components of a correlation matrix, by subspace iteration. Array shapes are not checked."""

from libc.math cimport sqrt
from libc.string cimport memset

import numpy as np

from probreg._core.linalg.blas cimport gemm, raise_on_failure, syevd, syrk, trmm
from probreg._core.linalg.factorization cimport TriangularFactor, factor_gram, invert_lower
from probreg._core.panel.residuals cimport MomentOperator
from probreg._core.runtime.status cimport STATUS_OK

cdef int STEP_COUNT = 2
POWER_STEPS = STEP_COUNT
cdef double MIN_EIGENVALUE = 1e-12


cdef int _whiten_columns(Py_ssize_t size, Py_ssize_t width, const double* duals, double* vectors,
                         double* work) noexcept nogil:
    """Multiply `vectors` by inverse(L)', where L L' = duals' vectors. A column that earlier ones explain becomes 0."""
    cdef double* inverse = work + width * width
    cdef double* scale = inverse + width * width
    cdef TriangularFactor factor = TriangularFactor(width, work, scale, <unsigned char*>memset(scale + width, 0, width))
    cdef Py_ssize_t i, j
    gemm(True, False, width, width, size, 1.0, duals, width, <const double*>vectors, width, 0.0, work, width)
    cdef int status = factor_gram(NULL, &factor)
    invert_lower(NULL, width, work, inverse)
    for i in range(width):
        for j in range(i + 1):
            inverse[i * width + j] *= 0 if factor.aliased[i] else scale[j]
    trmm(True, True, size, width, 1.0, <const double*>inverse, width, vectors, width)
    return status


cdef int _iterate(MomentOperator moments, const double[::1] variances, double* image, double* basis,
                  double* work) noexcept nogil:
    """Replace the moments' product with a start, `image`, by a root of the approximate correlation matrix.

    Vectors keep the outputs' units, and those in `basis` have the inverse units.
    """
    cdef Py_ssize_t size = variances.shape[0], width = moments.vector_count, i, j
    cdef int status
    for _ in range(STEP_COUNT):
        for i in range(size):
            for j in range(i * width, (i + 1) * width):
                basis[j] = image[j] / variances[i]
        status = _whiten_columns(size, width, image, basis, work) or moments.multiply(basis, image)
        if status != STATUS_OK:
            return status
    # The Nystrom approximation uses the last product as one more power iteration.
    status = _whiten_columns(size, width, basis, image, work)
    cdef double scale
    for i in range(size):
        scale = 1 / sqrt(variances[i])
        for j in range(i * width, (i + 1) * width):
            image[j] *= scale
    return status


def iterate_subspace(MomentOperator moments not None, const double[::1] variances not None, start, Py_ssize_t count):
    """Return `count` descending eigenvalues and their vectors. `start` is the moments' product with any vectors."""
    cdef Py_ssize_t size = variances.shape[0], width = moments.vector_count, i, j
    values, directions = np.empty(count), np.empty((size, count))
    cdef double[:, ::1] image = np.array(start, order="C"), work = np.empty((size + 2 * width + 2, width))
    cdef double[:, ::1] directions_view = directions
    cdef double[::1] values_view = values
    cdef double* gram = &work[size, 0]
    cdef double* rotation = gram + width * width
    cdef double* ascending = rotation + width * width
    cdef int status
    with nogil:
        status = _iterate(moments, variances, &image[0, 0], &work[0, 0], gram)
        syrk(True, width, size, 1.0, <const double*>&image[0, 0], width, 0.0, gram, width)
        status = status or syevd(width, gram, ascending)
        for i in range(count):
            values_view[i] = max(ascending[width - 1 - i], MIN_EIGENVALUE)
            for j in range(width):
                rotation[i * width + j] = gram[(width - 1 - i) * width + j] / sqrt(values_view[i])
        gemm(False, True, size, count, width, 1.0, <const double*>&image[0, 0], width, <const double*>rotation, width,
             0.0, &directions_view[0, 0], count)
    moments.thread_team.raise_if_stopped()
    raise_on_failure(status)
    return values, directions
