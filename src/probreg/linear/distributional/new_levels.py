"""A distributional regression's predictions for the levels of random effects, known and new."""

from collections.abc import Iterator, Sequence

import numpy as np

from probreg._data.design import Design
from probreg._data.predictor_variance import compute_predictor_covariance
from probreg._linalg.information import Information
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.distributional import Distributional
from probreg.families.predictive import EffectNodes, RowUncertainty, compute_effect_nodes
from probreg.linear.mixed.prediction import (
    GroupVariance,
    add_group_variance,
    combine_residual_df,
    compute_group_variance,
    shift_known_levels,
)
from probreg.linear.mixed.result import AdditiveFit
lazy from probreg.distributions.discrete.ordinal import Ordinal
lazy from probreg.distributions.mixture import Mixture
lazy from probreg.linear.effects.result import EffectsFit

# The variances of a missing class's effect: at least the first at its limit, and the second at its finite estimate.
_MIN_LIMIT_VARIANCE, _FINITE_ESTIMATE_VARIANCE = 1e3, 1.0


def _find_new_levels(fit: AdditiveFit, designs: Sequence[Design | None]) -> Iterator[tuple[int, GroupVariance]]:
    for index, design in enumerate(designs):
        if design is not None and (groups := compute_group_variance(fit, design, index)) is not None:
            yield index, groups


def compute_new_level_variances(fit: AdditiveFit, designs: Sequence[Design | None]) -> FloatArray | None:
    """Return the variance that new levels add to each predictor, as rows x predictors, or None without a new level."""
    if not (variances := {index: groups.variance for index, groups in _find_new_levels(fit, designs)}):
        return None
    result = np.zeros((len(next(iter(variances.values()))), len(designs)))
    result[:, list(variances)] = np.transpose(list(variances.values()))
    return result


def prepare_level_average(
    family: Distributional,
    fit: AdditiveFit,
    effects: EffectsFit | None,
    designs: Sequence[Design | None],
    predictors: FloatArray,
) -> FloatArray | None:
    """Shift `predictors` in place for known levels. Return the variances that remain to be averaged over, if any."""
    is_transformed = family.has_log_response or family.is_categorical
    is_nonlinear = [
        link == "logit" or (index < family.n_location and (is_transformed or link != "identity"))
        for index, link in enumerate(family.parameter_links)
    ]
    new_variances = compute_new_level_variances(fit, designs)
    if (covariances := shift_known_levels(effects, designs, predictors, is_nonlinear)) is None:
        return new_variances
    variances = covariances.diagonal(axis1=1, axis2=2).clip(min=0)
    if family.has_log_response:
        # The effect is a factor on y, so the mean needs no mixture. `RowUncertainty` has the variance already.
        predictors[:, 0] = add_group_variance("log", predictors[:, 0], variances[:, 0])
        variances[:, 0] = 0
    return variances if new_variances is None else variances + new_variances


def average_predictors(family: Distributional, predictors: FloatArray, group_variances: FloatArray) -> FloatArray:
    """Return the predictors of the locations and probabilities that are averaged over effects with these variances."""
    result = predictors.copy()
    for index, link in enumerate(family.parameter_links):
        if index < family.n_location or link == "logit":
            link = "log" if index == 0 and family.has_log_response else link
            result[:, index] = add_group_variance(link, predictors[:, index], group_variances[:, index])
    return result


def _has_shift_effects(family: Distributional) -> bool:
    """Return whether an effect on the first predictor is added to y, or to its log."""
    return family.has_log_response or family.location_scale


def _list_component_predictors(
    family: Distributional, predictors: FloatArray, group_variances: FloatArray, precisions: FloatArray | None = None
) -> tuple[Iterator[FloatArray], EffectNodes]:
    """Return the predictors of each component of the mixture over the effect on the first one, and its nodes."""
    residual_variance: FloatArray | float = 0.0
    if _has_shift_effects(family):
        with np.errstate(all="ignore"):
            residual_variance = 1 / family.compute_information_diagonal(predictors, None)[:, 0]
        residual_variance = residual_variance / (1 if precisions is None else precisions)
    nodes = compute_effect_nodes(group_variances[:, 0], residual_variance)
    variances = np.column_stack([nodes.remaining_variance, group_variances[:, 1:]])
    center = average_predictors(family, predictors, variances)
    return (np.column_stack([center[:, 0] + effect, center[:, 1:]]) for effect in nodes.effects), nodes


def compute_population_mean(
    family: Distributional, predictors: FloatArray, size: FloatArray | None, group_variances: FloatArray
) -> FloatArray:
    """Return the mean over normal effects with `group_variances`, which are centered on `predictors`."""
    if not family.mixes_group_effects or _has_shift_effects(family):
        return family.mean(average_predictors(family, predictors, group_variances), size)
    components, nodes = _list_component_predictors(family, predictors, group_variances)
    return np.average([family.mean(component, size) for component in components], 0, nodes.weights)


def build_population_distribution(
    family: Distributional,
    predictors: FloatArray,
    size: FloatArray | None,
    precisions: FloatArray | None,
    uncertainty: RowUncertainty | None,
    group_variances: FloatArray,
) -> Distribution:
    """Return the distribution over normal effects with `group_variances`. `uncertainty` includes their variance."""
    if uncertainty is None or not (family.mixes_group_effects and group_variances[:, 0].any()):
        predictors = average_predictors(family, predictors, group_variances)
        return family.build_row_predictive(predictors, size, precisions, uncertainty)
    components, nodes = _list_component_predictors(family, predictors, group_variances, precisions)
    variance = (uncertainty.location_variance[:, 0] - group_variances[:, 0]).clip(min=0) + nodes.remaining_variance
    uncertainty = uncertainty._replace(location_variance=variance[:, None], group_variance=nodes.remaining_variance)
    return _mix_distributions(
        [family.build_row_predictive(component, size, precisions, uncertainty) for component in components],
        nodes.weights,
    )


def _mix_distributions(components: list[Distribution], weights: FloatArray) -> Distribution:
    """Return the mixture of distributions of one class. Ordered classes stay an `Ordinal`."""
    if ordinals := [component for component in components if isinstance(component, Ordinal)]:
        probabilities = np.tensordot(weights, [ordinal.probabilities for ordinal in ordinals], 1)
        return Ordinal.unchecked(probabilities=probabilities, classes=ordinals[0].classes)
    if mixtures := [component for component in components if isinstance(component, Mixture)]:
        components = [component for mixture in mixtures for component in mixture.components]
        weights = np.hstack([weight * mixture.weights for weight, mixture in zip(weights, mixtures, strict=True)])
    return Mixture(components, weights)


def build_group_uncertainty(family: Distributional, predictors: FloatArray, variances: FloatArray) -> RowUncertainty:
    """Return the variance of the random effects alone, for a prediction at the point estimates."""
    row_count = len(predictors)
    uncertainty = RowUncertainty(
        variances[:, : family.n_location], np.ones(row_count), np.full(row_count, np.inf), variances[:, 0]
    )
    for variance in variances.T[family.n_location : family.n_location + family.n_outputs]:
        uncertainty = _add_scale_variance(family, predictors, uncertainty, variance)
    return uncertainty


def _add_scale_variance(
    family: Distributional, predictors: FloatArray, uncertainty: RowUncertainty, variance: FloatArray
) -> RowUncertainty:
    """A random scale acts like an estimated one, but its log has no bias to correct."""
    inverse_df = variance.clip(min=0) * family.compute_scale_information(predictors) / family.n_outputs
    with np.errstate(divide="ignore"):
        residual_df = 1 / (1 / uncertainty.residual_df + inverse_df)
    return uncertainty._replace(
        residual_fraction=uncertainty.residual_fraction * np.exp(inverse_df), residual_df=residual_df
    )


def count_retained_coefficients(fit: AdditiveFit) -> FloatArray:
    """Return each predictor's effective number of coefficients without the effects that were eliminated."""
    counts = fit.edf.copy()
    for term in fit.terms:
        counts[term.predictor] -= term.edf * (term.start == term.stop)
    return counts.clip(min=1)


def compute_effect_variances(
    effects: EffectsFit,
    information: Information | None,
    center: FloatArray,
    designs: Sequence[Design | None],
    widths: Sequence[int],
    row_count: int,
) -> FloatArray:
    """Return what the eliminated effects add to the variance of each predictor, as rows x predictors.

    It is negative where the error of a level's effect offsets that of the coefficients by more than its own variance.
    """
    root = np.zeros((sum(widths), 0)) if information is None else information.whitening_matrix.T
    total = effects.compute_covariance(designs, widths, root, row_count).diagonal(axis1=1, axis2=2).copy()
    if effects.finite_shifts is not None:
        total[total > _MIN_LIMIT_VARIANCE] = _FINITE_ESTIMATE_VARIANCE
    if information is not None:
        for column, design, end, width in zip(total.T, designs, np.cumsum(widths), widths, strict=True):
            span = slice(end - width, end)
            block = information.centered_covariance[span, span]
            column -= (
                block[0, 0]
                if design is None
                else compute_predictor_covariance(block, [design], [center[span][1:]], True)[:, 0, 0]
            )
    return total


def add_level_uncertainty(
    family: Distributional,
    fit: AdditiveFit,
    designs: Sequence[Design | None],
    predictors: FloatArray,
    uncertainty: RowUncertainty,
    effect_variances: FloatArray | None = None,
) -> RowUncertainty:
    """Add the variance of the random effects in the locations and the scales."""
    variance = uncertainty.location_variance.copy()
    count = min(family.n_location + family.n_outputs, family.n_predictors)
    columns = () if effect_variances is None else effect_variances.T[:count]
    known_levels = [GroupVariance(column, np.zeros(len(column))) for column in columns]
    for index, groups in [*enumerate(known_levels), *_find_new_levels(fit, designs[:count])]:
        if index >= family.n_location:
            uncertainty = _add_scale_variance(family, predictors, uncertainty, groups.variance)
            continue
        if family.location_scale and family.n_outputs == 1 and groups.error.any():
            residual_variance = np.exp(2 * predictors[:, 1]) + variance[:, 0]
            residual_df = combine_residual_df(uncertainty.residual_df, residual_variance, groups)
            uncertainty = uncertainty._replace(residual_df=residual_df)
        variance[:, index] = (variance[:, index] + groups.variance).clip(min=0)
    new_levels = None if designs[0] is None else compute_group_variance(fit, designs[0])
    return uncertainty._replace(location_variance=variance, group_variance=new_levels and new_levels.variance)
