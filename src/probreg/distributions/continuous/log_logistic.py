"""The log-logistic distribution."""

import dataclasses
from typing import override

import numpy as np

from probreg._core.distributions.special import exp, log, log1p
from probreg._typing import FloatArray
from probreg.distributions.continuous.log_transformed import ClosedFormLogTransformed
from probreg.distributions.continuous.logit_beta import compute_logit_log_tail
from probreg.distributions.numerics.special import compute_softplus
from probreg.distributions.parameters import Shape


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class LogLogistic(ClosedFormLogTransformed):
    """Log-logistic distributions, with P(Y > y) = 1 / (1 + exp((log(y) - loc) / scale)).

    The mean is infinite when scale >= 1, the variance when scale >= 1/2, and the CRPS when scale >= 2.

    Parameters
    ----------
    loc : float or array_like
        The location of log(y).
    scale : float or array_like
        The scale of log(y), which is positive.
    """

    @override
    def _get_tail_index(self) -> FloatArray:
        return 1 / self.scale

    @override
    def _compute_standard_log_density(self, z: FloatArray) -> FloatArray:
        return -abs(z) - 2 * log1p(exp(-abs(z)))

    @override
    def _compute_standard_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        return -compute_softplus(z if is_upper else -z)

    @override
    def _compute_standard_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        logit = log(q) - log1p(-q)
        return -logit if is_upper else logit

    @override
    def _draw_standard_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        return rng.logistic(size=size)

    @override
    def _compute_cumulant_function(self, t: FloatArray) -> FloatArray:
        return log(np.pi * t / np.sin(np.pi * np.minimum(t, 1 - t)))

    @override
    def _compute_biased_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        return compute_logit_log_tail(1 + self.scale, 1 - self.scale, z, is_upper)

    @override
    def _compute_unit_mean_minimum(self) -> FloatArray:
        # Gamma(1 + scale) Gamma(2 - scale), by the reflection formula.
        scale = self.scale
        value = np.where(scale < 0.5, (1 - scale) / np.sinc(scale), scale / np.sinc(1 - scale))
        return np.where(scale >= 2, np.inf, value)
