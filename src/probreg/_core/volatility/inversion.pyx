"""Fourier inversion for a sum of independent shocks that has mean 0 and variance 1.

The characteristic function is sampled at geometrically spaced nodes on a ray below the real axis. There exp(-iux)
decays, so the trapezoidal rule has the same accuracy for every x.
"""

from libc.math cimport INFINITY, M_PI, M_SQRT1_2, NAN, cos, erfc, exp, fabs, fmax, fmin, log, log1p, sin, sqrt

from probreg._core.volatility.shock_kernels cimport TRANSFORM_NODE_COUNT, ShockKernels, get_shock_kernels

import numpy as np


cpdef enum:
    LOG_DENSITY
    LOG_TAIL
    EXCESS
    QUANTILE

cdef enum:
    # A table has this many exposures for each step between nodes, from 48 steps below an exposure of 1 to 1 above.
    _PHASE_COUNT = 8
    _LOWER_STEP_COUNT = 48
    _CELL_COUNT = (_LOWER_STEP_COUNT + 1) * _PHASE_COUNT
    _BLOCK_ROWS = 24

cdef double _STEP = 0.15, _ANGLE = M_PI / 8
# Below this probability the quadrature error would dominate, so the tail continues as a power law.
cdef double _MIN_TAIL = 1e-7

NODE_STEP, RAY_ANGLE, PHASE_COUNT = _STEP, _ANGLE, _PHASE_COUNT
NODE_RADII = np.exp(-9 + _STEP * np.arange(TRANSFORM_NODE_COUNT))
# The logs of exposure times radius at which a table holds a transform.
TABLE_LOG_RADII = -9 + _STEP * (
    np.arange((TRANSFORM_NODE_COUNT + _LOWER_STEP_COUNT + 2) * _PHASE_COUNT) / <double>_PHASE_COUNT - _LOWER_STEP_COUNT
)

cdef double[::1] _radii = NODE_RADII
cdef double[::1] _cell_squares = np.exp(
    2 * _STEP * (np.arange(_CELL_COUNT + 1) / <double>_PHASE_COUNT - _LOWER_STEP_COUNT)
)
cdef double _COSINE = cos(_ANGLE), _SINE = sin(_ANGLE)


def multiply_transforms(const double[:, :, :, ::1] table, const double[::1] positions, const double[:, ::1] exposures,
                        bint is_signed):
    """Return the transform of each row's sum of exposures times independent shocks.

    `table` is shapes x phases x (real, imaginary) x radii. A shock mixes the two shapes around its fractional index in
    `positions`, and the two tabulated exposures around its own so that its variance is exact. With `is_signed`, a
    negative exposure takes the next shape.
    """
    cdef Py_ssize_t block, row, j, shape, cell, side, row_count = exposures.shape[0]
    result = np.zeros((row_count, 2, TRANSFORM_NODE_COUNT))
    cdef double[:, :, ::1] transforms = result
    # Shocks of similar shapes follow each other, and serve a block of rows while their tables are in the cache.
    cdef const Py_ssize_t[::1] order = np.argsort(positions)
    cdef const double[:, ::1] logs = np.log(np.abs(exposures) + 1e-300)
    cdef const ShockKernels* kernels = get_shock_kernels()
    cdef const double* sources[4]
    cdef double[4] weights
    cdef double[2] cell_weights
    cdef double square, fraction
    cdef Py_ssize_t rank
    with nogil:
        for block in range((row_count + _BLOCK_ROWS - 1) // _BLOCK_ROWS):
            for rank in range(order.shape[0]):
                j = order[rank]
                fraction = positions[j] - <Py_ssize_t>positions[j]
                for row in range(block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, row_count)):
                    square = exposures[row, j] * exposures[row, j]
                    cell, cell_weights[0], cell_weights[1] = 0, square / _cell_squares[0], 0
                    if square > _cell_squares[0]:
                        cell = <Py_ssize_t>min((logs[row, j] / _STEP + _LOWER_STEP_COUNT) * _PHASE_COUNT,
                                               _CELL_COUNT - 1.0)
                        cell_weights[1] = (square - _cell_squares[cell]) / (_cell_squares[cell + 1]
                                                                            - _cell_squares[cell])
                        cell_weights[0] = 1 - cell_weights[1]
                    shape = <Py_ssize_t>positions[j] + (is_signed and exposures[row, j] < 0)
                    for side in range(2):
                        sources[side] = &table[shape, (cell + side) % _PHASE_COUNT, 0, (cell + side) // _PHASE_COUNT]
                        sources[2 + side] = sources[side] + (fraction > 0) * _PHASE_COUNT * 2 * table.shape[3]
                        weights[side] = cell_weights[side] * (1 - fraction)
                        weights[2 + side] = cell_weights[side] * fraction
                    kernels.multiply_transform(sources, weights, table.shape[3], &transforms[row, 0, 0])
    return result


cdef struct TailValues:
    double tail
    double density
    double excess


cdef TailValues _invert_transform(const double* transform, double x) noexcept nogil:
    """Return the values at x >= 0. `transform` is the difference from the standard normal's."""
    cdef double[3] sums
    cdef double tail = erfc(x * M_SQRT1_2) / 2, density = exp(-x * x / 2) / sqrt(2 * M_PI), weight = _STEP / M_PI
    get_shock_kernels().sum_inversion_terms(transform, &_radii[0], _COSINE, _SINE, x, sums)
    return TailValues(tail + weight * sums[0], density + weight * sums[1], density - x * tail - weight * sums[2])


cdef double _solve_quantile(const double* transform, double probability) noexcept nogil:
    """Return the x >= 0 with this upper tail, by Newton's method on the log tail within Chebyshev's bound."""
    cdef double low = 0, high = 1 / sqrt(probability), x = fmin(-0.55 * log(2 * probability), high), next_x
    cdef TailValues values
    x = fmax(x, 0)
    for _ in range(100):
        values = _invert_transform(transform, x)
        low, high = (x, high) if values.tail > probability else (low, x)
        next_x = x + log(values.tail / probability) * values.tail / values.density
        if fabs(next_x - x) < 1e-7 * (1 + x) and fabs(values.tail / probability - 1) < 1e-3:
            return next_x
        x = next_x if low < next_x < high else (low + high) / 2
    return x


cdef (double, double) _find_tail_exponent(const double* transform) noexcept nogil:
    """Return the start of the extrapolated tail, and the exponent for which the density is continuous there."""
    cdef double start = _solve_quantile(transform, _MIN_TAIL)
    return start, fmax(start * _invert_transform(transform, start).density / _MIN_TAIL, 2)


cdef double _evaluate_side(int function, const double* transform, double x) noexcept nogil:
    cdef TailValues values = _invert_transform(transform, x)
    cdef double start, exponent, log_tail
    if values.tail >= _MIN_TAIL:
        if function == EXCESS:
            return fmax(values.excess, 0)
        return log(values.tail if function == LOG_TAIL else fmax(values.density, 1e-300))
    if x == INFINITY:
        return 0 if function == EXCESS else -INFINITY
    start, exponent = _find_tail_exponent(transform)
    log_tail = log(_MIN_TAIL) - exponent * log(x / start)
    if function == EXCESS:
        return exp(log_tail) * x / (exponent - 1)
    return log_tail if function == LOG_TAIL else log_tail + log(exponent / x)


cdef double _compute_side_quantile(const double* transform, double probability) noexcept nogil:
    cdef double start, exponent
    if probability >= _MIN_TAIL:
        return _solve_quantile(transform, probability)
    start, exponent = _find_tail_exponent(transform)
    return start * exp(log(_MIN_TAIL / probability) / exponent)


cdef double _evaluate_point(int function, const double* upper, const double* lower, double x) noexcept nogil:
    cdef double value
    if x != x:
        return NAN
    if function == QUANTILE:
        if x <= _invert_transform(upper, 0).tail:
            return _compute_side_quantile(upper, x)
        return -_compute_side_quantile(lower, 1 - x)
    if x >= 0:
        return _evaluate_side(function, upper, x)
    value = _evaluate_side(function, lower, -x)
    if function == EXCESS:
        return value - x
    return log1p(-exp(value)) if function == LOG_TAIL else value


def invert_transforms(int function, const double[:, :, :, ::1] transforms, const Py_ssize_t[::1] indices,
                      const double[::1] x, bint is_reflected):
    """Return a function of the upper tail of sum `indices[i]`, or of its negative, at each `x[i]`.

    `transforms` is sums x (the sum, its negative) x (real, imaginary) x nodes, less the standard normal's transform.
    """
    result = np.empty(x.shape[0])
    cdef double[::1] values = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(x.shape[0]):
            values[i] = _evaluate_point(function, &transforms[indices[i], is_reflected, 0, 0],
                                        &transforms[indices[i], 1 - is_reflected, 0, 0], x[i])
    return result
