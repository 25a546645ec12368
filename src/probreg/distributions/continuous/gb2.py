"""The generalized beta distribution of the second kind."""

import dataclasses
from typing import ClassVar, Self, override

import numpy as np

from probreg._core.distributions.special import expm1, log, log1p, log_gamma_ratio
from probreg._typing import DataLike, FloatArray
from probreg.distributions.continuous.log_transformed import ClosedFormLogTransformed
from probreg.distributions.continuous.logit_beta import (
    compute_logit_log_density,
    compute_logit_log_kernel,
    compute_logit_log_tail,
    compute_logit_quantile,
)
from probreg.distributions.numerics.special import compute_softplus, convert_log_sf
from probreg.distributions.parameters import Shape, as_parameter


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class GB2(ClosedFormLogTransformed):
    """Generalized beta distributions of the second kind: log(y) = loc + scale * logit(B), where B is beta(p, q).

    McDonald's a is 1 / scale, and his b is exp(loc). Moments are infinite from the order q / scale. p = 1 gives the
    Burr distribution, q = 1 the Dagum distribution, and both together the log-logistic distribution.

    Parameters
    ----------
    loc : float or array_like
        The location of log(y).
    scale : float or array_like
        The scale of log(y), which is positive.
    p, q : float or array_like
        The shapes of the lower and the upper tail, which are positive. A smaller value gives a heavier tail.

    References
    ----------
    McDonald (1984). Some generalized functions for the size distribution of income. Econometrica 52, 647-663.
    """

    p: FloatArray
    q: FloatArray

    _row_fields: ClassVar = {"loc": 0, "scale": 0, "p": 0, "q": 0}

    def __init__(self, loc: DataLike, scale: DataLike, p: DataLike, q: DataLike) -> None:
        self._set_fields(
            loc=as_parameter(loc, "loc"),
            scale=as_parameter(scale, "scale", 0),
            p=as_parameter(p, "p", 0),
            q=as_parameter(q, "q", 0),
        )

    @property
    def _is_burr(self) -> bool:
        """Whether P(Z > z) is (1 + exp(z))^-q, as in the prediction of a Weibull fit with parameter uncertainty."""
        return self.p.ndim == 0 and self.p.item() == 1

    def _invert_burr_tail(self, cumulative_hazard: FloatArray) -> FloatArray:
        softplus = cumulative_hazard / self.q
        # The quotient can underflow.
        return np.where(softplus < 1e-100, log(cumulative_hazard) - log(self.q), softplus + log(-expm1(-softplus)))

    @override
    def _get_tail_index(self) -> FloatArray:
        return self.q / self.scale

    @override
    def _get_center(self) -> FloatArray:
        return np.log(self.p / self.q)

    @override
    def _convert_for_averaging(self, is_inverse: bool) -> Self:
        # loc and scale become the mode and the width of log(y). The shapes' new values tend to 1 in their limits.
        if is_inverse:
            p, q = (1 / np.maximum((shape - 1) ** 2, 1e-16) for shape in (self.p, self.q))
            scale = self.scale / np.sqrt(1 / p + 1 / q)
            return self._replace(loc=self.loc - scale * np.log(p / q), scale=scale, p=p, q=q)
        loc, scale = self.loc + self.scale * self._get_center(), self.scale * np.sqrt(1 / self.p + 1 / self.q)
        return self._replace(loc=loc, scale=scale, p=1 + self.p**-0.5, q=1 + self.q**-0.5)

    @override
    def _compute_standard_log_density(self, z: FloatArray) -> FloatArray:
        if self._is_burr:
            softplus = compute_softplus(-abs(z))
            return log(self.q) + np.minimum(z, 0) - softplus - self.q * (softplus + np.maximum(z, 0))
        return compute_logit_log_density(self.p, self.q, z)

    @override
    def _compute_log_kernel(self, z: FloatArray) -> FloatArray:
        return compute_logit_log_kernel(self.p, self.q, z)

    @override
    def _compute_standard_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        if self._is_burr and is_upper:
            return -self.q * compute_softplus(z)
        return compute_logit_log_tail(self.p, self.q, z, is_upper)

    @override
    def _compute_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        if self._is_burr:
            return convert_log_sf(self._compute_log_tail(x, True), is_upper)
        return super()._compute_tail(x, is_upper)

    @override
    def _compute_standard_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        if self._is_burr:
            return self._invert_burr_tail(-log(q) if is_upper else -log1p(-q))
        return compute_logit_quantile(self.p, self.q, q, is_upper)

    @override
    def _draw_standard_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        if self._is_burr:
            return self._invert_burr_tail(rng.standard_exponential(size))
        return _draw_log_gamma(rng, self.p, size) - _draw_log_gamma(rng, self.q, size)

    @override
    def _compute_cumulant_function(self, t: FloatArray) -> FloatArray:
        remainder = np.where(self.q > t, self.q - t, np.nan)
        return log_gamma_ratio(self.p, t) - log_gamma_ratio(remainder, t) + t * np.log(self.p / remainder)

    @override
    def _compute_biased_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        return compute_logit_log_tail(self.p + self.scale, self.q - self.scale, z, is_upper)

    @override
    def _compute_unit_mean_minimum(self) -> FloatArray:
        if not self._is_burr:
            return super()._compute_unit_mean_minimum()
        # The minimum of two draws has twice the q.
        minimum = self._replace(q=2 * self.q)
        return np.exp(minimum._compute_log_moment(1) - self.scale * self._get_center())


def _draw_log_gamma(rng: np.random.Generator, shape: FloatArray, size: Shape) -> FloatArray:
    """Return the logs of gamma draws. The draws themselves underflow at a small shape."""
    return log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape
