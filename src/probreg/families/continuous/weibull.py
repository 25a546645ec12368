"""The Weibull family."""

import dataclasses

import numpy as np

from probreg import distributions
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.continuous.base import EstimationError
from probreg.families.continuous.log_location_scale import LogLocationScale

# A larger error of loc is closer to normal than to the log of a gamma variable, and widens the scale instead.
_MAX_GAMMA_VARIANCE = 0.25
_MIN_GAMMA_VARIANCE = 1e-12


@dataclasses.dataclass(frozen=True)
class Weibull(LogLocationScale):
    """P(Y > y) is `exp(-(y / exp(loc)) ** (1 / scale))`."""

    name = "weibull"
    standard_distribution = "extreme_value"
    distribution_class = distributions.Weibull
    error_moments = (-np.euler_gamma, np.pi / np.sqrt(6))

    def _widen(self, predictors: FloatArray, error: EstimationError) -> Distribution:
        # A gamma factor on the hazard gives a Burr distribution, whose upper tail is a power.
        variance = error.leverage + 2 / error.residual_df
        gamma_variance = variance.clip(_MIN_GAMMA_VARIANCE, _MAX_GAMMA_VARIANCE)
        inflation = (1 + (variance - gamma_variance) / self.error_moments[1] ** 2) / error.residual_fraction
        loc, scale = self._compute_parameters(predictors)
        scale = scale * np.sqrt(inflation)
        return distributions.GB2.unchecked(
            loc=loc - scale * np.log(gamma_variance), scale=scale, p=np.ones(()), q=1 / gamma_variance
        )
