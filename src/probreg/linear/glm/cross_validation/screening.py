"""Fit a wide lasso on the few columns that can be non-zero, and check the KKT conditions of the others."""

import dataclasses
from collections.abc import Callable

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design
from probreg._typing import FloatArray
from probreg.families import Family
from probreg.linear.glm.cross_validation.fold_passes import MAX_CACHED_ELEMENTS
from probreg.linear.glm.cross_validation.gradients import compute_derivatives
from probreg.linear.glm.problem import GLMProblem

# Takes a problem and the start of its parameters, and returns their optimum and the family with its fitted shape.
type Solve = Callable[[GLMProblem, FloatArray], tuple[FloatArray, Family]]

_MIN_COLUMNS_PER_ROW, _MIN_CELLS = 5, 250_000
# A ridge part lets more coefficients than rows be non-zero.
_MIN_L1_RATIO = 0.25


class ColumnScreen:
    """A lasso has at most one non-zero coefficient for each row, so most of a pass over a wide design is wasted."""

    def __init__(self, matrix: FloatArray, problem: GLMProblem) -> None:
        self._columns = np.ascontiguousarray(matrix.T, float)
        self._centers = problem.fit_intercept * np.average(self._columns, 1, problem.observations.sample_weight)

    def solve_screened(self, problem: GLMProblem, start: FloatArray, family: Family, solve: Solve) -> FloatArray:
        """Return the parameters that `solve` would find with all columns."""
        first, row_count = int(problem.fit_intercept), len(problem.design)
        parameters = start.reshape(family.n_predictors, -1).copy()
        is_selected = np.asarray(parameters[:, first:].any(axis=0))
        ratios = self._compute_kkt_ratios(problem, parameters, family)
        while True:
            ratios[is_selected] = -1
            is_selected[np.argpartition(ratios, -row_count)[-row_count:]] = True
            indices = np.concatenate([np.arange(first), first + np.flatnonzero(is_selected)])
            subproblem = dataclasses.replace(problem, design=Design([self._columns[is_selected].T]))
            solution, family = solve(subproblem, parameters[:, indices].ravel())
            parameters[:, indices] = solution.reshape(len(parameters), -1)
            ratios = self._compute_kkt_ratios(problem, parameters, family)
            if not (ratios[~is_selected] > 1).any():
                return parameters.ravel()

    def _compute_kkt_ratios(self, problem: GLMProblem, parameters: FloatArray, family: Family) -> FloatArray:
        """Return each column's largest absolute gradient over the lasso's strength."""
        first, data = int(problem.fit_intercept), problem.observations
        active = np.flatnonzero(parameters[:, first:].any(axis=0))
        predictors = (parameters[:, first + active] @ self._columns[active]).T + first * parameters[:, 0]
        if data.offset is not None:
            predictors += data.offset.reshape(predictors.shape)
        scores = compute_derivatives(family, data, predictors, ThreadTeam(1)).scores
        # Centering removes the effect of an intercept that has not quite converged.
        gradient = self._columns @ scores - self._centers[:, None] * scores.sum(axis=0)
        return np.abs(gradient).max(axis=1) / (problem.alpha * problem.l1_ratio * problem.compute_weight_sum())


def create_screen(problem: GLMProblem) -> ColumnScreen | None:
    """Return None unless the problem is a lasso on one wide, dense and finite matrix."""
    (row_count, column_count), (matrix, *other_blocks) = problem.design.shape, problem.design.blocks
    is_wide = (
        column_count >= _MIN_COLUMNS_PER_ROW * row_count and _MIN_CELLS <= problem.design.cells <= MAX_CACHED_ELEMENTS
    )
    if not is_wide or problem.l1_ratio < _MIN_L1_RATIO or other_blocks or not isinstance(matrix, np.ndarray):
        return None
    if (weights := problem.observations.sample_weight) is not None and not weights.all():
        # A row of weight 0 may have any features, which must not reach the gradients.
        matrix = np.where(weights[:, None] > 0, matrix, 0)
    return ColumnScreen(matrix, problem) if np.isfinite(matrix).all() else None
