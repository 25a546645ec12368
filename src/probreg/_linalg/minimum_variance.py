"""Raise the variance of a scatter's minimum-variance portfolio to the one that it has on new rows.

Eigenvalue shrinkage calibrates the portfolios that are optimized under a constraint unrelated to the scatter. The
budget constraint is related to it: all assets have similar loadings, and an optimizer hedges with their noise. Here the
covariances of an average portfolio with all zero-sum portfolios are scaled down. Those portfolios keep their variances.

The budget constraint presumes a common unit, so a scatter changes only if its minimum variance is clearly too small.
"""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]

# With fewer outputs, the error of a held-out variance exceeds the bias that it would correct.
MIN_OUTPUT_COUNT = 16
# Held-out over predicted variance, minus 1. At this excess a 99% quantile is exceeded 1.7% of the time. The correction
# starts here, and is complete at twice this value.
_TOLERATED_EXCESS = 0.2
_RIDGE_GRID = np.linspace(0, 1, 24)[:, None]
_RIDGE_MARGIN = 30.0  # the ridges extend this factor beyond the eigenvalues
# With more outputs than rows, a weak ridge interpolates, and cross-validation divides 0 by 0.
_MIN_RESIDUAL_FRACTION = 0.15


def _sum_products(left: Array, right: Array) -> Array:
    return np.vecdot(left, right)[..., None]


def compute_target_variance(predicted: Array, held_out: Array) -> Array:
    """Return the minimum variance that the scatter should have. It is `predicted` if no correction is due."""
    return np.fmax(predicted, np.minimum(held_out, 2 * held_out - (1 + 2 * _TOLERATED_EXCESS) * predicted))


def estimate_held_out_variance(
    first_row: Array, values: Array, coordinates: Array, sample_df: Array, offset: float
) -> Array:
    """Return the generalized cross-validation variance of the best ridge-regularized minimum-variance portfolio.

    Parameters
    ----------
    first_row : ndarray of shape (..., outputs)
    values : ndarray of shape (..., outputs - 1)
        For a root R of the standardized scatter, R'R is an arrowhead matrix with this first row, and with these
        ascending values on the rest of its diagonal.
    coordinates : ndarray of shape (..., outputs)
        The solution x of R x = u, where the budget constraint on the weights w is u'w = 1.
    sample_df : ndarray of shape (..., 1)
    offset : float
        The scatter is a sample scatter plus this multiple of the identity. The result is that of the sample scatter.

    Returns
    -------
    ndarray of shape (..., 1)
    """
    corner, border, values = first_row[..., None, :1], first_row[..., None, 1:], values[..., None, :]
    head, tail = coordinates[..., None, :1], coordinates[..., None, 1:]
    ridges = (values[..., :1] / _RIDGE_MARGIN) ** (1 - _RIDGE_GRID) * (values[..., -1:] * _RIDGE_MARGIN) ** _RIDGE_GRID
    inverses = 1 / (values + ridges)
    # Each portfolio's exposures R'w are x - ridge * inverse(R'R + ridge) x, up to a factor.
    schur_complement = corner + ridges - _sum_products(border * inverses, border)
    solved_head = (head - _sum_products(border * inverses, tail)) / schur_complement
    head_exposure = head - ridges * solved_head
    tail_exposures = (values * tail + ridges * border * solved_head) * inverses
    budgets = head * head_exposure + _sum_products(tail, tail_exposures)
    variances = head_exposure**2 + _sum_products(tail_exposures, tail_exposures)
    if offset:
        # The squared norm of the weights is the exposures' quadratic form in inverse(R'R).
        solved_tail = tail_exposures / values
        head_residual = head_exposure - _sum_products(border, solved_tail)
        variances -= offset * _sum_products(tail_exposures, solved_tail)
        variances -= offset * head_residual**2 / (corner - _sum_products(border, border / values))
    residual_fractions = 1 - _sum_products(values - offset, inverses) / sample_df[..., None]
    is_valid = (residual_fractions > (_MIN_RESIDUAL_FRACTION if offset else 0)) & (variances > 0)
    divisors = np.square(budgets * residual_fractions)
    return np.divide(variances, divisors, out=np.full_like(variances, np.inf), where=is_valid).min(axis=-2)


def compute_root_update(average: Array, coordinates: Array, held_out_variance: Array) -> Array:
    """Return the vector to add to each row of a square root R of the scatter. It is 0 if no correction is due.

    `average` is R'w for the weights w of the average portfolio, and `coordinates` solves R x = 1.
    """
    predicted = 1 / _sum_products(coordinates, coordinates)
    # The average portfolio is the minimum-variance portfolio plus a zero-sum portfolio that is uncorrelated with it.
    optimal = coordinates * predicted
    hedge = average - optimal
    hedge_variance = _sum_products(hedge, hedge)
    increase = np.minimum(compute_target_variance(predicted, held_out_variance) - predicted, hedge_variance)
    hedge_scale = np.sqrt(1 - increase / np.where(hedge_variance > 0, hedge_variance, 1.0))
    return (hedge_scale - 1) * hedge + (np.sqrt(1 + increase / predicted) - 1) * optimal


def correct_factor_loadings(loadings: Array, variances: Array, held_out_variance: float) -> Array:
    """Return the loadings of a factor scatter with positive `variances`. A correction adds one factor."""
    scaled = loadings / variances[:, None]
    capacitance = np.eye(loadings.shape[1]) + loadings.T @ scaled

    def solve_scatter(vector: Array) -> Array:
        return vector / variances - scaled @ np.linalg.solve(capacitance, vector @ scaled)

    optimal = solve_scatter(np.ones(len(variances)))
    predicted = 1 / optimal.sum()
    optimal *= predicted
    increase = compute_target_variance(predicted, np.asarray(held_out_variance)) - predicted
    weights = 1 / np.sqrt(variances + np.vecdot(loadings, loadings))
    exposures = weights @ loadings / weights.sum()
    if not (increase > 0 and (norm := np.linalg.norm(exposures)) > 0):
        return loadings
    deviations = loadings @ (exposures / norm) - norm
    # Removing the fraction f of the deviations raises the minimum variance by 2 f slope - f**2 curvature.
    slope = -norm * (deviations @ optimal)
    curvature = norm**2 * (deviations @ solve_scatter(deviations)) - slope * (slope / predicted)
    if not (slope > 0 and curvature > 0):
        return loadings
    vertex = slope / curvature
    fraction = min(vertex * (1 - np.sqrt(max(1 - increase / (slope * vertex), 0))), 1)
    shrunk = loadings - fraction * np.outer(deviations, exposures / norm)
    return np.column_stack([shrunk, np.sqrt(fraction * (2 - fraction)) * deviations])
