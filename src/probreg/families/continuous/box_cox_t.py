"""The Box-Cox t family."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.continuous.base import (
    SCALE,
    LogResponseFamily,
    declare_df,
)
from probreg.families.distributional.parameters import Limit, Parameter

# An exact fit has a smaller scale. It stands for a point mass, which has a mean at every power.
_POINT_MASS_SCALE = 1e-15
_HALF_T_LIMIT = Limit(math.log(1e6), math.log(1e3), "in which a power of y has the upper half of a t distribution")


@dataclasses.dataclass(frozen=True)
class BoxCoxT(LogResponseFamily):
    """`((y / median) ** power - 1) / (scale * power)` has a t distribution, truncated so that y is positive."""

    name = "box_cox_t"
    parameters = (
        Parameter("median", "log", bounds=SCALE.bounds),
        SCALE._replace(limits=(_HALF_T_LIMIT,)),
        Parameter("power", "identity", True),
        declare_df("which is the Box-Cox normal distribution"),
    )
    start_shapes = (0.0, math.log(5))

    def _compute_point_prediction(self, distribution: Distribution) -> FloatArray:
        assert isinstance(distribution, distributions.BoxCoxT)
        return np.where(distribution.scale < _POINT_MASS_SCALE, distribution.loc, distribution.mean())

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        median, scale, power, df = self._compute_parameters(predictors)
        return distributions.BoxCoxT.unchecked(loc=median, scale=scale, power=power, df=df)
