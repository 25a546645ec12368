"""Integration over the shocks that linear constraints leave free. Common shocks precede specific ones."""

from libc.math cimport INFINITY, exp, fabs, log, log1p, sqrt, tanh

from probreg._core.linalg.blas cimport compute_dot_product, potrf, syrk, trsm
from probreg._core.runtime.dispatch cimport get_elementary_kernels
from probreg._core.volatility.shock_kernels cimport JUMP_FACTOR, ShockKernels, get_shock_kernels

import numpy as np


JUMP_SCALE = float(JUMP_FACTOR)

# The search for a mode approximates a common shock by a t distribution with unit variance.
cdef double _COMMON_DF = 5, _COMMON_SQUARED_SCALE = 0.6
cdef double _MIN_LOG_SCALE = -3, _MAX_LOG_SCALE = 8


cdef struct ModeSearch:
    Py_ssize_t count
    Py_ssize_t common_count
    Py_ssize_t direction_count
    const double* basis  # directions x shocks
    const double* df  # of the specific shocks
    double mixing_scale
    double* roots  # of each shock's weight
    double* weighted  # (directions + 1) x shocks
    double* products


cdef inline double _compute_logistic_log_density(double x, double scale) noexcept nogil:
    return -fabs(x) / scale - 2 * log1p(exp(-fabs(x) / scale)) - log(scale)


cdef double _solve_weighted_step(ModeSearch* search, double* point) noexcept nogil:
    """Minimize the weighted sum of squares of `point` along the basis. Return the decrease."""
    cdef Py_ssize_t i, j, count = search.count, order = search.direction_count
    cdef double* step = search.products + order * (order + 1)
    cdef double decrease
    if order == 0:
        return 0
    for i in range(order + 1):
        for j in range(count):
            search.weighted[i * count + j] = search.roots[j] * (search.basis[i * count + j] if i < order else point[j])
    syrk(False, order + 1, count, 1.0, search.weighted, count, 0.0, search.products, order + 1)
    if potrf(order, search.products, order + 1) != 0:
        return 0
    trsm(True, True, 1, order, 1.0, search.products, order + 1, step, order + 1)
    decrease = compute_dot_product(order, step, step)
    trsm(True, False, 1, order, 1.0, search.products, order + 1, step, order + 1)
    for i in range(order):
        for j in range(count):
            point[j] -= step[i] * search.basis[i * count + j]
    return decrease


cdef double _set_weights(ModeSearch* search, const double* point, double log_scale) noexcept nogil:
    """Set the roots of the t weights, and return the scoring step of the common log-scale."""
    cdef Py_ssize_t j, specific_count = search.count - search.common_count
    cdef double squared_scale = exp(2 * log_scale), df, weight, score, information, scale = search.mixing_scale
    for j in range(search.common_count):
        search.roots[j] = sqrt((_COMMON_DF + 1) / (_COMMON_DF * _COMMON_SQUARED_SCALE + point[j] * point[j]))
    if scale == 0:
        return 0
    score = -tanh(log_scale / (2 * scale)) / scale - max(specific_count - search.direction_count, 0)
    information = 1 / (2 * scale * scale)
    for j in range(search.common_count, search.count):
        df = search.df[j - search.common_count]
        weight = (df + 1) / (df * squared_scale + point[j] * point[j])
        search.roots[j] = sqrt(weight)
        score += weight * point[j] * point[j]
        information += 2 * df / (df + 3)
    return max(min(score / information, 0.7), -0.7)


cdef double _find_mode(ModeSearch* search, double* point) noexcept nogil:
    """Move `point` to a local mode by iteratively reweighted least squares, and return its log-scale."""
    cdef double log_scale = 0, step, decrease
    for _ in range(50):
        step = _set_weights(search, point, log_scale)
        decrease = _solve_weighted_step(search, point)
        log_scale = max(min(log_scale + step, _MAX_LOG_SCALE), _MIN_LOG_SCALE)
        if not (decrease + step * step * search.count > 1e-3):
            break
    return log_scale


cdef double _compute_mode_height(ModeSearch* search, const double* point, double log_scale) noexcept nogil:
    cdef Py_ssize_t j
    cdef double df, height = 0, squared_scale = exp(2 * log_scale)
    for j in range(search.common_count):
        height -= (_COMMON_DF + 1) / 2 * log1p(point[j] * point[j] / (_COMMON_DF * _COMMON_SQUARED_SCALE))
    for j in range(search.common_count, search.count):
        df = search.df[j - search.common_count]
        height -= (df + 1) / 2 * log1p(point[j] * point[j] / (df * squared_scale)) + log_scale
    return height + (_compute_logistic_log_density(log_scale, search.mixing_scale) if search.mixing_scale else 0)


def find_modes(const double[:, ::1] points, const double[:, ::1] basis, const double[::1] df, double mixing_scale):
    """Return the most probable shocks on each point's affine subspace, and their common log-scales.

    An outlier has a mode for each explanation. One search starts at the point, and another at the least-squares
    solution, which spreads the outlier over the shocks.
    """
    cdef Py_ssize_t row, count = points.shape[1], order = basis.shape[0]
    modes_array, log_scales_array = np.array(points), np.empty(points.shape[0])
    cdef double[:, ::1] modes = modes_array
    cdef double[::1] log_scales = log_scales_array
    cdef double[::1] scratch = np.empty((order + 3) * count + (order + 1) * (order + 1))
    cdef double* second = &scratch[0]
    cdef double second_log_scale
    cdef Py_ssize_t j
    cdef ModeSearch search = ModeSearch(
        count, count - df.shape[0], order, &basis[0, 0], &df[0], mixing_scale, second + count, second + 2 * count,
        second + (order + 3) * count,
    )
    with nogil:
        for row in range(points.shape[0]):
            for j in range(count):
                second[j], search.roots[j] = points[row, j], 1
            _solve_weighted_step(&search, second)
            second_log_scale = _find_mode(&search, second)
            log_scales[row] = _find_mode(&search, &modes[row, 0])
            if (_compute_mode_height(&search, second, second_log_scale)
                    > _compute_mode_height(&search, &modes[row, 0], log_scales[row])):
                log_scales[row] = second_log_scale
                for j in range(count):
                    modes[row, j] = second[j]
    return modes_array, log_scales_array


def compute_node_log_densities(
    const double[:, ::1] modes, const double[::1] log_scales, const double[:, ::1] offsets,
    const double[::1] scale_offsets, const double[:, :, ::1] components, const double[::1] df, double mixing_scale,
    double jump_probability, Py_ssize_t direction_count,
):
    """Return points x nodes log densities of the shocks and their log-scale, without the t densities' constants.

    A node has the log-scale l = log_scale + scale_offset and the shocks mode + exp(l) offset. The Jacobian of
    `direction_count` free directions is included.
    """
    cdef Py_ssize_t row, j, k, count = offsets.shape[1], common_count = components.shape[0]
    result = np.empty((modes.shape[0], count))
    cdef double[:, ::1] out = result
    cdef double[:, ::1] scratch = np.empty((3, count))
    cdef double* scales = &scratch[0, 0]
    cdef double* inverses = &scratch[1, 0]
    cdef double* prior_terms = &scratch[2, 0]
    cdef double log_constant = log(mixing_scale) if mixing_scale else 0
    cdef const ShockKernels* kernels = get_shock_kernels()
    with nogil:
        for row in range(modes.shape[0]):
            for k in range(count):
                scales[k] = log_scales[row] + scale_offsets[k]
                prior_terms[k] = -fabs(scales[k]) / mixing_scale if mixing_scale else -INFINITY
                out[row, k] = (direction_count - df.shape[0]) * scales[k] + (prior_terms[k] if mixing_scale else 0)
            get_elementary_kernels().exp(count, scales, scales)
            get_elementary_kernels().exp(count, prior_terms, prior_terms)
            get_elementary_kernels().log1p(count, prior_terms, prior_terms)
            for k in range(count):
                inverses[k] = 1 / scales[k]
                out[row, k] -= 2 * prior_terms[k] + log_constant
            for j in range(common_count):
                kernels.add_mixture_log_density(count, modes[row, j], scales, &offsets[j, 0], components.shape[2],
                                                &components[j, 0, 0], &out[row, 0])
            for j in range(common_count, modes.shape[1]):
                kernels.add_t_log_kernel(count, modes[row, j], inverses, &offsets[j, 0], df[j - common_count],
                                         jump_probability, &out[row, 0])
    return result


def run_gibbs_sweep(double[:, ::1] free, const double[:, ::1] free_precisions, const double[:, ::1] curvatures,
                    double[:, ::1] pivot_scores, const double[:, ::1] pivot_precisions, const double[:, ::1] slopes,
                    const double[:, ::1] normals):
    """Redraw each free shock of each chain in turn, given that all shocks are normal with known precisions.

    `free` holds deviations from the means, and `pivot_scores` the pivots' deviations times their precisions. A unit of
    free shock j lowers the pivots by `slopes[j]`, and `curvatures` is its conditional precision.
    """
    cdef Py_ssize_t chain, i, j, count = slopes.shape[1]
    cdef double step
    cdef double* scores
    cdef const double* precisions
    cdef const double* slope
    with nogil:
        for chain in range(free.shape[0]):
            scores, precisions = &pivot_scores[chain, 0], &pivot_precisions[chain, 0]
            for j in range(free.shape[1]):
                slope = &slopes[j, 0]
                step = compute_dot_product(count, scores, slope) - free_precisions[chain, j] * free[chain, j]
                step = (step + normals[chain, j] * sqrt(curvatures[chain, j])) / curvatures[chain, j]
                free[chain, j] += step
                for i in range(count):
                    scores[i] -= step * precisions[i] * slope[i]
