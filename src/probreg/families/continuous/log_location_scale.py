"""The log transform of a location-scale family."""

import dataclasses
import math
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.continuous.base import SCALE, LogResponseFamily
from probreg.families.distributional.parameters import Parameter


@dataclasses.dataclass(frozen=True)
class LogLocationScale(LogResponseFamily):
    """log(y) is `loc + scale * error`."""

    parameters = (Parameter("loc"), SCALE)
    distribution_class: ClassVar[type[Distribution]]
    # The mean and the standard deviation of the error.
    error_moments: ClassVar[tuple[float, float]]

    def estimate_start(self, y: FloatArray, weights: FloatArray | None, size: FloatArray | None) -> FloatArray:
        self._read_linked_response(y, weights)
        rows = slice(None) if weights is None else weights > 0
        logs, weights = np.log(y[rows]), None if weights is None else weights[rows]
        center = np.average(logs, weights=weights)
        scale = math.sqrt(np.average(np.square(logs - center), weights=weights)) / self.error_moments[1]
        # Newton's method needs one step for each unit by which an outlier in an exponential tail is too far out.
        scale = max(scale, (logs.max() - center) / (10 + math.log(len(logs))))
        return np.array([center - scale * self.error_moments[0], math.log(scale)])

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        loc, scale = self._compute_parameters(predictors)
        return self.distribution_class.unchecked(loc=loc, scale=scale)
