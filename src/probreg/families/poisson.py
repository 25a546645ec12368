"""The Poisson family."""

import dataclasses
import math

from numpy.typing import ArrayLike

from probreg import distributions
from probreg.distributions.base import Distribution
from probreg.families.base import Family, RowValues, saturate_dispersion


@dataclasses.dataclass(frozen=True)
class Poisson(Family):
    """Counts, or rates, whose variance is the mean.

    Parameters
    ----------
    link : str
        The link of the mean.
    """

    name = "poisson"
    domain = "0 or more"
    is_discrete = True
    has_mass_at_zero = True

    def law(self, predictors: ArrayLike, size: ArrayLike | None, dispersion: RowValues) -> Distribution:
        return distributions.Poisson.unchecked(mu=self._compute_positive_mean(predictors, size))

    def build_predictive(
        self,
        predictors: ArrayLike,
        size: ArrayLike | None,
        dispersion: RowValues,
        predictor_variance: RowValues,
        residual_df: RowValues = math.inf,
        inflation: RowValues = 1.0,
    ) -> Distribution:
        relative_variance = self._compute_relative_variance(predictors, predictor_variance)
        mean = self._compute_positive_mean(predictors, size)
        return distributions.NegativeBinomial.unchecked(mu=mean, dispersion=saturate_dispersion(relative_variance, 1))
