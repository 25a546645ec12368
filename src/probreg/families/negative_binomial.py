"""The negative binomial family."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg.distributions.base import Distribution
from probreg.families.base import MAX_RELATIVE_VARIANCE, DispersionFamily, RowValues, saturate_dispersion


@dataclasses.dataclass(frozen=True)
class NegativeBinomial(DispersionFamily):
    """Counts whose variance is mean + dispersion * mean**2. A dispersion of 0 gives the Poisson distribution.

    Parameters
    ----------
    link : str
        The link of the mean.
    dispersion : float, optional
        By default it is estimated by maximum likelihood.
    """

    name = "negative_binomial"
    domain = "0 or more"
    is_discrete = True
    has_mass_at_zero = True
    has_shape_dispersion = True
    boundary_family = "poisson"
    dispersion_slope_cost = 2.0

    def law(self, predictors: ArrayLike, size: ArrayLike | None, dispersion: RowValues) -> Distribution:
        return distributions.NegativeBinomial.unchecked(
            mu=self._compute_positive_mean(predictors, size), dispersion=dispersion
        )

    def build_predictive(
        self,
        predictors: ArrayLike,
        size: ArrayLike | None,
        dispersion: RowValues,
        predictor_variance: RowValues,
        residual_df: RowValues = math.inf,
        inflation: RowValues = 1.0,
    ) -> Distribution:
        mean = self._compute_positive_mean(predictors, size)
        # The inflation applies to the whole variance, mean + dispersion * mean**2.
        widened = dispersion * inflation + (inflation - 1) / np.maximum(mean, 1 / MAX_RELATIVE_VARIANCE)
        widened = widened + (1 + widened) * self._compute_relative_variance(predictors, predictor_variance)
        widened = saturate_dispersion(widened, np.maximum(dispersion, 1))
        return distributions.NegativeBinomial.unchecked(mu=mean, dispersion=widened)
