"""The lognormal distribution."""

import dataclasses
from typing import override

import numpy as np

from probreg._core.distributions.special import log, normal_log_cdf
from probreg._typing import FloatArray
from probreg.distributions.continuous.log_transformed import ClosedFormLogTransformed
from probreg.distributions.numerics.special import LOG_ROOT_TWO_PI
from probreg.distributions.parameters import Shape
from probreg.distributions.univariate import run_kernel


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class LogNormal(ClosedFormLogTransformed):
    """Lognormal distributions: log(y) is normal, with the mean `loc` and the standard deviation `scale`.

    Parameters
    ----------
    loc : float or array_like
        The location of log(y).
    scale : float or array_like
        The scale of log(y), which is positive.
    """

    @override
    def _compute_standard_log_density(self, z: FloatArray) -> FloatArray:
        return -0.5 * z * z - LOG_ROOT_TWO_PI

    @override
    def _compute_log_density_at_zero(self) -> FloatArray:
        return np.array(-np.inf)

    @override
    def _compute_standard_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        return normal_log_cdf(-z if is_upper else z)

    @override
    def _compute_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        return run_kernel("normal", "sf" if is_upper else "cdf", log(np.maximum(x, 0)), self.loc, self.scale)

    @override
    def _compute_standard_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        return run_kernel("normal", "isf" if is_upper else "ppf", q, 0.0, 1.0)

    @override
    def _draw_standard_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        return rng.standard_normal(size)

    @override
    def _compute_cumulant_function(self, t: FloatArray) -> FloatArray:
        return 0.5 * t * t

    @override
    def _compute_biased_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        return self._compute_standard_log_tail(z - self.scale, is_upper)

    @override
    def _compute_unit_mean_minimum(self) -> FloatArray:
        return 2 * np.exp(0.5 * self.scale**2 + normal_log_cdf(-self.scale / np.sqrt(2)))
