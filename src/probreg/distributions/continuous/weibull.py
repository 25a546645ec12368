"""The Weibull distribution."""

import dataclasses
from typing import override

import numpy as np

from probreg._core.distributions.special import exp, log, log1p, log_gamma
from probreg._typing import FloatArray
from probreg.distributions.continuous.log_transformed import ClosedFormLogTransformed
from probreg.distributions.numerics.special import compute_log_complement, convert_log_sf
from probreg.distributions.parameters import Shape
from probreg.distributions.univariate import run_kernel


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Weibull(ClosedFormLogTransformed):
    """Weibull distributions, with P(Y > y) = exp(-exp((log(y) - loc) / scale)).

    These are the parameters of R's `survreg`. SciPy's `weibull_min` has c = 1 / scale, and exp(loc) as its scale.

    Parameters
    ----------
    loc : float or array_like
        The location of log(y).
    scale : float or array_like
        The scale of log(y), which is positive.
    """

    @override
    def _compute_standard_log_density(self, z: FloatArray) -> FloatArray:
        return z - exp(z)

    @override
    def _compute_standard_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        return -exp(z) if is_upper else np.where(z < -40, z, compute_log_complement(-exp(z)))

    @override
    def _compute_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        return convert_log_sf(self._compute_log_tail(x, True), is_upper)

    @override
    def _compute_standard_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        return log(-log(q) if is_upper else -log1p(-q))

    @override
    def _draw_standard_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        return log(rng.standard_exponential(size))

    @override
    def _compute_cumulant_function(self, t: FloatArray) -> FloatArray:
        return log_gamma(1 + t)

    @override
    def _compute_biased_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        return run_kernel("gamma", "logsf" if is_upper else "logcdf", exp(z), 1 + self.scale, 1 / (1 + self.scale))

    @override
    def _compute_unit_mean_minimum(self) -> FloatArray:
        return exp(log_gamma(1 + self.scale) - self.scale * log(2))
