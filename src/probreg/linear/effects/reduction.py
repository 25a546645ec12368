"""Eliminate the effects from a quadratic model of the loss, which leaves its Schur complement in the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg._core.effects.sparse_cholesky import factor_dense
from probreg._core.linalg.lapack_nogil import solve_lower
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import BoolArray, FloatArray
from probreg.linear.effects.absorption import AbsorbedFactor, AbsorbedSystem
from probreg.linear.effects.elimination import SparseFactor, SparseSystem
from probreg.linear.effects.rows import Curvature, ModelLayout
from probreg.linear.effects.variances import Covariance

# A column is aliased if the effects and the earlier columns leave less than this fraction of its sum of squares.
_MIN_ABSORBED_FRACTION, _MIN_RANDOM_FRACTION = 1e-10, 1e-14
# Below the first fraction, subtraction loses a column's information, and below the second its residuals are 0.
_MIN_RESOLVED_FRACTION, _MIN_RESIDUAL_FRACTION = 1e-8, 1e-11
# Below this fraction, a column needs the most accurate iteration.
_SMALL_FRACTION = 1e-2
_MIN_ALIAS_COEFFICIENT = 1e-7


class Accuracy(NamedTuple):
    """The squared error of an iterative solution, as fractions of its column's sum of squares and of the progress."""

    absolute: float
    relative: float


COARSE, PRECISE, FULL = Accuracy(1e-11, 1e-4), Accuracy(1e-11, 1e-12), Accuracy(1e-14, 0.0)
# The same for the effects' own step, as a fraction of the loss.
_STEP_TOLERANCE = 1e-14


class HessianRoot(NamedTuple):
    lower: FloatArray  # its product with its transpose is the Hessian, and an aliased column is 0
    is_aliased: BoolArray

    @property
    def hessian(self) -> FloatArray:
        return self.lower @ self.lower.T

    def express_aliased(self) -> FloatArray:
        """Return the coefficients of the aliased columns on the others, as free x aliased."""
        free = self.lower[:, ~self.is_aliased]
        return solve_lower(free[~self.is_aliased], free[self.is_aliased].T, transpose=True)

    def project_gradient(self, gradient: FloatArray) -> FloatArray:
        """Return the gradient without its rounding errors in the directions that have no information."""
        if not self.is_aliased.any():
            return gradient
        result = gradient.copy()
        result[self.is_aliased] = gradient[~self.is_aliased] @ self.express_aliased()
        return result


def factor_hessian(team: ThreadTeam, hessian: FloatArray, thresholds: FloatArray) -> HessianRoot:
    """Return a Cholesky factor without the pivots that are at most their thresholds, which are rounding errors."""
    is_kept = hessian.diagonal() > thresholds
    lower = hessian * np.outer(is_kept, is_kept)
    scale, is_aliased = factor_dense(team, lower, thresholds)
    return HessianRoot(lower * ~is_aliased / scale[:, None], is_aliased)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduction:
    """What the elimination gives for the coefficients' columns X. Vectors of effects are spherical, if random."""

    factor: AbsorbedFactor | SparseFactor
    covariances: Sequence[Covariance]
    cross: FloatArray  # Z' W X
    sensitivities: FloatArray  # minus the derivative of the best effects in the coefficients
    cross_residuals: FloatArray  # the last rows of `cross` minus the information times `sensitivities`
    root: HessianRoot

    def solve_step(self, gradient: FloatArray, loss: float) -> tuple[FloatArray, FloatArray]:
        """Return the inverse information of the effects times `gradient`, and the last rows' residuals."""
        if isinstance(self.factor, SparseFactor):
            return self.factor.cholesky.solve(gradient[:, None])[:, 0], np.zeros(0)
        tolerances = np.array([_STEP_TOLERANCE * abs(loss)])
        step, residuals = self.factor.solve(gradient[:, None], None, tolerances, PRECISE.relative)
        return step[:, 0], residuals[:, 0]


def reduce_sparse(
    system: SparseSystem, curvature: Curvature, covariances: Sequence[Covariance], min_pivots: FloatArray
) -> Reduction:
    factor = SparseFactor(system, curvature.effect_gram, [covariance.loading for covariance in covariances])
    cross = factor.apply_loadings(curvature.cross, transpose=True)
    sensitivities = factor.cholesky.solve(cross)
    hessian, squares = curvature.gram - cross.T @ sensitivities, curvature.gram.diagonal()
    has_fixed_effects = not all(term.is_random for term in system.terms)
    if not has_fixed_effects and (hessian.diagonal() < _MIN_RESOLVED_FRACTION * squares).any():
        # The Hessian is that of the columns' residuals plus that of the prior. For a column that is constant within
        # levels of a huge variance, the first is only a rounding error, which would hide the second.
        prior_part = sensitivities.T @ sensitivities
        hessian = factor_hessian(system.team, hessian - prior_part, _MIN_RESIDUAL_FRACTION * squares).hessian
        hessian += prior_part
        squares, min_pivots = hessian.diagonal(), min_pivots * (hessian.diagonal() / squares.clip(min=1e-300))
    fraction = _MIN_ABSORBED_FRACTION if has_fixed_effects else _MIN_RANDOM_FRACTION
    return Reduction(
        factor=factor,
        covariances=covariances,
        cross=cross,
        sensitivities=sensitivities,
        cross_residuals=cross[:0],
        root=factor_hessian(system.team, hessian, np.maximum(fraction * squares, min_pivots)),
    )


def reduce_absorbed(
    system: AbsorbedSystem,
    layout: ModelLayout,
    curvature: Curvature,
    gradient: FloatArray,
    loss: float,
    accuracy: Accuracy,
    min_pivots: FloatArray,
) -> tuple[Reduction, FloatArray, FloatArray]:
    """Demean the columns, and return the reduction with the result of its `solve_step`, which shares the passes."""
    factor, split, first = AbsorbedFactor(system, curvature.effect_gram), system.split, int(layout.has_intercept)
    squares, cross = curvature.gram.diagonal(), curvature.cross
    # The first factor reproduces the intercept, so the gradient takes its column.
    sums = cross.copy() if first else np.column_stack([gradient, cross])
    sums[:, 0] = gradient
    thresholds, start = np.maximum(_MIN_ABSORBED_FRACTION * squares, min_pivots), system.previous_solution
    while True:
        tolerances = np.r_[_STEP_TOLERANCE * abs(loss), accuracy.absolute * squares[first:]]
        solution, residuals = factor.solve(sums, start, tolerances, accuracy.relative)
        step, step_residuals = solution[:, 0].copy(), residuals[:, 0].copy()
        solution[:split, 0], solution[split:, 0], residuals[:, 0] = factor.reciprocals[:split] > 0, 0, 0
        sensitivities, cross_residuals = solution[:, 1 - first :], residuals[:, 1 - first :]
        # With the residuals, the error is quadratic in that of the solution.
        products = cross.T @ sensitivities + sensitivities[split:].T @ cross_residuals
        root = factor_hessian(system.team, curvature.gram - (products + products.T) / 2, thresholds)
        if accuracy == FULL or not (np.square(root.lower.diagonal()) < _SMALL_FRACTION * squares)[first:].any():
            break
        accuracy, start = FULL, np.column_stack([step[split:], solution[split:, 1:]])
    system.previous_solution = solution[split:]
    reduction = Reduction(
        factor=factor,
        covariances=(),
        cross=cross,
        sensitivities=sensitivities,
        cross_residuals=cross_residuals,
        root=root,
    )
    return reduction, step, step_residuals


class Identification(NamedTuple):
    """Replaces coefficients by equivalent ones that are constant in the columns that fixed effects make aliased.

    The loss is then exactly flat along the aliased directions, however inexact the elimination is.
    """

    origin: FloatArray
    projection: FloatArray

    def project(self, coef: FloatArray) -> FloatArray:
        return self.origin + self.projection @ (coef - self.origin)


def find_identification(origin: FloatArray, root: HessianRoot, squares: FloatArray) -> Identification:
    """Return the identification at the coefficients `origin`. `squares` has the columns' sums of squares."""
    free, aliased = np.flatnonzero(~root.is_aliased), np.flatnonzero(root.is_aliased)
    coefficients = root.express_aliased()
    is_used = np.abs(coefficients) * np.sqrt(squares[free, None]) > _MIN_ALIAS_COEFFICIENT * np.sqrt(squares[aliased])
    projection = np.diag(1.0 - root.is_aliased)
    projection[np.ix_(free, aliased)] = coefficients * is_used
    return Identification(origin, projection)
