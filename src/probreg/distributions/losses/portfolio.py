"""The total loss of independent policies."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, Self, override

import numpy as np

from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.distributions.base import Distribution
from probreg.distributions.losses.enclosure import enclose_cdf
from probreg.distributions.losses.lattice import TILT, LossModel
from probreg.distributions.losses.lookup import evaluate_lattices
from probreg.distributions.losses.pooling import PooledModel, pool_policies
from probreg.distributions.losses.total import (
    TotalLoss,
    compute_compound_support,
    compute_compound_variance,
    find_infinite_crps,
    multiply_counts,
)
from probreg.distributions.parameters import Shape, as_parameter, broadcast_shapes

# The error is measured on the lattices that contain these upper tails of the positive total.
_CHECKED_TAILS = np.array([0.9999, 0.999, 0.99, 0.9, 0.8, 0.65, 0.5, 0.35, 0.2, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4])
# Halving the resolution multiplies a smooth error by 4, and the measured difference is then 3 times the error. At an
# atom between lattice points, the difference is at least a quarter of the error.
_SAFETY_FACTOR = 4


def _read_outcome(y: float) -> float:
    if (values := as_parameter(y, "y")).ndim:
        raise ValueError(f"y must be one number, but its shape is {values.shape}.")
    return float(values)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class PortfolioLoss(TotalLoss):
    """The distribution of the total loss of independent policies: the result of `Compound.sum`.

    It is a single distribution. The mean and the variance are exact, and the other functions come from the fast Fourier
    transform, whose accuracy `error_bound` and `tail_error_bound` estimate. `compute_cdf_bounds` gives proven bounds.

    Parameters
    ----------
    frequency, severity : Distribution
        The policies' claim counts and claim sizes, which `Compound` has checked.
    """

    frequency: Distribution
    severity: Distribution

    _row_fields: ClassVar = {}

    def __init__(self, frequency: Distribution, severity: Distribution) -> None:
        if math.prod(broadcast_shapes([frequency.shape, severity.shape])) == 0:
            raise ValueError("The portfolio has no rows. Select at least one policy before calling sum().")
        self._set_fields(frequency=frequency, severity=severity)

    @property
    @override
    def shape(self) -> Shape:
        return ()

    @property
    def _policy_shape(self) -> Shape:
        return broadcast_shapes([self.frequency.shape, self.severity.shape])

    @override
    def _select_rows(self, shape: Shape, index: Any) -> Self:
        if not shape and np.broadcast_to(0, shape)[index].size != 1:
            raise IndexError("A PortfolioLoss is a single distribution, so it has no rows.")
        return self

    def _pool_policies(self, coarsening: int) -> PooledModel:
        frequency, severity = (rows._flatten_rows(self._policy_shape) for rows in (self.frequency, self.severity))
        with np.errstate(all="ignore"):
            return pool_policies(frequency, severity, coarsening)

    @functools.cached_property
    def _pooled_model(self) -> PooledModel:
        return self._pool_policies(1)

    @property
    @override
    def _model(self) -> LossModel:
        return self._pooled_model.model

    @functools.cached_property
    def _coarse_model(self) -> LossModel:
        return self._pool_policies(2).model

    @functools.cached_property
    def _location_error(self) -> float:
        """The error in the mean of the limited claims' total, measured against every policy's own distribution."""
        cap = np.array(self._pooled_model.cap)
        limited_means = cap - self.severity._evaluate_function("deficit", cap)
        return abs(float(self._sum_policies(self.frequency.mean() * limited_means)) - self._pooled_model.limited_mean)

    @functools.cached_property
    def error_bound(self) -> float:
        """A bound on the absolute error of `cdf` and `sf`, at any outcome.

        It is four times the largest change when every resolution of the computation is halved, plus the terms for
        wrap-around and for the moments that pooling changes. So the true quantile of q lies between
        `ppf(q - error_bound)` and `ppf(q + error_bound)`.
        """
        return self.tail_error_bound(0)

    def tail_error_bound(self, y: float) -> float:
        """Return `error_bound` for the outcomes from y up. In the upper tail it is much smaller.

        Parameters
        ----------
        y : float
            The smallest outcome of interest.

        Returns
        -------
        float
        """
        lowest = _read_outcome(y)
        if (tail := float(self.sf(max(lowest, 0)))) == 0:
            return 0.0
        quantiles, row = self.isf(tail * _CHECKED_TAILS), np.zeros(1, dtype=np.intp)
        errors = []
        with np.errstate(all="ignore"):
            for level in np.unique(self._model.find_levels(row, quantiles)):
                table = self._model.get_table(row, np.array([level]))
                count = table.survival.shape[1]
                x = ((table.start + np.arange(0.5, count, max(count >> 14, 1))) * table.step)[0]
                x = x[(x >= lowest) & (x > 0) & (self._model.find_levels(row, x) == level)]
                fine, coarse = (
                    evaluate_lattices(model, "sf", np.zeros(len(x), dtype=np.intp), x)
                    for model in (self._model, self._coarse_model)
                )
                shifted = evaluate_lattices(
                    self._model, "sf", np.zeros(len(x), dtype=np.intp), x + self._location_error
                )
                errors.append((_SAFETY_FACTOR * abs(fine - coarse) + abs(fine - shifted)).max(initial=0))
        # The Edgeworth term decreases in the tail at least as fast as this factor.
        skewness_error = self._pooled_model.skewness_error * min(100 * tail**0.8, 1)
        return min(float(max(errors) + skewness_error + math.exp(-TILT) * tail + 1e-10), 1.0)

    def compute_cdf_bounds(self, y: float) -> tuple[float, float]:
        """Return proven lower and upper bounds on the probability that the total is at most y.

        Unlike `error_bound`, they rest on no estimate of an error. They are wider, and take up to a few seconds,
        because every policy is transformed on its own. The limit is 131,072 policies, unless the counts are Poisson
        and all policies have one severity.

        Parameters
        ----------
        y : float
            The outcome.

        Returns
        -------
        lower, upper : float
        """
        if (outcome := _read_outcome(y)) <= 0:
            log_zero_mass = self.frequency._compute_log_pgf(0j - self.severity.sf(0)).real
            probability = math.exp(self._sum_policies(np.asarray(log_zero_mass, float))) * (outcome == 0)
            return probability, probability
        with np.errstate(all="ignore"):
            return enclose_cdf(self.frequency, self.severity, self._policy_shape, outcome)

    def _sum_policies(self, values: FloatArray) -> FloatArray:
        return np.broadcast_to(values, self._policy_shape).sum()

    @override
    def mean(self) -> FloatArray:
        """Return the mean total, which is infinite if that of any policy is."""
        return self._sum_policies(multiply_counts(self.frequency.mean(), self.severity.mean()))

    @override
    def var(self) -> FloatArray:
        """Return the variance of the total, which is infinite if that of any policy is."""
        return self._sum_policies(compute_compound_variance(self.frequency, self.severity))

    @override
    def _compute_support(self) -> tuple[FloatArray, FloatArray]:
        lowest, highest = compute_compound_support(self.frequency, self.severity)
        return self._sum_policies(lowest), self._sum_policies(highest)

    @override
    def _has_infinite_crps(self) -> BoolArray:
        return np.asarray(find_infinite_crps(self.frequency, self.severity).any())

    @functools.cached_property
    def _large_claim_counts(self) -> tuple[FloatArray, FloatArray]:
        """Rough values of the total, and the expected numbers of claims that are large enough to cause them."""
        edges = np.append(0, np.minimum(self._model.median_claim * np.exp(np.arange(0, 100, 0.125)), 1e300))
        integrals = np.vstack(
            [part.frequency.mean() * part.claims.integrate_survival(edges[None]) for part in self._model.parts]
        ).sum(axis=0)
        return edges[1:] + integrals.cumsum(), np.fmin.accumulate(integrals / np.diff(edges))

    @override
    def _estimate_quantile(self, rows: IndexArray, q: FloatArray) -> FloatArray:
        (totals, counts), (lower_bound, min_span) = self._large_claim_counts, self._model.window
        return np.maximum(totals[np.searchsorted(-counts[:-1], -q)], lower_bound + 2 * min_span)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        return self._evaluate_function("isf", np.asarray(1 - rng.random(size)))
