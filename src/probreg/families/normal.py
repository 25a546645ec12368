"""The normal family."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._typing import LinkName
from probreg.distributions.base import Distribution
from probreg.families.base import PowerVarianceFamily, RowValues, as_single_predictor
from probreg.families.links import compute_mean_derivative


@dataclasses.dataclass(frozen=True)
class Normal(PowerVarianceFamily):
    """Real responses whose variance is the dispersion.

    Parameters
    ----------
    link : str
        The link of the mean.
    dispersion : float, optional
        By default it is estimated by maximum likelihood.
    """

    name = "normal"
    is_gaussian = True
    has_additive_errors = True
    mean_range = (-math.inf, math.inf)
    unconstrained_links = ("log", "identity")
    link: LinkName = "identity"
    variance_power = 0

    def law(self, predictors: ArrayLike, size: ArrayLike | None, dispersion: RowValues) -> distributions.Normal:
        scale = self._scale_dispersion(dispersion, size) ** 0.5
        return distributions.Normal.unchecked(loc=self.mean(predictors, size), scale=scale)

    def _scale_dispersion(self, dispersion: RowValues, size: ArrayLike | None) -> RowValues:
        return dispersion if size is None or not self.scales_dispersion else np.multiply(dispersion, size)

    def build_predictive(
        self,
        predictors: ArrayLike,
        size: ArrayLike | None,
        dispersion: RowValues,
        predictor_variance: RowValues,
        residual_df: RowValues = math.inf,
        inflation: RowValues = 1.0,
    ) -> Distribution:
        normal, max_float = self.law(predictors, size, dispersion * inflation), np.finfo(float).max
        with np.errstate(over="ignore", invalid="ignore"):
            slope = compute_mean_derivative(self.link, as_single_predictor(predictors))
            mean_error = slope * np.sqrt(np.fmin(predictor_variance, max_float))
            mean_error = np.fmin(np.abs(mean_error if size is None else mean_error * np.asarray(size)), max_float)
            scale = np.minimum(np.hypot(normal.scale, mean_error), max_float)
        if np.isinf(residual_df).all():
            return distributions.Normal.unchecked(loc=normal.loc, scale=scale)
        return distributions.StudentT.unchecked(df=residual_df, loc=normal.loc, scale=scale)
