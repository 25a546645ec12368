"""The part of an outcome that lies between a deductible and a limit."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self, override

import numpy as np

from probreg._typing import DataLike, FloatArray, IndexArray
from probreg.distributions.base import Distribution, FunctionName
from probreg.distributions.discrete.ordinal import as_numeric_distribution
from probreg.distributions.numerics.quadrature import integrate_adaptively, integrate_outward
from probreg.distributions.parameters import Shape, as_parameter, broadcast_shapes
from probreg.distributions.vectorized import VectorizedDistribution, evaluate_in_blocks

# The tails of the part of an outcome that enters the layer, at which its integrals are split.
_BREAKPOINT_LEVELS = np.array([1 - 1e-9, 0.5, 1e-3, 1e-9])[:, None]
# A difference of partial moments that is smaller than this fraction of them is replaced by quadrature.
_CANCELLATION_LIMIT = 1e-5
_QUADRATURE_BLOCK_SIZE = 512

# Takes the distance from the start of an integral, and the log of a tail there.
type TailIntegrand = Callable[[FloatArray, FloatArray], FloatArray]


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Layer(VectorizedDistribution):
    """Distributions of the payment min(max(y - deductible, 0), limit): the result of `Distribution.layer`.

    There are atoms at 0 and at the limit, where `log_score` is the log mass.

    Parameters
    ----------
    severity : Distribution
        The distribution of y, which has one output.
    deductible : float or array_like
        The part of y that is not paid.
    limit : float or array_like
        The largest payment, which is positive and may be infinite.
    """

    severity: Distribution
    deductible: FloatArray
    limit: FloatArray

    _row_fields: ClassVar = {"deductible": 0, "limit": 0}
    _nested_fields = ("severity",)

    def __init__(self, severity: Distribution, deductible: DataLike = 0.0, limit: DataLike = np.inf) -> None:
        self._set_fields(
            severity=as_numeric_distribution(severity, "severity"),
            deductible=as_parameter(deductible, "deductible"),
            limit=as_parameter(limit, "limit", 0, closed="right"),
            names=severity.names,
        )

    @override
    def _has_atoms(self) -> bool:
        return True

    @override
    def _split_components(self) -> list[tuple[FloatArray, Distribution]]:
        return [(weight, self._replace(severity=part)) for weight, part in self.severity._split_components()]

    def _evaluate_severity(self, function: FunctionName, payment: FloatArray | float) -> FloatArray:
        y = np.asarray(self.deductible + payment)
        if self.severity.discrete:
            y = np.where(abs(y - np.rint(y)) < 1e-15 * (abs(y) + abs(self.deductible)), np.rint(y), y)
        return self.severity._evaluate_function(function, y)

    @override
    def _compute_log_density(self, x: FloatArray) -> FloatArray:
        values = np.where((x < 0) | (x > self.limit), -np.inf, self._evaluate_severity("log_score", x))
        values = self._replace_where(x == 0, values, lambda rows, x: rows._evaluate_severity("logcdf", x), x)
        return self._replace_where(x == self.limit, values, lambda rows, x: rows._evaluate_severity("logfrom", x), x)

    @override
    def _compute_log_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        values = self._evaluate_severity("logsf" if is_upper else "logcdf", x)
        return np.where((x < 0) | (x >= self.limit), np.where((x < 0) == is_upper, 0, -np.inf), values)

    @override
    def _call_primitive(self, function: FunctionName, x: FloatArray) -> FloatArray:
        if function not in ("cdf", "sf"):
            return super()._call_primitive(function, x)
        # Without the rounding of a log, ppf inverts cdf exactly at the severity's atoms.
        return np.where(
            (x < 0) | (x >= self.limit), (x < 0) == (function == "sf"), self._evaluate_severity(function, x)
        )

    @override
    def _compute_log_left_limit(self, x: FloatArray, is_upper: bool) -> FloatArray:
        values = self._evaluate_severity("logfrom" if is_upper else "logbelow", x)
        return np.where((x <= 0) | (x > self.limit), np.where((x <= 0) == is_upper, 0, -np.inf), values)

    def _apply_terms(self, y: FloatArray) -> FloatArray:
        return np.clip(y - self.deductible, 0, self.limit)

    @override
    def _compute_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        return self._apply_terms(self.severity._evaluate_function("isf" if is_upper else "ppf", q))

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        return self._apply_terms(self.severity._draw_samples(rng, size))

    def _integrate_tail(
        self, integrand: TailIntegrand, start: FloatArray, is_upper: bool, is_infinite: FloatArray | bool = False
    ) -> FloatArray:
        """Return an integral over the payments above or below `start`, or infinity at the rows of `is_infinite`."""
        shape = broadcast_shapes([self.shape, np.shape(start)])
        start = np.broadcast_to(np.where(is_infinite, np.nan, start), shape)
        integral = evaluate_in_blocks(
            self._flatten_rows(shape),
            lambda rows, start: rows._integrate_block(integrand, start, is_upper),
            start.ravel(),
            _QUADRATURE_BLOCK_SIZE,
        )
        return np.where(is_infinite, np.inf, integral.reshape(shape))

    def _integrate_block(self, integrand: TailIntegrand, start: FloatArray, is_upper: bool) -> FloatArray:
        deductible = np.broadcast_to(self.deductible, start.shape)
        origin, end = deductible + start, deductible + (self.limit if is_upper else 0)

        # The variable is y - shift. Counts keep their integers, and otherwise small distances stay exact.
        shift = origin * (not self.severity.discrete)
        offset = origin - shift

        def evaluate_integrand(rows: IndexArray, v: FloatArray) -> FloatArray:
            severity = self.severity._select_rows(start.shape, rows)
            log_tail = severity._evaluate_function("logsf" if is_upper else "logcdf", shift[rows] + v)
            return integrand(abs(v - offset[rows]), log_tail)

        levels = _BREAKPOINT_LEVELS * self.severity._evaluate_function("sf" if is_upper else "cdf", origin)
        quantiles = self.severity._evaluate_function("isf" if is_upper else "ppf", np.maximum(levels, 1e-300))
        is_unbounded = np.isinf(end) & ~np.isnan(start)
        end = np.where(is_unbounded, np.clip(quantiles[-1], origin, 1e300), end)
        breakpoints = np.vstack([origin, np.clip(quantiles, np.minimum(origin, end), np.maximum(origin, end)), end])
        total = integrate_adaptively(
            evaluate_integrand, np.sort(breakpoints - shift, axis=0), 0.0, self.severity.discrete
        )

        def evaluate_remainder(rows: IndexArray, t: FloatArray) -> FloatArray:
            distance = (end - origin)[rows] * np.exp(t)
            return np.where(distance < 1e300, distance * evaluate_integrand(rows, offset[rows] + distance), 0)

        length = np.where(is_unbounded & (end > origin), np.inf, 0)
        return total + integrate_outward(evaluate_remainder, np.full(len(start), 0.03), length)

    @override
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        inside, end = np.clip(x, 0, self.limit), self.limit if is_upper else 0.0
        near, far = (self._evaluate_severity("excess" if is_upper else "deficit", bound) for bound in (inside, end))

        def integrate(rows: Self, start: FloatArray) -> FloatArray:
            return rows._integrate_tail(lambda _, log_tail: np.exp(log_tail), start, is_upper)

        difference = np.where(inside == end, 0, near - far)
        is_inaccurate = ((difference < _CANCELLATION_LIMIT * near) | np.isinf(far)) & (inside != end)
        outside = np.maximum(-x if is_upper else x - self.limit, 0)
        return self._replace_where(is_inaccurate, difference, integrate, inside) + outside

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean payment. With a finite limit it is finite for any severity."""
        return self._evaluate_function("excess", np.zeros(()))

    @override
    def var(self) -> FloatArray:
        return evaluate_in_blocks(self, lambda rows, _: rows._compute_variance())

    def _compute_variance(self) -> FloatArray:
        def compute_square_excess(y: FloatArray) -> tuple[FloatArray, FloatArray]:
            """Return E (Y^2 - y^2) [Y > y], and its first term."""
            square = np.where(y < np.inf, self.severity._compute_tail_square(y), 0)
            return square - np.where(y < np.inf, y * y * self.severity._evaluate_function("sf", y), 0), square

        mean, (near, square) = self.mean(), compute_square_excess(self.deductible)
        variance = near - compute_square_excess(self.deductible + self.limit)[0] - mean * (2 * self.deductible + mean)
        is_accurate = variance > _CANCELLATION_LIMIT * (square + mean * mean)
        return self._replace_where(~is_accurate, variance, Layer._integrate_variance, mean)

    def _integrate_variance(self, mean: FloatArray) -> FloatArray:
        def compute_integrand(distance: FloatArray, log_tail: FloatArray) -> FloatArray:
            return 2 * np.exp(np.log(distance) + log_tail)

        is_infinite = np.isinf(self.limit)
        if is_infinite.any():
            is_infinite = is_infinite & ~np.isfinite(self.severity.var())
        above, below = (self._integrate_tail(compute_integrand, mean, side, is_infinite) for side in (True, False))
        return above + below

    @override
    def _compute_crps(self, x: FloatArray) -> FloatArray:
        zero, is_infinite = np.zeros(()), np.isinf(self.limit)
        if is_infinite.any():
            is_infinite = is_infinite & np.isinf(self._evaluate_severity("crps", zero))
        mean_minimum = self._integrate_tail(lambda _, log_tail: np.exp(2 * log_tail), zero, True, is_infinite)
        return self._convert_mean_minimum_to_crps(mean_minimum, x)
