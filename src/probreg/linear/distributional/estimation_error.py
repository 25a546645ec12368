"""The estimation error of a distributional regression at new rows, from its information matrix."""

import functools
import itertools
import math

import numpy as np

from probreg._data.design import Design, as_design
from probreg._data.predictor_variance import compute_dense_root_variance, compute_predictor_covariance
from probreg._linalg.information import Information
from probreg._typing import FloatArray
from probreg.families.base import MAX_RELATIVE_VARIANCE
from probreg.families.links import invert_link
from probreg.families.null_shrinkage import shrink_predictors
from probreg.families.predictive import RowUncertainty, ZeroError
from probreg.linear.distributional.estimates import DistributionalEstimates
from probreg.linear.distributional.prediction import UncertaintyFunction
from probreg.linear.distributional.uncertainty import (
    compute_row_uncertainty,
    compute_variance_deficit,
    compute_weight_factors,
    condition_covariance,
    pool_uncertainty,
)
lazy from probreg.linear.distributional.new_levels import (
    add_level_uncertainty,
    compute_effect_variances,
    count_retained_coefficients,
)

# For fewer new rows, a factorization costs more than it saves.
_MIN_ROWS_PER_COEFFICIENT = 100
# Under heavy censoring or truncation, large errors in the location and the scale offset each other where the data lie.
# If a variance exceeds this multiple of its value given the other, predictions mix over both errors. Where they treat
# the errors as independent, each variance is limited to that multiple.
_MAX_VARIANCE_INFLATION = 1.5


def prepare_uncertainty(
    fit: DistributionalEstimates, designs: list[Design | None], locations: FloatArray
) -> UncertaintyFunction:
    """Return the function that computes the uncertainty of new rows. `locations` do not include their offset."""
    if (covariance := _find_correlated_covariance(fit)) is not None:
        return functools.partial(_compute_joint_uncertainty, fit, covariance, designs)
    if fit.null_model is None:
        return functools.partial(_compute_uncertainty, fit, designs)
    model, distances = fit.null_model, locations - fit.null_model["predictor"]

    def shrink_locations(values: FloatArray, size: FloatArray | None) -> RowUncertainty:
        uncertainty = _compute_uncertainty(fit, designs, values, size)
        variance = np.fmin(uncertainty.location_variance[:, 0], MAX_RELATIVE_VARIANCE)
        total = np.maximum(variance + model["pooled_error"], np.finfo(float).tiny)
        shifts, remaining = shrink_predictors(fit.family, distances, total, model["weight"], model["variance"])
        values[:, 0] += shifts
        variance *= remaining / total
        fractions = np.maximum(uncertainty.residual_fraction, model["min_residual_fraction"])
        return uncertainty._replace(location_variance=variance[:, None], residual_fraction=fractions)

    return shrink_locations


def _find_correlated_covariance(fit: DistributionalEstimates) -> FloatArray | None:
    """Return the covariance of the location's and the scale's coefficients, if their errors offset each other."""
    # Conditioning a mixture on a deductible would reweight its components.
    is_regular = fit.additive is None and not (fit.is_truncated or fit.null_model or fit.pooling_weight)
    if not (fit.is_incomplete and is_regular and fit.family.n_predictors > 1) or fit.information is None:
        return None
    _, index, end = fit._coefficient_bounds[:3]
    covariance = condition_covariance(fit.information.centered_covariance, slice(end), _list_shapes(fit, 0))
    shared_variance = covariance[0, index] ** 2 * _MAX_VARIANCE_INFLATION / (_MAX_VARIANCE_INFLATION - 1)
    return covariance if shared_variance > covariance[0, 0] * covariance[index, index] > 0 else None


def _compute_joint_uncertainty(
    fit: DistributionalEstimates,
    covariance: FloatArray,
    designs: list[Design | None],
    predictors: FloatArray,
    size: FloatArray | None,
) -> RowUncertainty:
    ones = np.ones(len(predictors))
    covariances = compute_predictor_covariance(
        covariance,
        [as_design(None, len(ones)) if design is None else design for design in designs[:2]],
        [fit.centre[first + 1 : end] for first, end in itertools.pairwise(fit._coefficient_bounds[:3])],
        True,
    )
    return RowUncertainty(covariances[:, 0, :1], ones, math.inf * ones, covariance=covariances)


def _compute_uncertainty(
    fit: DistributionalEstimates, designs: list[Design | None], predictors: FloatArray, size: FloatArray | None
) -> RowUncertainty:
    family, variances = fit.family, None
    if fit.information is not None:
        column_count = min(family.n_location + family.n_outputs, family.n_predictors)
        variances = np.empty((len(predictors), column_count), order="F")
        for index, column in enumerate(variances.T):
            column[:] = _compute_variance(fit, fit.information, index, designs[index])
            if fit.is_incomplete and column_count == 2:
                others = range(*fit._coefficient_bounds[1 - index : 3 - index])
                conditional = _compute_variance(fit, fit.information, index, designs[index], others)
                np.minimum(column, _MAX_VARIANCE_INFLATION * conditional, out=column)
        # A scale's leverage is its variance times the information that a row has, and not that of an exact row.
        variances[:, family.n_location :] *= fit.scale_information_fraction
    counts, effect_variances = fit.count_coefficients(), None
    if fit.effects is not None and fit.additive is not None:
        # The scale was estimated with the effects integrated out, so they do not bias it.
        counts = count_retained_coefficients(fit.additive)
        widths = np.diff(fit._coefficient_bounds).tolist()
        effect_variances = compute_effect_variances(
            fit.effects, fit.information, fit.centre, designs, widths, len(predictors)
        )
    factors = compute_weight_factors(counts[0], fit.n_obs, fit.row_count, fit.weight_histogram)
    if variances is not None:
        variances /= factors.observation_count
        variances[:, : family.n_location] *= factors.residual_fraction
    observation_count, zero_error = fit.exact_row_equivalent * factors.observation_count, None
    if family.has_zero_predictor:
        zero_error = _estimate_zero_error(fit, designs[-1], counts[-1], len(predictors))
        observation_count = max(observation_count * float(invert_link("logit", np.array(-zero_error.average_logit))), 1)
    if family.is_discrete and not family.has_zero_predictor:
        counts[1:] = 1 + (1 - fit.pooling_weight) * (counts[1:] - 1)
    uncertainty = compute_row_uncertainty(
        family, predictors, size, variances=variances, counts=counts, observation_count=observation_count
    )
    if fit._calibration_slope < 1:
        uncertainty = uncertainty._replace(location_variance=fit._calibration_slope * uncertainty.location_variance)
    if fit.row_count is not None and family.n_predictors > family.n_location:
        uncertainty.residual_fraction[:] *= factors.residual_fraction
    uncertainty = uncertainty._replace(zero_error=zero_error)
    if fit.pooling_weight and not family.is_discrete:
        uncertainty = pool_uncertainty(
            uncertainty, fit.pooling_weight, observation_count - counts[0], has_leverages=variances is not None
        )
        if family.link == "log" and family.n_predictors == 2 and designs[0] is not None:
            slopes = next(iter(fit.coef.values()))
            deviations = designs[0].product(slopes) - fit.centre[1 : len(slopes) + 1] @ slopes
            deficit = compute_variance_deficit(family, predictors, size, deviations, fit.pooling_weight)
            uncertainty = uncertainty._replace(location_variance=uncertainty.location_variance + deficit)
    if fit.additive is None:
        return uncertainty
    return add_level_uncertainty(family, fit.additive, designs, predictors, uncertainty, effect_variances)


def _estimate_zero_error(
    fit: DistributionalEstimates, design: Design | None, count: float, row_count: int
) -> ZeroError:
    """Return the error of the last predictor, which has `count` effective coefficients."""
    name, index = fit.family.parameter_names[-1], fit.family.n_predictors - 1
    logit = float(fit.intercept[name] + fit.centre[fit._coefficient_bounds[index] + 1 :] @ fit.coef[name])
    if fit.information is None:
        variance = count / fit.n_obs * (2 + 2 * np.cosh(np.clip(logit, -30, 30)))
        return ZeroError(np.full(row_count, variance), _pool_last_predictor(fit, logit), 0.0)
    # The mean and the variance of the training rows' logits, weighted by their information.
    span = slice(fit._coefficient_bounds[index], None)
    root = fit.information.lower[span] / fit.information.scale[span, None]
    weights, deviations = root[0], fit.coef[name] @ root[1:]
    total = max(weights @ weights, 1e-100)
    shift = weights @ deviations / total
    # Each slope's error adds about 1 to the weighted sum of squares.
    spread = max((deviations @ deviations - (count - 1)) / total - shift**2, 0)
    variance = _compute_variance(fit, fit.information, index, design)
    if fit.additive is not None and any(term.kind == "random" for term in fit.additive.terms):
        spread = math.inf  # the fit has already shrunk the levels
    return ZeroError(np.broadcast_to(variance, row_count), _pool_last_predictor(fit, logit + shift), spread)


def _pool_last_predictor(fit: DistributionalEstimates, value: float) -> float:
    if fit.pooled_predictors is None:
        return value
    return value + fit.pooling_weight * (fit.pooled_predictors[-1] - value)


def _list_shapes(fit: DistributionalEstimates, index: int) -> list[int]:
    """Return the indices of the shapes' intercepts, other than that of predictor `index`.

    An error in a shape offsets the correlated errors in the location and scale, and the quantiles hardly change.
    """
    return [
        int(fit._coefficient_bounds[k])
        for k, parameter in enumerate(fit.family.parameters)
        if (parameter.is_constant_by_default or parameter.name == "df") and k != index
    ]


def _compute_variance(
    fit: DistributionalEstimates,
    information: Information,
    index: int,
    design: Design | None,
    known_indices: range = range(0),
) -> FloatArray:
    """Return the variance of predictor `index`, given the shapes' intercepts and the known coefficients."""
    span, covariance = slice(*fit._coefficient_bounds[index : index + 2]), information.centered_covariance
    known = sorted({*_list_shapes(fit, index), *known_indices})
    block = condition_covariance(covariance, span, known)
    if design is None:
        return block[0].clip(min=0)
    if not known and design._is_dense and len(design) > _MIN_ROWS_PER_COEFFICIENT * len(covariance):
        # A triangular factor takes half the operations of the covariance.
        root = information.whitening_matrix[:, span].T.copy()
        root[0] -= fit.centre[span][1:] @ root[1:]
        return compute_dense_root_variance(root, design, True)
    return compute_predictor_covariance(block, [design], [fit.centre[span][1:]], True)[:, 0, 0]
