"""The prior of smooths and random intercepts, and the accelerated Fellner-Schall update of its precisions."""

from collections.abc import Sequence

import numpy as np

from probreg._typing import BoolArray, FloatArray
from probreg.linear.mixed.interfaces import VarianceUpdate
from probreg.linear.mixed.terms import PenalizedTerm

# Limits on one change of a log precision. A term with few degrees of freedom left has no maximum to step over.
_MAX_DECREASE, _MAX_INCREASE, _MAX_FINAL_INCREASE, _FINAL_EDF = 5.0, 3.0, 10.0, 0.05
# A precision stays within this log distance of the one at which the data and the prior have equal weight.
_MAX_LOG_DISTANCE = 36.0
# A step is at most the reciprocal of this times as long as Fellner-Schall's.
_MIN_SLOPE = 0.01
_TINY = 1e-100


class DiagonalPrior:
    """The precision `diag(exp(parameters) @ penalties)` on all coefficients. Its parameters are log precisions."""

    def __init__(self, terms: Sequence[PenalizedTerm], coefficient_count: int, max_edf: Sequence[float] = ()) -> None:
        """`max_edf` limits the degrees of freedom of the penalized coefficients of each term, if it is given."""
        self.penalties = np.zeros((sum(len(term.penalties) for term in terms), coefficient_count))
        first = 0
        for term in terms:
            self.penalties[first : first + len(term.penalties), term.columns] = term.penalties
            first += len(term.penalties)
        self.is_penalized = self.penalties.any(axis=0)
        self._max_edf = np.repeat(max_edf or [np.inf] * len(terms), [len(term.penalties) for term in terms])
        self._low = self._high = np.zeros(first)

    def initialize_parameters(self, hessian: FloatArray) -> FloatArray:
        """Return the precisions that shrink a term's typical coefficient by half. This also sets the bounds."""
        diagonal = hessian.diagonal()
        is_used = (self.penalties > 0) & (diagonal > 0)
        log_ratios = np.log(np.divide(diagonal, self.penalties, out=np.ones_like(self.penalties), where=is_used))
        center = log_ratios.sum(axis=1) / is_used.sum(axis=1).clip(min=1)
        self._low, self._high = center - _MAX_LOG_DISTANCE, center + _MAX_LOG_DISTANCE
        for index in np.flatnonzero(self._max_edf < is_used.sum(axis=1)):
            grid = np.linspace(self._high[index], self._low[index], 100)
            edf = np.sum(1 / (1 + np.exp(grid[:, None] - log_ratios[index, is_used[index]])), axis=1)
            self._low[index] = np.interp(self._max_edf[index], edf, grid)
        return np.maximum(center, self._low)

    def compute_precision(self, parameters: FloatArray) -> tuple[FloatArray, float]:
        """Return the diagonal, and the sum of the logs of its nonzero entries."""
        diagonal = np.exp(parameters) @ self.penalties
        return diagonal, float(np.log(diagonal[self.is_penalized]).sum())

    def compute_update(
        self, parameters: FloatArray, mean: FloatArray, covariance: FloatArray, edf: FloatArray, dispersion: float
    ) -> VarianceUpdate:
        """Fellner-Schall multiplies a variance by its term's penalty over its degrees of freedom.

        The reciprocal of that ratio is linear in the variance, both if the data determine the term and as it vanishes.
        So Newton's method on it, in the variances, converges in a few steps and reaches 0 without a long approach.
        """
        if not len(parameters):
            return VarianceUpdate(parameters, parameters)
        precisions = np.exp(parameters)[:, None] * self.penalties
        fractions = precisions / np.where(self.is_penalized, precisions.sum(axis=0), 1)
        term_edf, forces = np.maximum(fractions @ edf, _TINY), precisions * mean
        penalties = np.maximum(forces @ mean / dispersion, _TINY * term_edf)
        # The products of opposite entries of inverse(H + S) H.
        products = np.square(covariance)
        np.fill_diagonal(products, 0)
        edf_slopes = precisions @ products @ precisions.T + (fractions * edf * (edf - 2)) @ fractions.T
        penalty_slopes = -2 * forces @ covariance @ forces.T / dispersion
        slopes = penalty_slopes / penalties[:, None] - edf_slopes / term_edf[:, None]
        max_increase = np.where(term_edf < _FINAL_EDF, _MAX_FINAL_INCREASE, _MAX_INCREASE)
        max_decrease = np.maximum(np.log(_FINAL_EDF / term_edf), _MAX_DECREASE)
        high = np.clip(self._high - parameters, 0, max_increase)
        low = np.clip(self._low - parameters, -max_decrease, 0)
        gradient = (penalties - term_edf) / 2
        excess = penalties / term_edf - 1
        # The slope of a vanished term is about its degrees of freedom, and it must be able to return in one step.
        min_slopes = np.where(excess > 0, np.minimum(term_edf, _MIN_SLOPE), _MIN_SLOPE)
        step = _solve_step(slopes, min_slopes, excess, gradient, np.expm1(-high), np.expm1(-low))
        return VarianceUpdate(gradient, step)


def _solve_step(
    slopes: FloatArray,
    min_slopes: FloatArray,
    excess: FloatArray,
    gradient: FloatArray,
    low: FloatArray,
    high: FloatArray,
) -> FloatArray:
    """Return the step of the log precisions. `low` and `high` bound the relative changes of the variances."""
    diagonal = slopes.diagonal().clip(min=min_slopes)
    separate = np.clip(excess / diagonal, low, high)
    is_free: BoolArray = (low < separate) & (separate < high) & (diagonal > _MIN_SLOPE)
    # The others change too much for a linear model to describe their effect.
    coupled = separate.copy()
    coupled[is_free] = np.linalg.lstsq(slopes[is_free][:, is_free], excess[is_free])[0]
    separate_step, coupled_step = -np.log1p(separate), -np.log1p(coupled.clip(low, high))
    is_useful = gradient @ coupled_step < 0.1 * gradient @ separate_step and np.array_equal(
        coupled.clip(low, high), coupled
    )
    return coupled_step if is_useful else separate_step
