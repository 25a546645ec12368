"""The calibration slope of a GLM whose outcomes are class labels. It serves one fit and a batch alike."""

import numpy as np

from probreg._data.batch_variance import InformationBatch
from probreg._linalg.information import Information, compute_centered_diagonal
from probreg._typing import BoolArray, FloatArray
from probreg.families import Family
from probreg.families.links import PROBABILITY_LINKS
from probreg.families.null_shrinkage import (
    MIN_LABEL_FRACTION,
    LabelFitStatistics,
    compute_slope_norm,
    count_balanced_labels,
)
from probreg.linear.glm.uncertainty import (
    GLMFields,
    PerFit,
    compute_residual_fraction,
    count_free_predictors,
    flatten_predictors,
)


def find_label_fits(fit: GLMFields) -> BoolArray:
    """Return whether each fit's outcomes are class labels, and its coefficients are enough to overfit them."""
    family = fit.family
    is_bernoulli = family.accepts_trials and not (family.is_user_defined or fit.has_repeated_trials)
    has_null_model = fit.null_logits is not None or (
        is_bernoulli and (fit.fit_intercept or family.link in PROBABILITY_LINKS)
    )
    if not (fit.parameter_uncertainty and has_null_model):
        return np.zeros(np.shape(fit.n_obs), bool)
    has_labels = np.logical_not(fit.has_fractional_response) & (family.is_categorical | (fit.outcome_sum != 0))
    label_count = count_balanced_labels(fit.n_obs, fit.null_deviance / fit.weight_sum, count_free_predictors(fit) + 1)
    return np.asarray(has_labels & may_overfit(fit, label_count))


def may_overfit(fit: GLMFields, label_count: FloatArray | None = None) -> BoolArray:
    """Return whether each fit has enough coefficients for any shrinkage toward the null model."""
    coefficient_count = fit.family.n_predictors * (fit.coef.shape[-1] + fit.fit_intercept)
    return np.asarray(coefficient_count > MIN_LABEL_FRACTION * (fit.n_obs if label_count is None else label_count))


def compute_label_statistics(
    fit: GLMFields, count: FloatArray, information: Information | InformationBatch | None
) -> LabelFitStatistics:
    """Return the statistics of a fit to labels, which has `count` effective parameters."""
    logit_count, coef = count_free_predictors(fit), flatten_predictors(fit, fit.coef)
    with np.errstate(divide="ignore", invalid="ignore"):
        if fit.row_count is not None:
            count = logit_count * fit.n_obs * (1 - compute_residual_fraction(fit, count / logit_count)[0])
        weight_scale = fit.n_obs / fit.weight_sum
    penalty = fit.alpha * ((1 - fit.l1_ratio) * np.square(coef) + fit.l1_ratio * np.abs(coef)).sum(axis=-1)
    slopes, deviance = fit.coef, fit.deviance
    if fit.finite_deviance is not None:
        slopes, deviance = fit.finite_coef, fit.finite_deviance
    variances = _compute_feature_variances(fit, information)
    if fit.feature_variances is not None:
        variances = np.where(np.isnan(fit.feature_variances), variances, fit.feature_variances)
    norm = compute_slope_norm(
        slopes if fit.family.is_categorical else slopes[..., None, :],
        variances,
        class_count=logit_count + 1,
        is_penalized=fit.alpha > 0,
    )
    return LabelFitStatistics(
        class_count=logit_count + 1,
        slope_norm=norm,
        observation_count=fit.n_obs,
        parameter_count=count,
        deviance=weight_scale * deviance,
        null_deviance=weight_scale * fit.null_deviance,
        penalty_derivative=fit.n_obs * penalty,
    )


def convert_ratios_to_variances(
    family: Family, ratios: FloatArray, ridges: FloatArray | float, mean_information: PerFit
) -> FloatArray:
    """Return each feature's variance from `ratios`, which are `ridges` over the slopes' information, or else 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        diagonal = np.where(ratios > 0, ridges / ratios, 0)
        # A lasso has ratios only for some classes' slopes, and the classes have similar information.
        diagonal = diagonal.max(axis=-2) if family.is_categorical else diagonal
        return np.asarray(diagonal / np.abs(np.asarray(mean_information))[..., None])


def _compute_feature_variances(fit: GLMFields, information: Information | InformationBatch | None) -> FloatArray:
    """Return the variance of each feature under the weights of the first predictor's information, or else NaN."""
    feature_count = fit.coef.shape[-1]
    if information is None:
        if fit.ridge_ratios is None:
            return np.full(feature_count, np.nan)
        ridge = fit.alpha * (1 - fit.l1_ratio)
        return convert_ratios_to_variances(fit.family, fit.ridge_ratios, ridge, fit.mean_information)
    span = slice(fit.fit_intercept, fit.fit_intercept + feature_count)
    with np.errstate(divide="ignore", invalid="ignore"):
        diagonal = compute_centered_diagonal(information.lower, information.scale, span)
        diagonal = np.where(information.aliased[..., span], 0, diagonal).reshape(*np.shape(fit.n_obs), -1)
        diagonal = np.fmax(diagonal / np.asarray(fit.n_obs)[..., None] - fit.alpha, 0)
        return np.asarray(diagonal / np.abs(np.asarray(fit.mean_information))[..., None])
