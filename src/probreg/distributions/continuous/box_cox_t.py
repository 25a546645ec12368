"""The Box-Cox t distribution."""

import dataclasses
from typing import ClassVar, Self, override

import numpy as np

from probreg._core.distributions.special import expm1, log1p
from probreg._typing import DataLike, FloatArray
from probreg.distributions.base import FunctionName
from probreg.distributions.continuous.log_transformed import LogTransformed
from probreg.distributions.numerics.special import compute_log_complement, compute_scaled_expm1, compute_scaled_log1p
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.univariate import run_kernel

# Above this value of power * log(y / loc), the t variable is so large that its log tail is linear in log(y).
_LINEAR_EXPONENT = 200
# Where the mass between the truncation point and t is below this fraction of the truncated mass, their difference
# would cancel, and the density is integrated instead.
_NEAR_FRACTION = 0.1
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class BoxCoxT(LogTransformed):
    """Box-Cox t distributions: ((y / loc)^power - 1) / (power * scale) has a t distribution, truncated to y > 0.

    The parameters are mu, sigma, nu and tau of gamlss's BCT. Moments are infinite from the order power * df when
    power >= 0, and from the order -power when power < 0. The CRPS is infinite when that order is at most 1/2.

    Parameters
    ----------
    loc : float or array_like
        The median before truncation, which is positive.
    scale : float or array_like
        Approximately the coefficient of variation, which is positive.
    power : float or array_like
        The Box-Cox power. 0 gives the log, and a value below 1 gives a right skew.
    df : float or array_like
        The degrees of freedom, which are positive. Infinity gives the Box-Cox normal distribution of the LMS method.

    References
    ----------
    Rigby and Stasinopoulos (2006). Using the Box-Cox t distribution in GAMLSS to model skewness and kurtosis.
    Statistical Modelling 6, 209-229.
    """

    power: FloatArray
    df: FloatArray

    _row_fields: ClassVar = {"loc": 0, "scale": 0, "power": 0, "df": 0}
    _linear_fields = ("power",)

    def __init__(self, loc: DataLike, scale: DataLike, power: DataLike, df: DataLike) -> None:
        self._set_fields(
            loc=as_parameter(loc, "loc", 0),
            scale=as_parameter(scale, "scale", 0),
            power=as_parameter(power, "power"),
            df=as_parameter(df, "df", 0, closed="right"),
        )

    # A negative power is a reflection: with w = sign * z, t = (exp(rate w) - 1) / rate is truncated below -1 / rate.
    @property
    def _sign(self) -> FloatArray:
        return np.where(self.power < 0, -1.0, 1.0)

    @property
    def _rate(self) -> FloatArray:
        return abs(self.power) * self.scale

    def _evaluate_t(self, function: FunctionName, t: FloatArray) -> FloatArray:
        return run_kernel("student_t", function, t, self.df, 0.0, 1.0)

    def _compute_log_truncated_mass(self) -> FloatArray:
        return self._evaluate_t("logcdf", -1 / self._rate)

    @override
    def _get_log_unit(self) -> FloatArray:
        return np.log(self.loc)

    @override
    def _get_tail_index(self) -> FloatArray:
        return np.where(self.power < 0, -self.power, np.where(np.isinf(self.df), np.inf, self.power * self.df))

    @override
    def _compute_log_kernel(self, z: FloatArray) -> FloatArray:
        exponent, df = self._sign * np.maximum(self._rate, 1e-100) * z, np.minimum(self.df, 1e200)
        clipped = np.minimum(exponent, _LINEAR_EXPONENT)
        t = expm1(clipped) / np.maximum(self._rate, 1e-100)
        return exponent - (df + 1) / 2 * (log1p(t * t / df) + 2 * (exponent - clipped))

    @override
    def _compute_standard_log_density(self, z: FloatArray) -> FloatArray:
        log_constant = self._evaluate_t("log_score", np.zeros(())) - log1p(-np.exp(self._compute_log_truncated_mass()))
        return self._compute_log_kernel(z) + log_constant

    @override
    def _compute_log_density_at_zero(self) -> FloatArray:
        # Near 0 the cdf is proportional to y^order.
        order = self._replace(power=-self.power)._get_tail_index()
        far = self._standardize(self.loc * np.exp(-_LINEAR_EXPONENT / 2 / np.minimum(abs(self.power), 1)))
        finite_limit = self._compute_standard_log_density(far) - self.scale * far - np.log(self.scale * self.loc)
        return np.where(order == 1, finite_limit, np.where(order < 1, np.inf, -np.inf))

    def _integrate_near_bound(self, w: FloatArray) -> FloatArray:
        """Return the log of the t distribution's mass between the truncation point and a nearby t."""
        log_width = self._rate * w - np.log(self._rate)
        log_densities = self._evaluate_t("log_score", np.exp(log_width) * (1 + _NODES[:, None]) / 2 - 1 / self._rate)
        ratios = _WEIGHTS[:, None] / 2 * np.exp(log_densities - log_densities[-1])
        return log_width + log_densities[-1] + np.log(ratios.sum(axis=0))

    @override
    def _compute_standard_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        w, log_truncated = self._sign * z, self._compute_log_truncated_mass()
        clipped = np.minimum(w, _LINEAR_EXPONENT / self._rate)
        t = compute_scaled_expm1(self._rate, clipped)
        log_tail = self._evaluate_t("logsf", abs(t)) - np.where(w > clipped, self.df * self._rate * (w - clipped), 0)
        log_ratio = np.where((t < 0) & (log_tail > -np.inf), log_truncated - log_tail, -np.inf)
        log_tail = log_tail + log1p(-np.exp(log_ratio))
        log_tail = self._replace_where(log_ratio > -_NEAR_FRACTION, log_tail, BoxCoxT._integrate_near_bound, w)
        log_tail = np.minimum(log_tail - log1p(-np.exp(log_truncated)), 0)
        return np.where(((t < 0) == (self.power < 0)) == is_upper, log_tail, compute_log_complement(log_tail))

    def _solve_near_bound(self, mass: FloatArray) -> FloatArray:
        """Return the w at which `_integrate_near_bound` gives `mass`, by Newton's method."""
        rate, log_mass = self._rate, np.log(mass)
        w = (log_mass + np.log(rate) - self._evaluate_t("log_score", -1 / rate)) / rate
        for _ in range(4):
            log_integral = self._integrate_near_bound(w)
            log_density = self._evaluate_t("log_score", expm1(rate * w) / rate) + rate * w
            w = w - (log_integral - log_mass) * np.exp(log_integral - log_density)
        return w

    @override
    def _compute_standard_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        truncated = np.exp(self._compute_log_truncated_mass())
        is_upper_t = ((self.power < 0) != is_upper) == (q <= 0.5)
        mass = np.minimum(q, 1 - q) * (1 - truncated)
        t = np.where(is_upper_t, -1, 1) * self._evaluate_t("ppf", np.where(is_upper_t, mass, mass + truncated))
        w = np.where(~is_upper_t & (mass == 0), -np.inf, compute_scaled_log1p(self._rate, t))
        is_near = ~is_upper_t & (mass > 0) & (mass < _NEAR_FRACTION * truncated)
        return self._sign * self._replace_where(is_near, w, BoxCoxT._solve_near_bound, mass)

    @override
    def _draw_standard_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        def draw_by_inversion(rows: Self, rejected: FloatArray) -> FloatArray:
            return rows._compute_standard_quantile(rng.random(rejected.shape), False)

        # NumPy gives NaN for infinite df.
        t = np.asarray(rng.standard_t(np.minimum(self.df, 1e30), size))
        z = self._sign * compute_scaled_log1p(self._rate, t)
        return self._replace_where(self._rate * t <= -1, z, draw_by_inversion, t)
