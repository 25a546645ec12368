"""The distribution of one class among several."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray, IndexArray, LabelsLike
from probreg._validation import as_label_array, list_items
from probreg._validation.levels import LevelIndex
from probreg.distributions.base import FunctionName
from probreg.distributions.parameters import Shape, as_parameter, create_value_error
from probreg.distributions.univariate import Univariate

_TAIL_COMPARISONS = {"cdf": np.less_equal, "sf": np.greater, "below": np.less, "from": np.greater_equal}


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Categorical(Univariate):
    """Distributions over a fixed list of classes.

    Outcomes are class labels. `mean` and `var` describe the indicator of each class, so `mean()` gives the
    probabilities. The tails, quantiles and CRPS follow the order of the classes: labels that are increasing numbers
    are used as values, and others are replaced by their positions, which makes `crps` the ranked probability score.
    `ppf` and `isf` return labels.

    Parameters
    ----------
    probabilities : array_like
        Rows x classes, each row summing to 1.
    classes : sequence, optional
        The labels, which by default are 0, 1, 2 and so on.
    """

    probabilities: FloatArray
    classes: tuple[Hashable, ...] | None = None

    _is_discrete = True
    _row_fields: ClassVar = {"probabilities": 1}
    _shared_caches = ("_labels", "_values")

    def __init__(self, probabilities: DataLike, classes: LabelsLike | None = None) -> None:
        masses = as_probabilities(probabilities, "probabilities")
        array = None if classes is None else as_label_array(classes, "classes")
        if array is not None and array.ndim > 1:
            raise ValueError(f"classes must be a list of single labels, but its shape is {array.shape}.")
        labels = None if array is None else tuple(array.tolist())
        if labels is not None and not len(labels) == len(set(labels)) == masses.shape[-1]:
            raise ValueError(f"classes must hold {masses.shape[-1]} different labels, not {list_items(labels)}.")
        self._set_fields(probabilities=masses, classes=labels)

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        if self.classes is None:
            return np.arange(self.probabilities.shape[-1])
        return as_label_array(self.classes, "classes")

    @functools.cached_property
    def _values(self) -> np.ndarray:
        """The numeric value of each class."""
        labels = self._labels
        if labels.dtype.kind in "iuf":
            numbers = labels.astype(float)
            # Integers that a float would round, such as hashes, are treated as non-numeric labels.
            if numbers.tolist() == labels.tolist() and (np.diff(numbers) > 0).all():
                return numbers
        return np.arange(len(labels), dtype=float)

    @override
    def mean(self) -> FloatArray:
        """Return the probabilities, rows x classes."""
        return self.probabilities.copy()

    @override
    def var(self) -> FloatArray:
        """Return the variance of each class's indicator, rows x classes."""
        return self.probabilities * (1 - self.probabilities)

    def mode(self) -> np.ndarray:
        """Return each row's most probable class."""
        return self._labels[self.probabilities.argmax(axis=-1)]

    @override
    def _read_outcome(self, y: object) -> FloatArray:
        if self._labels.tolist() == self._values.tolist():
            return super()._read_outcome(y)
        outcomes = as_label_array(y, "y")
        codes = LevelIndex(self._labels.tolist()).find_row_codes(outcomes.ravel(), "y")
        if codes.min(initial=0) < 0:
            label = outcomes.ravel()[[codes.argmin()]].tolist()[0]
            raise ValueError(f"y holds {label!r}, which is none of the classes: {list_items(self._labels.tolist())}.")
        return super()._read_outcome(codes.reshape(outcomes.shape))

    @override
    def ppf(self, q: DataLike) -> np.ndarray:
        return self._get_labels(super().ppf(q))

    @override
    def isf(self, q: DataLike) -> np.ndarray:
        return self._get_labels(super().isf(q))

    def _get_labels(self, values: FloatArray) -> np.ndarray:
        if np.isnan(values).any():
            raise ValueError("q contains NaN, for which there is no class. Pass probabilities.")
        return self._labels[np.searchsorted(self._values, values)]

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(np.isnan(x), np.nan, self._evaluate_columns(function, x[..., None]))[()]

    def _evaluate_columns(self, function: FunctionName, x: np.ndarray) -> np.ndarray:
        masses, values = self.probabilities, self._values

        def compute_expectation(class_values: np.ndarray) -> np.ndarray:
            return np.einsum("...k,...k->...", masses, class_values)

        match function:
            case "log_score":
                return np.log(compute_expectation(values == x))
            case "cdf" | "sf" | "logcdf" | "logsf" | "logbelow" | "logfrom":
                inside = _TAIL_COMPARISONS[function.removeprefix("log")](values, x)
                tail, complement = compute_expectation(inside), compute_expectation(~inside)
                if function.startswith("log"):
                    return np.where(tail > 0.5, np.log1p(-complement), np.log(tail))
                return np.where(complement == 0, 1, tail)
            case "excess" | "deficit":
                return compute_expectation(np.maximum(values - x if function == "excess" else x - values, 0))
        lower, upper = masses.cumsum(axis=-1)[..., :-1], masses[..., ::-1].cumsum(axis=-1)[..., -2::-1]
        if function == "crps":
            inside = np.clip(x, values[:-1], values[1:])
            between = lower**2 * (inside - values[:-1]) + upper**2 * (values[1:] - inside)
            return between.sum(axis=-1) + abs(x - np.clip(x, values[0], values[-1]))[..., 0]
        is_below = (lower < x) & (upper > 0) if function == "ppf" else upper > x
        return values[(is_below | (lower == 0)).sum(axis=-1)]

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self._labels[draw_indices(rng, self.probabilities, size)]


def as_probabilities(values: object, name: str) -> FloatArray:
    """Return a copy of probabilities that sum to 1 along the last axis."""
    masses = as_parameter(values, name, 0, 1, "both")
    if masses.ndim == 0 or masses.shape[-1] == 0:
        raise ValueError(f"{name} must be a vector, or have one for each row, but its shape is {masses.shape}.")
    totals = np.einsum("...k->...", masses)
    if (is_invalid := abs(totals - 1) > 1e-5).any():
        raise create_value_error(f"{name} must sum to 1, but the sum is", np.asarray(totals), is_invalid)
    return masses / totals[..., None]


def draw_indices(rng: np.random.Generator, masses: np.ndarray, size: Shape) -> IndexArray:
    """Return indices along the last axis of the masses, drawn with those probabilities."""
    cumulative = masses.cumsum(axis=-1)
    uniform = rng.random(size) * cumulative[..., -1]
    indices = np.zeros(size, dtype=np.intp)
    for threshold in np.moveaxis(cumulative, -1, 0)[:-1]:
        indices += uniform >= threshold
    return indices
