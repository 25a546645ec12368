"""The quantiles of a univariate mixture."""

from typing import Any

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.distributions.parameters import broadcast_shapes, check_result_shape


def compute_mixture_quantile(mixture: Any, q: FloatArray, is_upper: bool) -> FloatArray:
    """Return ppf(q), or isf(q) if `is_upper`."""
    shape = broadcast_shapes([q.shape, mixture.shape])
    check_result_shape(shape)
    quantiles = [
        np.broadcast_to(component._evaluate_function("isf" if is_upper else "ppf", q), shape).ravel()
        for component in mixture.components
    ]
    rows, levels = mixture._flatten_rows(shape), np.broadcast_to(q, shape).ravel()
    has_weight = np.moveaxis(np.atleast_2d(rows.weights), -1, 0) > 0
    low = np.min(quantiles, axis=0, where=has_weight, initial=np.inf)
    high = np.max(quantiles, axis=0, where=has_weight, initial=-np.inf)
    result = np.where(levels == float(not is_upper), high, low)
    is_unsolved = (low < high) & (levels > 0) & (levels < 1)
    # Continuous distributions are solved on their smaller tail. Counts use the requested tail, for an exact inverse.
    uses_complement = (levels > 0.5) & (not mixture.discrete)
    start = rows._average_components(quantiles)
    for is_complement in (False, True):
        if len(indices := np.flatnonzero(is_unsolved & (uses_complement == is_complement))):
            target = 1 - levels[indices] if is_complement else levels[indices]
            result[indices] = _solve_quantile(
                rows[indices], target, is_upper != is_complement, low[indices], high[indices], start[indices]
            )
    return result.reshape(shape)[()]


def _compute_midpoint(low: FloatArray, high: FloatArray, by_bits: bool) -> FloatArray:
    """Return the midpoint, or that of the bit patterns, with which a bisection ends within 64 steps."""
    if not by_bits:
        return low / 2 + high / 2
    ranks = (abs(low).view(np.int64) >> 1) + (abs(high).view(np.int64) >> 1)
    return np.where((low < 0) & (high > 0), 0, np.copysign(ranks.view(float), low / 2 + high / 2))


def _solve_quantile(
    rows: Any, q: FloatArray, is_upper: bool, low: FloatArray, high: FloatArray, x: FloatArray
) -> FloatArray:
    """Return the smallest x in [low, high] whose tail reaches q, by Newton's method on the log tail, or bisection."""
    is_discrete, sign = rows.discrete, -1 if is_upper else 1
    result = high.copy()
    pending: IndexArray = np.arange(len(q))
    x = low if rows._has_atoms() or not np.isfinite(x).all() else x
    step_tolerance = 1e-6 * high - 1e-6 * low
    if is_discrete:
        low = low - 1
    for iteration in range(200):
        tail = rows._evaluate_function("sf" if is_upper else "cdf", x)
        is_reached = sign * (tail - q) >= 0
        low, high = np.where(is_reached, low, x), np.where(is_reached, x, high)
        with np.errstate(all="ignore"):
            midpoint = _compute_midpoint(low, high, iteration > 40)
            if is_discrete:
                x, is_solved = np.maximum(np.floor(midpoint), low + 1), np.zeros(len(q), dtype=bool)
            else:
                log_residual = np.log(tail / q)
                newton_x = x - sign * log_residual * np.exp(np.log(tail) - rows._evaluate_function("log_score", x))
                # The tail is flat between distant components, so a small residual does not imply a small step.
                is_close = (abs(log_residual) < 1e-15) | (abs(newton_x - x) <= step_tolerance[pending])
                is_solved = (abs(log_residual) < 1e-9) & is_close & (low <= newton_x) & (newton_x <= high)
                allows_newton = iteration < 6 or (iteration < 40 and iteration % 2 == 1)
                accepts_step = (low < newton_x) & (newton_x < high) & allows_newton
                x = np.where(is_solved | accepts_step, newton_x, midpoint)
        result[pending] = np.where(is_solved, x, high)
        active = np.flatnonzero(~is_solved & (low < x) & (x < high))
        if len(active) == 0:
            break
        if len(active) < len(q):
            rows, pending = rows[active], pending[active]
            q, low, high, x = (values[active] for values in (q, low, high, x))
    return result
