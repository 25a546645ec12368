"""Match outcomes and weights to the rows of a predictive distribution."""

from typing import Any, NamedTuple

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg._validation import (
    as_label_array,
    as_numbers,
    as_weights,
    is_dask,
    reject_dask_input,
    reject_dask_option,
    require_rows,
    require_same_index,
    select_columns,
    take_rows,
)
from probreg._validation.row_errors import InvalidRowError
from probreg.distributions.base import Distribution
from probreg.distributions.categorical import Categorical
from probreg.distributions.multivariate_inputs import align_outputs


class ScoredRows(NamedTuple):
    """The rows with `sample_weight > 0`, and their indices in the caller's input."""

    y: Any
    distribution: Distribution
    weights: FloatArray | None
    indices: IndexArray | range


def check_distribution(distribution: object) -> None:
    """Raise ValueError unless `distribution` is a distribution in memory."""
    if is_dask(distribution):
        reject_dask_option("A call that looks at each row", "Predict for a sample of the rows")
    if not isinstance(distribution, Distribution):
        raise ValueError(
            f"distribution must be a probreg distribution, not a {type(distribution).__name__}. Pass the outcomes "
            "first, and then model.predict_dist(X)."
        )


def check_integer_counts(rows: ScoredRows) -> None:
    """Reject rates and proportions under a count distribution, whose tails and intervals do not apply to them."""
    component = rows.distribution._get_first_component()
    if not component.discrete or isinstance(component, Categorical):
        return
    outcomes = rows.distribution._read_outcome(rows.y)
    if (is_fractional := np.floor(outcomes) < outcomes).any():
        index = tuple(np.argwhere(is_fractional)[0])
        raise InvalidRowError(
            f"y is {outcomes[index]} in row ",
            rows.indices[index[0]],
            f", but a {type(component).__name__} distribution "
            "predicts whole counts. For rates or proportions, fit and score the counts, with exposure= or trials=.",
        )


def _read_outcomes(y: Any, distribution: Distribution) -> Any:
    """Return an array or a data frame with one row for each row of the distribution."""
    read_values = as_label_array if isinstance(distribution._get_first_component(), Categorical) else as_numbers
    names, batch_shape, event_shape = distribution.names, distribution.shape, distribution.event_shape
    if not hasattr(y, "columns"):
        y = np.atleast_1d(align_outputs(y, names, "y") if names and not batch_shape else read_values(y, "y"))
    elif len(batch_shape) == 2 and not event_shape:
        y = select_columns(y, names, "y")
    if y.shape == event_shape and not batch_shape:
        y = y[None]
    if len(y) == 0:
        raise ValueError("y is empty, so there is nothing to score.")
    if batch_shape and batch_shape[0] != 1:
        require_rows("y", len(y), batch_shape[0])
    row_shape = batch_shape[1:] + event_shape
    if y.shape[1:] == (1,) and not row_shape:
        y = read_values(y, "y")[:, 0]
    elif len(y.shape) == 1 and row_shape == (1,):
        y = y[:, None]
    if y.shape[1:] != row_shape and not (hasattr(y, "columns") and event_shape):
        raise ValueError(f"y has the shape {y.shape}, but each row's outcome must have the shape {row_shape}.")
    return y


def select_scored_rows(y: object, distribution: Distribution, sample_weight: object = None) -> ScoredRows:
    """Check that the arguments have the same rows, and return those with `sample_weight > 0`."""
    check_distribution(distribution)
    reject_dask_input(y, "y")
    require_same_index(y=y, sample_weight=sample_weight)
    outcomes = _read_outcomes(y, distribution)
    weights = as_weights(sample_weight, len(outcomes))
    if weights is None or weights.all():
        return ScoredRows(y=outcomes, distribution=distribution, weights=weights, indices=range(len(outcomes)))
    indices = np.flatnonzero(weights)
    selection = distribution[indices] if distribution.shape and len(distribution) > 1 else distribution
    return ScoredRows(y=take_rows(outcomes, indices), distribution=selection, weights=weights[indices], indices=indices)
