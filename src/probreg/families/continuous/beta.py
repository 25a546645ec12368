"""The beta family."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._typing import FloatArray, LinkName
from probreg.distributions.base import Distribution
from probreg.families.continuous.base import (
    ContinuousFamily,
)
from probreg.families.distributional.parameters import Parameter


@dataclasses.dataclass(frozen=True)
class Beta(ContinuousFamily):
    """A proportion with the variance `mean * (1 - mean) / (1 + precision)`."""

    name = "beta"
    domain = "greater than 0 and less than 1"
    mean_range = (0.0, 1.0)
    unconstrained_links = ("logit",)
    has_observed_errors = False
    parameters = (
        # A larger logit rounds to the mean 1.
        Parameter("mean", "logit", bounds=(-200.0, 36.0)),
        Parameter("precision", "log", bounds=(-100.0, 300.0), spread_exponent=-0.5),
    )
    link: LinkName = "logit"

    def estimate_start(self, y: FloatArray, weights: FloatArray | None, size: FloatArray | None) -> FloatArray:
        self._read_linked_response(y, weights)
        rows = slice(None) if weights is None else weights > 0
        values, weights = y[rows], None if weights is None else weights[rows]
        mean = np.average(values, weights=weights)
        relative_variance = np.average(np.square(values / mean - 1), weights=weights) * mean / (1 - mean)
        return np.log([mean / (1 - mean), max(1 / relative_variance - 1, 0.01)])

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        mean, precision = self._compute_parameters(predictors)
        return distributions.Beta.unchecked(mu=mean, dispersion=1 / precision)
