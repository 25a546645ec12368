"""The posterior of a row's factors under a factor scatter. Array shapes are not checked."""

from libc.math cimport log, sqrt
from libc.string cimport memcpy

import numpy as np

from probreg._core.linalg.blas cimport compute_dot_product, gemm, potrf, raise_on_failure, trmm
from probreg._core.linalg.factorization cimport invert_lower
from probreg._core.runtime.dispatch cimport get_elementary_kernels
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_OK


cdef int _compute_inverse_root(Py_ssize_t factor_count, double* information, double* root,
                               double* log_det) noexcept nogil:
    """The inverse itself would lose twice the digits in a Heywood case."""
    cdef Py_ssize_t i
    for i in range(factor_count):
        information[i * (factor_count + 1)] += 1
    if potrf(factor_count, information, factor_count):
        return STATUS_BAD_INPUT
    for i in range(factor_count):
        log_det[0] += 2 * log(information[i * (factor_count + 1)])
    invert_lower(NULL, factor_count, information, root)
    return STATUS_OK


def compute_inverse_roots(double[:, :, ::1] information not None):
    """Return the inverse Cholesky factor and the log-determinant of I + each matrix, which is overwritten."""
    cdef Py_ssize_t factor_count = information.shape[1], index
    roots, log_dets = np.empty((len(information), factor_count, factor_count)), np.zeros(len(information))
    cdef double[:, :, ::1] roots_view = roots
    cdef double[::1] log_dets_view = log_dets
    cdef int status = STATUS_OK
    with nogil:
        for index in range(information.shape[0]):
            status |= _compute_inverse_root(factor_count, &information[index, 0, 0], &roots_view[index, 0, 0],
                                            &log_dets_view[index])
    raise_on_failure(status)
    return roots, log_dets


cdef class InverseScatter:
    def __init__(self, const double[:, ::1] loadings not None, const double[::1] variances not None):
        cdef Py_ssize_t output_count = loadings.shape[0], factor_count = loadings.shape[1]
        cdef double[:, ::1] vectors = np.empty((3, output_count))
        cdef double[:, :,
                    ::1] matrices = np.empty((3, output_count, factor_count)), squares = np.empty((2, factor_count,
                                                                                                   factor_count))
        self.precisions, self.log_variances, self.variance_ratios = vectors.base
        self.scaled_loadings, _, self.posterior_mean_map = matrices.base
        self.root, self.covariance = squares.base
        self.parts = InverseParts(output_count=output_count, factor_count=factor_count, precisions=&vectors[0, 0],
                                  log_variances=&vectors[1, 0], variance_ratios=&vectors[2, 0],
                                  scaled_loadings=&matrices[0, 0, 0], whitened=&matrices[1, 0, 0],
                                  posterior_mean_map=&matrices[2, 0, 0], root=&squares[0, 0, 0],
                                  covariance=&squares[1, 0, 0],)
        cdef int status
        with nogil:
            status = self.update(&loadings[0, 0], &variances[0])
        raise_on_failure(status)

    cdef int update(self, const double* loadings, const double* variances) noexcept nogil:
        cdef InverseParts parts = self.parts
        cdef Py_ssize_t output_count = parts.output_count, factor_count = parts.factor_count, i, j
        get_elementary_kernels().log(output_count, variances, parts.log_variances)
        self.log_det = 0
        for i in range(output_count):
            parts.precisions[i] = 1 / variances[i]
            self.log_det += parts.log_variances[i]
            for j in range(i * factor_count, (i + 1) * factor_count):
                parts.scaled_loadings[j] = parts.whitened[j] = loadings[j] * parts.precisions[i]
        self.rounding = 1e-15 * sqrt(compute_dot_product(output_count, parts.precisions, parts.precisions))
        gemm(True, False, factor_count, factor_count, output_count, 1.0, loadings, factor_count, parts.scaled_loadings,
             factor_count, 0.0, parts.covariance, factor_count)
        if _compute_inverse_root(factor_count, parts.covariance, parts.root, &self.log_det) != STATUS_OK:
            return STATUS_BAD_INPUT
        gemm(True, False, factor_count, factor_count, factor_count, 1.0, parts.root, factor_count, parts.root,
             factor_count, 0.0, parts.covariance, factor_count)
        trmm(True, True, output_count, factor_count, 1.0, parts.root, factor_count, parts.whitened, factor_count)
        memcpy(parts.posterior_mean_map, parts.whitened, output_count * factor_count * sizeof(double))
        trmm(True, False, output_count, factor_count, 1.0, parts.root, factor_count, parts.posterior_mean_map,
             factor_count)
        for i in range(output_count):
            parts.variance_ratios[i] = 1 - compute_dot_product(factor_count, loadings + i * factor_count,
                                                               parts.posterior_mean_map + i * factor_count)
        return STATUS_OK


def infer_factors(double[::1] squares not None, double[:, ::1] projections not None,
                  const double[:, :, ::1] roots not None, const Py_ssize_t[::1] starts=None):
    """Overwrite `squares` with the squared distances, and `projections` with the factors' posterior means.

    The inputs are residuals**2 @ precisions and residuals @ scaled. Each root applies to the rows from its start to the
    next. Without `starts`, one root applies to all rows.
    """
    cdef Py_ssize_t factor_count = projections.shape[1], first = 0, end, pattern, i
    with nogil:
        for pattern in range(roots.shape[0]):
            end = starts[pattern + 1] if pattern + 1 < roots.shape[0] else projections.shape[0]
            trmm(True, True, end - first, factor_count, 1.0, &roots[pattern, 0, 0], factor_count,
                 &projections[first, 0], factor_count)
            for i in range(first, end):
                squares[i] = max(squares[i] - compute_dot_product(factor_count, &projections[i, 0], &projections[i, 0]),
                                 0)
            trmm(True, False, end - first, factor_count, 1.0, &roots[pattern, 0, 0], factor_count,
                 &projections[first, 0], factor_count)
            first = end
