"""The log-logistic family."""

import dataclasses
import math

from probreg import distributions
from probreg.families.continuous.log_location_scale import LogLocationScale


@dataclasses.dataclass(frozen=True)
class LogLogistic(LogLocationScale):
    """log(y) is logistic, with the median `loc` and the scale `scale`."""

    name = "loglogistic"
    standard_distribution = "logistic"
    distribution_class = distributions.LogLogistic
    error_moments = (0.0, math.pi / math.sqrt(3))
