"""The gamma family."""

import dataclasses

import numpy as np

from probreg import distributions
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.base import PowerVarianceFamily, RowValues


@dataclasses.dataclass(frozen=True)
class Gamma(PowerVarianceFamily):
    """Positive responses whose variance is dispersion * mean**2.

    Parameters
    ----------
    link : str
        The link of the mean.
    dispersion : float, optional
        By default it is estimated by maximum likelihood.
    """

    name = "gamma"
    domain = "positive (the tweedie family allows zeros)"
    variance_power = 2

    def _build_distribution(self, mean: FloatArray, dispersion: RowValues) -> Distribution:
        return distributions.Gamma.unchecked(mu=mean, dispersion=dispersion)

    def _widen_dispersion(
        self, mean: FloatArray, dispersion: RowValues, inflation: RowValues, relative_variance: FloatArray
    ) -> FloatArray:
        # This matches the variance up to the dispersion 1. Beyond it, that would put too much mass near 0.
        return dispersion * inflation + relative_variance * (1 + np.minimum(dispersion * inflation, 1))
