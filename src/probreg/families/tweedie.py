"""The Tweedie family."""

import dataclasses
from typing import Self

import numpy as np

from probreg import distributions
from probreg._core.distributions.special import exp, log
from probreg._core.families.family import POWER_FLAG, Kernel
from probreg._typing import FloatArray
from probreg._validation import as_number
from probreg.distributions.base import Distribution
from probreg.families.base import PowerVarianceFamily, RowValues, replace_unchecked


@dataclasses.dataclass(frozen=True)
class Tweedie(PowerVarianceFamily):
    """Amounts that may be exactly 0, whose variance is dispersion * mean**power.

    Parameters
    ----------
    link : str
        The link of the mean.
    dispersion : float, optional
        By default it is estimated by maximum likelihood.
    power : float, optional
        Between 1 and 2. By default it is estimated by maximum likelihood, from 1.01 to 1.999.
    """

    name = "tweedie"
    domain = "0 or more"
    shape_parameters = ("dispersion", "power")
    has_mass_at_zero = True
    dispersion_slope_cost = 1.0
    power: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.power is not None:
            object.__setattr__(self, "power", as_number("power", self.power, 1, 2, closed="neither"))

    @property
    def estimate(self) -> int:
        return super().estimate | (POWER_FLAG if self.power is None else 0)

    def kernel(self) -> Kernel:
        dispersion = 1 if self.dispersion is None else self.dispersion
        return Kernel(self.name, self.link, dispersion=dispersion, power=self.power or 1.5)

    def fitted(self, dispersion: float, power: float) -> Self:
        return replace_unchecked(self, dispersion=float(dispersion), power=float(power))

    @property
    def variance_power(self) -> RowValues:
        assert self.power is not None
        return self.power

    def _build_distribution(self, mean: FloatArray, dispersion: RowValues) -> Distribution:
        return distributions.Tweedie.unchecked(mu=mean, dispersion=dispersion, power=self.power)

    def _widen_dispersion(
        self, mean: FloatArray, dispersion: RowValues, inflation: RowValues, relative_variance: FloatArray
    ) -> FloatArray:
        # Matching the variance would overstate the mass at 0. This is one scoring step on the expected log score: the
        # added deviance over twice the information about the log dispersion, as the kernel approximates that.
        power = self.variance_power
        scale = (2 - power) * dispersion
        # Below this bound the ratio to the information is constant, and `1 - zero_probability` would cancel.
        claim_rate = np.fmin(np.fmax(exp((2 - power) * log(mean)) / scale, 1e-7), 1e100)
        zero_probability = exp(-claim_rate)
        information = 1 + ((2 / (power - 1) - 1) * claim_rate - 1) * zero_probability
        return dispersion * inflation + relative_variance * scale * claim_rate / information

    def shrink_shape(self, distribution: Distribution, shrinkage: RowValues) -> Distribution:
        # A small sample often puts the power near 1 or 2, where the density between the modes, or the mass at 0,
        # vanishes. So it moves toward 1.5.
        if not np.any(shrinkage):
            return distribution
        assert isinstance(distribution, distributions.Tweedie)
        change = shrinkage * (1.5 - distribution.power)
        dispersion = distribution.dispersion * exp(-change * log(np.clip(distribution.mu, 1e-100, 1e100)))
        power = distribution.power + change
        return distributions.Tweedie.unchecked(mu=distribution.mu, dispersion=dispersion, power=power)
