"""Calibrate predictors, and stop training, on held-out rows. The residuals of training rows are too small."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from probreg._core.families.family_arrays import FamilyRows
from probreg._data.responses import fit_shape_parameter
from probreg._typing import FloatArray, IndexArray
from probreg._validation.weight_types import compute_effective_size
from probreg.families import get_family
from probreg.families.distributional import Distributional, MeanDispersion
from probreg.nonlinear.training.sample import TrainingSample, add_offset, has_one_scale

_MAX_SLOPE = 1.25
_MIN_IMPROVEMENT = 1e-5
_COVERAGE = 0.9
_COVERAGE_FACTORS = 0.8, 1.2


@dataclass(frozen=True)
class Adjustment:
    """An affine map of each predictor, and the mean loss that it reached."""

    intercept: FloatArray
    slope: FloatArray
    loss: float = np.inf

    def apply(self, predictors: FloatArray, limits: FloatArray) -> FloatArray:
        return np.clip(self.intercept + self.slope * predictors, *limits)


def create_identity_adjustment(sample: TrainingSample) -> Adjustment:
    return Adjustment(np.zeros(len(sample.start)), np.ones(len(sample.start)))


def fit_adjustment(
    sample: TrainingSample,
    predictors: FloatArray,
    shifted_indices: Sequence[int],
    rescaled_indices: Sequence[int] = (),
    *,
    start: Adjustment | None = None,
    max_iter: int = 40,
) -> Adjustment:
    """Return the maximum-likelihood intercepts and slopes of the listed predictors, by Fisher scoring."""

    def evaluate_candidate(intercept: FloatArray, slope: FloatArray) -> tuple[Adjustment, FloatArray, FloatArray]:
        loss, score, information = sample.compute_derivatives(
            Adjustment(intercept, slope).apply(predictors, sample.limits)
        )
        return Adjustment(intercept, slope, sample.compute_mean_loss(loss)), score, information

    start = start or create_identity_adjustment(sample)
    best, score, information = evaluate_candidate(start.intercept, start.slope)
    for _ in range(max_iter if len(shifted_indices) else 0):
        intercept_step, slope_step, expected_decrease = np.zeros(len(sample.start)), np.zeros(len(sample.start)), 0.0
        for j in shifted_indices:
            total = information[:, j].sum()
            if not total > 0:
                continue
            center = (information[:, j] * predictors[:, j]).sum() / total
            level = best.intercept[j] + best.slope[j] * center
            intercept_step[j] = np.clip(np.clip(score[:, j].sum() / total, -2, 2), *(sample.limits[:, j] - level))
            expected_decrease += intercept_step[j] ** 2 * total
            if j in rescaled_indices:
                deviations = predictors[:, j] - center
                # Adding 1 is a ridge penalty, which keeps the slope of a nearly constant predictor from fitting noise.
                curvature = (information[:, j] * deviations**2).sum() + 1
                slope_step[j] = np.clip(
                    (score[:, j] * deviations).sum() / curvature, -best.slope[j], _MAX_SLOPE - best.slope[j]
                )
                intercept_step[j] -= slope_step[j] * center
                expected_decrease += slope_step[j] ** 2 * curvature
        if expected_decrease < min(_MIN_IMPROVEMENT * len(predictors), 0.05):
            break
        for step_length in (1, 0.3, 0.05):
            trial = evaluate_candidate(
                best.intercept + step_length * intercept_step, best.slope + step_length * slope_step
            )
            if trial[0].loss < best.loss:
                best, score, information = trial
                break
        else:
            break
    return best


def fit_power(sample: TrainingSample, validation_sample: TrainingSample, predictors: FloatArray) -> TrainingSample:
    """Return the Tweedie `sample` with the power and dispersion fitted to `validation_sample`."""
    free_family, data = get_family(sample.family.name, sample.family.link), validation_sample
    rows = FamilyRows(None, free_family.kernel(), data.y, data.sample_weight, data.exposure_or_trials)
    dispersion, power, *_ = rows.fit_shape(add_offset(predictors[:, :1], data.offset), free_family.estimate)
    log_dispersion = math.log(dispersion) if dispersion > 0 else sample.start[1]
    family: Distributional = MeanDispersion(base=get_family(free_family, power=power))
    if data.is_incomplete:
        constants = np.column_stack([predictors[:, 0], np.full(len(predictors), log_dispersion)])
        unlimited = np.array([[-np.inf] * 2, [np.inf] * 2])

        def fit_dispersion(candidate: Distributional) -> Adjustment:
            return fit_adjustment(dataclasses.replace(data, family=candidate, limits=unlimited), constants, [1])

        family = fit_shape_parameter(family, lambda candidate: fit_dispersion(candidate).loss, 0.02)
        log_dispersion += fit_dispersion(family).intercept[1]
    change = np.array([0, log_dispersion - sample.start[1]])
    return dataclasses.replace(sample, family=family, start=sample.start + change, limits=sample.limits + change)


def estimate_disagreement(sample: TrainingSample, predictors: FloatArray, rows: IndexArray, member_count: int) -> float:
    """Return the fraction of a member's squared error that averaging the members' locations removes.

    `sample` and `predictors` have an entry for each pair of a member and a row that it held out, and `rows` has
    the row indices. The estimate comes from the rows that two members held out.
    """
    order = np.argsort(rows, kind="stable")
    repeats = np.flatnonzero(np.diff(rows[order]) == 0)
    if not len(repeats) or not has_one_scale(sample.family):
        return 0.0
    first, second = order[repeats], order[repeats + 1]
    score, information = (part[:, 0] for part in sample.compute_derivatives(predictors)[1:])
    squared_differences = (predictors[first, 0] - predictors[second, 0]) ** 2 / 2
    between = (squared_differences * np.sqrt(information[first] * information[second])).mean()
    error = np.divide(score**2, information, out=np.zeros_like(score), where=information > 0).mean()
    return float(min(between / error, 0.9) * (1 - 1 / member_count)) if error > 0 else 0.0


def split_variance(disagreement: float, rows: int) -> tuple[float, float]:
    """Return factors for the within-member and between-member variances, whose sum matches the ensemble's error.

    The variance of a small sample is reduced less, because its scale is less certain.
    """
    total = 1 - disagreement * rows / (rows + 300)
    between = min(disagreement, total / 2)
    return total - between, between / disagreement if disagreement else 1.0


def compute_coverage_correction(sample: TrainingSample, predictors: FloatArray) -> float:
    """Return the smallest change in a normal log scale that gives 90% intervals their coverage on held-out rows.

    Under heavy tails, the maximum-likelihood normal distribution overcovers. Near that maximum a small change in the
    scale costs almost no likelihood.
    """
    if not (has_one_scale(sample.family) and sample.family.is_gaussian) or sample.is_incomplete:
        return 0.0
    count = len(predictors) if sample.sample_weight is None else compute_effective_size(sample.sample_weight)
    standard_error = math.sqrt(_COVERAGE * (1 - _COVERAGE) / count)
    errors = np.abs(sample.y - predictors[:, 0]) / np.exp(predictors[:, 1])
    levels = np.clip([_COVERAGE - standard_error, _COVERAGE + standard_error], 0, 1)
    factors = np.quantile(errors, levels, method="inverted_cdf", weights=sample.sample_weight) / ndtri(
        (1 + _COVERAGE) / 2
    )
    # A small sample does not determine its tails, so its correction is shrunk toward 0.
    return math.log(np.clip(np.clip(1, *factors), *_COVERAGE_FACTORS)) * count / (count + 1000)


class EarlyStopping:
    """Tracks the held-out loss and the number of steps since it last improved by more than `tolerance`."""

    def __init__(self, max_steps_without_improvement: int, tolerance: float) -> None:
        self._max_steps_without_improvement, self._tolerance = max_steps_without_improvement, tolerance
        self._last_improvement_step, self._last_improvement_loss = 0, np.inf
        self.best_loss = np.inf

    def record_loss(self, step: int, loss: float) -> bool:
        """Record the loss after `step` steps. Return True if it is the lowest so far."""
        if loss < self._last_improvement_loss - self._tolerance:
            self._last_improvement_step, self._last_improvement_loss = step, loss
        if not loss < self.best_loss:
            return False
        self.best_loss = loss
        return True

    def should_stop(self, step: int) -> bool:
        return step - self._last_improvement_step >= self._max_steps_without_improvement
