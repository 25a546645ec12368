"""Scores and residuals of censored and truncated outcomes."""

import dataclasses
import math
from typing import ClassVar, NoReturn, override

import numpy as np

from probreg._data.censoring import read_bounds
from probreg._data.observations import CENSORING_INPUT_NAMES, ObservationData
from probreg._typing import DataLike, FloatArray, LabelsLike
from probreg._validation import as_row_values
from probreg.distributions.base import Distribution, FunctionName
from probreg.distributions.parameters import Shape
from probreg.families.censoring import compute_log_probability
from probreg.scoring.outcomes import select_scored_rows


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class CensoredOutcomes(Distribution):
    """A distribution conditioned on truncation, in which each censored row's interval is one atom.

    `bounds` is a result of `read_bounds`. The argument of a function is ignored in censored rows.
    """

    outcome: Distribution
    bounds: FloatArray

    _row_fields: ClassVar = {"bounds": 1}
    _nested_fields = ("outcome",)

    @override
    def _has_atoms(self) -> bool:
        return True

    @override
    def _get_first_component(self) -> Distribution:
        return self.outcome._get_first_component()

    @override
    def _read_outcome(self, y: object) -> FloatArray:
        return self.outcome._read_outcome(y)

    @override
    def _evaluate_function(self, function: FunctionName, x: FloatArray) -> FloatArray:
        if function in ("cdf", "sf"):
            return np.exp(self._evaluate_function("logcdf" if function == "cdf" else "logsf", x))
        lower, upper, *window = np.moveaxis(self.bounds, -1, 0)
        below, above = window or np.broadcast_arrays(-math.inf, math.inf, lower)[:2]
        is_censored = lower < upper
        upper = np.where(is_censored, upper, x)
        if function == "log_score":
            exact = self.outcome._evaluate_function(function, np.where(is_censored, 0.0, x))
            values = np.where(is_censored, compute_log_probability(self.outcome, lower, upper), exact)
        elif function in ("logcdf", "logsf", "logbelow", "logfrom"):
            lower = np.where(is_censored, lower, np.nextafter(x, -math.inf) if self.outcome._has_atoms() else x)
            point = np.clip(upper if function in ("logcdf", "logsf") else lower, below, above)
            ends = (below, point) if function in ("logcdf", "logbelow") else (point, above)
            values = compute_log_probability(self.outcome, *ends)
        else:
            _raise_incomplete_error()
        if not window:
            return values
        with np.errstate(invalid="ignore"):
            return np.where(values == -math.inf, values, values - compute_log_probability(self.outcome, below, above))

    @override
    def mean(self) -> FloatArray:
        _raise_incomplete_error()

    @override
    def var(self) -> FloatArray:
        _raise_incomplete_error()

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        _raise_incomplete_error()


def _raise_incomplete_error() -> NoReturn:
    raise ValueError(
        "Censored or truncated outcomes have a log score, a PIT and quantile residuals, but no CRPS, interval or "
        'moment. Use the metric "log_score", or outcomes that were observed completely.'
    )


def condition_on_bounds(
    distribution: Distribution, y: LabelsLike, observations: ObservationData, weights: FloatArray | None = None
) -> Distribution:
    """Return `distribution` if `observations` describe complete outcomes. With trials, y holds counts."""
    if not (arguments := observations.get_arguments(CENSORING_INPUT_NAMES)):
        return distribution
    values = distribution._read_outcome(select_scored_rows(y, distribution).y)
    is_atom = distribution._has_atoms() and (distribution.discrete or values == 0)
    trials = None if observations.trials is None else as_row_values(observations.trials, "trials", len(values))
    if trials is not None:
        values = values / np.where(trials > 0, trials, 1)
    bounds = read_bounds(ObservationData(**arguments), values, weights, is_atom=is_atom, trials=trials)
    return distribution if bounds is None else CensoredOutcomes.unchecked(outcome=distribution, bounds=bounds)


def apply_censoring(
    y: LabelsLike,
    distribution: Distribution,
    *,
    right_censored: DataLike | None = None,
    left_censored: DataLike | None = None,
    y_upper: DataLike | None = None,
    truncated_below: DataLike | None = None,
    truncated_above: DataLike | None = None,
) -> Distribution:
    """Return the distribution of outcomes as they were recorded, for their log score, PIT and quantile residuals.

    The log score of a censored row is the log probability of its interval, and its PIT is drawn uniformly between the
    cdf at the two ends. Both are conditional on truncation.

    Parameters
    ----------
    y : array_like of shape (rows,)
        The outcomes. In a censored row, the censoring point or the lower end of the interval.
    distribution : Distribution
        The prediction for the uncensored outcome of each row, or one for all rows.
    right_censored, left_censored : array_like of bool of shape (rows,), optional
        True where the outcome is at least y, or at most y.
    y_upper : array_like of shape (rows,), optional
        The outcome lies between y and this. It is exact where this equals y or is NaN.
    truncated_below, truncated_above : float or array_like of shape (rows,), optional
        A row was recorded only because its outcome exceeds the first, and does not exceed the second.

    Returns
    -------
    Distribution
        It applies to this `y` only.

    Examples
    --------
    >>> y = [0.0, 0.0]
    >>> recorded = pr.scoring.apply_censoring(y, pr.distributions.Normal(0, 1), right_censored=[False, True])
    >>> np.exp(recorded.log_score(y)).round(3)
    array([0.399, 0.5  ])
    """
    observations = ObservationData(
        y=y,
        right_censored=right_censored,
        left_censored=left_censored,
        y_upper=y_upper,
        truncated_below=truncated_below,
        truncated_above=truncated_above,
    )
    observations.check_indexes()
    return condition_on_bounds(distribution, y, observations)
