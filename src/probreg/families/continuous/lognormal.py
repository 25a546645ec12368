"""The lognormal family."""

import dataclasses

from probreg import distributions
from probreg.families.continuous.log_location_scale import LogLocationScale


@dataclasses.dataclass(frozen=True)
class LogNormal(LogLocationScale):
    """log(y) is normal, with the mean `loc` and the standard deviation `scale`."""

    name = "lognormal"
    standard_distribution = "normal"
    distribution_class = distributions.LogNormal
    error_moments = (0.0, 1.0)
