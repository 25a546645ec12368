"""The predictive distribution of a family, given the uncertainty of a fit."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from probreg._typing import BoolArray, DataLike, FloatArray
from probreg.distributions.base import Distribution
from probreg.families.base import Family
from probreg.families.null_shrinkage import shrink_predictors
lazy from probreg.distributions.discrete.scaled_count import ScaledCount
lazy from probreg.distributions.mixture import Mixture

# Far from the training rows the estimate of the scale has no degrees of freedom left, but the variance stays finite.
MIN_PREDICTIVE_DF = 2.1
# The nodes of a new level's effect are evenly spaced over this many standard deviations on each side. Their components
# overlap if each has this fraction of the effect's variance.
_EFFECT_NODE_COUNT, _EFFECT_RANGE, _MIN_COMPONENT_FRACTION = 25, 6.0, 0.06


class Uncertainty(NamedTuple):
    """What the estimation of its parameters adds to a fit's distribution. Each field has one value for each fit."""

    variance_scale: FloatArray  # takes the inverse of the information to the covariance of the coefficients
    average_variance: FloatArray  # of a new row's predictor, for a fit without an information matrix
    inflation: FloatArray  # corrects the maximum-likelihood variance for the coefficients that were fitted
    residual_df: FloatArray  # of the estimate of the dispersion
    power_shrinkage: FloatArray | float = 0.0  # of an estimated Tweedie power
    # An overfitted predictor is shrunk toward `null_predictor`, that of the model without features. `null_variance`
    # is the variance of the true predictors, and `null_weight` rises from 0 to 1 as the fit nears interpolation.
    null_weight: FloatArray | float = 0.0
    null_predictor: FloatArray | float = 0.0
    null_variance: FloatArray | float = 1.0


class ZeroError(NamedTuple):
    """The estimation error of the logit of a zero-inflated or hurdle family's probability of 0."""

    variance: FloatArray  # (rows,)
    average_logit: float  # over the training rows
    spread: float  # the variance of their true logits


class RowUncertainty(NamedTuple):
    """The estimation error of each row's predictors."""

    location_variance: FloatArray  # rows x locations
    residual_fraction: FloatArray  # the expected ratio of the maximum-likelihood variance to the true one
    residual_df: FloatArray  # of the estimate of the variance
    group_variance: FloatArray | None = None  # the part of the first location's that new levels of random effects add
    zero_error: ZeroError | None = None
    covariance: FloatArray | None = None  # (rows, 2, 2), of the location and the scale. It replaces the other fields.


def combine_df(df: FloatArray | float, residual_df: FloatArray) -> FloatArray:
    """Return the degrees of freedom of a t distribution whose scale was estimated with `residual_df`."""
    # A t distribution is a normal one with a random variance. The variances of the two logs add, and each is 2 / df.
    with np.errstate(divide="ignore"):
        return np.maximum(1 / (1 / df + 1 / residual_df), np.minimum(df, MIN_PREDICTIVE_DF))


class _FittedResponse(Protocol):
    @property
    def has_fractional_response(self) -> bool | BoolArray | None: ...


def require_binomial_response(fit: _FittedResponse, trials: DataLike | None) -> None:
    """Raise if the Bernoulli distribution would be returned for a response that is a continuous proportion."""
    if trials is None and np.count_nonzero(np.asarray(fit.has_fractional_response)):
        raise ValueError(
            "The model was fitted to proportions without trials, so the binomial family gives their mean (predict) but "
            "not their distribution. Pass trials= for the number of successes, or trials=1 for a single trial. For "
            'the distribution of a continuous proportion, fit family="normal" with link="logit".'
        )


def build_distribution(
    family: Family,
    predictors: FloatArray,
    size: FloatArray | None,
    weights: FloatArray | None,
    dispersion: FloatArray | float,
    uncertainty: Uncertainty | None,
    unscaled_variance: FloatArray | None,
    group_variance: FloatArray | None = None,
) -> Distribution:
    """Return the distribution of each row: at the point estimates if `uncertainty` is None.

    `group_variance` is the part of the predictor's variance that is due to the random effects of new levels.
    """
    is_count_average = weights is not None and family.is_discrete
    if weights is not None:
        dispersion = dispersion / weights
    if weights is not None and family.accepts_trials:
        # The averaged trials must be a whole number. The nearest one keeps the mean.
        trials = 1.0 if size is None else size
        size = np.maximum(np.rint(trials * weights), trials > 0)
        weights = np.divide(size, trials, out=np.ones(np.shape(size)), where=size > 0)
    elif weights is not None and family.is_discrete:
        size = weights if size is None else size * weights
    if uncertainty is None:
        distribution = family.law(predictors, size, dispersion)
    else:
        scale, variance, inflation, residual_df, power_shrinkage, null_weight, null_predictor, null_variance = (
            uncertainty
        )
        with np.errstate(over="ignore", invalid="ignore"):
            variance = variance if unscaled_variance is None else scale * unscaled_variance
        if np.any(null_weight):
            distances = predictors - null_predictor
            shifts, variance = shrink_predictors(family, distances, variance, null_weight, null_variance)
            predictors = predictors + shifts

        def build_component(predictors: FloatArray, variance: FloatArray) -> Distribution:
            component = family.build_predictive(predictors, size, dispersion, variance, residual_df, inflation)
            return family.shrink_shape(component, power_shrinkage)

        if group_variance is None or family.link != "log":
            distribution = build_component(predictors, variance)
        else:
            distribution = _mix_over_effect(build_component, predictors, variance, group_variance)
    if is_count_average:
        return ScaledCount.unchecked(counts=distribution, divisor=weights)
    return distribution


class EffectNodes(NamedTuple):
    """A normal effect as a mixture of narrower normal distributions."""

    effects: FloatArray  # (nodes, rows)
    weights: FloatArray  # (nodes,)
    remaining_variance: FloatArray  # (rows,), of each component


def compute_effect_nodes(group_variance: FloatArray, residual_variance: FloatArray | float = 0.0) -> EffectNodes:
    """Return the quadrature nodes of each row's effect, which has the mean 0 and `group_variance`.

    `residual_variance` is the spread that each component has without widening, on the scale of the effect.
    """
    nodes = np.linspace(-_EFFECT_RANGE, _EFFECT_RANGE, _EFFECT_NODE_COUNT)
    weights = np.exp(-np.square(nodes) / 2)
    remaining_variance = np.fmax(_MIN_COMPONENT_FRACTION * group_variance - residual_variance, 0)
    effects = nodes[:, None] * np.sqrt(group_variance - remaining_variance)
    return EffectNodes(effects, weights / weights.sum(), remaining_variance)


def mix_over_errors(
    build_component: Callable[[FloatArray], Distribution], predictors: FloatArray, covariance: FloatArray
) -> Distribution:
    """Return a mixture over the sigma points of a normal error in the first two predictors."""
    with np.errstate(all="ignore"):
        slope = np.nan_to_num(covariance[:, 0, 1] / covariance[:, 1, 1])
        variances = np.fmax([covariance[:, 1, 1], covariance[:, 0, 0] - slope * covariance[:, 0, 1]], 0)
    # Far from the training rows the normal approximation fails, and the components would overflow.
    scale_step, location_step = np.sqrt(3 * variances / np.maximum(variances[0], 1))
    nodes = np.repeat(predictors[None], 5, axis=0)
    for index, sign in ((1, 1), (3, -1)):
        # The location is linear in the scale, and not in its log, along the line that keeps one quantile.
        nodes[index, :, 0] += slope * np.expm1(sign * scale_step)
        nodes[index, :, 1] += sign * scale_step
        nodes[index + 1, :, 0] += sign * location_step
    return Mixture(list(map(build_component, nodes)), np.array([2, 1, 1, 1, 1]) / 6)


def _mix_over_effect(
    build_component: Callable[[FloatArray, FloatArray], Distribution],
    predictors: FloatArray,
    variance: FloatArray,
    group_variance: FloatArray,
) -> Distribution:
    """Return a mixture over a normal effect on the log mean. One distribution with its moments has other tails."""
    effects, weights, remaining_variance = compute_effect_nodes(group_variance)
    effects -= effects[-1]
    effects -= np.log(weights @ np.exp(effects))  # keeps the mean
    variance = np.maximum(variance - group_variance, 0) + remaining_variance
    return Mixture([build_component(predictors + effect, variance) for effect in effects], weights)
