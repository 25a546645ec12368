"""Flexible probabilities: weights that measure how relevant each past row is to a forecast.

Each function returns probabilities that sum to 1. As `sample_weight` they are relative weights, which standard errors,
priors and shrinkage count as their effective size.
"""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from probreg._typing import DataLike, FloatArray, LabelsLike
from probreg._validation import (
    as_count,
    as_features,
    as_label_array,
    as_number,
    as_numbers,
    as_weights,
    describe_columns,
    get_column_names,
    reject_dask_input,
    require_finite,
    require_same_index,
)
from probreg._validation.time_order import find_time_order
from probreg._validation.weight_types import compute_effective_size

__all__ = ["combine", "effective_size", "exponential_decay", "kernel"]


def _normalize_log_weights(log_weights: FloatArray) -> FloatArray:
    """Return probabilities from logs up to a constant. Products of weights are taken in logs, to avoid underflow."""
    probabilities = np.exp(log_weights - log_weights.max())
    return probabilities / probabilities.sum()


def _as_vector(weights: DataLike) -> FloatArray:
    array = as_numbers(weights, "weights")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"weights must have one value for each row, but its shape is {array.shape}.")
    return np.asarray(as_weights(array, len(array)))


def _convert_to_naive_time(timestamp: object) -> object:
    """Return a date, a time or a pandas period as NumPy reads it: in UTC without a zone, and None if it is missing."""
    if timestamp is None or timestamp != timestamp:
        return None
    if isinstance(timestamp, datetime.datetime) and timestamp.tzinfo is not None:
        return timestamp.astimezone(datetime.UTC).replace(tzinfo=None)
    return getattr(timestamp, "start_time", timestamp)


def _compute_ages(times: Any, half_life: Any) -> FloatArray:
    """Return how many half-lives each time lies before the latest."""
    reject_dask_input(times, "times")
    timestamps = as_label_array(times, "times")
    if timestamps.ndim != 1 or timestamps.size == 0:
        raise ValueError(f"times must be a row count, or one time for each row, not of the shape {timestamps.shape}.")
    if timestamps.dtype.kind == "O" and any(hasattr(timestamp, "year") for timestamp in timestamps):
        timestamps = np.array([_convert_to_naive_time(timestamp) for timestamp in timestamps], "datetime64[us]")
    if timestamps.dtype.kind != "M":
        timestamps = as_numbers(timestamps, "times").astype(float)
        require_finite(timestamps, "times")
        return (timestamps.max() - timestamps) / as_number("half_life", half_life, closed="right")
    if np.isnat(timestamps).any():
        raise ValueError(f"times is missing in row {np.isnat(timestamps).argmax()}. Fill it in, or drop the row.")
    is_duration = isinstance(half_life, np.timedelta64) or hasattr(half_life, "total_seconds")
    if not (is_duration and np.timedelta64(half_life) > np.timedelta64(0, "s")):
        raise ValueError(
            f"With dates, half_life must be a positive duration such as np.timedelta64(90, 'D'), not {half_life!r}. "
            "To count in rows, sort them oldest first, and pass their number as times."
        )
    return (timestamps.max() - timestamps) / np.timedelta64(half_life)


def exponential_decay(times: int | LabelsLike, half_life: float | datetime.timedelta | np.timedelta64) -> FloatArray:
    """Return probabilities that halve with each `half_life` into the past.

    Parameters
    ----------
    times : int or array_like
        The number of evenly spaced rows, oldest first. Or each row's time, as numbers or dates, in any order.
    half_life : float or timedelta
        In rows, or in the units of `times`. Infinity gives equal probabilities.

    Returns
    -------
    ndarray of shape (rows,)

    References
    ----------
    .. [1] Meucci, A. (2010). Historical scenarios with fully flexible probabilities. GARP Risk Professional, December.

    Examples
    --------
    >>> pr.weights.exponential_decay(3, half_life=1).round(3)
    array([0.143, 0.286, 0.571])
    """
    if np.isscalar(times):
        times = np.arange(as_count("The number of rows", times))
    return _normalize_log_weights(-math.log(2) * _compute_ages(times, half_life))


def _read_variable_values(values: Any, label: str, variable_count: int, names: tuple[str, ...] | None) -> FloatArray:
    if names and hasattr(values, "keys"):
        by_name = {str(key): value for key, value in dict(values).items()}
        if missing := [index for index, name in enumerate(names) if name not in by_name]:
            raise ValueError(f"{label} lacks {describe_columns(missing, names)}. Give every state variable a value.")
        values = [by_name[name] for name in names]
    array = as_numbers(values, label).astype(float).ravel()
    if len(array) not in (1, variable_count) or np.isnan(array).any():
        raise ValueError(
            f"{label} must be a number, or one for each of the {variable_count} state variables, not {values!r}."
        )
    return array


def kernel(
    state: DataLike,
    target: ArrayLike | Mapping[str, float] | None = None,
    bandwidth: ArrayLike | Mapping[str, float] | None = None,
) -> FloatArray:
    """Return probabilities that favor the rows whose state was near a target, by a Gaussian kernel.

    Parameters
    ----------
    state : array_like of shape (rows,) or (rows, variables)
        Such as a volatility index. To forecast, lag it: row t should hold what was known before row t's outcome.
    target : float or array_like, optional
        The state to condition on. By default, that of the last row, or of the latest date in a pandas index.
    bandwidth : float or array_like, optional
        The kernel's standard deviation, in the units of each variable. By default Scott's rule: the variable's
        standard deviation times rows^(-1 / (variables + 4)).

    Returns
    -------
    ndarray of shape (rows,)
        A target far from every row puts all of the probability on the nearest, so look at `effective_size`.
    """
    names, values = get_column_names(state), as_numbers(state, "state").astype(float)
    if values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(f"state must be a vector, or rows x variables, but its shape is {values.shape}.")
    values = as_features(values)
    require_finite(values, "state", names=names)
    row_count, variable_count = values.shape
    if target is None:
        order = find_time_order(state=state)
        center = values[-1 if order is None else order[-1]]
    else:
        center = _read_variable_values(target, "target", variable_count, names)
    require_finite(center, "target", hint="Give a finite state.")
    if bandwidth is None:
        bandwidths = np.where(
            np.ptp(values, axis=0) > 0, values.std(axis=0) * row_count ** (-1 / (variable_count + 4)), np.inf
        )
    elif (bandwidths := _read_variable_values(bandwidth, "bandwidth", variable_count, names)).min() <= 0:
        raise ValueError(f"bandwidth must be positive, not {bandwidth!r}.")
    distance = np.hypot.reduce((values - center) / bandwidths, axis=1, initial=0.0)
    with np.errstate(over="ignore"):
        return _normalize_log_weights(-0.5 * (distance - distance.min()) * (distance + distance.min()))


def combine(*weights: DataLike) -> FloatArray:
    """Return the product of several sets of weights, as probabilities: rows that are both recent and similar.

    Parameters
    ----------
    *weights : array_like of shape (rows,)
        Non-negative, on any scale. A boolean mask keeps only its rows.

    Returns
    -------
    ndarray of shape (rows,)
    """
    require_same_index(**{f"weights[{index}]": values for index, values in enumerate(weights)})
    vectors = [_as_vector(values) for values in weights]
    if len(lengths := {len(vector) for vector in vectors}) != 1:
        raise ValueError(f"combine takes sets of weights of one length, but their lengths are {sorted(lengths)}.")
    with np.errstate(divide="ignore"):
        log_weights = np.log(vectors).sum(axis=0)
    if log_weights.max() == -math.inf:
        raise ValueError("No row has a positive weight in every set. Widen the bandwidth or the half-life.")
    return _normalize_log_weights(log_weights)


def effective_size(weights: DataLike) -> float:
    """Return the number of equally weighted rows whose mean is as precise: (sum w)^2 / sum w^2.

    Parameters
    ----------
    weights : array_like of shape (rows,)
        Non-negative, on any scale.

    Returns
    -------
    float

    References
    ----------
    .. [1] Kish, L. (1965). Survey Sampling. Wiley.
    """
    return compute_effective_size(_as_vector(weights))
