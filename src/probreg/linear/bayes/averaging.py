"""Average a posterior's errors over the ratio of prior to noise variance, which few rows determine poorly.

The ratio's prior is uniform in the effective number of slopes, so it is proper, and independent of all units.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import CubicSpline

from probreg._core.optimize.evidence_search import compute_costs
from probreg._typing import FloatArray
from probreg.linear.bayes.evidence import GRID_STEP, build_grid, normalize_squares

# A ratio whose cost exceeds the minimum by more than this has a negligible posterior probability.
_MAX_COST_EXCESS = 100.0


class PosteriorVariances(NamedTuple):
    """The variances of the noise, of the prior and of the slopes along each axis, with a first axis for the outputs."""

    noise: FloatArray
    prior: FloatArray
    axes: FloatArray  # the mean squared error of the fitted slopes


def _choose_step(values: FloatArray) -> float:
    """Return a step within the standard deviation of ln(ratio), to whose information each axis adds at most 1/2."""
    return min(GRID_STEP, math.sqrt(2 / len(values)))


def find_average_ratio(grid: FloatArray, costs: FloatArray, values: FloatArray) -> float:
    """Return the ratio at which the effective number of slopes has its posterior mean, from `costs` on a `grid`."""
    first, last = np.flatnonzero(costs <= costs.min() + _MAX_COST_EXCESS)[[0, -1]]
    span = slice(max(first - 2, 0), last + 3)
    grid, costs = grid[span], costs[span]
    grid_counts = [np.sum(1 / (1 + 1 / (ratio * values))) for ratio in np.exp(grid)]
    log_ratios = np.arange(grid[0], grid[-1], _choose_step(values))
    costs, count_spline = CubicSpline(grid, costs)(log_ratios), CubicSpline(grid, grid_counts)
    probabilities = np.exp((costs.min() - costs) / 2) * count_spline(log_ratios, 1).clip(min=np.finfo(float).tiny)
    counts = count_spline(log_ratios)
    return math.exp(np.interp(np.average(counts, weights=probabilities), counts, log_ratios))


def _average_squared_differences(
    probabilities: FloatArray, ratios: FloatArray, fitted_ratios: FloatArray, values: FloatArray
) -> FloatArray:
    """Return the mean squared difference of 1 / (1 + ratio values) from its fitted value, outputs x axes.

    `ratios` is a column. Subtracting would leave only rounding error for an eigenvalue near 0, so for ratios a < b
    the difference is computed as (1 - a / b) * b values / (1 + b values) / (1 + a values).
    """
    fitted_ratios = fitted_ratios[:, None]
    signals, fitted_signals, is_larger = ratios * values, fitted_ratios * values, fitted_ratios < ratios.T
    weights = probabilities * np.square((ratios.T - fitted_ratios) / np.maximum(ratios.T, fitted_ratios))
    larger = (weights * is_larger) @ np.square(signals / (1 + signals)) * np.square(1 / (1 + fitted_signals))
    smaller = (weights * ~is_larger) @ np.square(1 / (1 + signals)) * np.square(fitted_signals / (1 + fitted_signals))
    return larger + smaller


def average_variances(
    values: FloatArray,
    explained: FloatArray,
    residual: FloatArray,
    df: float,
    noise: FloatArray | None,
    fitted_ratios: FloatArray,
) -> PosteriorVariances:
    """Return the posterior means. The arguments are those of `maximize_evidence`, and its result."""
    squares, residual, total = normalize_squares(explained, residual)
    noise = None if noise is None else noise / total
    grid = build_grid(values, df, None, noise)
    costs = compute_costs(grid, values, squares, residual, df, None, noise)
    low, high = grid[(costs <= costs.min(axis=1, keepdims=True) + _MAX_COST_EXCESS).any(axis=0)][[0, -1]]
    grid = np.arange(low - GRID_STEP, high + GRID_STEP, _choose_step(values))
    costs = compute_costs(grid, values, squares, residual, df, None, noise)

    ratios = np.exp(grid)[:, None]
    shrinkage = 1 / (1 + ratios * values)
    prior_density = np.vecdot(ratios * values * shrinkage, shrinkage)
    probabilities = np.exp((costs.min(axis=1, keepdims=True) - costs) / 2) * prior_density
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    noises = (squares @ shrinkage.T + residual[:, None]) / df if noise is None else noise[:, None]
    weighted_noises = probabilities * noises
    mean_errors = squares / values * _average_squared_differences(probabilities, ratios, fitted_ratios, values)
    return PosteriorVariances(
        total * weighted_noises.sum(axis=1),
        total * (weighted_noises @ ratios[:, 0]),
        total[:, None] * (weighted_noises @ (ratios * shrinkage) + mean_errors),
    )
