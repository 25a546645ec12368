"""The gradient and Hessian of a convex function of each row, by extrapolated central differences."""

from collections.abc import Callable

import numpy as np

# Takes rows x parameters, and returns one value for each row.
RowFunction = Callable[[np.ndarray], np.ndarray]

_RICHARDSON_LEVELS = 5
_MAX_STEP_REDUCTIONS = 80


def differentiate(function: RowFunction, point: np.ndarray, hessian: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's gradient and, if `hessian` is true, its Hessian."""
    rows, count = point.shape
    center_value = function(point)
    steps = [_choose_step(function, point, center_value, k) for k in range(count)]
    gradient, second = np.empty((rows, count)), np.empty((rows, count, count))
    for k, step in enumerate(steps):
        slopes, curvatures = _differentiate_along(function, point, center_value, step)
        gradient[:, k], second[:, k, k] = slopes / step[:, k], curvatures
    if not hessian:
        return gradient, None
    for j, k in np.transpose(np.tril_indices(count, -1)).tolist():
        # Half of each step stays inside a convex domain.
        diagonal_curvature = 4 * _differentiate_along(function, point, center_value, (steps[j] + steps[k]) / 2)[1]
        second[:, j, k] = second[:, k, j] = (diagonal_curvature - second[:, j, j] - second[:, k, k]) / 2
    lengths = np.sum(steps, axis=0)
    return gradient, second / lengths[:, :, None] / lengths[:, None, :]


def _choose_step(function: RowFunction, point: np.ndarray, center_value: np.ndarray, k: int) -> np.ndarray:
    """Return the longest step of parameter k over which the function is close to a parabola, whatever its units."""
    step = np.zeros_like(point)
    step[:, k] = np.exp2(np.floor(np.log2(np.maximum(np.abs(point[:, k]), 1))) - 1)
    pending = np.flatnonzero(np.isfinite(center_value))
    for _ in range(_MAX_STEP_REDUCTIONS):
        if len(pending) == 0:
            break
        x, value, h = point[pending], center_value[pending], step[pending]
        full, half = (function(x + d) + function(x - d) - 2 * value for d in (h, h / 2))
        pending = pending[~(np.isfinite(full) & (np.abs(full - 4 * half) <= 0.04 * half + 1e-13 * np.abs(value)))]
        step[pending] /= 4
    return step


def _differentiate_along(
    function: RowFunction, point: np.ndarray, center_value: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """Return the first two derivatives in t of function(point + t step), by Richardson's extrapolation."""
    differences = []
    for t in 0.5 ** np.arange(_RICHARDSON_LEVELS):
        above, below = function(point + t * step), function(point - t * step)
        differences.append([(above - below) / (2 * t), (above + below - 2 * center_value) / (t * t)])
    estimates = np.array(differences)
    for level in range(1, _RICHARDSON_LEVELS):
        estimates = estimates[1:] + (estimates[1:] - estimates[:-1]) / (4**level - 1)
    return estimates[0]
