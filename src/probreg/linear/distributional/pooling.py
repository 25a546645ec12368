"""The constant scale and shapes that suit all rows, toward which predictions shrink overfitted ones."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.families.links import apply_link
from probreg.families.null_shrinkage import (
    MIN_OVERFITTED_FRACTION,
    can_shrink,
    compute_null_weight,
    has_null_weight,
    shrink_predictors,
    split_null_variance,
)
from probreg.linear.distributional.calibration import has_label_outcomes
from probreg.linear.distributional.problem import DistributionalProblem
from probreg.linear.distributional.result import DistributionalFit
from probreg.linear.distributional.solver import SolverResult
from probreg.linear.distributional.uncertainty import compute_weight_factors

# Slopes per residual observation. Within this range, in simulations, the locations start to interpolate some rows and
# the scale to vanish on them, so that neither the fitted scale nor the information applies to new rows.
_OVERFITTING_RANGE = 0.12, 0.22
# A heavy tail lets the locations interpolate rows even at a constant scale. Each of their slopes counts as this many.
_LOCATION_SLOPE_COST = 0.6
# The error on new rows is the unbiased residual variance over the residual fraction to the power 1 under least squares,
# and to the power 0 if the fit interpolates some rows and ignores the others.
_INFLATION_EXPONENT = 0.75
# Beyond this, the rows that a heavy-tailed fit does not interpolate have the errors of new rows.
_MAX_LOG_INFLATION = 0.3
# One row whose fitted mean is far too small makes the dispersion so large that all quantiles fall to 0. It is
# limited to this multiple of the dispersion without features.
_MAX_DISPERSION_RATIO = 10.0


def add_pooling(fit: DistributionalFit, result: SolverResult) -> DistributionalFit:
    """Return the fit with `pooled_predictors`, `pooling_weight` and `null_model`, if it is overfitted."""
    family = fit.family
    if (
        not fit.parameter_uncertainty
        or fit.exact
        or fit.has_no_events
        or fit.effects is not None
        or result.problem.data.has_precisions
    ):
        return fit
    if family.n_location != 1 or (fit.additive is None and has_label_outcomes(fit, result.problem)):
        return fit
    # A pooled first predictor that is itself the scale has no separate noise to compare its error with.
    has_scale = family.is_discrete or family.n_predictors == 1 or family.parameters[1].spread_exponent != 0
    is_shrinkable = can_shrink(family) and has_scale and fit.additive is None
    # The numbers of columns bound the effective counts, which cost an inverse.
    counts: FloatArray = np.array([len(coef) + 1.0 for coef in fit.coef.values()])
    if not (_compute_weight(fit, counts) or (is_shrinkable and _may_need_null_model(fit, int(counts[0])))):
        return fit
    counts = fit.count_coefficients()
    if result.diverging is not None and fit.additive is None:
        # The prior that stops a divergence lowers the effective counts, and leaves the fit about as overfitted.
        counts = np.array([counts[0], *(np.count_nonzero(coef) + 1 for coef in list(fit.coef.values())[1:])])
    factors = compute_weight_factors(counts[0], fit.n_obs, fit.row_count, fit.weight_histogram)
    observation_count = fit.n_obs * factors.observation_count
    leverage = min(counts[0], max(observation_count - 1, 0)) / observation_count
    fitted_fraction = max(leverage + (1 - leverage) * (1 - factors.residual_fraction), 0)
    problem, log_inflation = result.problem.select_rows_in_memory(), -_INFLATION_EXPONENT * math.log1p(-leverage)
    if weight := _compute_weight(fit, counts):
        predictors = _fit_pooled_predictors(problem, result.coef, fitted_fraction, log_inflation)
        if np.isfinite(predictors).all():
            fit = dataclasses.replace(fit, pooled_predictors=predictors, pooling_weight=weight)
    if is_shrinkable and fitted_fraction > MIN_OVERFITTED_FRACTION:
        with np.errstate(all="ignore"):
            return _add_null_model(fit, problem, result.coef, fitted_fraction, leverage)
    return fit


def _may_need_null_model(fit: DistributionalFit, count: int) -> bool:
    """Return False if the information shows, without a pass, that the location's `count` coefficients are precise."""
    fraction, information = count / fit.n_obs, fit.information
    if fraction <= MIN_OVERFITTED_FRACTION or fraction >= 1 or information is None:
        return fraction > MIN_OVERFITTED_FRACTION
    intercept_variance = (information.scale[0] / information.lower[0, 0]) ** 2
    return has_null_weight(fraction, intercept_variance * count / (1 - fraction) ** 2)


def _add_null_model(
    fit: DistributionalFit, problem: DistributionalProblem, coef: FloatArray, fitted_fraction: float, leverage: float
) -> DistributionalFit:
    """Return the fit with `null_model`, if its location is overfitted. All variances are on the scale of the link."""
    data, family, pooled = problem.data, fit.family, fit.pooled_predictors
    null = problem.null_predictors
    if data.offset is not None:
        null = problem.fit_constants(data.offset, data.sample_weight, {})
    shapes = np.array([np.median(problem.compute_predictor(index, coef)) for index in range(1, family.n_predictors)])
    null_variances = _measure_variances(problem, null)
    # A pooled scale includes the average error of the location. A count's dispersion does not.
    if pooled is not None and not family.is_discrete:
        variance = _measure_variances(problem, np.r_[null[0], pooled[1:]]).model
        noise, null_variance = split_null_variance(
            null_variances.model, variance * (1 - leverage) ** _INFLATION_EXPONENT
        )
        # An inverse Gaussian's residuals hardly show a mean that is far too large, but the spread of the means does.
        locations = problem.compute_predictor(0, coef) - (0 if data.offset is None else data.offset)
        spread = float(np.cov(locations, aweights=data.sample_weight, ddof=0))
        error = max(variance - noise, spread + noise - max(null_variances))
        # The features of an overfitted scale add to the error, as further slopes of the location would.
        weight = float(compute_null_weight(max(fitted_fraction, min(fit.pooling_weight, 0.5) / 2), error))
        error = weight * error + (1 - weight) * (variance - noise)
        remaining_error = shrink_predictors(family, np.zeros(()), error, weight, null_variance)[1]
        pooled = family.inflate_variance(pooled, float(np.log((noise + remaining_error) / variance)))
        pooled_error, min_residual_fraction = fit.pooling_weight * float(error), 0.0
    else:
        shapes += 0 if pooled is None else fit.pooling_weight * (pooled[1:] - shapes)
        variance = _measure_variances(problem, np.r_[null[0], shapes]).model
        inflation = 1 / (1 - fitted_fraction) if len(shapes) else 1
        noise, null_variance = split_null_variance(null_variances.empirical, inflation * variance)
        weight = float(compute_null_weight(fitted_fraction, variance * leverage / (1 - leverage)))
        pooled_error, min_residual_fraction = 0.0, weight * min(float(variance / noise), 1.0)
    null_model = {
        "weight": weight,
        "predictor": float(null[0]),
        "variance": float(null_variance),
        "pooled_error": float(pooled_error),
        "min_residual_fraction": float(min_residual_fraction),
    }
    if not (weight > 0 and null_variance > 0 and math.isfinite(sum(null_model.values()))):
        return fit
    return dataclasses.replace(fit, pooled_predictors=pooled, null_model=null_model)


class _LinkVariances(NamedTuple):
    """The variance of one outcome on the scale of the link: by the family's information, and by the residuals."""

    model: float
    empirical: float


def _measure_variances(problem: DistributionalProblem, constants: FloatArray) -> _LinkVariances:
    data = problem.data
    predictors = np.tile(constants, (len(data.y), 1))
    predictors[:, 0] += 0 if data.offset is None else data.offset
    _, scores, information = data.create_family_rows().derivatives(predictors, True, True)
    variance = problem.weight_sum / information[:, 0].sum()
    square_sum = np.nansum(np.square(scores[:, 0]) / (1 if data.sample_weight is None else data.sample_weight))
    return _LinkVariances(variance, variance**2 * square_sum / problem.weight_sum)


def _compute_weight(fit: DistributionalFit, counts: FloatArray | IndexArray) -> float:
    family, slope_counts = fit.family, counts - 1
    if family.n_predictors == 1:
        return 0.0
    if family.has_zero_predictor:
        slope_count = slope_counts[1:].sum()
    else:
        # Without a separate scale, the first predictor is the scale.
        slope_count = slope_counts[1 if family.parameters[1].spread_exponent else 0]
    if family.n_predictors > 2 or "df" in family.shape_parameters:
        slope_count = max(slope_count, _LOCATION_SLOPE_COST * slope_counts[0])
    return float(np.interp(slope_count / max(fit.exact_row_equivalent - counts[0], 1), _OVERFITTING_RANGE, (0, 1)))


def _fit_pooled_predictors(
    problem: DistributionalProblem, coef: FloatArray, fitted_fraction: float, log_inflation: float
) -> FloatArray:
    """Return `pooled_predictors`.

    `fitted_fraction` is the fraction of the variance that the location's coefficients remove from the residuals, and
    `log_inflation` is the log of the factor that their error adds on new rows.
    """
    data, family = problem.data, problem.data.family
    locations, log_residual_fraction = problem.compute_predictor(0, coef), math.log1p(-fitted_fraction)
    if family.is_discrete:
        return problem.fit_constants(locations, data.sample_weight, {0: 0.0})
    exponent = 2 * family.parameters[1].spread_exponent
    # Shapes that are fitted to the residuals would make a spike of the interpolated rows.
    null_shapes = dict(list(enumerate(problem.null_predictors))[2 if exponent else 1 :])
    if not exponent:
        predictors = problem.fit_constants(locations, data.sample_weight, null_shapes)
    elif data.is_incomplete or family.has_least_squares_start or "df" in family.shape_parameters:
        weights = _omit_closest_rows(problem, locations, fitted_fraction)
        predictors = problem.fit_constants(locations, weights, {0: 0.0} | null_shapes)
        # Under least squares the omitted rows have about this fraction of the sum of squares.
        predictors = family.inflate_variance(predictors, -math.log1p(-(fitted_fraction**4)))
        if not can_shrink(family):
            log_inflation = min(log_inflation, _MAX_LOG_INFLATION)
    else:
        log_dispersion = exponent * problem.fit_constants(locations, data.sample_weight, {0: 0.0})[1]
        log_dispersion -= log_residual_fraction
        if not family.has_additive_errors:
            max_log_dispersion = problem.null_predictors[1] + math.log(_MAX_DISPERSION_RATIO)
            log_dispersion = min(log_dispersion, max_log_dispersion - log_inflation)
        predictors = np.array([0, log_dispersion / exponent])
    return family.inflate_variance(predictors, log_inflation)


def _omit_closest_rows(problem: DistributionalProblem, locations: FloatArray, fraction: float) -> FloatArray:
    """Return weights without the `fraction` of the rows that are fitted best: one for each coefficient."""
    data = problem.data
    weights = np.ones(len(locations)) if data.sample_weight is None else data.sample_weight.astype(float)
    with np.errstate(all="ignore"):
        order = np.argsort(np.abs(apply_link(data.family.link, data.y.reshape(-1)) - locations))
    weights[order] = (np.cumsum(weights[order]) - fraction * weights.sum()).clip(0, weights[order])
    return weights
