"""Regress each output, over its observed rows, on the design and on the latent factors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probreg._core.panel.masked_sums import pack_row_products
from probreg._core.panel.normal_equations import NormalEquations, accumulate_systems
from probreg._core.panel.residuals import sweep_columns
from probreg._runtime.tasks import list_row_blocks
from probreg.linear.elliptical.panel.scatter_estimator import FactorPosterior, WeightedProblem
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

_MAX_BLOCK_ELEMENTS = 1 << 22
# The products of this many rows stay in the cache.
_MAX_BLOCK_ROWS = 512


class Regression(NamedTuple):
    solution: np.ndarray  # outputs x (the coefficients' step, then the loadings)
    variances: np.ndarray
    squares: np.ndarray  # of each output
    residual_squares: np.ndarray  # at the solution
    system: np.ndarray  # the normal equations of a complete output


def regress_outputs(
    workspace: PanelWorkspace,
    subproblem: WeightedProblem,
    penalized_coef: np.ndarray,
    posterior: FactorPosterior | None = None,
) -> Regression:
    """Solve the normal equations. The ridge penalizes `penalized_coef` (outputs x coefficients) plus the step."""
    coef_count, covariances = workspace.coef_count, None if posterior is None else posterior.covariances
    regressors = [workspace.design] if posterior is None else [workspace.design, posterior.means]
    equations = NormalEquations(
        *sweep_columns(workspace.thread_team, workspace.matrix, subproblem.weights, *regressors), coef_count
    )
    right, solution = equations.right, equations.solution
    if posterior is not None:
        moments = sweep_columns(workspace.thread_team, posterior.means, subproblem.weights, posterior.means)[1]
        if covariances is None:
            equations.system[coef_count:, coef_count:] = (
                moments + subproblem.sample_weights.sum() * posterior.scatter.covariance
            )
        else:
            covariance_sum = subproblem.sample_weights @ covariances.reshape(len(covariances), -1)
            equations.system[coef_count:, coef_count:] = moments + covariance_sum.reshape(moments.shape)
    if subproblem.target is not None:
        equations.add_target(
            *subproblem.target, subproblem.target_weight, subproblem.prior_weight, posterior and posterior.scatter
        )
    if workspace.problem.alpha:
        ridge = equations.prior[:coef_count, :coef_count] = subproblem.weights.sum() * workspace.ridge
        right[:, :coef_count] -= penalized_coef @ ridge
    equations.solve(workspace.complete_output_count)
    for outputs, systems in build_incomplete_systems(workspace, regressors, subproblem, covariances):
        equations.solve_incomplete(workspace.thread_team, systems, outputs.start)
    residual_squares = equations.compute_residual_squares()
    if workspace.problem.alpha:
        residual_squares -= np.vecdot(solution[:, :coef_count], (2 * penalized_coef + solution[:, :coef_count]) @ ridge)
    variances = residual_squares / (workspace.sum_observed_rows(subproblem.sample_weights) + subproblem.prior_weight)
    return Regression(solution, variances, equations.squares, residual_squares, equations.system)


def build_incomplete_systems(
    workspace: PanelWorkspace,
    regressors: list[np.ndarray],
    subproblem: WeightedProblem,
    covariances: np.ndarray | None = None,
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield blocks of incomplete outputs, with the regressors' expected cross-products over each one's rows."""
    if workspace.observed is None:
        return iter(())
    build_systems = _build_masked_systems if workspace.has_interior_missing else _build_nested_systems
    return build_systems(workspace, np.concatenate(regressors, axis=1), subproblem, covariances)


def _build_nested_systems(
    workspace: PanelWorkspace, regressors: np.ndarray, subproblem: WeightedProblem, covariances: np.ndarray | None
) -> Iterator[tuple[slice, np.ndarray]]:
    """In a monotone pattern each output has all rows of the next output, so the systems are cumulative sums."""
    regressor_count, weighted = regressors.shape[1], regressors * subproblem.weights[:, None]
    total = np.zeros((regressor_count, regressor_count))
    row_start = 0
    block_size = max(_MAX_BLOCK_ELEMENTS // max(regressor_count * regressor_count, 1), 1)
    for end in range(workspace.output_count, workspace.complete_output_count, -block_size):
        outputs = slice(max(end - block_size, workspace.complete_output_count), end)
        ends = np.concatenate([[row_start], workspace.observation_counts[outputs][::-1]], dtype=np.intp)
        systems = accumulate_systems(total, regressors, weighted, subproblem.sample_weights, covariances, ends)
        row_start = ends[-1]
        yield outputs, systems[::-1]


def _build_masked_systems(
    workspace: PanelWorkspace, regressors: np.ndarray, subproblem: WeightedProblem, covariances: np.ndarray | None
) -> Iterator[tuple[slice, np.ndarray]]:
    regressor_count = regressors.shape[1]
    row_indices, column_indices = np.tri(regressor_count, dtype=bool).nonzero()
    packed_index = np.empty((regressor_count, regressor_count), np.intp)
    packed_index[row_indices, column_indices] = packed_index[column_indices, row_indices] = np.arange(len(row_indices))
    block_size = max(_MAX_BLOCK_ELEMENTS // max(len(row_indices), 1), 1)
    block_rows = min(block_size, _MAX_BLOCK_ROWS)
    for first_output in range(workspace.complete_output_count, workspace.output_count, block_size):
        outputs, packed = slice(first_output, first_output + block_size), 0.0
        for rows in list_row_blocks(len(regressors), block_rows):
            products = pack_row_products(
                workspace.thread_team,
                regressors[rows],
                subproblem.weights[rows],
                subproblem.sample_weights[rows],
                None if covariances is None else covariances[rows],
            )
            packed = packed + workspace.sum_incomplete_outputs(products, rows, outputs)
        yield outputs, np.take(packed, packed_index, axis=1)
