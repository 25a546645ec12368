"""The uncertainty of a GLM's parameters. Everything broadcasts, so that it serves one fit and a batch alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from probreg._linalg.weighted_leverage import compute_weighted_fit_effects
from probreg._typing import BoolArray, FloatArray
from probreg._validation.weight_types import ResolvedWeightType
from probreg.families import Family
from probreg.families.null_shrinkage import (
    can_shrink,
    compute_null_weight,
    split_null_variance,
)
from probreg.families.predictive import Uncertainty

# A scalar or an array in a single fit, and an array with leading axes over the fits in a batch.
type PerFit = Any

# A smaller residual fraction of the observations is rounding error.
_MIN_RESIDUAL_FRACTION = 1e-9
_BISECTION_STEPS = 24
_MIN_LASSO_DF = 2.1  # keeps the mean and variance of a t distribution finite
_PRIOR_DF = 2.0
_MIN_SHAPE_DF = 4.0
# Over this range the noise disappears from the residuals and counts as signal, so a large variance is doubled.
_NOISELESS_FRACTIONS = 0.7, 0.9


class GLMFields:
    """The fields that `GLMFit` and `GLMFits` share."""

    family: Family
    weight_type: ResolvedWeightType
    alpha: float
    l1_ratio: float
    fit_intercept: bool
    has_offset: bool
    has_exposure: bool
    has_repeated_trials: bool
    parameter_uncertainty: bool
    dispersion_estimated: bool
    power_estimated: bool
    coef: PerFit
    intercept: PerFit
    has_fractional_response: PerFit
    aliased: PerFit
    dispersion: PerFit
    deviance: PerFit
    null_deviance: PerFit
    pearson: PerFit
    n_obs: PerFit
    weight_sum: PerFit
    row_count: PerFit
    weight_histogram: PerFit
    mean_information: PerFit
    null_intercept: PerFit
    outcome_sum: PerFit
    null_logits: PerFit
    finite_coef: PerFit
    finite_intercept: PerFit
    finite_deviance: PerFit
    feature_variances: PerFit
    parameter_count: PerFit
    ridge_ratios: PerFit


def compute_uncertainty(
    fit: GLMFields, count: FloatArray, *, is_shrinkable: BoolArray | bool, calibration_slope: PerFit = 1.0
) -> Uncertainty:
    """Return the `Uncertainty` of a fit with `count` effective parameters, as `count_parameters` gives them."""
    observation_count = np.asarray(fit.n_obs)
    with np.errstate(divide="ignore", invalid="ignore"):
        residual_fraction, saturation = compute_residual_fraction(fit, count)
        is_saturated = residual_fraction <= _MIN_RESIDUAL_FRACTION
        residual_fraction = np.where(is_saturated, np.minimum(1 / observation_count, 1), residual_fraction)
        weight_scale = observation_count / fit.weight_sum if fit.weight_type == "precision" else 1.0
        dispersion = 1.0 if fit.family.has_shape_dispersion else fit.dispersion
        residual_df = np.full_like(residual_fraction, np.inf)
        if fit.dispersion_estimated and not fit.family.has_shape_dispersion:
            scale = inflation = 1 / residual_fraction
            if not fit.alpha:
                scale = inflation = _reject_saturated_fits(fit, inflation, is_saturated)
            # The heaviest rows are fitted closely, which spreads the residuals' weight over more rows.
            residual_df = _compute_residual_df(fit, residual_fraction / saturation)
            if fit.alpha and fit.l1_ratio:
                # The residuals of a lasso that interpolates measure alpha, not the noise. The predictive variance,
                # dispersion * inflation / residual_fraction, is then at least the null model's.
                null_error = fit.null_deviance / (fit.weight_sum * weight_scale * dispersion)
                scale = inflation = np.fmax(scale, np.where(is_saturated, null_error * residual_fraction, 0))
                residual_df = np.maximum(residual_df, _MIN_LASSO_DF)
        else:
            mean_square = np.asarray(fit.pearson) / (fit.weight_sum * weight_scale * dispersion)
            scale, inflation = _scale_known_variance(fit, mean_square, residual_fraction)
        scale = scale * dispersion * saturation * weight_scale * calibration_slope
        average_leverage = count / (observation_count * residual_fraction * np.abs(np.asarray(fit.mean_information)))
        average_variance = scale * np.where(count > 0, average_leverage, 0)
        # The prior for the power is worth one observation for each parameter, the dispersion and power included.
        power_shrinkage = fit.power_estimated * (count + 2) / (observation_count / saturation + count + 2)
        uncertainty = Uncertainty(scale, average_variance, inflation, residual_df, power_shrinkage)
        if not (np.any(is_shrinkable) and can_shrink(fit.family)):
            return uncertainty
        return _add_null_model(fit, uncertainty, (1 - residual_fraction) * is_shrinkable, weight_scale)


def compute_residual_fraction(fit: GLMFields, count: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the fraction of the variance that stays in the residuals, and the factor on a new row's leverage.

    Relative weights concentrate on rows whose leverage cannot exceed 1, so the effect of the coefficients saturates.
    """
    residual_fraction = 1 - count / fit.n_obs
    if fit.row_count is None:
        return residual_fraction, np.ones_like(residual_fraction)
    residual, mean_leverage = compute_weighted_fit_effects(count, fit.row_count, fit.weight_histogram)
    has_residuals = count < fit.row_count * (1 - _MIN_RESIDUAL_FRACTION)
    saturation = np.where(
        has_residuals & (count > 0), mean_leverage * residual * fit.n_obs / count, fit.n_obs / np.fmax(count, fit.n_obs)
    )
    return np.where(has_residuals, np.fmax(residual, 2 * _MIN_RESIDUAL_FRACTION), 0), saturation


def _reject_saturated_fits(fit: GLMFields, inflation: FloatArray, is_saturated: BoolArray) -> FloatArray:
    """Raise if a single fit has no residuals for its dispersion. In a batch, return NaN for such fits."""
    if np.ndim(is_saturated) == 0 and is_saturated:
        raise ValueError(
            f"predict_dist needs more observations than coefficients to estimate the {fit.family.name} dispersion, but "
            f"the fit has n_obs={fit.n_obs:.4g}. Add rows, pass alpha= or dispersion=, or fit with "
            "parameter_uncertainty=False."
        )
    return np.where(is_saturated, np.nan, inflation)


def _compute_null_information(fit: GLMFields, information: FloatArray) -> FloatArray:
    """Return the mean information of the null model, given the fit's."""
    if not (fit.fit_intercept and fit.family.link == "log" and fit.family.information_per_deviance):
        return information
    gain = fit.family.information_per_deviance * (fit.null_deviance - fit.deviance) / fit.weight_sum
    # The difference cancels if some outcomes are near 0.
    return np.asarray(np.clip(information - gain, _MIN_RESIDUAL_FRACTION * information, information))


def _add_null_model(
    fit: GLMFields, uncertainty: Uncertainty, fitted_fraction: FloatArray, weight_scale: FloatArray | float
) -> Uncertainty:
    """Return the uncertainty with which an overfitted predictor is shrunk toward the null model's."""
    information = np.abs(np.asarray(fit.mean_information))
    null_information = _compute_null_information(fit, information)
    # Means that are too small inflate the information, and those that are too large are barely constrained. The
    # exponents of this ratio were fitted to simulations.
    information_ratio = np.fmax(information / null_information, 1)
    error = uncertainty.average_variance * information_ratio**2
    # Without events the null model is itself separated.
    weight = compute_null_weight(fitted_fraction, error) * (fit.outcome_sum != 0)
    if not (weight > 0).any():
        return uncertainty
    dispersion = 1.0 if fit.family.has_shape_dispersion else fit.dispersion
    mean_deviance = fit.null_deviance / (fit.weight_sum * weight_scale)
    is_dispersion_free = fit.dispersion_estimated and not fit.family.has_shape_dispersion
    if not is_dispersion_free:
        # The null model's intercept is estimated too. `residual_df` allows for that under a free dispersion.
        mean_deviance = mean_deviance * (fit.n_obs + 1) / np.maximum(fit.n_obs - 1, 1)
    noise, variance = split_null_variance(mean_deviance, dispersion * uncertainty.inflation)
    inflation = np.maximum(noise / dispersion, 0 if is_dispersion_free else 1)
    variance = variance * weight_scale / null_information
    weight = np.where(np.isfinite(weight + np.log(variance) + fit.null_intercept), weight, 0)
    variance = np.where(weight > 0, variance, 1)
    ratio = np.nan_to_num(weight * uncertainty.average_variance / variance)
    noiseless_weight = np.interp(fitted_fraction, _NOISELESS_FRACTIONS, (0, 1))
    if fit.dispersion_estimated and fit.family.has_shape_dispersion:
        noiseless_weight = np.where(fit.dispersion == 0, weight, noiseless_weight)
    factor = 1 + noiseless_weight * np.minimum(2 * ratio, 1)
    factor = factor * information_ratio ** (weight / 2)
    # The null model's dispersion is estimated from all rows.
    df = uncertainty.residual_df * (1 + factor * ratio)
    return uncertainty._replace(
        variance_scale=factor * uncertainty.variance_scale,
        average_variance=factor * uncertainty.average_variance,
        inflation=uncertainty.inflation * (inflation / uncertainty.inflation) ** weight,
        residual_df=np.maximum(uncertainty.residual_df, np.fmin(df, fit.n_obs)),
        null_weight=weight,
        null_predictor=np.where(weight * fit.fit_intercept > 0, fit.null_intercept, 0),
        null_variance=variance,
    )


def flatten_predictors(fit: GLMFields, values: np.ndarray) -> np.ndarray:
    """Return an array shaped like `coef` with one last axis for the slopes of all classes."""
    return values.reshape(*values.shape[:-2], -1) if fit.family.is_categorical else values


def count_free_predictors(fit: GLMFields) -> int:
    return max(len(fit.family.get_classes() or ()) - 1, 1)


def _count_active_parameters(fit: GLMFields) -> NDArray[np.intp]:
    slope_count = np.count_nonzero(flatten_predictors(fit, fit.coef), axis=-1)
    return np.asarray(slope_count + fit.fit_intercept * count_free_predictors(fit))


def _compute_residual_df(fit: GLMFields, residual_fraction: FloatArray) -> FloatArray:
    """The residuals of a wide ridge fit are all shrunk alike, so nearly all of them inform the dispersion."""
    wide_fraction = 1 - fit.n_obs / _count_active_parameters(fit) if fit.alpha and fit.l1_ratio < 1 else 0
    return np.maximum(fit.n_obs * np.maximum(residual_fraction, wide_fraction), 1)


def _scale_known_variance(
    fit: GLMFields, mean_square: FloatArray, residual_fraction: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the factors on the coefficients' covariance and the response's variance, where Pearson's should be 1."""
    inflation = np.ones_like(residual_fraction)
    if fit.dispersion_estimated:
        # At the negative binomial dispersion 0 the residuals can be smaller than the variance, so less is corrected.
        inflation = np.maximum(np.where(fit.dispersion > 0, 1, np.minimum(mean_square, 1)) / residual_fraction, 1)
        # As in the variance of a t distribution, the error of the dispersion adds about 2 / residual_df.
        inflation = inflation * (1 + 2 / np.maximum(fit.n_obs * residual_fraction, _MIN_SHAPE_DF))
    # A family that is written in Python has no Pearson statistic.
    if not fit.alpha or fit.family.is_user_defined:
        return inflation, inflation
    # The inverse information is a posterior covariance, which a weak penalty makes far larger than the actual error.
    # Generalized cross-validation estimates that error from the residuals.
    error = mean_square / residual_fraction**2
    if fit.l1_ratio < 1 and not can_shrink(fit.family):
        # Near interpolation it divides by almost 0.
        null_error = fit.null_deviance * mean_square / fit.pearson
        error = np.where(_count_active_parameters(fit) > fit.n_obs, np.fmin(error, 1.5 * null_error), error)
    scale = np.fmax((error - inflation) * residual_fraction / (1 - residual_fraction), residual_fraction * inflation)
    # With few residual degrees of freedom that estimate is noisy, and the posterior covariance serves as its prior.
    weight = 1 / (1 + _PRIOR_DF / _compute_residual_df(fit, residual_fraction))
    return inflation * np.minimum(scale / inflation, 1) ** weight, inflation


def count_parameters(fit: GLMFields, whitening_matrix: FloatArray | None) -> FloatArray:
    """Return the trace of the hat matrix: the rank, less what a ridge shrinks."""
    if whitening_matrix is None:
        row_count = np.asarray(fit.n_obs if fit.row_count is None else fit.row_count)
        with np.errstate(divide="ignore", invalid="ignore"):
            return _approximate_parameter_count(fit, count_free_predictors(fit) * row_count)
    # The information omits separated parameters, but the fit did estimate them.
    count = whitening_matrix.shape[-1] - np.count_nonzero(flatten_predictors(fit, fit.aliased), axis=-1)
    if not fit.alpha:
        return np.asarray(count, float)
    variances = np.square(whitening_matrix).sum(axis=-2)
    variances = variances.reshape(*variances.shape[:-1], fit.family.n_predictors, -1)
    slope_variance_sum = variances[..., fit.fit_intercept :].sum(axis=(-2, -1))
    return count - fit.alpha * fit.n_obs * slope_variance_sum


def _approximate_parameter_count(fit: GLMFields, row_count: FloatArray) -> FloatArray:
    """Return the trace of the hat matrix without the information: for a lasso, the number of non-zero parameters.

    Under a ridge it is the limit for many uncorrelated features: with the residual fraction f, a coefficient whose
    ridge is r times its information counts as f / (f + r).
    """
    if fit.ridge_ratios is None:
        return _count_active_parameters(fit).astype(float)
    coef, ridge_ratios = flatten_predictors(fit, fit.coef), flatten_predictors(fit, fit.ridge_ratios)
    is_active = coef != 0
    low = np.full(np.shape(row_count), np.log(_MIN_RESIDUAL_FRACTION))
    width = -np.log(_MIN_RESIDUAL_FRACTION)
    for _ in range(_BISECTION_STEPS):
        width /= 2
        fraction = np.exp(low + width)
        terms = is_active / (1 + ridge_ratios / fraction[..., None])
        low = np.where(terms.sum(axis=-1) + fit.fit_intercept < row_count * (1 - fraction), low + width, low)
    count = row_count * -np.expm1(low + width)
    # Correlated features count for less. With more of them than rows, the Rayleigh quotient of the rows' Gram matrix
    # at the residuals measures its small eigenvalues, and the optimality condition gives it from the coefficients.
    ridge, lasso = fit.alpha * (1 - fit.l1_ratio), fit.alpha * fit.l1_ratio
    gradient_square = np.square(ridge * coef + lasso * np.sign(coef)).sum(axis=-1)
    bound = row_count / (1 + ridge * fit.pearson / (fit.weight_sum * gradient_square))
    count = np.where(_count_active_parameters(fit) > row_count, np.fmin(count, bound), count)
    exact_count = np.asarray(fit.parameter_count)
    return np.where(np.isnan(exact_count), count, exact_count)
