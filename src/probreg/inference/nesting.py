"""Which fits contain which, and the p-value of a likelihood ratio between them."""

from typing import NamedTuple

import numpy as np
from scipy import special

from probreg._data.checksums import Checksums, find_difference

# The number of parameters of the first family that are on the boundary of their range where it equals the second.
_BOUNDARY_COUNTS = {
    ("zero_inflated_poisson", "poisson"): 1,
    ("zero_inflated_negative_binomial", "negative_binomial"): 1,
    ("zero_inflated_negative_binomial", "zero_inflated_poisson"): 1,
    ("zero_inflated_negative_binomial", "poisson"): 2,
    ("hurdle_negative_binomial", "hurdle_poisson"): 1,
    ("gb2", "loglogistic"): 0,
    ("gb2", "weibull"): 1,
    ("gb2", "gamma"): 1,
    # Both shapes are infinite, but in the parameters of Prentice (1975) only one is on a boundary.
    ("gb2", "lognormal"): 1,
    ("box_cox_t", "lognormal"): 1,
    ("skew_t", "Student t"): 0,
    ("skew_t", "normal"): 1,
}
_INPUTS_BY_CAUSE = {
    "truncation": "truncated_below, truncated_above",
    "censoring": "y, right_censored, left_censored, y_upper",
}


class FamilyDescription(NamedTuple):
    """What determines whether one fit's family contains another's."""

    name: str
    fixed_parameters: dict[str, float]
    # The family that an estimated shape parameter gives at the boundary of its range.
    boundary_family: str | None = None

    def __str__(self) -> str:
        fixed = (f"{name}={value:g}" for name, value in self.fixed_parameters.items())
        return " with ".join([self.name.replace("_", " "), *fixed])


def count_boundary_parameters(null: FamilyDescription, full: FamilyDescription) -> int:
    """Return the number of parameters of `full` that `null` puts on a boundary, or raise if they are not nested."""
    count = {full.boundary_family: 1, full.name: 0}.get(null.name, _BOUNDARY_COUNTS.get((full.name, null.name)))
    if count is None or not full.fixed_parameters.items() <= null.fixed_parameters.items():
        raise ValueError(f"The second fit's family, {full}, does not contain the first's, {null}. Compare them by AIC.")
    return count


def require_same_observations(null: Checksums, full: Checksums) -> None:
    """Raise if the checksums of two fits show that their likelihoods are of different data."""
    if (name := find_difference(null, full)) is not None:
        cause = name.partition(" ")[0]
        raise ValueError(
            f"The fits differ in their {cause} or in its weights, so their likelihoods are not comparable. Fit both "
            f"with the same {_INPUTS_BY_CAUSE.get(cause, 'y, exposure or trials,')} and sample_weight."
        )


def compute_mixture_p_value(statistic: float, df: float, boundary_count: int) -> float:
    """Each boundary parameter is estimated on the boundary with probability 1/2, and then adds no degree of freedom."""
    active_counts = np.arange(boundary_count + 1)
    mixture_weights = np.diff(special.bdtr(active_counts, boundary_count, 0.5), prepend=0)
    p_values = np.where(active_counts < df, special.chdtrc(df - active_counts, statistic), statistic == 0)
    return float(mixture_weights @ p_values)
