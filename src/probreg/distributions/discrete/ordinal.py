"""The distribution of one level among several ordered ones."""

import dataclasses
from typing import override

import numpy as np

from probreg._typing import FloatArray
from probreg._validation import list_items
from probreg.distributions.base import Distribution
from probreg.distributions.categorical import Categorical
from probreg.distributions.mixture import Mixture


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Ordinal(Categorical):
    """Distributions over ordered levels, such as ratings.

    It differs from `Categorical` in `mean` and `var`, which describe the level and have one value for each row.
    Labels that are increasing numbers are used as values, and others are replaced by their positions.

    Parameters
    ----------
    probabilities : array_like
        Rows x levels, each row summing to 1.
    classes : sequence, optional
        The labels in increasing order, which by default are 0, 1, 2 and so on.
    """

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean level."""
        return np.einsum("...k,k->...", self.probabilities, self._values)

    @override
    def var(self) -> FloatArray:
        """Return the variance of each row's level."""
        return np.einsum("...k,...k->...", self.probabilities, (self._values - self.mean()[..., None]) ** 2)


def as_numeric_distribution(distribution: object, name: str) -> Distribution:
    """Return a distribution of one number. A categorical one becomes ordinal, whose mean is that of the outcome."""
    if not isinstance(distribution, Distribution):
        raise ValueError(f"{name} must be a probreg distribution, not {type(distribution).__name__}.")
    if distribution.event_shape:
        raise ValueError(f"{name} must have one output. Select one with marginal(), or combine them with project().")
    categorical = distribution._categorical if isinstance(distribution, Mixture) else distribution
    if not isinstance(categorical, Categorical):
        return distribution
    if categorical._labels.tolist() != categorical._values.tolist():
        raise ValueError(
            f"The classes of {name} must be increasing numbers, not {list_items(categorical._labels.tolist())}."
        )
    return Ordinal.unchecked(probabilities=categorical.probabilities, classes=categorical.classes)


def as_count_distribution(distribution: object, name: str) -> Distribution:
    """Return a distribution whose outcomes are among 0, 1, 2 and so on."""
    counts = as_numeric_distribution(distribution, name)
    values = np.asarray(counts.classes or 0)
    if not counts.discrete or (values != abs(np.rint(values))).any():
        raise ValueError(
            f"{name} must be a distribution of counts, such as Poisson, not {type(distribution).__name__}."
        )
    return counts
