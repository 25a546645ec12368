"""Quadrature of one integral for each row."""

from collections.abc import Callable

import numpy as np

from probreg._typing import FloatArray, IndexArray

# Takes the indices of some rows, and points of the shape nodes x indices.
type Integrand = Callable[[IndexArray, FloatArray], FloatArray]

_PANEL_NODE_COUNT, _MAX_PANEL_COUNT = 14, 48
# The values at a panel's nodes for this many rows stay in the cache.
_CHUNK_ROW_COUNT = 1024
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(_PANEL_NODE_COUNT)
# Takes the weighted values at a panel's nodes to the integrals up to each node.
_PARTIAL_SUMS = (
    np.polynomial.legendre.legval(_ROOTS, np.polynomial.legendre.legint(np.eye(_PANEL_NODE_COUNT), lbnd=-1)).T
    @ np.linalg.inv(np.polynomial.legendre.legvander(_ROOTS, _PANEL_NODE_COUNT - 1))
    / _WEIGHTS
)


def _sum_panels(
    compute_terms: Callable[[IndexArray, FloatArray, FloatArray], FloatArray], unit: FloatArray, length: FloatArray
) -> FloatArray:
    """Sum `compute_terms(rows, t, weights)` over Gauss panels of the width 1 in log(1 + t / unit)."""
    total, all_rows, end = np.zeros(len(unit)), np.flatnonzero(length != 0), np.log1p(length / unit)
    for first in range(0, len(all_rows), _CHUNK_ROW_COUNT):
        rows, start = all_rows[first : first + _CHUNK_ROW_COUNT], 0
        while len(rows) and start < _MAX_PANEL_COUNT:
            half_width = np.minimum(end[rows] - start, 1) / 2
            # Rows usually share the nodes.
            half_width = half_width[:1] if (half_width == 0.5).all() else half_width
            growth = np.expm1(start + half_width * (1 + _ROOTS[:, None]))
            weights = (1 + growth) * half_width * _WEIGHTS[:, None]
            terms = compute_terms(rows, unit[rows] * growth, unit[rows] * weights)
            total[rows] += terms.sum(axis=0)
            start += 1
            rows = rows[(abs(terms[-1]) > 1e-12 * abs(total[rows])) & (end[rows] > start)]
    return total


def integrate_outward(integrand: Integrand, unit: FloatArray, length: FloatArray) -> FloatArray:
    """Return the integrals over 0 < t < length of smooth functions of one sign that vary on the scale `unit` near 0.

    `length` may be infinite. The panels widen geometrically, so a slowly decaying tail costs few nodes.
    """
    return _sum_panels(lambda rows, t, weights: weights * integrand(rows, t), unit, length)


def integrate_nested_outward(
    integrands: Callable[[IndexArray, FloatArray], tuple[FloatArray, FloatArray]], unit: FloatArray, length: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the integrals of f(t) G(t) and of g, where `integrands` gives f and g, and G is the integral of g to t."""
    inner_total = np.zeros(len(unit))

    def compute_terms(rows: IndexArray, t: FloatArray, weights: FloatArray) -> FloatArray:
        outer, inner = (weights * values for values in integrands(rows, t))
        terms = outer * (inner_total[rows] + np.einsum("ij,jk->ik", _PARTIAL_SUMS, inner))
        inner_total[rows] += inner.sum(axis=0)
        return terms

    return _sum_panels(compute_terms, unit, length), inner_total


_DEGREE = 16
_CHEBYSHEV_POINTS = -np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)
_TO_COEFFICIENTS = np.linalg.inv(np.polynomial.chebyshev.chebvander(_CHEBYSHEV_POINTS, _DEGREE))
# The first row gives the mean value, and the others the last two Chebyshev coefficients.
_RULE = np.vstack([1 / (1 - np.arange(0, _DEGREE + 1, 2) ** 2) @ _TO_COEFFICIENTS[::2], _TO_COEFFICIENTS[-2:]])
# The end nodes lie just inside, so that a jump at a breakpoint belongs to neither interval.
_FRACTIONS = np.clip((1 + _CHEBYSHEV_POINTS) / 2, 1e-10, 1 - 1e-10)[:, None]
_TOLERANCE = 1e-8
_MAX_DEPTH, _MAX_INTERVAL_COUNT = 60, 2048


def integrate_adaptively(
    integrand: Integrand, breakpoints: FloatArray, scale: FloatArray | float = 0.0, has_unit_steps: bool = False
) -> FloatArray:
    """Return the integrals of non-negative functions between sorted `breakpoints`, of the shape points x rows.

    Intervals are bisected until the Clenshaw-Curtis rule resolves them, relative to the integral plus `scale`. The
    rule has nodes at both ends, so it detects every jump. `has_unit_steps` prefers to bisect at integers.
    """
    row_count = breakpoints.shape[1]
    low, high = breakpoints[:-1].ravel(), breakpoints[1:].ravel()
    is_pending, total = low < high, np.zeros(row_count)
    rows, low, high = np.flatnonzero(is_pending) % row_count, low[is_pending], high[is_pending]
    for depth in range(_MAX_DEPTH + 1):
        if len(rows) == 0:
            break
        sums = np.einsum("ij,jk->ik", _RULE, integrand(rows, low + (high - low) * _FRACTIONS)) * (high - low)
        magnitude = total + np.bincount(rows, sums[0], row_count) + scale
        is_pending = (abs(sums[1]) + abs(sums[2]) > _TOLERANCE * magnitude[rows]) & (depth < _MAX_DEPTH)
        is_pending &= np.bincount(rows, minlength=row_count)[rows] < _MAX_INTERVAL_COUNT
        total += np.bincount(rows, np.where(is_pending, 0, sums[0]), row_count)
        rows, low, high = rows[is_pending], low[is_pending], high[is_pending]
        middle = np.where((low > 0) & (high > 100 * low), np.sqrt(abs(low)) * np.sqrt(abs(high)), low / 2 + high / 2)
        if has_unit_steps:
            middle = np.where((low < np.rint(middle)) & (np.rint(middle) < high), np.rint(middle), middle)
        rows, low, high = np.tile(rows, 2), np.append(low, middle), np.append(middle, high)
    return total
