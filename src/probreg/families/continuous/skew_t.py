"""The skew t family."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._typing import FloatArray, LinkName
from probreg.distributions.base import Distribution
from probreg.families.continuous.base import (
    SCALE,
    ContinuousFamily,
    EstimationError,
    declare_df,
)
from probreg.families.distributional.parameters import Limit, Parameter

_LOG_MAX_SKEW = math.log(100)
_SKEW_LIMITS = (
    Limit(_LOG_MAX_SKEW, math.log(30), "which is the upper half of a t distribution"),
    Limit(-_LOG_MAX_SKEW, -math.log(30), "which is the lower half of a t distribution"),
)


@dataclasses.dataclass(frozen=True)
class SkewT(ContinuousFamily):
    """Two halves of a t distribution that meet at the mode `loc`.

    `scale` is the mean of their scales, and `skew ** 2` is the upper scale over the lower one.
    """

    name = "skew_t"
    location_scale = True
    has_additive_errors = True
    mean_range = (-math.inf, math.inf)
    unconstrained_links = ("identity",)
    parameters = (
        Parameter("loc"),
        SCALE,
        Parameter("skew", "log", True, (-_LOG_MAX_SKEW, _LOG_MAX_SKEW), _SKEW_LIMITS),
        declare_df("which has normal tails"),
    )
    start_shapes = (0.0, math.log(5))
    # The mean lies up to two scales from the mode, and the widening moves both.
    max_mean_shift = 3.0
    link: LinkName = "identity"

    def _compute_point_prediction(self, distribution: Distribution) -> FloatArray:
        # As for Student's t, the location stands in where the mean is undefined.
        assert isinstance(distribution, distributions.SkewT)
        mean = distribution.mean()
        return np.where(np.isfinite(mean), mean, distribution.loc)

    def _widen(self, predictors: FloatArray, error: EstimationError) -> Distribution:
        # The fit moves the mode toward the short side, by about one row for each coefficient.
        odds = np.exp(2 * predictors[:, 2])
        added = error.overfit * (1 + odds) / (1 + np.minimum(odds, 1 / odds) / error.overfit.clip(min=1e-12))
        widened_odds = (odds + added) / (1 + added)
        predictors[:, 0] += 2 * np.exp(predictors[:, 1]) * (1 / (1 + widened_odds) - 1 / (1 + odds))
        predictors[:, 2] = np.log(widened_odds) / 2
        return super()._widen(predictors, error)

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        loc, scale, skew, df = self._compute_parameters(predictors)
        return distributions.SkewT.unchecked(df=df, loc=loc, scale=2 * scale / (skew + 1 / skew), skew=skew)

    def rescale(self, predictors: np.ndarray, shift: ArrayLike, scale: ArrayLike) -> np.ndarray:
        result = np.array(predictors, dtype=float)
        result[..., :1] = np.add(shift, np.multiply(scale, result[..., :1]))
        result[..., 1:2] += np.log(scale)
        return result
