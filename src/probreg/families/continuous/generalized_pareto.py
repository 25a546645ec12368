"""The generalized Pareto family."""

import dataclasses
import math
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._core.families.family import Kernel
from probreg._typing import FloatArray
from probreg._validation import require_choice
from probreg.distributions.base import Distribution
from probreg.families.continuous.base import (
    LOG_LARGE_SHAPE,
    SCALE,
    EstimationError,
    LogResponseFamily,
)
from probreg.families.distributional.parameters import Limit, Parameter
from probreg.families.links import apply_link

# Below the shape -1 the likelihood is unbounded, and at -1 its maximum is on the edge of the support.
_MIN_SHAPE = -0.99
_MIN_LOG_SHAPE = math.log(1e-8)
_START_SHAPE = 0.1
# At a fixed mean, the 95% quantile is largest near this shape.
_SATURATING_SHAPE = 0.55
_SCALE = SCALE._replace(spread_exponent=0.0)
_SHAPE_BY_LINK = {
    "identity": Parameter(
        "shape", "identity", True, (_MIN_SHAPE, math.inf), (Limit(_MIN_SHAPE, -0.98, "which is nearly uniform"),)
    ),
    "log": Parameter(
        "shape", "log", True, (_MIN_LOG_SHAPE, 10.0), (Limit(_MIN_LOG_SHAPE, -LOG_LARGE_SHAPE, "which is exponential"),)
    ),
}


@dataclasses.dataclass(frozen=True)
class GeneralizedPareto(LogResponseFamily):
    """P(Y > y) is `(1 + shape * y / scale) ** (-1 / shape)`.

    Parameters
    ----------
    link : {"log"}
        The link of `scale`.
    shape_link : {"identity", "log"}
        "log" keeps `shape` positive, so that y has no upper bound.
    """

    name = "generalized_pareto"
    domain = "0 or more"
    shape_link: Literal["identity", "log"] = "identity"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("shape_link", self.shape_link, _SHAPE_BY_LINK)

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return _SCALE, _SHAPE_BY_LINK[self.shape_link]

    def kernel(self, *, start: ArrayLike | None = None, empirical: bool = False) -> Kernel:
        bounds = [parameter.bounds for parameter in self.parameters]
        return Kernel(
            self.name,
            self.link,
            2,
            distributional=True,
            start=start,
            bounds=bounds,
            shape_link=self.shape_link,
            empirical=empirical,
        )

    def with_unbounded_support(self) -> Self:
        return dataclasses.replace(self, shape_link="log")

    def estimate_start(self, y: FloatArray, weights: FloatArray | None, size: FloatArray | None) -> FloatArray:
        log_median = self._measure_response(y, weights)[0]
        log_scale = log_median + math.log(_START_SHAPE / (2**_START_SHAPE - 1))
        return np.array([log_scale, apply_link(self.shape_link, np.array(_START_SHAPE))])

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        scale, shape = self._compute_parameters(predictors)
        return distributions.GeneralizedPareto.unchecked(scale=scale, xi=shape)

    def inflate_variance(self, predictors: FloatArray, log_factor: float) -> FloatArray:
        shape = self._compute_parameters(predictors)[1]
        shape = shape + (1 + np.abs(shape)) * log_factor
        return np.array([predictors[0] - log_factor / 2, apply_link(self.shape_link, shape)])

    def _widen(self, predictors: FloatArray, error: EstimationError) -> Distribution:
        # An exponential distribution whose log scale has the variance v is a Pareto one with the shape v.
        scale, shape = self._compute_parameters(predictors)
        increase = np.log1p(error.leverage) - np.log(error.residual_fraction)
        shape_increase = (1 + np.abs(shape)) * increase
        # The mean is scale / (1 - shape), so one factor on both keeps it.
        log_factor = shape_increase / np.maximum(1 - shape, 0.5)
        max_log_factor = np.fmax(np.log((1 - shape) / (1 - _SATURATING_SHAPE)), np.minimum(increase, 0.2))
        log_factor = np.where(shape < 1, np.minimum(log_factor, max_log_factor), increase)
        scale = scale * np.exp(-log_factor)
        shape = shape + np.where(shape < 1, (shape - 1) * np.expm1(-log_factor), shape_increase)
        widened = distributions.GeneralizedPareto.unchecked(scale=scale, xi=shape)
        if (shape >= 0).all():
            return widened
        # The upper bound is estimated too, so an exponential tail with the same mean makes larger values possible.
        bounded_shape = np.minimum(shape, 0)
        tail = distributions.GeneralizedPareto.unchecked(scale=scale / (1 - bounded_shape), xi=shape - bounded_shape)
        return distributions.Mixture([widened, tail], np.column_stack([1 - error.overfit, error.overfit]))
