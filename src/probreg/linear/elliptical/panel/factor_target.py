"""Fit the factors of the shrinkage target, at the row weights of the initial fit."""

import math

import numpy as np

from probreg._core.linalg.arrays import compute_gram
from probreg._core.panel.factor_posterior import InverseScatter
from probreg._core.panel.factor_steps import MomentSteps
from probreg._core.panel.residuals import MomentOperator
from probreg._core.panel.shape_estimation import ShapeParameters
from probreg.linear.elliptical.panel.diagonal import DiagonalEstimator
from probreg.linear.elliptical.panel.factor import FactorEstimator
from probreg.linear.elliptical.panel.initial_fit import InitialFit, reweight_rows
from probreg.linear.elliptical.panel.iteration import maximize_likelihood
from probreg.linear.elliptical.panel.likelihood import Likelihood, ShrinkagePenalty
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, ShrinkageTarget, WeightedProblem
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

MAX_TARGET_FACTORS = 12
_TARGET_TOL, _FOLD_TARGET_TOL, _TARGET_MAX_ITER = 1e-7, 3e-3, 300
_MOMENT_STEP_COUNT = 3
_MIN_SPECIFIC_FRACTION = 0.05


def compute_residual_moments(workspace: PanelWorkspace, initial_fit: InitialFit) -> np.ndarray:
    """Return the residuals' weighted Gram matrix, in which missing values count as 0."""
    return compute_gram(workspace.thread_team, workspace.residuals, workspace.probabilities * initial_fit.weights)


def add_target_factors(
    estimator: FactorEstimator, initial_fit: InitialFit, moments: np.ndarray | None, row_step_count: int
) -> InitialFit:
    """Return the fit with factors in its target, and with row weights that allow for those factors."""
    workspace, start = estimator.workspace, None
    if workspace.problem.df != math.inf:
        start = fit_target_factors(estimator, initial_fit, moments, None, row_step_count)
        initial_fit = reweight_rows(workspace, initial_fit, estimator.apply_estimate(start, None).squared_distances)
        if moments is not None:
            subproblem = WeightedProblem(workspace.probabilities * initial_fit.weights, workspace.probabilities)
            workspace.update_residuals(DiagonalEstimator(workspace).update_estimate(subproblem, None).coef)
            # The EM steps of an incomplete panel read the rows instead.
            moments = compute_residual_moments(workspace, initial_fit) if workspace.observed is None else moments
    return initial_fit._replace(
        target=build_target(fit_target_factors(estimator, initial_fit, moments, start, row_step_count), initial_fit)
    )


def fit_target_factors(
    estimator: FactorEstimator,
    initial_fit: InitialFit,
    moments: np.ndarray | None,
    start: Estimate | None,
    row_step_count: int = 0,
) -> Estimate:
    """Run a few EM steps on the `moments` of `compute_residual_moments`, or without them run EM to convergence.

    An incomplete panel then takes `row_step_count` steps on its rows.
    """
    workspace = estimator.workspace
    if moments is None:
        return _maximize_factors(estimator, initial_fit, workspace.probabilities, start, _TARGET_TOL)
    likelihood = _create_likelihood(workspace, initial_fit, workspace.probabilities)
    subproblem = likelihood.build_weighted_problem(initial_fit.weights)
    if workspace.observed is None:
        estimate = start or estimator.create_initial_estimate(subproblem)
        return _run_moment_steps(estimator, subproblem, moments, estimate)
    start = start or _fit_pairwise_moments(estimator, subproblem, moments)
    estimate = start._replace(coef=workspace.coef)
    for _ in range(row_step_count):
        estimate = estimator.update_estimate(subproblem, estimator.apply_estimate(estimate, subproblem.target))
    return estimate


def _run_moment_steps(
    estimator: FactorEstimator, subproblem: WeightedProblem, moments: np.ndarray, start: Estimate
) -> Estimate:
    workspace, target = estimator.workspace, subproblem.target
    assert target is not None
    steps = MomentSteps(
        MomentOperator(workspace.thread_team, workspace.residuals, subproblem.weights, estimator.factor_count, moments),
        moments.diagonal() + subproblem.target_weight * target.variances,
        InverseScatter(*start.scatter_parameters),
        target,
        subproblem.target_weight,
    )
    loadings, variances = start.scatter_parameters
    point = np.concatenate([loadings.ravel(), np.log(variances)])
    for _ in range(_MOMENT_STEP_COUNT):
        *_, point = steps.advance(point)
    return Estimate(workspace.coef, (point[: loadings.size].reshape(loadings.shape), np.exp(point[loadings.size :])))


def _fit_pairwise_moments(estimator: FactorEstimator, subproblem: WeightedProblem, moments: np.ndarray) -> Estimate:
    """Return a start for an incomplete panel, from each pair's moment over the rows that observe both outputs."""
    workspace, weights = estimator.workspace, subproblem.weights / subproblem.weights.sum()
    assert workspace.observed is not None
    first, fractions = workspace.complete_output_count, np.asarray(workspace.sum_observed_rows(weights))
    pair_fractions = np.minimum.outer(fractions, fractions)
    if workspace.has_interior_missing:
        overlaps = compute_gram(workspace.thread_team, workspace.observed[:, first:].astype(np.float32), weights)
        # A pair with little overlap is shrunk toward 0.
        pair_fractions[first:, first:] = np.maximum(overlaps, np.outer(fractions[first:], fractions[first:]))
    moments = moments / pair_fractions
    # Zeros in place of missing values multiply an output's correlations by the root of its observed fraction.
    coef, (loadings, variances) = estimator.create_initial_estimate(subproblem)
    start = Estimate(coef, (loadings / np.sqrt(fractions)[:, None], variances))
    loadings, variances = _run_moment_steps(estimator, subproblem, moments, start).scatter_parameters
    # Pairwise moments need not be positive definite, and EM would not leave a variance near 0.
    return Estimate(coef, (loadings, np.maximum(variances, _MIN_SPECIFIC_FRACTION * moments.diagonal())))


def fit_fold_target(workspace: PanelWorkspace, initial_fit: InitialFit, probabilities: np.ndarray) -> ShrinkageTarget:
    """Return the target refitted at `probabilities`. A diagonal target depends too little on any row to need it."""
    if not (count := initial_fit.target.loadings.shape[1]):
        return initial_fit.target
    estimator = FactorEstimator(workspace, count)
    return build_target(_maximize_factors(estimator, initial_fit, probabilities, None, _FOLD_TARGET_TOL), initial_fit)


def build_target(factors: Estimate, initial_fit: InitialFit) -> ShrinkageTarget:
    loadings, variances = factors.scatter_parameters
    lower_bounds = initial_fit.is_variance_clamped * (1 - np.vecdot(loadings, loadings))
    return ShrinkageTarget(np.maximum(variances, lower_bounds) * initial_fit.inflation, loadings)


def _create_likelihood(workspace: PanelWorkspace, initial_fit: InitialFit, probabilities: np.ndarray) -> Likelihood:
    # Shrinkage equal to half an observation bounds the variances away from 0.
    diagonal = ShrinkageTarget(initial_fit.inflation, np.empty((workspace.output_count, 0)))
    penalty = ShrinkagePenalty(
        workspace.probabilities @ workspace.observation_probabilities / 2, diagonal, initial_fit.row_scales
    )
    return Likelihood(
        probabilities, workspace.dimensions, penalty, ShapeParameters(math.inf), fixed_weights=initial_fit.weights
    )


def _maximize_factors(
    estimator: FactorEstimator, initial_fit: InitialFit, probabilities: np.ndarray, start: Estimate | None, tol: float
) -> Estimate:
    likelihood = _create_likelihood(estimator.workspace, initial_fit, probabilities)
    solution = maximize_likelihood(estimator, likelihood, initial_fit.weights, start, tol, _TARGET_MAX_ITER)
    return solution.evaluation.estimate
