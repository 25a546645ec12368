"""Low-rank updates of a fit, by rows that are added (sign +1) and removed (sign -1)."""

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy

import numpy as np

from probreg._core.linalg.blas cimport compute_dot_product, gemm
from probreg._core.linalg.rank_updates cimport get_rank_update_kernels


def eliminate_columns(const double[:, ::1] matrix not None, const double[::1] signs not None, double max_growth):
    """Factorize a symmetric matrix as L diag(pivots) L', in order. Return the pivots, L's inverse and a count.

    The count is that of the leading pivots that have the expected sign, and in which rounding errors have grown by
    less than `max_growth`. Nothing past them is computed.
    """
    cdef Py_ssize_t size = signs.shape[0], stable_count = 0, i, j, k
    if matrix.shape[0] != size or matrix.shape[1] != size:
        raise ValueError(f"matrix has shape {np.shape(matrix)}, expected ({size}, {size}) for {size} signs.")
    pivot_array, inverse_array = np.ones(size), np.eye(size)
    cdef double[::1] pivots = pivot_array
    cdef double[:, ::1] inverse = inverse_array
    cdef double[:, ::1] schur = np.array(matrix)
    cdef double[::1] lengths = np.empty(size), multiples = np.empty(size)
    cdef double terms
    with nogil:
        for i in range(size):
            for j in range(i):
                multiples[j] = schur[j, i] / pivots[j]
            gemm(False, False, 1, size - i, i, -1.0, &multiples[0], i, &schur[0, i], size, 1.0, &schur[i, i], size)
            gemm(False, False, 1, i, i, -1.0, &multiples[0], i, &inverse[0, 0], size, 1.0, &inverse[i, 0], size)
            pivots[i], lengths[i], terms = schur[i, i], sqrt(fabs(matrix[i, i] - signs[i]) + 1), 0
            for k in range(i + 1):
                terms += (inverse[i, k] * lengths[k]) ** 2
            if not terms < max_growth * min(signs[i] * pivots[i], 1):
                break
            stable_count += 1
    return pivot_array, inverse_array, stable_count


def add_outer_products(const double[:, ::1] matrix not None, double matrix_factor,
                       const double[:, ::1] vectors not None, const double[::1] signs not None, double factor):
    """Return matrix_factor * matrix + factor * sum(signs[i] * outer(vectors[i], vectors[i]))."""
    cdef Py_ssize_t size = matrix.shape[0], count = vectors.shape[0]
    if matrix.shape[1] != size or vectors.shape[1] != size or signs.shape[0] != count or count == 0:
        raise ValueError(f"Shapes disagree: matrix {np.shape(matrix)}, vectors {np.shape(vectors)}, "
                         f"signs {np.shape(signs)}.")
    result = np.empty((size, size))
    cdef double[:, ::1] out = result
    cdef double[:, ::1] signed
    with nogil:
        get_rank_update_kernels().add_two_outer_products(size, &matrix[0, 0], matrix_factor, &vectors[0, 0],
                                                         factor * signs[0], &vectors[count - 1, 0],
                                                         factor * signs[count - 1] if count > 1 else 0, &out[0, 0])
    if count > 2:
        signed = np.asarray(vectors[1:count - 1]) * np.asarray(signs[1:count - 1])[:, None]
        with nogil:
            gemm(True, False, size, size, count - 2, factor, <const double*>&signed[0, 0], size, &vectors[1, 0], size,
                 1.0, &out[0, 0], size)
    return result


def update_regression(const double[::1] level not None, const double[:, ::1] coef not None,
                      const double[::1] centre not None, const double[:, ::1] innovations not None,
                      const double[:, ::1] gains not None):
    """Add innovations' gains to [level, coef]. Return both, and the intercept, which is level - coef centre."""
    cdef Py_ssize_t outputs = coef.shape[0], features = coef.shape[1], count = gains.shape[0], i, row
    if (level.shape[0], innovations.shape[1], centre.shape[0], gains.shape[1], innovations.shape[0]) != (
            outputs, outputs, features, features + 1, count):
        raise ValueError(f"Shapes disagree: coef {np.shape(coef)}, innovations {np.shape(innovations)}, "
                         f"gains {np.shape(gains)}.")
    result = np.empty(outputs), np.empty((outputs, features)), np.empty(outputs)
    cdef double[::1] new_level = result[0], intercept = result[2]
    cdef double[:, ::1] new_coef = result[1]
    memcpy(&new_coef[0, 0], &coef[0, 0], outputs * features * sizeof(double))
    gemm(True, False, outputs, features, count, 1.0, &innovations[0, 0], outputs, &gains[0, 1], features + 1, 1.0,
         &new_coef[0, 0], features)
    for i in range(outputs):
        new_level[i] = level[i]
        for row in range(count):
            new_level[i] += innovations[row, i] * gains[row, 0]
        intercept[i] = new_level[i] - compute_dot_product(features, &new_coef[i, 0], &centre[0])
    return result
