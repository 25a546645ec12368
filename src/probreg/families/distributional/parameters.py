"""What a distributional family declares about each of its parameters. All values are those of the predictor."""

import math
from typing import NamedTuple


class Limit(NamedTuple):
    """A boundary of a parameter at which the likelihood can have its supremum."""

    predictor: float  # where the limiting fit fixes the predictor
    threshold: float  # beyond this, on the side of `predictor`, a fit tries the limit
    description: str  # completes "The result is the limiting fit, ..."
    excludes_outcome: bool = False  # an outcome has the probability 0 there, so predictions use a finite estimate


class Parameter(NamedTuple):
    """A parameter that is the inverse link of one predictor."""

    name: str
    link: str = "identity"
    # Under the linear map, such a parameter has no features unless the caller names it.
    is_constant_by_default: bool = False
    # The kernel and the distribution clamp the predictor to this range.
    bounds: tuple[float, float] = (-math.inf, math.inf)
    limits: tuple[Limit, ...] = ()
    # The standard deviation of y is about proportional to the parameter to this power. 0 if it is no scale.
    spread_exponent: float = 0.0

    def find_limit(self, minimum: float, maximum: float) -> Limit | None:
        """Return the limit whose threshold all predictors from `minimum` to `maximum` have passed, or None."""
        for limit in self.limits:
            if minimum > limit.threshold if limit.predictor > limit.threshold else maximum < limit.threshold:
                return limit
        return None
