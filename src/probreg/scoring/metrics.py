"""Weighted means of scores over rows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from probreg._typing import DataLike, FloatArray, LabelsLike
from probreg._validation import as_number, is_dask
from probreg._validation.row_errors import InvalidRowError
from probreg.distributions.base import Distribution
from probreg.scoring.outcomes import check_integer_counts, select_scored_rows

type RowScore = Callable[[Any, Distribution], FloatArray]


def _pool_outputs(
    scores: FloatArray, weights: FloatArray | None, add_outputs: bool
) -> tuple[FloatArray, FloatArray | None]:
    """Return each row's sum or mean over its observed outputs, and the weight of that value."""
    is_observed = ~np.isnan(scores)
    counts, totals = is_observed.sum(axis=1), scores.sum(axis=1, where=is_observed)
    if not counts.any():
        return scores[:, 0], weights
    if add_outputs:
        return totals, weights
    return totals / np.maximum(counts, 1), counts * (1 if weights is None else weights)


def compute_mean_score(
    score: RowScore, y: object, distribution: Any, sample_weight: object, add_outputs: bool = False
) -> float:
    """Return the weighted mean of `score(y, distribution)`, for a Distribution or a LazyDistribution."""
    compute_mean = functools.partial(_compute_mean_and_weight, score, add_outputs)
    if is_dask(distribution):
        return distribution._average(compute_mean, y, sample_weight)
    return compute_mean(y, distribution, sample_weight)[0]


def _compute_mean_and_weight(
    score: RowScore, add_outputs: bool, y: object, distribution: Distribution, sample_weight: object
) -> tuple[float, float]:
    rows = select_scored_rows(y, distribution, sample_weight)
    # Only log scores add over outputs, and estimators extend those to rates.
    if not add_outputs:
        check_integer_counts(rows)
    scores, weights = np.asarray(score(rows.y, rows.distribution)), rows.weights
    if scores.ndim > 1:
        scores, weights = _pool_outputs(scores.reshape(len(scores), -1), weights, add_outputs)
    with np.errstate(invalid="ignore"):
        mean = float(np.average(scores, weights=None if weights is None else weights / weights.max()))
    if np.isnan(mean) and np.isnan(scores).any():
        raise InvalidRowError(
            "y or its prediction is NaN in row ",
            rows.indices[int(np.isnan(scores).argmax())],
            ". Drop the row, or give it a sample_weight of 0.",
        )
    with np.errstate(over="ignore"):
        return mean, len(scores) if weights is None else float(weights.sum())


def log_score(y: LabelsLike, distribution: Distribution, *, sample_weight: DataLike | None = None) -> float:
    """Return the mean log density, or log mass, of the outcomes. Higher is better.

    The scores of independent outputs are summed.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The observed outcomes.
    distribution : Distribution
        The prediction for each row, or one for all rows.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float

    References
    ----------
    Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation. JASA 102, 359-378.

    Examples
    --------
    >>> round(pr.scoring.log_score([0.0, 1.0], pr.distributions.Normal(0, 1)), 4)
    -1.1689
    """
    return compute_mean_score(lambda y, batch: batch.log_score(y), y, distribution, sample_weight, add_outputs=True)


def cross_entropy(y: LabelsLike, distribution: Distribution, *, sample_weight: DataLike | None = None) -> float:
    """Return the negated `log_score`: the mean negative log-likelihood, in nats. Lower is better.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The observed outcomes.
    distribution : Distribution
        The prediction for each row, or one for all rows.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float
    """
    return -log_score(y, distribution, sample_weight=sample_weight)


def crps(y: LabelsLike, distribution: Distribution, *, sample_weight: DataLike | None = None) -> float:
    """Return the mean continuous ranked probability score, in the units of y. Lower is better.

    Several outputs are scored on their marginals, and averaged.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The observed outcomes.
    distribution : Distribution
        The prediction for each row, or one for all rows.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float

    References
    ----------
    Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation. JASA 102, 359-378.

    Examples
    --------
    >>> round(pr.scoring.crps([0.0, 1.0], pr.distributions.Normal(0, 1)), 4)
    0.4181
    """
    return compute_mean_score(lambda y, batch: batch.crps(y), y, distribution, sample_weight)


def _compute_energy_scores(y: DataLike, distribution: Distribution) -> FloatArray:
    if distribution.event_shape:
        return distribution.energy_score(y)
    if distribution.shape[1:] not in ((), (1,)):
        raise ValueError("energy_score needs a joint distribution, but these outputs are fitted separately. Use crps.")
    return distribution.crps(y)


def energy_score(y: LabelsLike, distribution: Distribution, *, sample_weight: DataLike | None = None) -> float:
    """Return the mean energy score: the multivariate CRPS, or with one output the CRPS. Lower is better.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The observed outcomes.
    distribution : Distribution
        The prediction for each row, or one for all rows.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float

    References
    ----------
    Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation. JASA 102, 359-378.
    """
    return compute_mean_score(_compute_energy_scores, y, distribution, sample_weight)


def _compute_interval_margins(y: object, distribution: Distribution, coverage: float) -> tuple[FloatArray, FloatArray]:
    """Return y - lower and upper - y for each central interval. Class labels count as their numeric values."""
    tail_probability = np.asarray((1 - as_number("coverage", coverage, 0, 1, closed="neither")) / 2)
    outcome = distribution._read_outcome(y)
    lower = distribution._evaluate_function("ppf", tail_probability)
    return outcome - lower, distribution._evaluate_function("isf", tail_probability) - outcome


def interval_coverage(
    y: LabelsLike, distribution: Distribution, coverage: float = 0.9, *, sample_weight: DataLike | None = None
) -> float:
    """Return the fraction of outcomes inside their central intervals, endpoints included.

    It should be near `coverage`, or at least that if the endpoints are atoms. Several outputs are scored on their
    marginals, and averaged.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The observed outcomes.
    distribution : Distribution
        The prediction for each row, or one for all rows.
    coverage : float, default 0.9
        The probability of each central interval.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float
    """

    def compute_indicators(y: object, batch: Distribution) -> FloatArray:
        return np.heaviside(np.minimum(*_compute_interval_margins(y, batch, coverage)), 1)

    return compute_mean_score(compute_indicators, y, distribution, sample_weight)


def coverage_error(
    y: LabelsLike, distribution: Distribution, coverage: float = 0.9, *, sample_weight: DataLike | None = None
) -> float:
    """Return the absolute difference between `interval_coverage` and `coverage`. Lower is better.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The observed outcomes.
    distribution : Distribution
        The prediction for each row, or one for all rows.
    coverage : float, default 0.9
        The probability of each central interval.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float
    """
    return abs(interval_coverage(y, distribution, coverage, sample_weight=sample_weight) - coverage)


def interval_score(
    y: LabelsLike, distribution: Distribution, coverage: float = 0.9, *, sample_weight: DataLike | None = None
) -> float:
    """Return the mean Winkler score of the central intervals. Lower is better.

    It is the interval's width, plus 2 / (1 - coverage) times the outcome's distance from the interval. Unlike
    coverage it is a proper score, so it can select between models.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The observed outcomes.
    distribution : Distribution
        The prediction for each row, or one for all rows.
    coverage : float, default 0.9
        The probability of each central interval.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float

    References
    ----------
    Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation. JASA 102, 359-378.
    """

    def compute_scores(y: object, batch: Distribution) -> FloatArray:
        above, below = _compute_interval_margins(y, batch, coverage)
        return above + below - 2 / (1 - coverage) * np.minimum(np.minimum(above, below), 0)

    return compute_mean_score(compute_scores, y, distribution, sample_weight)
