"""Evaluate and maximize each output's evidence. The model is described in linear/bayes/evidence.py."""

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport NAN, exp, fabs, log

import numpy as np

from probreg._core.linalg.blas cimport gemm


# Costs within this relative tolerance are equal, so that rounding does not select the point on a plateau.
cdef double COST_TOLERANCE = 1e-11
cdef int MAX_STEPS = 60


cdef struct EvidenceTerms:
    const double* values
    const double* squares
    Py_ssize_t rank
    double residual, df, prior_variance, noise_variance  # a variance that is not given is 0


cdef (double, double) _compute_derivatives(const EvidenceTerms* terms, double log_ratio) noexcept nogil:
    """Return the first two derivatives of minus twice the log evidence."""
    cdef double ratio = exp(log_ratio), penalized_rss = terms.residual + DBL_MIN, rss_first = 0, rss_second = 0
    cdef double first = 0, second = 0
    cdef double shrinkage, fitted
    cdef Py_ssize_t j
    for j in range(terms.rank):
        shrinkage = 1 / (1 + ratio * terms.values[j])
        fitted = ratio * terms.values[j] * shrinkage
        first += fitted
        second += fitted * shrinkage
        penalized_rss += terms.squares[j] * shrinkage
        rss_first -= terms.squares[j] * fitted * shrinkage
        rss_second += terms.squares[j] * fitted * shrinkage * (fitted - shrinkage)
    if terms.noise_variance:
        return first + rss_first / terms.noise_variance, second + rss_second / terms.noise_variance
    if terms.prior_variance:
        ratio /= terms.prior_variance
        return first + ratio * (penalized_rss + rss_first) - terms.df, second + ratio * (penalized_rss + 2 * rss_first
                                                                                         + rss_second)
    return first + terms.df * rss_first / penalized_rss, second + terms.df * (rss_second / penalized_rss
                                                                              - (rss_first / penalized_rss) ** 2)


cdef (double, int) _find_minimum(const EvidenceTerms* terms, double low, double point, double high) noexcept nogil:
    """Run a bracketed Newton iteration. Return the point and the step count."""
    cdef double first, second, newton
    cdef int step = 0
    while step < MAX_STEPS:
        step += 1
        first, second = _compute_derivatives(terms, point)
        low, high = (point, high) if first < 0 else (low, point)
        newton = point - first / second if second > 0 else NAN
        if low <= newton <= high:
            if fabs(newton - point) < 1e-7:
                return newton, step
            point = newton
        elif fabs(first) < 1e-8 or high - low < 1e-12:
            break
        else:
            point = (low + high) / 2
    return point, step


cdef Py_ssize_t _find_first_minimum(const double* cost, Py_ssize_t count, double df) noexcept nogil:
    cdef Py_ssize_t grid_index = 0, j
    cdef double min_cost = cost[0]
    for j in range(count):
        min_cost = min(min_cost, cost[j])
    while grid_index + 1 < count and cost[grid_index] > min_cost + COST_TOLERANCE * (fabs(min_cost) + df):
        grid_index += 1
    return grid_index


cdef double _compute_shrinkage(const double* values, Py_ssize_t rank, double ratio, double* shrinkage) noexcept nogil:
    """Write each 1 / (1 + ratio value), and return the sum of ln(1 + ratio value)."""
    cdef double log_determinant = 0, product = 1, factor
    cdef Py_ssize_t j
    for j in range(rank):
        factor = 1 + ratio * values[j]
        shrinkage[j] = 1 / factor
        # One logarithm serves all the factors whose product is finite.
        if product * factor > DBL_MAX:
            log_determinant, product = log_determinant + log(product), 1
        product *= factor
    return log_determinant + log(product)


def compute_costs(const double[::1] grid not None, const double[::1] values not None,
                  const double[:, ::1] squares not None, const double[::1] residual not None, double df,
                  const double[::1] prior_variance, const double[::1] noise_variance):
    """Return minus twice the log evidence, up to a constant, for each output and each ln(ratio) in `grid`."""
    cdef Py_ssize_t output_count = residual.shape[0], point_count = grid.shape[0], rank = values.shape[0], i, k
    result = np.zeros((output_count, point_count))
    cdef double[:, ::1] costs = result, shrinkage = np.empty((point_count, rank))
    cdef double[::1] ratios = np.empty(point_count), log_determinants = np.empty(point_count)
    cdef double penalized_rss, cost
    with nogil:
        for k in range(point_count):
            ratios[k] = exp(grid[k])
            log_determinants[k] = _compute_shrinkage(&values[0], rank, ratios[k], &shrinkage[k, 0])
        if rank:
            gemm(False, True, output_count, point_count, rank, 1.0, &squares[0, 0], rank,
                 <const double*>&shrinkage[0, 0], rank, 0.0, &costs[0, 0], point_count)
        for i in range(output_count):
            for k in range(point_count):
                penalized_rss = costs[i, k] + (residual[i] + DBL_MIN)
                if noise_variance is not None:
                    # The residual only adds a constant, whose rounding could hide the rest.
                    cost = costs[i, k] / noise_variance[i]
                elif prior_variance is not None:
                    cost = penalized_rss * ratios[k] / prior_variance[i] - df * grid[k]
                else:
                    cost = df * log(penalized_rss)
                costs[i, k] = cost + log_determinants[k]
    return result


def refine_maxima(const double[::1] grid not None, const double[:, ::1] cost not None,
                  const double[::1] values not None, const double[:, ::1] squares not None,
                  const double[::1] residual not None, double df, const double[::1] prior_variance,
                  const double[::1] noise_variance):
    """Return each output's best ratio, near the grid point of minimum cost, and the maximum step count."""
    result = np.empty(residual.shape[0])
    cdef double[::1] ratios = result
    cdef Py_ssize_t i, grid_index, last = grid.shape[0] - 1
    cdef EvidenceTerms terms
    cdef double point
    cdef int step_count, max_step_count = 0
    with nogil:
        for i in range(residual.shape[0]):
            terms = EvidenceTerms(&values[0], &squares[i, 0], values.shape[0], residual[i], df,
                                  0 if prior_variance is None else prior_variance[i],
                                  0 if noise_variance is None else noise_variance[i])
            grid_index = _find_first_minimum(&cost[i, 0], last + 1, df)
            point, step_count = _find_minimum(&terms, grid[max(grid_index - 1, 0)], grid[grid_index],
                                              grid[min(grid_index + 1, last)])
            ratios[i], max_step_count = exp(point), max(max_step_count, step_count)
    return result, max_step_count
