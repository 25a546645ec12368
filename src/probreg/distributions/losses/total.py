"""The base of sums of claims, whose functions are read from lattices."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import override

import numpy as np

from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.distributions.base import Distribution, FunctionName
from probreg.distributions.losses.lattice import LossModel
from probreg.distributions.losses.lookup import evaluate_lattices, integrate_squared_survival, search_quantiles
from probreg.distributions.vectorized import VectorizedDistribution


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class TotalLoss(VectorizedDistribution):
    """Distributions of a sum of non-negative claims, with an atom at 0."""

    _max_block_row_count = 256

    @property
    @abstractmethod
    def _model(self) -> LossModel:
        """The totals of the flattened rows."""

    @abstractmethod
    def _compute_support(self) -> tuple[FloatArray, FloatArray]:
        """Return the smallest and the largest total."""

    @abstractmethod
    def _has_infinite_crps(self) -> BoolArray:
        """Return whether the integral of P(S > x)^2 diverges."""

    @abstractmethod
    def _estimate_quantile(self, rows: IndexArray, q: FloatArray) -> FloatArray:
        """Return a starting value for the outcome whose upper tail is q."""

    @override
    def _has_atoms(self) -> bool:
        return True

    def _get_log_zero_mass(self) -> FloatArray:
        return self._model.log_zero_mass.reshape(self.shape)

    def _apply_to_elements(
        self,
        mask: BoolArray,
        function: Callable[[IndexArray, FloatArray], FloatArray],
        x: FloatArray,
        default: FloatArray | float,
    ) -> FloatArray:
        """Return `function(model rows, x)` at the elements of `mask`, and `default` elsewhere."""
        rows = np.arange(len(self._model.unit)).reshape(self.shape)
        mask, rows, x, defaults = np.broadcast_arrays(mask, rows, x, default)
        result = np.array(defaults, dtype=float)
        if mask.any():
            result[mask] = function(rows[mask], x[mask])
        return result

    def _look_up(self, function: FunctionName, x: FloatArray, default: FloatArray | float) -> FloatArray:
        def evaluate(rows: IndexArray, x: FloatArray) -> FloatArray:
            return evaluate_lattices(self._model, function, rows, x)

        return self._apply_to_elements((x > 0) & (x < np.inf), evaluate, x, default)

    def _convert_survival(self, survival: FloatArray, is_upper: bool, includes_zero: BoolArray) -> FloatArray:
        if is_upper:
            return np.log(survival)
        log_zero = np.where(includes_zero, self._get_log_zero_mass(), -np.inf)
        return np.maximum(np.log1p(-survival), log_zero)

    @override
    def _compute_log_density(self, x: FloatArray) -> FloatArray:
        return self._look_up("log_score", x, np.where(x == 0, self._get_log_zero_mass(), -np.inf))

    @override
    def _compute_log_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        default = np.where(x == 0, -np.expm1(self._get_log_zero_mass()), x < 0)
        return self._convert_survival(self._look_up("sf", x, default), is_upper, x >= 0)

    @override
    def _compute_log_left_limit(self, x: FloatArray, is_upper: bool) -> FloatArray:
        return self._convert_survival(self._look_up("logfrom", x, np.where(x <= 0, 1.0, 0.0)), is_upper, x > 0)

    def _search_quantiles(self, rows: IndexArray, q: FloatArray) -> FloatArray:
        return search_quantiles(self._model, rows, q, self._estimate_quantile(rows, q))

    @override
    def _compute_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        log_zero, tail = self._get_log_zero_mass(), q if is_upper else 1 - q
        is_positive = q < -np.expm1(log_zero) if is_upper else q > np.exp(log_zero)
        # The transform does not resolve a smaller lower tail.
        result = self._apply_to_elements(
            is_positive & (tail > 0), self._search_quantiles, np.minimum(tail, 1 - 1e-11), 0
        )
        # Only claims with a lattice unit are bounded.
        if ((q > 0) & (q < 1)).all() and np.isnan(self._model.lattice_unit).all():
            return result
        lowest, highest = self._compute_support()
        return np.where(tail == 0, highest, np.where(q == is_upper, lowest, np.clip(result, lowest, highest)))

    @override
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        if not is_upper:
            return self._look_up("deficit", x, 0.0)
        return self._look_up("excess", x, self.mean() - x if (x <= 0).any() else 0.0)

    @override
    def _compute_crps(self, x: FloatArray) -> FloatArray:
        def integrate(rows: IndexArray, q: FloatArray) -> FloatArray:
            return integrate_squared_survival(self._model, rows, self._search_quantiles(rows, q))

        positive, is_infinite = -np.expm1(self._get_log_zero_mass()), self._has_infinite_crps()
        default = np.where(is_infinite, np.inf, 0)
        mean_minimum = self._apply_to_elements((positive > 0) & ~is_infinite, integrate, positive / 2, default)
        return self._convert_mean_minimum_to_crps(mean_minimum, x)


def multiply_counts(count: FloatArray, amount: FloatArray) -> FloatArray:
    """Return count * amount, where 0 times infinity is 0."""
    with np.errstate(invalid="ignore"):
        return np.where((count == 0) | (amount == 0), 0, count * amount)


def compute_compound_variance(frequency: Distribution, severity: Distribution) -> FloatArray:
    """Return the variance of each row's total, which is infinite if the claims have none."""
    claim_variance = np.nan_to_num(severity.var(), nan=np.inf, posinf=np.inf)
    return multiply_counts(frequency.mean(), claim_variance) + multiply_counts(frequency.var(), severity.mean() ** 2)


def compute_compound_support(frequency: Distribution, severity: Distribution) -> tuple[FloatArray, FloatArray]:
    """Return each row's smallest and largest total."""
    (min_count, max_count), (smallest, largest) = frequency.support(), severity.support()
    return multiply_counts(min_count, smallest), multiply_counts(max_count, largest)


def find_infinite_crps(frequency: Distribution, severity: Distribution) -> BoolArray:
    """Return the rows whose total has an infinite CRPS, which it has if a claim has."""
    is_infinite = np.zeros((), dtype=bool)
    for weight, component in severity._split_components():
        if np.isinf(component.mean()).any():
            is_infinite = is_infinite | (np.isinf(component.crps(0)) & (weight > 0))
    return is_infinite & (frequency.mean() > 0)
