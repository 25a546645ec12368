"""The base of positive outcomes whose log has a location and a scale."""

import dataclasses
from abc import abstractmethod
from typing import ClassVar, NamedTuple, Self, override

import numpy as np

from probreg._core.distributions.special import exp, expm1, log
from probreg._typing import DataLike, FloatArray, IndexArray
from probreg.distributions.numerics.quadrature import integrate_nested_outward, integrate_outward
from probreg.distributions.parameters import Shape, as_parameter, broadcast_shapes
from probreg.distributions.vectorized import VectorizedDistribution, evaluate_in_blocks


class _Ray(NamedTuple):
    """Paths of z that lead away from the center, one for each element of `shape`. x is the outcome over its center."""

    shape: Shape
    rows: LogTransformed
    start: FloatArray
    sign: int
    unit: FloatArray  # the distance over which the integrands change
    length: FloatArray
    log_start: FloatArray  # of x
    log_normalizer: FloatArray  # the log density minus the log kernel

    def evaluate_logs(self, indices: IndexArray, t: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return log x and the log density of Z at the distance t from the start."""
        rows = self.rows[indices]
        log_kernel = rows._compute_log_kernel(self.start[indices] + self.sign * t)
        return self.log_start[indices] + (self.sign * rows.scale) * t, log_kernel + self.log_normalizer[indices]

    def integrate_power(self, log_origin: FloatArray, order: int) -> FloatArray:
        """Return the integral of |x - origin|^order under the density. x must stay on one side of the origin."""
        log_origins = np.broadcast_to(log_origin, self.shape).ravel()

        def evaluate_integrand(indices: IndexArray, t: FloatArray) -> FloatArray:
            log_x, log_density = self.evaluate_logs(indices, t)
            origin = log_origins[indices]
            return exp(order * np.maximum(log_x, origin) + log_density) * expm1(-abs(log_x - origin)) ** order

        return abs(integrate_outward(evaluate_integrand, self.unit, self.length)).reshape(self.shape)

    def integrate_tail_moment(self) -> tuple[FloatArray, FloatArray]:
        """Return the integrals of (x - 1) times the outer tail, and of x - 1, under the density."""

        def evaluate_integrands(indices: IndexArray, t: FloatArray) -> tuple[FloatArray, FloatArray]:
            log_x, log_density = self.evaluate_logs(indices, t)
            return (density := exp(log_density)), exp(log_x + log_density) - density

        nested, inner = integrate_nested_outward(evaluate_integrands, self.unit, self.length)
        return nested.reshape(self.shape), inner.reshape(self.shape)

    def integrate_heavy_tail_moment(self) -> FloatArray:
        """Return the first of `integrate_tail_moment` for an upper tail, also where the second is infinite."""

        def evaluate_integrand(indices: IndexArray, t: FloatArray) -> FloatArray:
            rows = self.rows[indices]
            return rows.scale * exp(rows.scale * t + 2 * rows._compute_standard_log_tail(self.start[indices] + t, True))

        return integrate_outward(evaluate_integrand, self.unit, self.length).reshape(self.shape) / 2


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class LogTransformed(VectorizedDistribution):
    """Distributions of exp(loc + scale Z). A subclass describes the standard variable Z.

    Moments, partial moments and the CRPS are computed by quadrature, unless the subclass has closed forms.
    """

    loc: FloatArray
    scale: FloatArray

    _row_fields: ClassVar = {"loc": 0, "scale": 0}

    def __init__(self, loc: DataLike = 0.0, scale: DataLike = 1.0) -> None:
        self._set_fields(loc=as_parameter(loc, "loc"), scale=as_parameter(scale, "scale", 0))

    @abstractmethod
    def _compute_standard_log_density(self, z: FloatArray) -> FloatArray:
        """Return the log density of Z at a finite z."""

    @abstractmethod
    def _compute_standard_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        """Return log P(Z > z) or log P(Z <= z)."""

    @abstractmethod
    def _compute_standard_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        """Return the z whose upper or lower tail is q."""

    @abstractmethod
    def _draw_standard_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        """Return draws of Z."""

    def _compute_log_kernel(self, z: FloatArray) -> FloatArray:
        """Return the log density of Z, up to a term that does not depend on z."""
        return self._compute_standard_log_density(z)

    def _get_tail_index(self) -> FloatArray:
        """Return the order from which the moments of Y are infinite."""
        return np.array(np.inf)

    def _get_log_unit(self) -> FloatArray:
        """Return the log of the outcome at Z = 0."""
        return self.loc

    def _get_center(self) -> FloatArray:
        """Return a value near the mode of Z, at which integrals are split."""
        return np.zeros(())

    def _compute_unit(self) -> FloatArray:
        """Return the outcome at the center. Integrals describe X, which is Y in this unit."""
        return exp(self._get_log_unit() + self.scale * self._get_center())

    def _compute_log_density_at_zero(self) -> FloatArray:
        """Return the limit at y = 0, from the slope of the log density far below the center."""
        z = self._get_center() - np.array([1e3, 2e3]).reshape(2, *(1,) * len(self.shape))
        near, far = self._compute_standard_log_density(z) - self.scale * z
        limit = np.where(far > near, np.inf, -np.inf)
        return np.where(abs(far - near) < 1e-9, near - log(self.scale) - self._get_log_unit(), limit)

    def _standardize(self, x: FloatArray) -> FloatArray:
        return (log(np.maximum(x, 0)) - self._get_log_unit()) / self.scale

    @override
    def _compute_log_density(self, x: FloatArray) -> FloatArray:
        log_x = log(x)
        z = (log_x - self._get_log_unit()) / self.scale
        values = self._compute_standard_log_density(z) - log(self.scale) - log_x
        if np.isfinite(log_x).all():
            return values
        values = np.where(np.isfinite(log_x), values, -np.inf)
        return self._replace_where(x == 0, values, lambda rows, _: rows._compute_log_density_at_zero(), x)

    @override
    def _compute_log_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        return self._compute_standard_log_tail(self._standardize(x), is_upper)

    @override
    def _compute_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        return exp(self._get_log_unit() + self.scale * self._compute_standard_quantile(q, is_upper))

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        with np.errstate(all="ignore"):
            return exp(self._get_log_unit() + self.scale * self._draw_standard_samples(rng, size))

    @override
    def _compute_crps(self, x: FloatArray) -> FloatArray:
        return self._convert_mean_minimum_to_crps(self._compute_unit() * self._compute_unit_mean_minimum(), x)

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean, which is infinite where it does not exist."""
        return evaluate_in_blocks(self, lambda rows, _: rows._compute_mean())

    @override
    def var(self) -> FloatArray:
        """Return each row's variance, which is infinite where it does not exist."""
        return evaluate_in_blocks(self, lambda rows, _: rows._compute_variance())

    def _build_ray(self, start: FloatArray, is_upper: bool, length: FloatArray | float = np.inf) -> _Ray:
        # No integral depends on loc, so rows that share the other parameters share one.
        standard = self._replace(loc=np.ones(()))
        shape = broadcast_shapes([standard.shape, np.shape(start), np.shape(length)])
        log_density = standard._compute_standard_log_density(start)
        hazard = np.nan_to_num(exp(log_density - standard._compute_standard_log_tail(start, is_upper)))
        log_start, log_normalizer = (
            self.scale * (start - self._get_center()),
            log_density - standard._compute_log_kernel(start),
        )
        start, unit, length, log_start, log_normalizer = (
            np.broadcast_to(values, shape).ravel()
            for values in (start, 1 / (hazard + self.scale), length, log_start, log_normalizer)
        )
        rows = standard._flatten_rows(shape)
        return _Ray(shape, rows, start, 1 if is_upper else -1, unit, length, log_start, log_normalizer)

    def _integrate_sides(self, order: int) -> tuple[FloatArray, FloatArray]:
        """Return the parts of E |X - 1|^order from below and from above the center."""
        center, zero, is_infinite = self._get_center(), np.zeros(()), self._get_tail_index() <= order
        lower, upper = (
            self._build_ray(center, is_upper, np.where(is_infinite, 0, np.inf)).integrate_power(zero, order)
            for is_upper in (False, True)
        )
        return lower, np.where(is_infinite, np.inf, upper)

    def _compute_unit_mean_minimum(self) -> FloatArray:
        """Return E min(X, X') of two draws, which is 1 + 2 E (X - 1) S(X) for the survival function S."""
        center, index = self._get_center(), self._get_tail_index()
        lower_nested, lower = self._build_ray(center, False, np.where(index <= 0.5, 0, np.inf)).integrate_tail_moment()
        upper, _ = self._build_ray(center, True, np.where(index < 1, 0, np.inf)).integrate_tail_moment()
        if (is_heavy := (index > 0.5) & (index < 1)).any():
            upper = upper + self._build_ray(center, True, np.where(is_heavy, np.inf, 0)).integrate_heavy_tail_moment()
        return np.where(index <= 0.5, np.inf, 1 + 2 * (upper + lower - lower_nested))

    def _compute_mean(self) -> FloatArray:
        lower, upper = self._integrate_sides(1)
        return self._compute_unit() * (1 + upper - lower)

    def _compute_variance(self) -> FloatArray:
        (lower, upper), moment = self._integrate_sides(1), np.add(*self._integrate_sides(2))
        return self._compute_unit() ** 2 * np.where(np.isinf(moment), np.inf, moment - (upper - lower) ** 2)

    @override
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        z, center, sign = self._standardize(x), self._get_center(), 1 if is_upper else -1
        is_infinite, log_origin = is_upper & (self._get_tail_index() <= 1), self.scale * (z - center)
        # The outer ray starts at x or at the center, whichever is further out. The inner one leads from there to x.
        outer_length = np.where(is_infinite | (sign * z == np.inf), 0, np.inf)
        inner_length = np.where(is_infinite, 0, np.maximum(sign * (center - z), 0))
        total = self._build_ray(sign * np.maximum(sign * z, sign * center), is_upper, outer_length).integrate_power(
            log_origin, 1
        )
        total = total + self._build_ray(center, not is_upper, inner_length).integrate_power(log_origin, 1)
        return np.where(is_infinite, np.inf, self._compute_unit() * total + is_upper * np.maximum(-x, 0))


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ClosedFormLogTransformed(LogTransformed):
    """A log-transformed distribution whose moments and size-biased distribution have closed forms."""

    @abstractmethod
    def _compute_cumulant_function(self, t: FloatArray) -> FloatArray:
        """Return log E exp(t Z) at a t > 0 where it is finite."""

    @abstractmethod
    def _compute_biased_log_tail(self, z: FloatArray, is_upper: bool) -> FloatArray:
        """Return a log tail of Z under the density that is proportional to exp(scale z) f(z)."""

    def _compute_log_moment(self, order: int) -> FloatArray:
        """Return log E exp(order scale Z)."""
        return np.where(self._get_tail_index() <= order, np.inf, self._compute_cumulant_function(order * self.scale))

    @override
    def _compute_mean(self) -> FloatArray:
        return exp(self.loc + self._compute_log_moment(1))

    @override
    def _compute_variance(self) -> FloatArray:
        first, second = self._compute_log_moment(1), self._compute_log_moment(2)
        variance = exp(2 * self.loc + second) * np.maximum(-expm1(2 * first - second), 0)
        return np.where(second == np.inf, np.inf, variance)

    @override
    def _compute_tail_square(self, x: FloatArray) -> FloatArray:
        log_tail = self._replace(scale=2 * self.scale)._compute_biased_log_tail(self._standardize(x), True)
        return exp(2 * self.loc + self._compute_log_moment(2) + log_tail)

    @override
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        z, log_mean = self._standardize(x), self.loc + self._compute_log_moment(1)
        difference = exp(log_mean + self._compute_biased_log_tail(z, is_upper))
        difference = difference - x * exp(self._compute_standard_log_tail(z, is_upper))
        if is_upper:
            return np.where(log_mean == np.inf, np.inf, difference)

        def integrate_deficit(rows: Self, x: FloatArray) -> FloatArray:
            return LogTransformed._compute_partial_moment(rows, x, False)

        return self._replace_where(log_mean == np.inf, -difference, integrate_deficit, x)
