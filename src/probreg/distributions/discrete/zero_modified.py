"""Counts whose probability of 0 is modified: zero inflation and hurdles."""

import dataclasses
from abc import abstractmethod
from typing import ClassVar, Self, override

import numpy as np

from probreg._core.distributions.special import exp, expm1, log, log1p
from probreg._typing import DataLike, FloatArray
from probreg.distributions.base import Distribution
from probreg.distributions.discrete.ordinal import as_count_distribution
from probreg.distributions.numerics.special import (
    ComplexArray,
    PanjerParameters,
    compute_complex_log_average,
    compute_log_complement,
    compute_log_sum,
)
from probreg.distributions.parameters import Shape, as_parameter, broadcast_shapes, require_between
from probreg.distributions.vectorized import VectorizedDistribution, evaluate_in_blocks

_ZERO = np.zeros(())
# The rounding error of a quantile's upper tail is below this fraction of it, plus the margin of isf or of ppf.
_LEVEL_TOLERANCE, _MIN_UPPER_MARGIN, _MIN_LOWER_MARGIN = 1e-8, 1e-300, 1e-15


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ZeroModified(VectorizedDistribution):
    """Distributions in which the masses of the positive `counts` are multiplied by one factor."""

    counts: Distribution
    zero: FloatArray

    _is_discrete = True
    _row_fields: ClassVar = {"zero": 0}
    _nested_fields = ("counts",)

    def __init__(self, counts: Distribution, zero: DataLike) -> None:
        counts = as_count_distribution(counts, "counts")
        self._set_fields(counts=counts, zero=as_parameter(zero, "zero", 0, 1, "both"))

    @abstractmethod
    def _compute_log_factor(self) -> FloatArray:
        """Return the log of the factor of the positive counts' masses."""

    @abstractmethod
    def _modify_log_zero_mass(self, log_mass: FloatArray) -> FloatArray:
        """Return log P(Y = 0), given that of `counts`."""

    def _compute_log_zero_mass(self) -> FloatArray:
        return self._modify_log_zero_mass(self.counts._evaluate_function("log_score", _ZERO))

    @override
    def mean(self) -> FloatArray:
        return evaluate_in_blocks(self, lambda rows, _: np.exp(rows._compute_log_factor()) * rows.counts.mean())

    @override
    def var(self) -> FloatArray:
        def compute_variance(rows: Self, _: FloatArray) -> FloatArray:
            log_factor = rows._compute_log_factor()
            variance = rows.counts.var() - np.expm1(log_factor) * rows.counts.mean() ** 2
            return np.maximum(np.exp(log_factor) * variance, 0)

        return evaluate_in_blocks(self, compute_variance)

    @override
    def _compute_log_density(self, x: FloatArray) -> FloatArray:
        log_mass = self.counts._evaluate_function("log_score", x)
        log_positive_mass = np.minimum(self._compute_log_factor() + log_mass, 0)
        return np.where(x == 0, self._modify_log_zero_mass(log_mass), log_positive_mass)

    def _sum_lower_masses(self, x: FloatArray) -> FloatArray:
        """Return log P(Y <= x) for x >= 0."""
        log_cdf, log_zero = (self.counts._evaluate_function("logcdf", count) for count in (x, _ZERO))
        log_positive = log_cdf + compute_log_complement(np.fmin(log_zero - log_cdf, 0))
        return compute_log_sum(self._modify_log_zero_mass(log_zero), self._compute_log_factor() + log_positive)

    @override
    def _compute_log_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        log_sf = np.minimum(self._compute_log_factor() + self.counts._evaluate_function("logsf", x), 0)
        if is_upper:
            return np.where(x < 0, 0, log_sf)
        is_small = (log_sf > -0.01) & (x >= 0)
        log_cdf = self._replace_where(is_small, compute_log_complement(log_sf), ZeroModified._sum_lower_masses, x)
        return np.where(x < 0, -np.inf, log_cdf)

    def _compute_positive_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        """Return a quantile that is known to be positive."""
        factor = np.exp(self._compute_log_factor())
        upper_level = np.minimum((q if is_upper else 1 - q) / factor, 1)
        count = self.counts._evaluate_function("isf", upper_level)
        if not is_upper:

            def invert_lower_tail(rows: Self, q: FloatArray) -> FloatArray:
                level = (q - np.exp(rows._compute_log_zero_mass())) / np.exp(rows._compute_log_factor())
                return rows.counts._evaluate_function("ppf", rows.counts._evaluate_function("cdf", _ZERO) + level)

            count = self._replace_where(upper_level > 0.99, count, invert_lower_tail, q)
        # The level of the base was rounded, which can move the result by one count.
        tails = self._call_primitive("sf" if is_upper else "cdf", np.stack([count - 1, count]))
        is_short = (tails > q if is_upper else tails < q).sum(axis=0)
        return np.maximum(np.where((q > 0) & (q < 1), count - 1 + is_short, count), 1)

    @override
    def _compute_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        # A quantile of `counts` is the result if the rounding error of its level cannot change it.
        factor, tail = exp(self._compute_log_factor()), q if is_upper else 1 - q
        margin = _LEVEL_TOLERANCE * tail + (_MIN_UPPER_MARGIN if is_upper else _MIN_LOWER_MARGIN)
        levels = np.empty((2, *broadcast_shapes([np.shape(q), self.shape])))
        levels[0], levels[1] = (tail - margin) / factor, (tail + margin) / factor
        high, low = np.where(levels >= 1, 0, self.counts._evaluate_function("isf", np.clip(levels, 0, 1)))
        return self._replace_where(high != low, high, lambda rows, q: rows._invert_tail_exactly(q, is_upper), q)

    def _invert_tail_exactly(self, q: FloatArray, is_upper: bool) -> FloatArray:
        log_zero = self._compute_log_zero_mass()
        tail = self._call_primitive("sf" if is_upper else "cdf", _ZERO)
        is_zero = (tail <= q if is_upper else tail >= q) & (log_zero > -np.inf)
        is_positive = ~is_zero & ~np.isnan(q + tail)
        zeros = np.where(is_zero, 0.0, np.nan)
        return self._replace_where(is_positive, zeros, lambda rows, q: rows._compute_positive_quantile(q, is_upper), q)

    @override
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        factor, positive = np.exp(self._compute_log_factor()), np.maximum(x, 0)
        if is_upper:
            return factor * self.counts._evaluate_function("excess", positive) + positive - x

        def convert_excess(rows: Self, x: FloatArray) -> FloatArray:
            return x - rows.mean() + rows._compute_partial_moment(x, True)

        deficit = factor * self.counts._evaluate_function("deficit", positive) + (1 - factor) * positive
        # With a large factor those two terms cancel.
        return self._replace_where(factor > 2, deficit, convert_excess, positive)

    @override
    def _get_panjer_parameters(self) -> PanjerParameters | None:
        if (counts := self.counts._get_panjer_parameters()) is None:
            return None
        return counts._replace(factor=counts.factor * np.exp(self._compute_log_factor()))

    @override
    def _has_closed_form_pgf(self) -> bool:
        return self.counts._has_closed_form_pgf()

    @override
    def _compute_log_pgf(self, w: ComplexArray) -> ComplexArray:
        log_factor = self._compute_log_factor()
        weights = [np.exp(log_factor), -np.expm1(log_factor)]
        return compute_complex_log_average(weights, [self.counts._compute_log_pgf(w), np.zeros((), dtype=complex)])

    @override
    def _compute_crps(self, x: FloatArray) -> FloatArray:
        mean_minimum = np.exp(2 * self._compute_log_factor()) * self.counts._evaluate_function("crps", _ZERO)
        return self._convert_mean_minimum_to_crps(mean_minimum, x)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ZeroInflated(ZeroModified):
    """Zero-inflated counts: 0 with the probability `zero`, and otherwise a draw from `counts`, which may also be 0.

    Parameters
    ----------
    counts : Distribution
        A distribution of counts, such as `Poisson` or `NegativeBinomial`.
    zero : float or array_like
        The probability of an extra zero.
    """

    @override
    def _compute_log_factor(self) -> FloatArray:
        return log1p(-self.zero)

    @override
    def _modify_log_zero_mass(self, log_mass: FloatArray) -> FloatArray:
        positive_mass = (self.zero - 1) * expm1(log_mass)
        log_sum = compute_log_sum(log(self.zero), log1p(-self.zero) + log_mass)
        return np.where(positive_mass < 0.5, log1p(-positive_mass), log_sum)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self.counts._draw_samples(rng, size) * (rng.random(size) >= self.zero)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Hurdle(ZeroModified):
    """Hurdle counts: 0 with the probability `zero`, and otherwise a draw from `counts`, given that it is positive.

    Parameters
    ----------
    counts : Distribution
        A distribution of counts with a positive mean, such as `Poisson` or `NegativeBinomial`.
    zero : float or array_like
        The probability of 0. With the value 0, the result is the zero-truncated distribution.
    """

    def __init__(self, counts: Distribution, zero: DataLike) -> None:
        super().__init__(counts, zero)
        require_between(np.asarray(self.counts.mean()), "The mean of counts", 0, np.inf, "neither")

    @override
    def _compute_log_factor(self) -> FloatArray:
        return log1p(-self.zero) - self.counts._evaluate_function("logsf", _ZERO)

    @override
    def _modify_log_zero_mass(self, log_mass: FloatArray) -> FloatArray:
        return log(self.zero)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        def draw_by_inversion(rows: Self, rejected: FloatArray) -> FloatArray:
            levels = (1 - rng.random(rejected.shape)) * rows.counts._evaluate_function("sf", _ZERO)
            return np.maximum(rows.counts._evaluate_function("isf", levels), 1)

        is_positive, draws = rng.random(size) >= self.zero, np.asarray(self.counts._draw_samples(rng, size))
        counts = self._replace_where(is_positive & (draws == 0), draws, draw_by_inversion, draws)
        return np.where(is_positive, counts, 0).astype(draws.dtype)
