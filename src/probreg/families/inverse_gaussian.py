"""The inverse Gaussian family."""

import dataclasses

import numpy as np

from probreg import distributions
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.base import PowerVarianceFamily, RowValues

# A fit overshoots some means, and the information at those means understates the error. Fitted to simulations.
_ERROR_FACTOR = 1.2


@dataclasses.dataclass(frozen=True)
class InverseGaussian(PowerVarianceFamily):
    """Positive responses whose variance is dispersion * mean**3.

    Parameters
    ----------
    link : str
        The link of the mean.
    dispersion : float, optional
        By default it is estimated by maximum likelihood.
    """

    name = "inverse_gaussian"
    domain = "positive"
    variance_power = 3
    information_per_deviance = 1.0

    def _build_distribution(self, mean: FloatArray, dispersion: RowValues) -> Distribution:
        return distributions.InverseGaussian.unchecked(mu=mean, dispersion=dispersion)

    def _widen_dispersion(
        self, mean: FloatArray, dispersion: RowValues, inflation: RowValues, relative_variance: FloatArray
    ) -> FloatArray:
        # The variance is cubic in the mean, so the mean's error enlarges it too.
        error = _ERROR_FACTOR * relative_variance / np.maximum(mean, 1e-200)
        return dispersion * inflation * np.square(1 + relative_variance) + error
