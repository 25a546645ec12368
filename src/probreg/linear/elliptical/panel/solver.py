"""The stages of a panel fit: the initial fit, the selection of shrinkage and df, and the iteration."""

import functools
import math
from typing import NamedTuple

import numpy as np

from probreg._core.panel.shape_estimation import DistanceSample, ShapeParameters
from probreg._linalg.scatter import DiagonalScatter, FactorScatter, FullScatter, Scatter
from probreg.linear.elliptical.panel.chunked.rows import ChunkedValidation, summarize_dependence
from probreg.linear.elliptical.panel.diagonal import DiagonalEstimator
from probreg.linear.elliptical.panel.element_outliers import find_outlying_elements
from probreg.linear.elliptical.panel.factor import FactorEstimator, find_significant_components
from probreg.linear.elliptical.panel.factor_target import (
    MAX_TARGET_FACTORS,
    add_target_factors,
    compute_residual_moments,
)
from probreg.linear.elliptical.panel.full import FullEstimator, MomentEstimator
from probreg.linear.elliptical.panel.held_out import (
    MIN_HELD_OUT_SCALE,
    KFoldValidation,
    ShrinkageChoice,
    select_shrinkage,
)
from probreg.linear.elliptical.panel.initial_fit import InitialFit, fit_initial_diagonal
from probreg.linear.elliptical.panel.iteration import Solution, compute_weight_step, maximize_likelihood
from probreg.linear.elliptical.panel.leave_one_out import LeaveOneOutValidation
from probreg.linear.elliptical.panel.likelihood import Likelihood, ShrinkagePenalty
from probreg.linear.elliptical.panel.over_relaxation import OverRelaxedEstimator, has_few_interior_missing
from probreg.linear.elliptical.panel.portfolio_validation import estimate_minimum_variance
from probreg.linear.elliptical.panel.row_dependence import RowDependence, find_row_dependence
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, ScatterEstimator, WeightedProblem
from probreg.linear.elliptical.panel.variance_bounds import check_variances
from probreg.linear.elliptical.panel.workspace import PanelWorkspace, Regressions
from probreg.linear.elliptical.result import EllipticalFit

DEFAULT_MAX_ITER = 2000
# For fits that only serve the selection, and for an initial fit that is only a start.
_COARSE_TOL, _COARSE_MAX_ITER, _START_TOL = 1e-2, 40, 0.5
_INITIAL_FIT_TOL = 1e-4
# After a Newton step below this norm, the weights are as accurate as those of a coarse fit.
_MAX_COARSE_STEP = 0.1
_MAX_FACTORS = 50


class PanelOptions(NamedTuple):
    shrinkage: float | None  # None selects it by cross-validation
    structure: str
    n_factors: int | None
    is_block: bool = False  # whether the fit only serves the selection for an incomplete panel


class PanelResult(NamedTuple):
    """A fit in the caller's output order and units, with the coefficients of the whitened design."""

    coef: np.ndarray
    scatter: Scatter
    df: float
    mean_log_density: float
    n_iter: int
    converged: bool
    shrinkage: float
    target_variances: np.ndarray | None = None  # the diagonal that a numeric shrinkage adds to the scatter
    minimum_variance: float | None = None  # of a portfolio, on held-out rows


class _Setup(NamedTuple):
    estimator: ScatterEstimator
    initial_fit: InitialFit
    dependence: RowDependence


def _set_up_fit(workspace: PanelWorkspace, least_squares: Estimate, options: PanelOptions) -> tuple[_Setup, Estimate]:
    """Return the setup, and the least-squares fit without outlying elements."""
    initial_fit, least_squares = _fit_robust_diagonal(workspace, least_squares, options)
    dependence = RowDependence(None, workspace.observation_probabilities, is_serial=False)
    holds_out_rows = options.shrinkage is None or (options.shrinkage and workspace.problem.df is None)
    if holds_out_rows and workspace.problem.row_passes is None:
        dependence = find_row_dependence(workspace, initial_fit.exact_fit_mask)
    elif holds_out_rows:
        dependence = summarize_dependence(workspace)
    has_default_target = options.structure == "full" and options.n_factors is None and options.shrinkage != 0
    is_approximate = options.shrinkage or workspace.observed is not None or options.is_block
    moments = compute_residual_moments(workspace, initial_fit) if has_default_target and is_approximate else None
    estimator, target_estimator = _select_estimators(workspace, initial_fit, options, dependence, moments)
    if target_estimator is not None:
        # Steps on incomplete rows cost about as much as a fit with a numeric shrinkage, and more if they impute.
        row_step_count = 1 if options.shrinkage else 2 if workspace.has_interior_missing else 6
        initial_fit = add_target_factors(target_estimator, initial_fit, moments, row_step_count)
    return _Setup(estimator, initial_fit, dependence), least_squares


def select_panel_shrinkage(
    workspace: PanelWorkspace, least_squares: Estimate, options: PanelOptions
) -> ShrinkageChoice:
    """Return the choice that `solve_panel` would make for a full scatter, without the final fit."""
    solver = _ShrinkageSolver(_set_up_fit(workspace, least_squares, options)[0], options)
    return solver.select_choice(options.shrinkage, None)[0]


def solve_panel(
    workspace: PanelWorkspace, least_squares: Estimate, options: PanelOptions, choice: ShrinkageChoice | None
) -> PanelResult:
    """Fit the panel. A `choice` replaces the cross-validation."""
    setup, least_squares = _set_up_fit(workspace, least_squares, options)
    result = _fit_structure(setup, options, choice)
    if result.df != math.inf:
        variances = result.scatter.diagonal()[np.argsort(np.argsort(workspace.column_indices))]
        squared_scales, normal_variances = workspace.output_scales**2, least_squares.scatter_parameters[0]
        check_variances(workspace, variances / squared_scales, normal_variances / squared_scales, result.shrinkage)
    return result


def _fit_robust_diagonal(
    workspace: PanelWorkspace, least_squares: Estimate, options: PanelOptions
) -> tuple[InitialFit, Estimate]:
    """Return the initial fit and the least-squares fit. A t fit first replaces outlying elements in the workspace."""
    df, tol = workspace.problem.df, _START_TOL if options.shrinkage == 0 else _INITIAL_FIT_TOL
    initial_fit = fit_initial_diagonal(workspace, least_squares, df, tol)
    # An unregularized full scatter needs more rows than outputs, and its row weights then discount such elements.
    is_unregularized_full_fit = options.shrinkage == 0 and options.structure == "full"
    if (
        df == math.inf
        or is_unregularized_full_fit
        or (outliers := find_outlying_elements(workspace, initial_fit.weights)) is None
    ):
        return initial_fit, least_squares
    workspace.read_outputs(outliers)
    least_squares = DiagonalEstimator(workspace).update_estimate(
        WeightedProblem(workspace.probabilities, workspace.probabilities), None
    )
    return fit_initial_diagonal(workspace, least_squares, df, tol), least_squares


def _fit_structure(setup: _Setup, options: PanelOptions, choice: ShrinkageChoice | None) -> PanelResult:
    estimator, initial_fit, dependence = setup
    workspace, problem, shrinkage = estimator.workspace, estimator.workspace.problem, options.shrinkage
    target_factor_count = initial_fit.target.loadings.shape[1]
    if shrinkage is None and estimator.factor_count == 0:
        shrinkage = 1.0
    if shrinkage is None and estimator.factor_count == target_factor_count and workspace.observed is None:
        # The target is the structure itself, so any shrinkage only bounds the likelihood.
        shrinkage = 0.5
    weights, start = _load_warm_start(estimator, initial_fit, shrinkage != 0)
    if start is None and options.shrinkage and target_factor_count and estimator.factor_count == target_factor_count:
        start = Estimate(workspace.coef, (initial_fit.target.loadings, initial_fit.target.variances))
    limits = problem.tol, problem.max_iter or DEFAULT_MAX_ITER

    def build_result(solution: Solution, shape: ShapeParameters, intensity: float) -> PanelResult:
        minimum_variance = None
        # An unregularized full scatter is cross-validated without the data, when it first predicts.
        if estimator.factor_count or (estimator.is_full and intensity):
            is_full, estimate = estimator.is_full, solution.evaluation.estimate
            minimum_variance = estimate_minimum_variance(
                estimator,
                solution,
                initial_fit.target.loadings if is_full else estimate.scatter_parameters[0],
                factor_fraction=intensity if is_full else 1.0,
                group_probabilities=dependence.group_probabilities,
                excluded_rows=initial_fit.exact_fit_mask,
                includes_leverage=options.shrinkage is None,
            )
        return _build_result(estimator, solution, shape, intensity)._replace(minimum_variance=minimum_variance)

    if shrinkage == 0:
        solution = _fit_unregularized(estimator, initial_fit, weights, start, *limits)
        return build_result(solution, solution.weighting.shape, 0.0)

    solver = _ShrinkageSolver(setup, options)
    if choice is None and (options.shrinkage is None or problem.df is None):
        choice, weights, start = solver.select_choice(shrinkage, start)
    choice = choice or ShrinkageChoice(shrinkage or 0.0, initial_fit.shape)
    solution = solver.fit(choice, weights, start, *limits)
    held_out_scale = max(choice.shape.scale, MIN_HELD_OUT_SCALE) if options.shrinkage is None else 1
    scale = solution.weighting.shape.scale * held_out_scale
    result = build_result(solution, ShapeParameters(choice.shape.df, scale), choice.shrinkage)
    if options.shrinkage is None:
        return result
    target_weight = choice.shrinkage * (workspace.probabilities * solution.weighting.weights) @ initial_fit.row_scales
    target_variances = target_weight * initial_fit.target.variances * workspace.output_scales**2
    return result._replace(target_variances=target_variances[workspace.column_indices.argsort()])


def _fit_unregularized(
    estimator: ScatterEstimator,
    initial_fit: InitialFit,
    weights: np.ndarray,
    start: Estimate | None,
    tol: float,
    max_iter: int,
) -> Solution:
    workspace = estimator.workspace
    likelihood = Likelihood(
        workspace.probabilities, workspace.dimensions, None, initial_fit.shape, workspace.problem.df is None
    )
    estimator.check_row_counts()
    if workspace.problem.df == math.inf and (
        evaluation := estimator.solve_normal(likelihood.build_weighted_problem(weights))
    ):
        return Solution(evaluation, likelihood.update_weighting(evaluation), 1, True)
    return maximize_likelihood(estimator, likelihood, weights, start, tol, max_iter)


def _select_estimators(
    workspace: PanelWorkspace,
    initial_fit: InitialFit,
    options: PanelOptions,
    dependence: RowDependence,
    moments: np.ndarray | None,
) -> tuple[ScatterEstimator, FactorEstimator | None]:
    """Return the estimator of the scatter, and that of the shrinkage target if the target has factors."""
    weights = workspace.probabilities * initial_fit.weights
    if options.structure == "diagonal" or workspace.output_count == 1:
        return DiagonalEstimator(workspace), None
    requested_count = None if options.n_factors is None else min(options.n_factors, workspace.output_count - 1)
    # Shrinking the market's eigenvalue would cost little log score, and would understate every portfolio's risk.
    components = None
    if options.shrinkage != 0 and (requested_count is None or options.structure == "factor"):
        max_count = min(requested_count or MAX_TARGET_FACTORS, MAX_TARGET_FACTORS)
        components = find_significant_components(workspace, weights, dependence.group_probabilities, max_count, moments)
    target = components and FactorEstimator(workspace, len(components.values), components)
    if options.structure == "full":
        target = FactorEstimator(workspace, requested_count) if requested_count else target
        if options.shrinkage == 1 and target is None:
            return DiagonalEstimator(workspace), None
        has_fixed_moments = workspace.problem.df == math.inf and workspace.observed is None and not dependence.is_serial
        if moments is not None and has_fixed_moments:
            return MomentEstimator(workspace, moments), target
        if options.shrinkage != 0 and not workspace.problem.alpha and has_few_interior_missing(workspace):
            return OverRelaxedEstimator(workspace), target
        return FullEstimator(workspace), target
    if options.shrinkage == 1 and target is None:
        return DiagonalEstimator(workspace), None
    if not (count := requested_count):
        components = find_significant_components(workspace, weights, dependence.group_probabilities, _MAX_FACTORS)
        count = 1 if components is None else len(components.values)
    if target is not None and target.factor_count > count:
        target = FactorEstimator(workspace, count)
    return FactorEstimator(workspace, count), target


class _ShrinkageSolver:
    """Selects the shrinkage of one panel, and fits at any intensity."""

    def __init__(self, setup: _Setup, options: PanelOptions) -> None:
        self.estimator, self.initial_fit, self.dependence = setup
        self.workspace = self.estimator.workspace
        is_complete_full_fit = self.estimator.is_full and self.workspace.observed is None
        self.has_closed_form = is_complete_full_fit and not options.n_factors and not self.dependence.is_serial

    @functools.cached_property
    def _folds(self) -> KFoldValidation:
        return KFoldValidation(self.estimator, self.initial_fit, self.dependence)

    def select_choice(
        self, shrinkage: float | None, start: Estimate | None
    ) -> tuple[ShrinkageChoice, np.ndarray, Estimate | None]:
        """Return the choice, and the weights and the estimate to start its fit from."""
        choice, weights, step_norm = self._select_at_weights(
            shrinkage, self.initial_fit.weights, self.initial_fit.shape
        )
        if self.workspace.problem.df != math.inf:
            # The initial weights ignore the correlations, so select again with updated weights.
            if step_norm > _MAX_COARSE_STEP:
                coarse_solution = self.fit(choice, weights, None, _COARSE_TOL, _COARSE_MAX_ITER)
                weights, start = coarse_solution.weighting.weights, start or coarse_solution.evaluation.estimate
            fixed_shrinkage = shrinkage if self.has_closed_form else choice.shrinkage
            choice, weights, _ = self._select_at_weights(fixed_shrinkage, weights, choice.shape)
        return choice, weights, start

    def _select_at_weights(
        self, shrinkage: float | None, weights: np.ndarray, shape: ShapeParameters
    ) -> tuple[ShrinkageChoice, np.ndarray, float]:
        """Return the choice, the weights to start its fit from, and the norm of their last step or inf."""
        estimator, workspace, initial_fit = self.estimator, self.workspace, self.initial_fit
        settings = workspace, initial_fit, shrinkage, shape
        if workspace.problem.row_passes is not None:
            return select_shrinkage(ChunkedValidation(workspace, initial_fit), *settings), weights, math.inf
        if not self.has_closed_form:
            self._folds.set_weights(weights)
            return select_shrinkage(self._folds, *settings), weights, math.inf
        if not estimator.is_direct or workspace.problem.df == math.inf:
            validation = LeaveOneOutValidation(workspace, initial_fit, weights, self.dependence)
            return select_shrinkage(validation, *settings), weights, math.inf
        # At the coefficients for these weights, the validation also gives the fit's first iteration.
        subproblem = WeightedProblem(workspace.probabilities * weights, workspace.probabilities)
        workspace.update_residuals(DiagonalEstimator(workspace).update_estimate(subproblem, None).coef)
        validation = LeaveOneOutValidation(workspace, initial_fit, weights, self.dependence)
        choice = select_shrinkage(validation, *settings)
        likelihood, evaluation = self._create_likelihood(choice), validation.evaluate_full_sample(choice.shrinkage)
        weights = weights / (workspace.probabilities @ weights)
        step = compute_weight_step(estimator, likelihood, weights, evaluation, likelihood.update_weighting(evaluation))
        return choice, np.exp(step.accelerated_point), np.abs(step.accelerated_point - np.log(weights)).max()

    def fit(
        self, choice: ShrinkageChoice, weights: np.ndarray, start: Estimate | None, tol: float, max_iter: int
    ) -> Solution:
        return maximize_likelihood(self.estimator, self._create_likelihood(choice), weights, start, tol, max_iter)

    def _create_likelihood(self, choice: ShrinkageChoice) -> Likelihood:
        penalty = ShrinkagePenalty(choice.shrinkage, self.initial_fit.target, self.initial_fit.row_scales)
        return Likelihood(
            self.workspace.probabilities, self.workspace.dimensions, penalty, ShapeParameters(choice.shape.df)
        )


def _load_warm_start(
    estimator: ScatterEstimator, initial_fit: InitialFit, is_regularized: bool
) -> tuple[np.ndarray, Estimate | None]:
    """Return the rows' first weights, and the first estimate if an earlier fit gives one."""
    workspace, start = estimator.workspace, estimator.workspace.problem.start
    if start is None:
        return initial_fit.weights, None
    expected_shape = workspace.problem.outputs.shape[1], len(workspace.centre)
    if not isinstance(start, EllipticalFit) or (len(start.level), len(start.centre)) != expected_shape:
        raise ValueError(
            f"start must be a normal or t fit with {expected_shape[0]} outputs and {expected_shape[1]} features."
        )
    # Under shrinkage, an earlier fit's weights are no more accurate than the initial fit's.
    if estimator.is_direct and (is_regularized or workspace.problem.df == math.inf):
        return initial_fit.weights, None
    scatter_parameters = estimator.convert_scatter(
        _divide_outputs(start.scatter_model.marginal(workspace.column_indices), workspace.output_scales)
    )
    if scatter_parameters is None:
        return initial_fit.weights, None
    slopes = start.coef.reshape(expected_shape)[workspace.column_indices]
    coef = workspace.import_regressions(Regressions(start.centre, start.level[workspace.column_indices], slopes))
    estimate = Estimate(coef, scatter_parameters)
    initial_coef, evaluation = workspace.coef, estimator.apply_estimate(estimate, None)
    # Reject a start whose scale does not match the data.
    median_distance = np.median(evaluation.squared_distances / workspace.dimensions)
    workspace.update_residuals(initial_coef)
    if not 0.01 < median_distance < 10:
        return initial_fit.weights, None
    if not estimator.is_direct:
        return initial_fit.weights, estimate
    sample = DistanceSample(workspace.probabilities, workspace.dimensions)
    shape = sample.fit_shape(evaluation.squared_distances, ShapeParameters(workspace.problem.df or start.df), False)
    return sample.compute_weights(evaluation.squared_distances, shape), None


def _divide_outputs(scatter: Scatter, output_scales: np.ndarray) -> Scatter:
    if isinstance(scatter, FactorScatter):
        return FactorScatter(scatter.loadings / output_scales[:, None], scatter.variances / output_scales**2)
    if isinstance(scatter, DiagonalScatter):
        return DiagonalScatter(scatter.variances / output_scales**2)
    return FullScatter(scatter.to_dense() / np.outer(output_scales, output_scales))


def _build_result(
    estimator: ScatterEstimator, solution: Solution, shape: ShapeParameters, shrinkage: float
) -> PanelResult:
    workspace, evaluation = estimator.workspace, solution.evaluation
    if workspace.replacements is not None:
        # The log-likelihood is that of the caller's data.
        workspace.restore_outputs()
        evaluation = estimator.apply_estimate(evaluation.estimate, None)
    log_dets = evaluation.log_dets + workspace.compute_log_dets(2 * np.log(workspace.output_scales))
    order = workspace.column_indices.argsort()
    scales, sample = workspace.output_scales[order], DistanceSample(workspace.probabilities, workspace.dimensions)
    return PanelResult(
        coef=evaluation.estimate.coef[order] * scales[:, None],
        scatter=estimator.build_scatter(evaluation.estimate, order, scales * math.sqrt(shape.scale)),
        df=shape.df,
        mean_log_density=sample.compute_mean_log_density(evaluation.squared_distances, log_dets, shape),
        n_iter=solution.n_iter,
        converged=bool(solution.converged),
        shrinkage=shrinkage,
    )
