"""Least squares on a design with one large factor, in time and memory that are linear in its levels."""

import functools
import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from probreg._core.elliptical import solver_calls
from probreg._core.linalg.factorization import factorize
from probreg._data.design import Design, find_largest_factor, square_design
from probreg._linalg.information import Information
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import FloatArray, IndexArray
from probreg._validation import check_matrix_order
from probreg.linear.elliptical.problem import EllipticalProblem
from probreg.linear.elliptical.solver import estimate_work, run_solver

# A column whose residual is a smaller fraction of its norm may be aliased, which depends on the columns' order.
_MIN_RELATIVE_PIVOT = 1e-4
_MIN_NORM = 1e-140  # below this, squares underflow


@dataclass(frozen=True, eq=False, repr=False)
class LevelInformation(Information):
    """The information of a full-rank design with a large factor. The dense `lower` is computed on first use.

    Attributes
    ----------
    first_level : int
        The index of the factor's first parameter.
    level_weights : ndarray of shape (factor columns,)
        The diagonal of the factor's information.
    level_means : ndarray of shape (factor columns, other parameters)
        The mean of each other centered column within each level.
    within : Information
        That of the other columns after subtracting those means.
    """

    lower: ClassVar[FloatArray]  # type: ignore[misc]
    first_level: int
    level_weights: FloatArray
    level_means: FloatArray
    within: Information

    @property
    def _is_level(self) -> np.ndarray:
        is_level = np.zeros(len(self.scale), bool)
        is_level[self.first_level : self.first_level + len(self.level_weights)] = True
        return is_level

    @functools.cached_property  # type: ignore[no-redef]
    def lower(self) -> FloatArray:
        """The dense factor, which standard errors and tests need."""
        order, is_level = len(self.scale), self._is_level
        check_matrix_order(order, "coefficients", "For standard errors, use GLMRegressor with an fe() term.")
        levels, others = np.flatnonzero(is_level), np.flatnonzero(~is_level)
        within_root = self.within.lower * (self.scale[others] / self.within.scale)[:, None]
        between_root = self.level_means * np.sqrt(self.level_weights)[:, None] * self.scale[others]
        gram = np.eye(order)
        gram[np.ix_(levels, others)], gram[np.ix_(others, levels)] = between_root, between_root.T
        gram[np.ix_(others, others)] = within_root @ within_root.T + between_root.T @ between_root
        with create_thread_team(None, order**3) as team:
            return run_interruptible_call(lambda: factorize(team, gram)[0], order**3, team)

    @functools.cached_property
    def _covariance_terms(self) -> tuple[FloatArray, FloatArray]:
        """`variances` and `axes` such that the inverse information is ``diag(variances) + axes @ axes.T``."""
        is_level, within_axes = self._is_level, self.within.whitening_matrix.T
        variances, axes = np.zeros(len(is_level)), np.empty((len(is_level), len(within_axes)))
        variances[is_level] = 1 / self.level_weights
        axes[is_level], axes[~is_level] = -self.level_means @ within_axes, within_axes
        return variances, axes

    def compute_leverage(self, design: Design, n_threads: int | None) -> FloatArray:
        """Return the unscaled variance of the linear predictor at each row of `design`."""
        (variances, axes), first = self._covariance_terms, int(self.fit_intercept)
        scores = design.product(axes[first:], n_threads) + (axes[:first].sum(axis=0) - self.centre @ axes[first:])
        return np.vecdot(scores, scores) + square_design(design).product(variances[first:], n_threads)


class LevelSolution(NamedTuple):
    """The coefficients, with a first axis for the outputs, and their information."""

    coef: FloatArray
    intercept: FloatArray
    information: Information | None
    converged: bool = True


def is_elimination_faster(design: Design) -> bool:
    """Return True if the dense information has more elements than the columns beside the largest factor."""
    width = find_largest_factor(design)[1]
    return width * width > len(design) * (design.shape[1] - width + 2)


def subtract_level_means(
    columns: FloatArray,
    codes: IndexArray,
    weights: FloatArray,
    inverse_totals: FloatArray,
    prior_sums: FloatArray | float = 0.0,
) -> tuple[FloatArray, FloatArray]:
    """Return `columns` (columns x rows) less their weighted means in each level, and the means (columns x levels).

    A mean is the level's weighted sum plus `prior_sums`, times `inverse_totals`, which is 0 for a fixed level.
    """
    sums = np.array([np.bincount(codes, column * weights, len(inverse_totals)) for column in columns], float)
    means = (sums + prior_sums) * inverse_totals
    row_means = means.take(codes, axis=1)
    return np.subtract(columns, row_means, out=row_means), means


@np.errstate(all="ignore")
def solve_by_elimination(design: Design, problem: EllipticalProblem) -> LevelSolution | None:
    """Regress the problem's outputs on `design`. Return None if a column may be aliased or is not finite."""
    outputs, weights = problem.outputs, np.ones(len(design)) if problem.weights is None else problem.weights
    if not weights.all():
        design, outputs, weights = design[weights > 0], outputs[weights > 0], weights[weights > 0]
    probabilities, first = weights / weights.sum(), int(problem.fit_intercept)
    index, width = find_largest_factor(design)
    factor, start = design.blocks[index], first + sum(block.shape[1] for block in design.blocks[:index])
    codes, has_column = factor.codes.astype(np.intp), np.arange(factor.n_levels) != factor.base
    totals = np.bincount(codes, probabilities, factor.n_levels)
    if not totals[has_column].all():
        return None

    blocks = [np.ones((len(design), first)), *design.blocks[:index], *design.blocks[index + 1 :], outputs]
    columns, count = Design(blocks).to_dense().T.copy(), first + design.shape[1] - width
    center = np.einsum("ji,i->j", columns, probabilities) * first
    center[:first] = 0
    columns -= center[:, None]
    norms = np.sqrt(np.einsum("ji,ji,i->j", columns[:count], columns[:count], probabilities))
    columns, means = subtract_level_means(columns, codes, probabilities, has_column / np.where(has_column, totals, 1))

    within = replace(
        problem,
        features=columns[:count].T,
        outputs=columns[count:].T,
        weights=None if problem.weights is None else weights,
        fit_intercept=False,
    )
    with create_thread_team(problem.n_threads, estimate_work(within)) as team:
        solution = run_solver(within, team)
    pivots = solution.information.diagonal() / solution.information_scale
    is_independent = ~solution.aliased & (pivots > _MIN_RELATIVE_PIVOT * norms) & (norms > _MIN_NORM)
    if solution.status == solver_calls.BAD_INPUT or not is_independent.all():
        return None

    level_means, root_count = means[:count, has_column].T, math.sqrt(problem.n_obs)
    level_coef = means[count:, has_column] - solution.coef @ level_means.T
    coef = np.hstack([solution.coef[:, first:start], level_coef, solution.coef[:, start:]])
    scale = 1 / np.r_[norms[:start], np.sqrt(totals[has_column]), norms[start:]] / root_count
    information = LevelInformation(  # type: ignore[call-arg]
        scale=scale,
        aliased=np.zeros(len(scale), bool),
        centre=np.r_[center[first:start], np.zeros(width), center[start:count]],
        fit_intercept=problem.fit_intercept,
        first_level=start,
        level_weights=totals[has_column] * problem.n_obs,
        level_means=level_means,
        within=Information(
            solution.information, solution.information_scale / root_count, solution.aliased, solution.centre, False
        ),
    )
    intercept = center[count:] + solution.coef[:, :first].sum(axis=1) - solution.coef @ center[:count]
    return LevelSolution(coef, intercept, information)
