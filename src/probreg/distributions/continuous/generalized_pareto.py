"""The generalized Pareto distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._core.distributions.special import exp, log, log1p
from probreg._typing import DataLike, FloatArray
from probreg.distributions.numerics.special import (
    compute_log_complement,
    compute_scaled_expm1,
    compute_scaled_log1p,
    convert_log_sf,
)
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.vectorized import VectorizedDistribution


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class GeneralizedPareto(VectorizedDistribution):
    """Generalized Pareto distributions, with P(Y > y) = (1 + xi * y / scale)^(-1 / xi) for y >= 0.

    The mean is infinite when xi >= 1, the variance when xi >= 1/2, and the CRPS when xi >= 2.

    Parameters
    ----------
    scale : float or array_like
        The scale, which is positive.
    xi : float or array_like
        The shape. 0 gives the exponential distribution, and a negative value the upper bound -scale / xi.
    """

    scale: FloatArray
    xi: FloatArray

    _row_fields: ClassVar = {"scale": 0, "xi": 0}

    def __init__(self, scale: DataLike, xi: DataLike) -> None:
        self._set_fields(scale=as_parameter(scale, "scale", 0), xi=as_parameter(xi, "xi"))

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean, which is infinite when xi >= 1."""
        with np.errstate(divide="ignore"):
            return self._broadcast_to_rows(self.scale / np.maximum(1 - self.xi, 0))

    @override
    def var(self) -> FloatArray:
        """Return each row's variance, which is infinite when xi >= 1/2."""
        with np.errstate(divide="ignore"):
            return self._broadcast_to_rows(self.mean() ** 2 / np.maximum(1 - 2 * self.xi, 0))

    def _compute_cumulative_hazard(self, x: FloatArray) -> FloatArray:
        return compute_scaled_log1p(self.xi, np.maximum(x, 0) / self.scale)

    @override
    def _compute_log_density(self, x: FloatArray) -> FloatArray:
        exponent = np.where(self.xi == -1, 0, (1 + self.xi) * self._compute_cumulative_hazard(x))
        return np.where((x < 0) | (self.xi * x < -self.scale), -np.inf, -exponent - log(self.scale))

    @override
    def _compute_log_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        log_tail = -self._compute_cumulative_hazard(x)
        return log_tail if is_upper else compute_log_complement(log_tail)

    @override
    def _compute_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        return convert_log_sf(self._compute_log_tail(x, True), is_upper)

    @override
    def _compute_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        return self.scale * compute_scaled_expm1(self.xi, 0.0 - (log(q) if is_upper else log1p(-q)))

    @override
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        xi, hazard = self.xi, self._compute_cumulative_hazard(x)
        if is_upper:
            return np.where(xi >= 1, np.inf, self.scale * exp((xi - 1) * hazard) / (1 - xi) + np.maximum(-x, 0))
        z = np.maximum(x, 0) / self.scale
        series = z * z / 2 * (1 - (1 + xi) * z / 3 * (1 - (1 + 2 * xi) * z / 4 * (1 - (1 + 3 * xi) * z / 5)))
        return self.scale * np.where(z * (1 + abs(xi)) < 1e-3, series, z - compute_scaled_expm1(xi - 1, hazard))

    @override
    def _compute_tail_square(self, x: FloatArray) -> FloatArray:
        x = np.maximum(x, 0)
        mean_excess = (self.scale + self.xi * x) / (1 - self.xi)
        square = (x + mean_excess) ** 2 + mean_excess**2 / np.maximum(1 - 2 * self.xi, 0)
        return square * exp(-self._compute_cumulative_hazard(x))

    @override
    def _compute_crps(self, x: FloatArray) -> FloatArray:
        return self._convert_mean_minimum_to_crps(self.scale / np.maximum(2 - self.xi, 0), x)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        with np.errstate(all="ignore"):
            return self.scale * compute_scaled_expm1(self.xi, rng.standard_exponential(size))
