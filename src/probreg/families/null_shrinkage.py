"""The shrinkage of an overfitted predictor toward that of the model without features, in predictive distributions.

No distribution whose mean is too small by a large factor reaches the outcome, however wide it is. The fitted predictor
is therefore treated as a noisy measurement of the true one, which has a normal prior about the null model's.

The probabilities of a class label determine its distribution, so there all predictors are multiplied by one calibration
slope. It extends the heuristic of van Houwelingen and le Cessie (1990), Predictive value of statistical models.
Statistics in Medicine 9.
"""

import math
from typing import NamedTuple

import numpy as np

from probreg._typing import FloatArray
from probreg.families.base import MAX_RELATIVE_VARIANCE, Family, RowValues
from probreg.families.links import PROBABILITY_LINKS

# The shrinkage starts and is complete at these effective coefficients for each row, or earlier at these together with
# these variances of a new row's predictor. Until then, a distribution with the fitted mean is calibrated.
_INTERPOLATING_FRACTIONS = 0.5, 0.75
MIN_OVERFITTED_FRACTION = 0.12
_OVERFITTED_FRACTIONS, _OVERFITTED_VARIANCES = (MIN_OVERFITTED_FRACTION, 0.24), (0.35, 0.7)
_LOG_MEAN_SHIFT = 0.25  # of the posterior variance, fitted to simulations
_MAX_NOISE_FRACTION = 0.8
PRIOR_EVENT_COUNT = 0.5  # of an outcome that no row had, under Jeffreys's prior
# The same range for a class label, in effective coefficients of all classes for each of `count_balanced_labels`.
MIN_LABEL_FRACTION = 0.1
_LABEL_FRACTIONS = MIN_LABEL_FRACTION, 0.13
# These and the exponents of the calibration slope were fitted to simulations.
_NOISE_DEVIANCE, _MARGIN_COST, _PENALTY_CREDIT = 1.85, 8.0, 5.5


def can_shrink(family: Family) -> bool:
    """Return whether the family's predictor has no bounds, and a large error takes the mean to a limit."""
    return family.link in ("log", *PROBABILITY_LINKS) and not (family.is_user_defined or family.is_categorical)


def compute_null_weight(fitted_fraction: RowValues, average_variance: RowValues) -> FloatArray:
    """Return the factor on the prior's precision, which rises from 0 to 1 as a fit nears interpolation."""
    return np.maximum(
        np.interp(fitted_fraction, _INTERPOLATING_FRACTIONS, (0, 1)),
        np.interp(fitted_fraction, _OVERFITTED_FRACTIONS, (0, 1))
        * np.interp(average_variance, _OVERFITTED_VARIANCES, (0, 1)),
    )


def has_null_weight(fitted_fraction: float, average_variance: float) -> bool:
    """Return whether `compute_null_weight` is positive for one fit, in a tenth of its time."""
    is_overfitted = fitted_fraction > _OVERFITTED_FRACTIONS[0] and not average_variance <= _OVERFITTED_VARIANCES[0]
    return is_overfitted or fitted_fraction > _INTERPOLATING_FRACTIONS[0]


def split_null_variance(total: RowValues, noise: RowValues) -> tuple[FloatArray, FloatArray]:
    """Return the parts of the null model's residual variance that are due to noise, and to the true predictors."""
    noise = np.minimum(noise, _MAX_NOISE_FRACTION * total)
    return noise, total - noise


def shrink_predictors(
    family: Family, distances: FloatArray, variance: FloatArray, weight: RowValues, null_variance: RowValues
) -> tuple[FloatArray, FloatArray]:
    """Return the shifts and the remaining variance of predictors that lie `distances` above the null model's."""
    variance = np.fmin(variance, MAX_RELATIVE_VARIANCE)
    ratio = weight * variance / null_variance
    # The log of the mean exceeds the mean of the log, by more than the fitted predictor already includes.
    shifts = ((family.link == "log") * _LOG_MEAN_SHIFT * weight * variance - ratio * distances) / (1 + ratio)
    # With the exponent 1 this is the mean squared error. It is larger where an error in `ratio` matters.
    variance = variance * (1 + weight * ratio) / (1 + ratio) / (1 + ratio**1.5) ** (1 / 1.5)
    # `null_variance` is nearer to the relative variance of the means than to the variance of their logs.
    return shifts, variance + weight * (np.log1p(variance) - variance)


class LabelFitStatistics(NamedTuple):
    """The statistics of a Bernoulli or multinomial fit, with weights that sum to `observation_count`."""

    class_count: int
    observation_count: RowValues
    parameter_count: RowValues  # effective, of all classes
    deviance: RowValues
    null_deviance: RowValues
    penalty_derivative: RowValues  # with respect to the log of a factor on all slopes
    slope_norm: RowValues  # from `compute_slope_norm`


def count_balanced_labels(observation_count: RowValues, mean_null_deviance: RowValues, class_count: int) -> FloatArray:
    """Return the number of labels of equally frequent classes that are as informative: about 4 for each rare event."""
    # For two classes, this power of the entropy in bits is close to 4 p (1 - p).
    entropy = np.clip(np.divide(mean_null_deviance, 2 * math.log(class_count)), 0, 1)
    return np.asarray(observation_count * entropy ** math.log(4))


def may_overfit_labels(coefficient_count: int, row_count: float, mean_null_deviance: float, class_count: int) -> bool:
    """Return whether one fit has enough coefficients for its `count_balanced_labels`, in a tenth of the time."""
    entropy = min(max(mean_null_deviance / (2 * math.log(class_count)), 0), 1)
    return coefficient_count > MIN_LABEL_FRACTION * row_count * math.pow(entropy, math.log(4))


def compute_slope_norm(coef: FloatArray, variances: FloatArray, *, class_count: int, is_penalized: bool) -> FloatArray:
    """Return the squared norm of the slopes times the mean squared norm of a row's centered, active features.

    `coef` has the shape (..., predictors, features). A class without a predictor has the slopes 0.
    """
    squares = np.square(coef).sum(axis=-2) - np.square(coef.sum(axis=-2)) / class_count
    # A feature that only some classes use counts in part.
    active_fractions = np.sqrt((coef != 0).mean(axis=-2))
    standardized_norm = active_fractions.sum(axis=-1) * (variances * squares).sum(axis=-1)
    if not is_penalized:
        return np.asarray(standardized_norm)
    # A penalty depends on the features' units, so the norm in those units also bounds the error.
    norm = (active_fractions * variances).sum(axis=-1) * squares.sum(axis=-1)
    return np.asarray(np.minimum(standardized_norm, norm))


def compute_calibration_slope(statistics: LabelFitStatistics) -> FloatArray:
    """Return the factor on a label's predictors, about the null model's, that calibrates them on new rows."""
    count, logit_count = np.asarray(statistics.parameter_count), statistics.class_count - 1
    with np.errstate(all="ignore"):
        mean_null_deviance = np.divide(statistics.null_deviance, statistics.observation_count)
        label_count = count_balanced_labels(statistics.observation_count, mean_null_deviance, statistics.class_count)
        deviance_ratio = np.clip(np.divide(statistics.deviance, statistics.null_deviance), np.finfo(float).tiny, 1)
        # Toward separation the rows' margins grow as minus the log of the deviance.
        margin, chance_fraction = -np.log(deviance_ratio), count / statistics.null_deviance
        explained = np.maximum((1 - deviance_ratio) * statistics.null_deviance, np.finfo(float).tiny)
        # The explained deviance that is not due to chance, kept positive by about its standard deviation.
        excess = explained - _NOISE_DEVIANCE * count
        deviance_slope = (excess + np.hypot(excess, 2 * np.sqrt(count))) / (2 * explained)
        deviance_slope *= np.exp(_PENALTY_CREDIT * statistics.penalty_derivative / explained)
        deviance_slope /= 1 + _MARGIN_COST * chance_fraction * margin
        # A fit that separates noise needs larger slopes for the same margin than one that separates distinct classes.
        norm = statistics.slope_norm / label_count / logit_count**0.75
        norm_slope = 1 / (1 + (norm / margin**1.4) ** 3)
        # The first is too small for distinct classes, and the second for collinear features.
        slope = np.fmax(deviance_slope, norm_slope)
        weight = np.interp(count / label_count, _LABEL_FRACTIONS, (0, 1))
        return np.where(weight > 0, np.fmin(slope, 1) ** weight, 1.0)


def apply_calibration_slope(predictors: FloatArray, null_predictors: RowValues, slope: RowValues) -> FloatArray:
    """Return the shrunk predictors. Where the slope is 1, they are bitwise identical to `predictors`."""
    return np.where(np.less(slope, 1), null_predictors + slope * (predictors - null_predictors), predictors)
