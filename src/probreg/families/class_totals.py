"""The center about which a calibration slope keeps the classes' totals, and the sample of rows that determines it.

A label sample has a row for each sampled training row. Its columns are the weight, the class, each predictor without
its offset, and then each offset, if the fit has any. Predictor j raises the probability of class j, so a Bernoulli
success is class 0. Rows of weight 0 are 0 throughout.
"""

import functools

import numpy as np

from probreg._typing import FloatArray
from probreg.families.base import RowValues
from probreg.families.links import PROBABILITY_LINKS, compute_mean_derivative, invert_link
from probreg.families.null_shrinkage import PRIOR_EVENT_COUNT, LabelFitStatistics

_SAMPLE_ELEMENTS, _MIN_ROWS_PER_CLASS = 8192, 16
_MAX_ITERATIONS, _STEP_TOLERANCE, _MAX_STEP = 100, 1e-7, 1.0
_MAX_MEAN_LEVERAGE = 0.95
# The shift vanishes as the slope rises from 1 minus this to 1, so that predictions are continuous in the data.
_MIN_SHRINKAGE = 0.05
_MIN_VARIANCE = 1e-12


class LabelSampleHolder:
    """A fit whose `label_sample` stays in memory. Its rows reveal training labels, so no file or pickle gets them."""

    label_sample: FloatArray | None

    @functools.cached_property
    def _null_predictors(self) -> FloatArray:
        raise NotImplementedError

    def _resolve_label_sample(self) -> dict[str, object]:
        """Return the fields that give the same predictions without the sample."""
        return {} if self.label_sample is None else {"label_sample": None, "null_logits": self._null_predictors}

    def __getstate__(self) -> dict[str, object]:
        changes = self._resolve_label_sample()
        return vars(self) | changes


def build_label_sample(
    classes: FloatArray, predictors: FloatArray, offset: FloatArray | None, weights: FloatArray | None
) -> FloatArray:
    """Return the sample of all rows. `predictors` has a last axis over the predictors, and the others broadcast."""
    count = predictors.shape[-1]
    sample = np.empty((*predictors.shape[:-1], 2 + count * (1 if offset is None else 2)))
    sample[..., 0], sample[..., 1], sample[..., 2 : 2 + count] = 1 if weights is None else weights, classes, predictors
    if offset is not None:
        sample[..., 2 + count :] = offset
    if weights is not None:
        sample[sample[..., 0] == 0] = 0
    return sample


def get_max_sample_rows(column_count: int, class_count: int) -> int:
    """Return the number of rows that a fit stores of a sample with `column_count` columns."""
    return max(_SAMPLE_ELEMENTS // column_count, _MIN_ROWS_PER_CLASS * class_count)


def merge_label_samples(
    parts: list[FloatArray], *, predictor_count: int, class_count: int, max_rows: int | None = None
) -> FloatArray:
    """Return the rows of `parts`, or a systematic importance sample of `max_rows` that keeps each class's weight."""
    sample = parts[0] if len(parts) == 1 else np.concatenate(parts)
    max_rows = max_rows or get_max_sample_rows(sample.shape[1], class_count)
    if len(sample) <= max_rows:
        return sample
    weights, classes = sample[:, 0], sample[:, 1].astype(np.intp)
    logits = _pad_logits(np.add(*_split_predictors(sample, predictor_count)), class_count)
    # Half of the sample is divided equally among the classes, and half goes where each class's total arises.
    tempered, class_sums = _apply_softmax(logits / 2) + _MIN_VARIANCE, np.bincount(classes, weights, class_count)
    densities = (1 / (tempered @ weights)) @ tempered + 1 / np.where(class_sums > 0, class_sums, np.inf)[classes]
    order = np.argsort(classes + tempered[classes, np.arange(len(sample))] / 2)
    cumulative = np.cumsum((weights * densities)[order])
    rows = order[np.searchsorted(cumulative, (np.arange(max_rows) + 0.5) * (cumulative[-1] / max_rows))]
    result, classes, weights = sample[rows], classes[rows], 1 / densities[rows]
    result[:, 0] = weights * (class_sums[classes] / np.bincount(classes, weights)[classes])
    return result


def solve_shrinkage_center(
    link: str, sample: FloatArray, nulls: FloatArray, slope: RowValues, statistics: LabelFitStatistics
) -> FloatArray:
    """Return the predictors about which `slope` gives new rows the classes' frequencies.

    `sample` has the shape (..., rows, columns), with leading axes over the fits of a batch. The result has the shape of
    `nulls`, which are the null model's predictors.
    """
    fit_shape, class_count = sample.shape[:-2], statistics.class_count
    is_solved = np.less(slope, 1) & sample[..., 0].any(axis=-1)
    centers = np.array(nulls, float).reshape(*fit_shape, -1)
    sample, count = sample[is_solved], centers.shape[-1]
    slopes, row_counts, parameter_counts = (
        np.broadcast_to(values, fit_shape)[is_solved][:, None]
        for values in (slope, statistics.observation_count, statistics.parameter_count)
    )
    weights = sample[:, None, :, 0] / sample[..., 0].sum(axis=-1)[:, None, None]
    outcomes = sample[:, None, :, 1] == np.arange(class_count)[:, None]
    rates = (weights * outcomes).sum(axis=-1)
    rates = np.where(rates > 0, rates, PRIOR_EVENT_COUNT / np.maximum(row_counts, 1))
    rates /= rates.sum(axis=-1, keepdims=True)
    predictors, offsets = _split_predictors(sample, count)
    leverage = np.minimum(parameter_counts / row_counts / (class_count - 1), _MAX_MEAN_LEVERAGE)
    predictors = predictors - _estimate_influence(link, predictors + offsets, outcomes, weights, leverage)
    shrunk = ((1 - slopes) * centers[is_solved])[..., None] + slopes[..., None] * predictors + offsets
    centers[is_solved] += _solve_shifts(link, shrunk, weights, rates) / np.maximum(1 - slopes, _MIN_SHRINKAGE)
    return centers.reshape(np.shape(nulls))


def _split_predictors(sample: FloatArray, count: int) -> tuple[FloatArray, RowValues]:
    """Return the predictors and the offsets, with the shape (..., predictors, rows)."""
    columns = np.ascontiguousarray(sample[..., 2:].mT)
    return columns[..., :count, :], columns[..., count:, :] if columns.shape[-2] > count else 0.0


def _pad_logits(predictors: FloatArray, class_count: int) -> FloatArray:
    logits = np.zeros((*predictors.shape[:-2], class_count, predictors.shape[-1]))
    logits[..., : predictors.shape[-2], :] = predictors
    return logits


def _apply_softmax(logits: FloatArray) -> FloatArray:
    values = np.exp(logits - logits.max(axis=-2, keepdims=True))
    return np.asarray(values / values.sum(axis=-2, keepdims=True))


def _compute_probabilities(link: str, predictors: FloatArray, class_count: int) -> tuple[FloatArray, FloatArray]:
    """Return each class's probability, and its derivative with respect to a predictor of its own."""
    if predictors.shape[-2] == 1 and link in PROBABILITY_LINKS:
        first = invert_link(link, predictors)
        return np.concatenate([first, 1 - first], axis=-2), np.asarray(compute_mean_derivative(link, predictors))
    probabilities = _apply_softmax(_pad_logits(predictors, class_count))
    return probabilities, probabilities * (1 - probabilities)


def _estimate_influence(
    link: str, predictors: FloatArray, outcomes: FloatArray, weights: FloatArray, mean_leverage: FloatArray
) -> FloatArray:
    """Return each row's predictors minus their leave-one-out values, which are distributed as those of new rows.

    The leave-one-out predictors of all rows are assumed to have the same variance, which `mean_leverage` determines.
    """
    class_count, count = outcomes.shape[-2], predictors.shape[-2]
    probabilities, derivatives = _compute_probabilities(link, predictors, class_count)
    ratios = derivatives / np.maximum(probabilities * (1 - probabilities), _MIN_VARIANCE)
    information, variance = derivatives * ratios + _MIN_VARIANCE, np.zeros((*probabilities.shape[:-1], 1))
    # The mean leverage is concave in the variance, so Newton's method converges from below.
    for _ in range(_MAX_ITERATIONS):
        complements = 1 / (1 + variance * information)
        deficit = mean_leverage[..., None] - 1 + complements @ weights.mT
        variance += deficit / ((information * np.square(complements)) @ weights.mT)
        if not deficit.max(initial=0) > _STEP_TOLERANCE:
            break
    influence = variance * ratios * (outcomes - probabilities) * (1 - 1 / class_count)
    return np.asarray(influence[:, :count] - influence[:, -1:])


def _solve_shifts(link: str, predictors: FloatArray, weights: FloatArray, rates: FloatArray) -> FloatArray:
    """Return the shifts of the predictors at which the mean probabilities are `rates`, by damped Newton steps."""
    class_count, shifts = rates.shape[-1], np.zeros(predictors.shape[:-1])
    free, diagonal = slice(class_count - 1), np.arange(class_count - 1)
    for _ in range(_MAX_ITERATIONS):
        probabilities, derivatives = _compute_probabilities(link, predictors + shifts[..., None], class_count)
        weighted = weights * probabilities[:, free]
        jacobian = -weighted @ probabilities[:, free].mT
        jacobian[:, diagonal, diagonal] = (weights * derivatives[:, free]).sum(axis=-1) + _MIN_VARIANCE
        steps = np.linalg.solve(jacobian, (rates[:, free] - weighted.sum(axis=-1))[..., None])[..., 0]
        norms = np.abs(steps).max(axis=-1, keepdims=True)
        shifts[:, free] += steps / (1 + norms / _MAX_STEP)
        if not norms.max(initial=0) > _STEP_TOLERANCE:
            break
    return shifts
