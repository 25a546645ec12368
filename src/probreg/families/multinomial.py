"""The multinomial family."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._core.families.family import MAX_CLASS_COUNT, Kernel
from probreg._typing import FloatArray, LabelsLike, LinkName
from probreg._validation import as_label_array, find_weighted_rows, reject_dask_input, require_choice, sort_as_declared
from probreg._validation.levels import LevelIndex
from probreg._validation.row_errors import InvalidRowError
from probreg.distributions.base import Distribution
from probreg.families.base import Family, RowValues


@dataclasses.dataclass(frozen=True)
class Multinomial(Family):
    """One class in each row, with the softmax of the predictors as the classes' probabilities.

    Parameters
    ----------
    link : {"logit"}
        The link function, which cannot be changed.
    classes : tuple, optional
        The labels, in the order of the predictors. By default they are those in y, in their declared order or sorted.
    symmetric : bool
        Give every class a predictor, as a penalized fit does. Otherwise the last class has the predictor 0.
    """

    name = "multinomial"
    domain = "one of its classes"
    accepts_exposure = False
    accepts_precision_weights = False
    is_categorical = True
    mean_range = (0.0, 1.0)
    unconstrained_links = ("logit",)
    link: LinkName = "logit"
    classes: tuple[Hashable, ...] | None = None
    symmetric: bool = False

    def __post_init__(self) -> None:
        require_choice("The multinomial link", self.link, ("logit", "softmax"))
        object.__setattr__(self, "link", "logit")
        if self.classes is None:
            return
        object.__setattr__(self, "classes", tuple(self.classes))
        count = len(self.classes)
        if count < 2:
            raise ValueError(f"y has {count} class, and a family of classes needs at least 2 classes. Add rows.")
        if count > MAX_CLASS_COUNT:
            raise ValueError(
                f"y has {count:,} classes; the limit is {MAX_CLASS_COUNT:,}. If y is continuous, use another family."
            )
        if len(set(self.classes)) < count:
            raise ValueError(f"classes holds a label more than once: {self.classes!r}. List each class once.")

    @property
    def n_predictors(self) -> int:
        if self.classes is None:
            raise ValueError("The multinomial family has classes=None. Pass Multinomial(classes=...).")
        return len(self.classes) - (not self.symmetric)

    def get_classes(self) -> tuple[Hashable, ...] | None:
        return self.classes

    def kernel(self) -> Kernel:
        return Kernel(self.name, self.link, self.n_predictors, classes=self.n_predictors + (not self.symmetric))

    def encode(self, y: LabelsLike, weights: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        reject_dask_input(y, "y")
        labels = as_label_array(y, "y")
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = labels[:, 0]
        if labels.ndim != 1:
            raise ValueError(f"y must hold one class label in each row, but its shape is {labels.shape}.")
        weighted_rows = find_weighted_rows(weights, len(labels))
        levels, codes = factorize_labels(labels if weights is None else labels[weighted_rows], weighted_rows)
        family = (
            self if self.classes is not None else dataclasses.replace(self, classes=tuple(sort_as_declared(levels, y)))
        )
        codes = np.array(LevelIndex(family.classes or ()).find_codes(levels, "y"), dtype=float)[codes]
        if codes.min() < 0:
            row = weighted_rows[codes.argmin()]
            raise InvalidRowError(
                f"y is {str(labels[row])!r} in row ", row, ", which is not among the classes. Drop the row."
            )
        if weights is None:
            return family, codes
        all_codes = np.zeros(len(labels))
        all_codes[weighted_rows] = codes
        return family, all_codes

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        values = np.asarray(predictors, dtype=float).reshape(-1, self.n_predictors)
        probabilities = np.zeros((self.n_predictors + (not self.symmetric), len(values)))
        probabilities[: self.n_predictors] = values.T
        probabilities -= probabilities.max(axis=0)
        np.exp(probabilities, out=probabilities)
        probabilities /= probabilities.sum(axis=0)
        return probabilities.T

    def law(self, predictors: ArrayLike, size: ArrayLike | None, dispersion: RowValues) -> Distribution:
        return distributions.Categorical.unchecked(probabilities=self.mean(predictors), classes=self.classes)


def factorize_labels(labels: np.ndarray, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the sorted labels and each row's index among them, without sorting the rows."""
    if labels.dtype.kind in "iuf" and labels.min() >= 0 and labels.max().item() < 65536:
        integers = labels.astype(np.intp, copy=False)
        if labels.dtype.kind != "f" or (integers == labels).all():
            is_present = np.bincount(integers) > 0
            return np.flatnonzero(is_present).astype(labels.dtype).tolist(), (np.cumsum(is_present) - 1)[integers]
    values = labels.tolist()
    distinct = set(values)
    if missing := {label for label in distinct if str(label) in _MISSING and not isinstance(label, str)}:
        row = next(row for row, label in zip(rows, values, strict=True) if label in missing)
        raise InvalidRowError("y contains NaN, infinity or no label in row ", row, ". Fill it in, or drop the row.")
    try:
        levels = sorted(distinct)
    except TypeError as error:
        raise ValueError("y mixes labels of several types. Make them all text or all numbers.") from error
    indices = {label: index for index, label in enumerate(levels)}
    return levels, np.fromiter(map(indices.__getitem__, values), np.intp, len(values))


_MISSING = ("nan", "inf", "-inf", "None", "<NA>", "NaT")
