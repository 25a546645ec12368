"""The estimation error of a distributional regression's predictors at new rows."""

import math
from typing import NamedTuple

import numpy as np

from probreg._linalg.weighted_leverage import compute_weighted_fit_effects
from probreg._typing import FloatArray
from probreg.families.distributional import Distributional
from probreg.families.predictive import RowUncertainty

# A fitted scale weights the rows with errors, and the information, which takes those weights as known, is too large.
# In simulations the location's variance grows by about this much for each scale slope per residual observation.
_WEIGHTING_ERROR, _MAX_LOG_WEIGHTING_FACTOR = 4.0, 2.0
_MIN_LEVERAGE = 1e-12
_DEFICIT_FRACTION = 0.3  # fitted to simulations of the inverse Gaussian


class WeightFactors(NamedTuple):
    """The factors by which relative weights differ from as many equally weighted rows as their effective size."""

    observation_count: float = 1.0
    residual_fraction: float = 1.0


def compute_weight_factors(
    coef_count: float, n_obs: float, row_count: float | None, weight_histogram: FloatArray | None
) -> WeightFactors:
    """Return the factors at which equal weights would give a location's mean leverage and residual fraction."""
    if row_count is None or weight_histogram is None or coef_count > row_count - 1:
        return WeightFactors()
    residual, mean_leverage = compute_weighted_fit_effects(coef_count, row_count, weight_histogram)
    if not residual > _MIN_LEVERAGE:
        return WeightFactors()
    return WeightFactors(float(coef_count * (1 + 1 / mean_leverage) / n_obs), float(residual * (1 + mean_leverage)))


def condition_covariance(covariance: FloatArray, span: slice, known_indices: list[int]) -> FloatArray:
    """Return the covariance of the coefficients in `span`, given those at `known_indices`."""
    known = [index for index in known_indices if covariance[index, index] > 0]
    if not known:
        return covariance[span, span]
    deviations = np.sqrt(covariance[known, known])
    cross = covariance[span, known] / deviations
    correlation = covariance[np.ix_(known, known)] / np.outer(deviations, deviations)
    return covariance[span, span] - cross @ np.linalg.pinv(correlation, hermitian=True) @ cross.T


def pool_uncertainty(
    uncertainty: RowUncertainty, weight: float, residual_count: float, *, has_leverages: bool
) -> RowUncertainty:
    """Shrink each row's uncertainty toward that of the pooled scale, which includes the location's average error.

    If the rows have their own leverages, half of their error remains, so that unusual rows stay wider.
    """
    return uncertainty._replace(
        location_variance=(1 - weight / (1 + has_leverages)) * uncertainty.location_variance,
        residual_fraction=uncertainty.residual_fraction ** (1 - weight),
        residual_df=1 / ((1 - weight) / uncertainty.residual_df + weight / max(residual_count, 1)),
    )


def compute_variance_deficit(
    family: Distributional, predictors: FloatArray, size: FloatArray | None, deviations: FloatArray, weight: float
) -> FloatArray:
    """Return the variance of the log means that a pooled dispersion omits, of shape (rows, 1).

    A pooled dispersion includes the average error of the log mean. An inverse Gaussian's relative variance falls with
    its mean, and that error does not. `deviations` are the log means less their average, and `weight` is the pooling's.
    """
    raised = predictors.copy()
    raised[:, 0] -= np.minimum(deviations, 0)
    with np.errstate(all="ignore"):
        own, average = (1 / family.compute_information_diagonal(rows, size)[:, :1] for rows in (predictors, raised))
        return _DEFICIT_FRACTION * weight**2 * np.fmax(average - own, 0)


def compute_row_uncertainty(
    family: Distributional,
    predictors: FloatArray,
    exposure_or_trials: FloatArray | None,
    *,
    variances: FloatArray | None,
    counts: FloatArray,
    observation_count: float,
) -> RowUncertainty:
    """Return the uncertainty at new rows.

    `variances` has a column for each location and scale predictor, or is None without an information matrix. `counts`
    is each parameter's effective number of coefficients.
    """
    location_count, output_count = family.n_location, family.n_outputs
    scale_indices = range(location_count, min(location_count + output_count, family.n_predictors))
    if variances is None:
        # Without an information matrix every row gets the average leverage.
        leverages = counts / np.maximum(observation_count - counts, 1)
        information = family.compute_information_diagonal(predictors, exposure_or_trials)[:, :location_count]
        variance = leverages[:location_count] / np.where(information > 0, information, np.inf)
        scale_leverage = np.full(len(predictors), counts[scale_indices].sum() / output_count / observation_count)
    else:
        variance = variances[:, :location_count]
        scale_leverage = (
            variances[:, scale_indices].sum(axis=1) * family.compute_scale_information(predictors) / output_count
        )
    if not scale_indices:
        return RowUncertainty(variance, np.ones(len(predictors)), np.full(len(predictors), np.inf))

    # Each dependence term is one more regressor for an output's residuals.
    dependence_counts = counts[scale_indices.stop : output_count * (output_count + 3) // 2]
    regressor_count = (counts[:location_count].sum() + 2 * dependence_counts.sum()) / output_count
    scale_count = counts[scale_indices].mean()
    if family.dispersion_slope_cost is not None:
        # A row's information in these dispersions depends on its mean, so their variances are not leverages.
        # The dispersion's slopes count equally for all rows.
        regressor_count += family.dispersion_slope_cost * (scale_count - 1)
        scale_leverage = np.zeros(len(predictors))
    average_fraction = max(1 - regressor_count / observation_count, min(1 / observation_count, 1))
    # Where few rows determine the scale, as in a rare level, few determine the location, and the bias is larger.
    excess_leverage = (scale_leverage - scale_count / observation_count) * min(regressor_count / scale_count, 1)
    excess_leverage *= scale_leverage > 0
    residual_fraction = np.fmax(average_fraction - excess_leverage, average_fraction / 2).clip(max=1)
    log_factor = _WEIGHTING_ERROR * (scale_count - 1) / (observation_count * average_fraction)
    variance = variance * math.exp(min(log_factor, _MAX_LOG_WEIGHTING_FACTOR))
    return RowUncertainty(variance, residual_fraction, residual_fraction / scale_leverage.clip(_MIN_LEVERAGE, 1))
