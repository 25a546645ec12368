"""Corrections along the direction in which all outputs have the same return.

A minimum-variance portfolio hedges the common shocks and holds little else, so its risk depends on the errors in this
one direction: in the average loading on each common shock, and in the specific shocks' variance.
"""

from typing import NamedTuple

import numpy as np

from probreg._typing import FloatArray
from probreg.timeseries.volatility.magnitudes import advance_averages, convert_half_lives

_SLOPE_RATE = convert_half_lives([40, 40])
_VARIANCE_RATES = convert_half_lives([10, 120])
# Of the shift in a loading, for a common shock that has the size of a typical output.
_SLOPE_PRECISION = 50.0
MAX_ERROR = 8.0
UNIFORM_PRIOR_SLOPES = np.array([0.25, 0.25])


def compute_uniform_weights(
    directions: FloatArray, market: FloatArray, precisions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weights of the least-squares estimate of a move along each direction, times its precision; and that.

    The estimate ignores a move along `market`.
    """
    weighted = precisions * market
    slopes = np.vecdot(weighted, directions) / (weighted @ market + 1e-300)
    deviations = directions - slopes[..., None] * market
    return precisions * deviations, np.vecdot(precisions, deviations**2) + 1e-300


def compute_slope_shifts(state: FloatArray, relative_sizes: FloatArray) -> FloatArray:
    """Return the shift of every output's loading on each common shock, in the units of returns."""
    return state[..., 0, :] / (state[..., 1, :] + _SLOPE_PRECISION * _SLOPE_RATE[0] * relative_sizes**2)


def compute_variance_features(state: FloatArray) -> FloatArray:
    return np.log((state[..., 0] + 0.05) / (state[..., 1] + 0.05))


class UniformRows(NamedTuple):
    errors: FloatArray
    features: FloatArray
    slope_state: FloatArray
    variance_state: FloatArray


def advance_uniform_filters(
    *,
    slope_state: FloatArray,
    variance_state: FloatArray,
    errors: FloatArray,
    regressors: FloatArray,
    relative_sizes: FloatArray,
    mean_squares: FloatArray,
) -> UniformRows:
    """Regress the standardized errors on the common shocks recursively, and compare the rest with `mean_squares`."""
    errors = errors.clip(-2 * MAX_ERROR, 2 * MAX_ERROR)
    slopes = advance_averages(slope_state, np.stack([regressors * errors[:, None], regressors**2], axis=1), _SLOPE_RATE)
    errors = (errors - np.vecdot(regressors, compute_slope_shifts(slopes[:-1], relative_sizes))).clip(
        -MAX_ERROR, MAX_ERROR
    )
    squares = np.stack([errors**2, mean_squares], axis=1)[:, None].repeat(len(_VARIANCE_RATES), axis=1)
    variances = advance_averages(variance_state, squares, _VARIANCE_RATES)
    return UniformRows(errors, compute_variance_features(variances[:-1]), slopes[-1].copy(), variances[-1].copy())
