"""The beta-binomial distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray
from probreg.distributions.base import FunctionName
from probreg.distributions.binomial import Binomial
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.univariate import CompiledDistribution

# A tail is a sum over about ten standard deviations of counts.
MAX_STANDARD_DEVIATION = 1e6


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class BetaBinomial(CompiledDistribution):
    """Distributions of the number of successes, when the probability that the trials share has a beta distribution.

    Parameters
    ----------
    probability : float or array_like
        The mean probability of success.
    trials : int or array_like
        The number of trials.
    dispersion : float or array_like
        1 / (a + b) for the beta distribution's parameters a and b. It multiplies the binomial variance by
        (1 + trials * dispersion) / (1 + dispersion), so 0 gives the binomial distribution.
    complement : float or array_like, optional
        1 - probability, where it is known more accurately than the subtraction gives it.
    """

    probability: FloatArray
    trials: FloatArray
    dispersion: FloatArray
    complement: FloatArray

    _is_discrete = True
    _row_fields: ClassVar = {"probability": 0, "trials": 0, "dispersion": 0, "complement": 0}
    _kernel_name = "beta_binomial"

    def __init__(
        self, probability: DataLike, trials: DataLike, dispersion: DataLike, *, complement: DataLike | None = None
    ) -> None:
        binomial = Binomial(probability, trials, complement=complement)
        fields = {name: getattr(binomial, name) for name in binomial._row_fields}
        self._set_fields(**fields, dispersion=as_parameter(dispersion, "dispersion", 0, closed="left"))

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean number of successes."""
        return self._broadcast_to_rows(self.trials * self.probability)

    @override
    def var(self) -> FloatArray:
        inflation = (1 + self.trials * self.dispersion) / (1 + self.dispersion)
        return self._broadcast_to_rows(self.trials * self.probability * self.complement * inflation)

    @override
    def _evaluate_function(self, function: FunctionName, x: FloatArray) -> FloatArray:
        # The standard deviation is at most half the trials.
        may_be_wide = function != "log_score" and (self.trials > 2 * MAX_STANDARD_DEVIATION).any()
        if may_be_wide and (largest := np.fmax.reduce(self.std(), axis=None, initial=0)) > MAX_STANDARD_DEVIATION:
            raise ValueError(
                f"A beta-binomial count has the standard deviation {largest:.3g}, and the limit for its tails and "
                f"quantiles is {MAX_STANDARD_DEVIATION:g}. Use fewer trials, or use mean(), std() and sample()."
            )
        return super()._evaluate_function(function, x)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        dispersion = np.maximum(self.dispersion, 1e-100)
        a, b = (np.maximum(fraction / dispersion, 1e-300) for fraction in (self.probability, self.complement))
        return rng.binomial(self.trials.astype(np.int64), rng.beta(a, b, size), size)
