"""The stages of `solve_panel` for a t fit with shrinkage, where each iteration is a pass over the chunks."""

import math
from typing import NamedTuple

import numpy as np

from probreg._core.panel.shape_estimation import ShapeParameters
from probreg._linalg.scatter import DiagonalScatter
from probreg._typing import BoolArray, FloatArray
from probreg.linear.elliptical.panel.chunked.row_weights import InitialWeighting, PenalizedWeighting, RowModel
from probreg.linear.elliptical.panel.chunked.rows import ChunkedValidation, summarize_dependence
from probreg.linear.elliptical.panel.chunked.weighted_moments import (
    WeightedRegression,
    draw_sample,
    fit_weighted_regression,
    summarize_distances,
)
from probreg.linear.elliptical.panel.factor import FactorEstimator, find_significant_components
from probreg.linear.elliptical.panel.factor_target import (
    MAX_TARGET_FACTORS,
    build_target,
    compute_residual_moments,
    fit_target_factors,
)
from probreg.linear.elliptical.panel.full import MomentEstimator
from probreg.linear.elliptical.panel.held_out import MIN_HELD_OUT_SCALE, ShrinkageChoice, select_shrinkage
from probreg.linear.elliptical.panel.initial_fit import (
    INITIAL_DF,
    InitialFit,
    bound_distances,
    check_exact_fits,
    compute_typical_distance,
)
from probreg.linear.elliptical.panel.iteration import Solution, maximize_likelihood
from probreg.linear.elliptical.panel.likelihood import Likelihood, ShrinkagePenalty
from probreg.linear.elliptical.panel.portfolio_validation import estimate_minimum_variance
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, ShrinkageTarget
from probreg.linear.elliptical.panel.solver import DEFAULT_MAX_ITER, PanelResult
from probreg.linear.elliptical.panel.variance_bounds import VarianceBounds, check_variances
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

_INITIAL_TOL, _INITIAL_MAX_ITER = 1e-5, 200
_COARSE_TOL, _COARSE_MAX_ITER = 1e-2, 40


class _PenalizedFit(NamedTuple):
    regression: WeightedRegression
    estimator: MomentEstimator
    solution: Solution
    weighting: PenalizedWeighting


def solve_chunked_student_t(workspace: PanelWorkspace, least_squares: Estimate, shrinkage: float | None) -> PanelResult:
    """Fit a full scatter with the default target. `workspace` holds the pseudo-observations of the unweighted rows."""
    return _ChunkedSolver(workspace, least_squares, shrinkage).solve()


class _ChunkedSolver:
    """The constructor runs the initial fit. Standardized values are relative to its `output_scales`."""

    def __init__(self, workspace: PanelWorkspace, least_squares: Estimate, shrinkage: float | None) -> None:
        self.workspace, self.problem, self.shrinkage = workspace, workspace.problem, shrinkage
        self.holds_out_rows = shrinkage is None or self.problem.df is None
        self.normal_variances = least_squares.scatter_parameters[0]
        # The variance bounds need quantiles of single outputs.
        self.sample = PanelWorkspace(draw_sample(self.problem), workspace.thread_team, None, workspace.column_indices)
        workspace.update_residuals(least_squares.coef)
        self.initial, self.is_variance_clamped = self._fit_diagonal()
        self.output_scales = np.sqrt(self.initial.model.scatter.diagonal() * self.initial.shape.scale)
        self.target = ShrinkageTarget(np.ones(workspace.output_count), np.empty((workspace.output_count, 0)))

    def _fit_shape(self, model: RowModel, shape: ShapeParameters, clamped_count: int) -> InitialWeighting:
        histogram, dimension = summarize_distances(self.problem, model), self.workspace.output_count
        probabilities, distances, is_zero = histogram
        typical_distance = dimension * compute_typical_distance(distances / dimension, probabilities)
        distances, exact_fit_mask = bound_distances(distances, distances, dimension, typical_distance, is_zero)
        check_exact_fits(probabilities @ exact_fit_mask)
        shape = histogram.create_sample(dimension).fit_shape(distances, shape, self.problem.df is None)
        return InitialWeighting(model, shape, typical_distance, clamped_count)

    def _fit_diagonal(self) -> tuple[InitialWeighting, BoolArray]:
        model = RowModel(self.workspace.export_regressions(), DiagonalScatter(self.normal_variances))
        bounds = VarianceBounds(self.sample, self.normal_variances)
        shape, previous = ShapeParameters(self.problem.df or INITIAL_DF), None
        for _ in range(_INITIAL_MAX_ITER):
            weighting = self._fit_shape(model, shape, 0)
            variances = model.scatter.diagonal() * weighting.shape.scale
            self._update_sample(model)
            lower_bounds = bounds.update_bounds(variances)
            model = model._replace(scatter=DiagonalScatter(np.maximum(variances, lower_bounds)))
            if (is_clamped := variances < lower_bounds).any():
                weighting = self._fit_shape(model, shape, int(is_clamped.sum()))
                weighting = weighting._replace(shape=ShapeParameters(weighting.shape.df))
            if previous is not None and self._compute_step_norm(previous, model) < _INITIAL_TOL:
                break
            if previous is None:
                # Least squares interpolates a row of high leverage, which would then keep a large weight.
                weighting = weighting._replace(information=self.workspace.information)
            regression, shape, previous = fit_weighted_regression(self.workspace, weighting), weighting.shape, model
            model = RowModel(regression.workspace.export_regressions(), DiagonalScatter(regression.variances))
        return weighting, is_clamped

    def _update_sample(self, model: RowModel) -> None:
        """Read the sample again, since an update would keep the rounding error of a fit that an outlier distorted."""
        self.sample.read_outputs(None)
        self.sample.update_residuals(self.sample.import_regressions(model.regressions))

    def _compute_step_norm(self, previous: RowModel, model: RowModel) -> float:
        scales = np.sqrt(model.scatter.diagonal())[:, None]
        previous_coef, coef = (self.workspace.import_regressions(each.regressions) for each in (previous, model))
        scatter_step = np.abs(model.scatter.to_dense() - previous.scatter.to_dense()) / scales / scales.T
        return float(max(scatter_step.max(), np.abs((coef - previous_coef) / scales).max(initial=0)))

    def _regress_standardized(self, weighting: InitialWeighting | PenalizedWeighting) -> WeightedRegression:
        regression = fit_weighted_regression(self.workspace, weighting)
        regression.workspace.rescale_residuals(regression.workspace.coef, self.output_scales)
        return regression

    def _create_initial_fit(self, regression: WeightedRegression) -> InitialFit:
        """Return the initial fit of the regression's pseudo-observations."""
        row_count = len(regression.workspace.row_indices)
        return InitialFit(
            weights=np.ones(row_count),
            row_scales=np.full(row_count, regression.mean_row_scale),
            exact_fit_mask=np.zeros(row_count, bool),
            shape=ShapeParameters(self.initial.shape.df),
            target=self.target,
            inflation=np.ones(self.workspace.output_count),
            is_variance_clamped=self.is_variance_clamped,
        )

    def _add_target_factors(self) -> WeightedRegression:
        """Update `target` and `initial` as `add_target_factors` does, and return the regression at those weights."""
        regression = self._regress_standardized(self.initial)
        workspace, initial_fit = regression.workspace, self._create_initial_fit(regression)
        if workspace.output_count == 1:
            return regression
        dependence = summarize_dependence(workspace, regression.weighting, self.holds_out_rows)
        moments = compute_residual_moments(workspace, initial_fit) if self.shrinkage else None
        components = find_significant_components(
            workspace, workspace.probabilities, dependence.group_probabilities, MAX_TARGET_FACTORS, moments
        )
        if components is None:
            return regression
        estimator = FactorEstimator(workspace, len(components.values), components)
        start = fit_target_factors(estimator, initial_fit, moments, None)
        scatter = estimator.build_scatter(start, workspace.column_indices, self.output_scales)
        model, shape = RowModel(workspace.export_regressions(), scatter), initial_fit.shape
        self.initial = self._fit_shape(model, shape, self.initial.clamped_count)

        regression = self._regress_standardized(self.initial)
        workspace, initial_fit = regression.workspace, self._create_initial_fit(regression)
        moments = compute_residual_moments(workspace, initial_fit) if self.shrinkage else None
        factors = fit_target_factors(FactorEstimator(workspace, estimator.factor_count), initial_fit, moments, start)
        self.target = build_target(factors, initial_fit)
        return regression

    def _select_choice(self, regression: WeightedRegression, shape: ShapeParameters) -> ShrinkageChoice:
        initial_fit = self._create_initial_fit(regression)
        validation = ChunkedValidation(regression.workspace, initial_fit, regression.weighting)
        return select_shrinkage(validation, self.workspace, initial_fit, self.shrinkage, shape)

    def _fit_scatter(self, regression: WeightedRegression, choice: ShrinkageChoice) -> _PenalizedFit:
        workspace, initial_fit = regression.workspace, self._create_initial_fit(regression)
        estimator = MomentEstimator(workspace, compute_residual_moments(workspace, initial_fit))
        penalty = ShrinkagePenalty(choice.shrinkage, self.target, initial_fit.row_scales)
        likelihood = Likelihood(workspace.probabilities, workspace.dimensions, penalty, ShapeParameters(math.inf))
        solution = maximize_likelihood(estimator, likelihood, initial_fit.weights, None, self.problem.tol, 1)
        scatter = estimator.build_scatter(solution.evaluation.estimate, workspace.column_indices, self.output_scales)
        weighting = PenalizedWeighting(
            RowModel(workspace.export_regressions(), scatter),
            choice.shape.df,
            self.initial,
            likelihood.shrinkage,
            solution.evaluation.target_distance,
        )
        return _PenalizedFit(regression, estimator, solution, weighting)

    def _iterate_weights(
        self, regression: WeightedRegression, choice: ShrinkageChoice, tol: float, max_iter: int
    ) -> _PenalizedFit:
        """Dividing the moments by the weights' sum also solves for the overall scale (parameter-expanded EM)."""
        fit, n_iter, step_norm = self._fit_scatter(regression, choice), 0, math.inf
        while step_norm > tol and n_iter < max_iter:
            previous, fit = fit, self._fit_scatter(self._regress_standardized(fit.weighting), choice)
            n_iter, step_norm = n_iter + 1, self._compute_step_norm(previous.weighting.model, fit.weighting.model)
        return fit._replace(solution=fit.solution._replace(n_iter=n_iter, converged=step_norm <= tol))

    def solve(self) -> PanelResult:
        regression = self._add_target_factors()
        choice = ShrinkageChoice(self.shrinkage or 0.0, ShapeParameters(self.initial.shape.df))
        if self.holds_out_rows:
            choice = self._select_choice(regression, choice.shape)
            regression = self._iterate_weights(regression, choice, _COARSE_TOL, _COARSE_MAX_ITER).regression
            choice = self._select_choice(regression, choice.shape)
        fit = self._iterate_weights(regression, choice, self.problem.tol, self.problem.max_iter or DEFAULT_MAX_ITER)
        self._update_sample(fit.weighting.model)
        check_variances(self.sample, fit.weighting.model.scatter.diagonal(), self.normal_variances, choice.shrinkage)
        return self._build_result(fit, choice)

    def _build_result(self, fit: _PenalizedFit, choice: ShrinkageChoice) -> PanelResult:
        regression, estimator, solution, weighting = fit
        scale = max(choice.shape.scale, MIN_HELD_OUT_SCALE) if self.shrinkage is None else 1.0
        shape, scatter = ShapeParameters(choice.shape.df, scale), weighting.model.scatter
        histogram = summarize_distances(self.problem, weighting.model)
        sample = histogram.create_sample(scatter.size)
        target_variances: FloatArray | None = None
        if self.shrinkage:
            target_variances = (
                self.shrinkage * regression.mean_row_scale * self.target.variances * self.output_scales**2
            )
        minimum_variance = estimate_minimum_variance(
            estimator,
            solution._replace(weighting=solution.weighting._replace(shape=ShapeParameters(shape.df))),
            self.target.loadings,
            factor_fraction=choice.shrinkage,
            group_probabilities=regression.workspace.observation_probabilities,
            excluded_rows=np.zeros(len(regression.workspace.row_indices), bool),
            includes_leverage=self.shrinkage is None,
            chunk_weighting=regression.weighting,
        )
        return PanelResult(
            coef=self.workspace.import_regressions(weighting.model.regressions),
            scatter=scatter.scale_by(scale),
            df=shape.df,
            mean_log_density=sample.compute_mean_log_density(histogram.distances, float(scatter.log_det), shape),
            n_iter=solution.n_iter,
            converged=solution.converged,
            shrinkage=choice.shrinkage,
            target_variances=target_variances,
            minimum_variance=minimum_variance,
        )
