"""The generalized beta family of the second kind."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.continuous.base import (
    LOG_INFINITE_SHAPE,
    LOG_LARGE_SHAPE,
    SCALE,
    EstimationError,
    LogResponseFamily,
)
from probreg.families.distributional.parameters import Limit, Parameter

_LOG_MIN_SHAPE = math.log(0.01)


def _declare_shape(name: str, tail: str, limiting_family: str) -> Parameter:
    limits = (
        Limit(LOG_INFINITE_SHAPE, LOG_LARGE_SHAPE, f"in which y has {limiting_family} distribution"),
        Limit(_LOG_MIN_SHAPE, _LOG_MIN_SHAPE + 0.5, f"in which the whole {tail} tail is a power of y"),
    )
    return Parameter(name, "log", True, (_LOG_MIN_SHAPE, LOG_INFINITE_SHAPE), limits)


@dataclasses.dataclass(frozen=True)
class GB2(LogResponseFamily):
    """log(y) is a linear function of the logit of a beta variable with the shapes `p` and `q`.

    `loc` is the mode of log(y), and `scale` is close to its standard deviation. Unlike the usual parameters, these stay
    finite as `p` or `q` tends to 0 or infinity.
    """

    name = "gb2"
    parameters = (
        Parameter("loc"),
        SCALE,
        _declare_shape("p", "lower", "an inverse generalized gamma"),
        _declare_shape("q", "upper", "a generalized gamma"),
    )
    start_shapes = (0.0, 0.0)

    def _widen(self, predictors: FloatArray, error: EstimationError) -> Distribution:
        # The error of loc rounds a sharp mode, and makes a tail that is lighter than a power into a power.
        shapes = np.exp(predictors[:, 2:]) + error.overfit[:, None]
        predictors[:, 2:] = -np.log(1 / shapes + np.minimum(error.leverage, error.overfit)[:, None] / 2)
        return super()._widen(predictors, error)

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        loc, scale, p, q = self._compute_parameters(predictors)
        scale = scale / np.sqrt((1 + 1 / p) / p + (1 + 1 / q) / q)
        return distributions.GB2.unchecked(loc=loc - scale * np.log(p / q), scale=scale, p=p, q=q)
