"""The beta distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._core.distributions.special import exp, log, log_gamma_ratio
from probreg._typing import DataLike, FloatArray
from probreg.distributions.continuous.logit_beta import (
    compute_logit_log_density,
    compute_logit_log_tail,
    compute_logit_quantile,
)
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.vectorized import VectorizedDistribution


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Beta(VectorizedDistribution):
    """Beta distributions, with the shapes a = mean / dispersion and b = (1 - mean) / dispersion.

    Parameters
    ----------
    mean : float or array_like
        The mean, between 0 and 1. It is stored as `mu`.
    dispersion : float or array_like
        1 / (a + b), the reciprocal of betareg's precision. It is positive.
    """

    mu: FloatArray
    dispersion: FloatArray

    _row_fields: ClassVar = {"mu": 0, "dispersion": 0}
    _bounded_fields = ("mu",)

    def __init__(self, mean: DataLike, dispersion: DataLike) -> None:
        self._set_fields(mu=as_parameter(mean, "mean", 0, 1), dispersion=as_parameter(dispersion, "dispersion", 0))

    @property
    def _shapes(self) -> tuple[FloatArray, FloatArray]:
        # A fitted mean can round to 0 or 1.
        return np.maximum(self.mu, 1e-290) / self.dispersion, np.maximum(1 - self.mu, 2.0**-54) / self.dispersion

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu * (1 - self.mu) * self.dispersion / (1 + self.dispersion))

    @override
    def _compute_log_density(self, x: FloatArray) -> FloatArray:
        a, b = self._shapes
        values = compute_logit_log_density(a, b, _compute_logit(x)) - log(x * (1 - x))
        if ((x > 0) & (x < 1)).all():
            return values
        near, far = np.where(x == 0, a, b), np.where(x == 0, b, a)
        limit = np.where(near == 1, log(far), np.where(near < 1, np.inf, -np.inf))
        return np.where((x < 0) | (x > 1), -np.inf, np.where((x == 0) | (x == 1), limit, values))

    @override
    def _compute_log_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        return compute_logit_log_tail(*self._shapes, _compute_logit(x), is_upper)

    @override
    def _compute_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        z = compute_logit_quantile(*self._shapes, q, is_upper)
        return exp(np.minimum(z, 0)) / (1 + exp(-abs(z)))

    @override
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        a, b = self._shapes
        biased = exp(compute_logit_log_tail(a + (not is_upper), b + is_upper, _compute_logit(x), is_upper))
        tail = exp(self._compute_log_tail(x, is_upper))
        return (1 - x) * tail - (1 - self.mu) * biased if is_upper else x * tail - self.mu * biased

    @override
    def _compute_crps(self, x: FloatArray) -> FloatArray:
        a, b = self._shapes
        log_ratio = log_gamma_ratio(a, 0.5) + log_gamma_ratio(b, 0.5) - log_gamma_ratio(a + b, 0.5)
        half_mean_difference = exp(log_ratio) * np.sqrt(self.mu * b / np.pi) * self.dispersion
        moment = self.dispersion * exp(compute_logit_log_density(a, b, _compute_logit(x)))
        cdf = exp(self._compute_log_tail(x, False))
        return np.maximum((x - self.mu) * (2 * cdf - 1) + 2 * moment - half_mean_difference, 0)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        return rng.beta(*self._shapes, size)


def _compute_logit(x: FloatArray) -> FloatArray:
    x = np.clip(x, 0, 1)
    return log(x / (1 - x))
