"""The estimator of a low-rank plus diagonal scatter, whose parameters are the loadings and the specific variances.

The algorithm is parameter-expanded EM: Liu, Rubin and Wu (1998), Biometrika 85(4).
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from probreg._core.linalg.lapack_nogil import eigh
from probreg._core.panel.factor_posterior import InverseScatter, compute_inverse_roots, infer_factors
from probreg._core.panel.factor_steps import (
    MIN_SPECIFIC_VARIANCE,
    MomentSteps,
    absorb_expansion,
    accelerate_em_step,
    compute_max_difference,
)
from probreg._core.panel.principal_components import POWER_STEPS, iterate_subspace
from probreg._core.panel.residuals import MomentOperator, sweep_columns
from probreg._linalg.scatter import FactorScatter, Scatter
from probreg.linear.elliptical.panel.diagonal import DiagonalEstimator
from probreg.linear.elliptical.panel.regression import regress_outputs
from probreg.linear.elliptical.panel.scatter_estimator import (
    Estimate,
    Evaluation,
    FactorPosterior,
    ScatterEstimator,
    ShrinkageTarget,
    StepProposal,
    WeightedProblem,
)
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

_MIN_ROWS_PER_FACTOR, _EIGENVALUE_MARGIN = 4, 1.1
_OVERSAMPLING_COUNT = 8
_TYPICAL_EM_STEPS = 9
_MIN_COEF_STEP = 1e-12


class PrincipalComponents(NamedTuple):
    """The leading eigenvalues and eigenvectors of the residuals' correlation matrix, and the residuals' variances."""

    values: np.ndarray
    directions: np.ndarray
    variances: np.ndarray


class FactorEstimator(ScatterEstimator):
    is_direct = False
    factor_count: int

    def __init__(self, workspace: PanelWorkspace, count: int, components: PrincipalComponents | None = None) -> None:
        super().__init__(workspace)
        self.factor_count, self._components = count, components

    def create_initial_estimate(self, subproblem: WeightedProblem) -> Estimate:
        workspace = self.workspace
        values, directions, variances = self._components or compute_principal_components(
            workspace, subproblem.weights, self.factor_count
        )
        residual_variance = max(workspace.output_count - values.sum(), 0) / (workspace.output_count - self.factor_count)
        # Shrinkage weakens only the factors that its target lacks. EM leaves loadings near 0 very slowly.
        retained_fractions = np.full(self.factor_count, subproblem.sample_weights.sum() / subproblem.total_weight)
        retained_fractions[: 0 if subproblem.target is None else subproblem.target.loadings.shape[1]] = 1
        loadings = directions * np.sqrt(retained_fractions * np.maximum(values - residual_variance, 0.01))
        specific_variances = np.maximum(1 - np.vecdot(loadings, loadings), 0.05)
        return Estimate(workspace.coef, (loadings * np.sqrt(variances)[:, None], specific_variances * variances))

    def convert_scatter(self, scatter: Scatter) -> tuple[np.ndarray, ...] | None:
        if not isinstance(scatter, FactorScatter) or scatter.n_factors != self.factor_count:
            return None
        return np.ascontiguousarray(scatter.loadings), np.maximum(scatter.variances, MIN_SPECIFIC_VARIANCE)

    def create_moment_steps(
        self, subproblem: WeightedProblem, start: Estimate | None
    ) -> tuple[MomentSteps, Estimate] | None:
        workspace = self.workspace
        if workspace.observed is not None:
            return None
        coef, (variances,) = DiagonalEstimator(workspace).update_estimate(subproblem, None)
        if self._select_coef(coef) is not workspace.coef:
            workspace.update_residuals(coef)
        start = (start or self.create_initial_estimate(subproblem))._replace(coef=coef)
        total = subproblem.total_weight
        moments = workspace.create_moment_operator(subproblem.weights / total, self.factor_count, _TYPICAL_EM_STEPS)
        inverse = InverseScatter(*start.scatter_parameters)
        return MomentSteps(moments, variances, inverse, subproblem.target, subproblem.target_weight / total), start

    def _select_coef(self, coef: np.ndarray) -> np.ndarray:
        """Return the workspace's coefficients if `coef` differs only by rounding, which saves a residual update."""
        return self.workspace.coef if compute_max_difference(self.workspace.coef, coef) < _MIN_COEF_STEP else coef

    def apply_estimate(self, estimate: Estimate, target: ShrinkageTarget | None) -> Evaluation:
        workspace, inverse = self.workspace, InverseScatter(*estimate.scatter_parameters)
        squared_distances, means = workspace.update_residuals(
            self._select_coef(estimate.coef), inverse.precisions, inverse.scaled_loadings
        )
        log_dets: np.ndarray | float
        if workspace.observed is None:
            infer_factors(squared_distances, means, inverse.root[None])
            posterior, log_dets = FactorPosterior(means, None, inverse), inverse.log_det
        else:
            posterior, log_dets = self._infer_incomplete_rows(
                estimate.scatter_parameters[0], inverse, squared_distances, means
            )
        distance = 0.0
        if target is not None:
            distance = float((target.variances * inverse.variance_ratios * inverse.precisions).sum())
            if target.loadings.size:
                distance += np.vdot(target.loadings, _solve_factor_scatter(estimate, posterior, target.loadings))
        return Evaluation(estimate, squared_distances, log_dets, inverse.log_det, distance, posterior, inverse.rounding)

    def _infer_incomplete_rows(
        self, loadings: np.ndarray, inverse: InverseScatter, squares: np.ndarray, projections: np.ndarray
    ) -> tuple[FactorPosterior, np.ndarray]:
        """Run `infer_factors` with a root for each missing pattern. Return the posterior and each row's log det."""
        row_indices, column_indices = np.tri(self.factor_count, dtype=bool).nonzero()
        totals = self.workspace.sum_observed_outputs(
            np.column_stack(
                [loadings[:, row_indices] * inverse.scaled_loadings[:, column_indices], inverse.log_variances]
            )
        )
        is_new, lengths = np.ones(len(totals), bool), self.workspace.row_lengths
        if self.workspace.has_interior_missing:
            is_new[1:] = (totals[1:] != totals[:-1]).any(axis=1)
        else:
            is_new[1:] = lengths[1:] != lengths[:-1]
        factor_information = np.empty((np.count_nonzero(is_new), self.factor_count, self.factor_count))
        factor_information[:, row_indices, column_indices] = factor_information[:, column_indices, row_indices] = (
            totals[is_new, :-1]
        )
        (roots, log_dets), pattern = compute_inverse_roots(factor_information), is_new.cumsum() - 1
        infer_factors(squares, projections, roots, is_new.nonzero()[0])
        covariances = (roots.mT @ roots).take(pattern, axis=0)
        return FactorPosterior(projections, covariances, inverse), totals[:, -1] + log_dets[pattern]

    def update_estimate(self, subproblem: WeightedProblem, evaluation: Evaluation | None) -> Estimate:
        assert evaluation is not None and evaluation.posterior is not None
        workspace, posterior, coef_count = self.workspace, evaluation.posterior, self.workspace.coef_count
        if workspace.problem.alpha:
            factor_coef = posterior.scatter.posterior_mean_map.T @ workspace.coef
            penalized_coef = workspace.coef - evaluation.estimate.scatter_parameters[0] @ factor_coef
            fit = regress_outputs(workspace, subproblem, penalized_coef, posterior)
            fit.system[:coef_count, coef_count:] -= subproblem.weights.sum() * workspace.ridge @ factor_coef.T
        else:
            fit = regress_outputs(workspace, subproblem, workspace.coef, posterior)
        coef, loadings = absorb_expansion(fit.system, fit.solution, workspace.coef, subproblem.total_weight)
        return Estimate(coef, (loadings, np.maximum(fit.variances, MIN_SPECIFIC_VARIANCE)))

    def solve_scatter(self, evaluation: Evaluation, vectors: np.ndarray) -> np.ndarray:
        assert evaluation.posterior is not None
        return _solve_factor_scatter(evaluation.estimate, evaluation.posterior, vectors)

    def project_imputed_residuals(self, evaluation: Evaluation, vectors: np.ndarray) -> np.ndarray:
        assert evaluation.posterior is not None
        workspace, loadings = self.workspace, evaluation.estimate.scatter_parameters[0]
        exposures = (vectors[:, :, None] * loadings[:, None, :]).reshape(len(vectors), -1)
        missing_exposures = exposures.sum(axis=0) - workspace.sum_observed_outputs(exposures)
        imputed = np.matvec(
            missing_exposures.reshape(-1, vectors.shape[1], self.factor_count), evaluation.posterior.means
        )
        return workspace.project_residuals(vectors) + imputed

    def propose_steps(self, evaluation: Evaluation, em_estimate: Estimate, has_free_scale: bool) -> StepProposal:
        assert evaluation.posterior is not None
        coef_step = compute_max_difference(evaluation.estimate.coef, em_estimate.coef)
        accelerated_variances, step_norm = accelerate_em_step(
            evaluation.estimate.scatter_parameters,
            em_estimate.scatter_parameters,
            coef_step,
            evaluation.posterior.scatter,
            has_free_scale,
        )
        accelerated = Estimate(em_estimate.coef, (em_estimate.scatter_parameters[0], accelerated_variances))
        return StepProposal(accelerated, em_estimate, step_norm)

    def pack_estimate(self, estimate: Estimate) -> np.ndarray:
        loadings, variances = estimate.scatter_parameters
        return np.concatenate([estimate.coef.ravel(), loadings.ravel(), np.log(variances)])

    def unpack_estimate(self, vector: np.ndarray) -> Estimate:
        output_count, coef_count = self.workspace.output_count, self.workspace.coef.size
        variances = np.exp(vector[-output_count:].clip(math.log(MIN_SPECIFIC_VARIANCE), 100))
        coef, loadings = vector[:coef_count], vector[coef_count:-output_count]
        return Estimate(coef.reshape(output_count, -1), (loadings.reshape(output_count, -1), variances))

    def build_scatter(self, estimate: Estimate, order: np.ndarray, scales: np.ndarray) -> Scatter:
        """The factors are rotated into descending order of variance, each with mostly positive loadings."""
        loadings, variances = estimate.scatter_parameters
        whitened = loadings / np.sqrt(variances)[:, None]
        rotation = eigh(whitened.T @ whitened)[1][:, ::-1]
        rotation = rotation * np.where(whitened.sum(axis=0) @ rotation < 0, -1, 1)
        return FactorScatter((loadings @ rotation)[order] * scales[:, None], variances[order] * scales**2)


def _solve_factor_scatter(estimate: Estimate, posterior: FactorPosterior, vectors: np.ndarray) -> np.ndarray:
    loadings, variances = estimate.scatter_parameters
    return (vectors - loadings @ (posterior.scatter.posterior_mean_map.T @ vectors)) / variances[:, None]


def compute_principal_components(
    workspace: PanelWorkspace, weights: np.ndarray, count: int, moments: np.ndarray | None = None
) -> PrincipalComponents:
    """Return approximate principal components, by subspace iteration.

    `moments` is the residuals' Gram matrix under `weights`. With it, the result does not depend on the outputs' order.
    """
    width = min(count + _OVERSAMPLING_COUNT, workspace.output_count)
    if moments is None:
        operator = workspace.create_moment_operator(weights, width, POWER_STEPS)
        squares, start = _multiply_fixed_directions(workspace, weights, operator, width)
    else:
        squares, start = moments.diagonal(), _select_spaced_columns(moments, width)
        operator = MomentOperator(workspace.thread_team, workspace.residuals, weights, width, moments)
    squares = np.maximum(squares, 1e-300)
    values, directions = iterate_subspace(operator, squares, start, count)
    if workspace.observed is not None:
        squares *= weights.sum() / workspace.sum_observed_rows(weights)
    return PrincipalComponents(values, directions, squares)


def _multiply_fixed_directions(
    workspace: PanelWorkspace, weights: np.ndarray, operator: MomentOperator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the diagonal of the residuals' moments, and their product with `count` fixed directions."""
    directions = draw_fixed_directions(workspace.output_count, count)
    if operator.matrix is not None:
        matrix = np.asarray(operator.matrix)
        return matrix.diagonal(), matrix @ directions
    return sweep_columns(workspace.thread_team, workspace.residuals, weights, workspace.project_residuals(directions))


@functools.lru_cache(maxsize=4)
def draw_fixed_directions(output_count: int, count: int) -> np.ndarray:
    """Return seeded normal vectors in columns. The array is shared, and must not be modified."""
    return np.random.default_rng(0).standard_normal((output_count, count))


def _select_spaced_columns(moments: np.ndarray, count: int) -> np.ndarray:
    """Return the moments with the outputs whose sums of squared correlations have evenly spaced ranks."""
    precisions = 1 / np.maximum(moments.diagonal(), 1e-300)
    order = (np.square(moments) @ precisions * precisions).argsort()
    return moments[order[np.arange(count) * (len(order) - 1) // (count - 1)]].T


def find_significant_components(
    workspace: PanelWorkspace,
    weights: np.ndarray,
    unit_probabilities: np.ndarray,
    max_count: int,
    moments: np.ndarray | None = None,
) -> PrincipalComponents | None:
    """Return the components whose eigenvalues exceed the Marchenko-Pastur upper bound by a margin, or None.

    `unit_probabilities` holds the probability of the independent observation that each row belongs to.
    """
    output_count = workspace.output_count
    # Two outputs do not identify a factor's loadings, but they do determine its covariance.
    identifiable_count = max(int((2 * output_count + 1 - math.sqrt(8 * output_count + 1)) / 2), 1)
    effective_row_count = (
        weights.sum() ** 2 / (weights**2 @ (unit_probabilities / workspace.probabilities)) - workspace.coef_count
    )
    max_count = min(max_count, identifiable_count, int(effective_row_count / _MIN_ROWS_PER_FACTOR))
    if max_count < 1:
        return None
    noise_bound = (1 + math.sqrt(output_count / effective_row_count)) ** 2
    values, directions, variances = compute_principal_components(workspace, weights, max_count, moments)
    count = np.count_nonzero(values > _EIGENVALUE_MARGIN * noise_bound)
    return PrincipalComponents(values[:count], directions[:, :count], variances) if count else None
