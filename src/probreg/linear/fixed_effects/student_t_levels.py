"""Student t regression on a design with one large factor, whose levels are eliminated from each reweighted fit."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from probreg._core.linalg.lapack_nogil import solve_lower
from probreg._core.panel.shape_estimation import ShapeParameters
from probreg._data.design import Design, find_largest_factor
from probreg._linalg.scatter import FullScatter
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike, FloatArray
from probreg.errors import SingularScatterError
from probreg.linear.elliptical.panel.acceleration import FixedPointStep, find_fixed_point
from probreg.linear.elliptical.panel.df_estimation import ModelSize, create_df_penalty, fit_with_df_grid
from probreg.linear.elliptical.panel.iteration import accelerate_log_weights
from probreg.linear.elliptical.panel.likelihood import Likelihood, Weighting, create_unbounded_error
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, Evaluation
from probreg.linear.elliptical.panel.solver import DEFAULT_MAX_ITER
from probreg.linear.elliptical.problem import EllipticalProblem, make_problem
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import warn_not_converged
from probreg.linear.fixed_effects.level_elimination import subtract_level_means
from probreg.linear.fixed_effects.normal_levels import LevelsFit, fit_normal_levels, has_many_levels

# With fewer levels, the compiled solver is faster on the expanded design.
_MIN_LEVEL_COUNT = 128
_INITIAL_DF = 8.0
_OBJECTIVE_TOLERANCE = 1e-12


def has_dominant_factor(design: Design, y: DataLike) -> bool:
    """Return True if eliminating the largest factor is faster than expanding the design."""
    return has_many_levels(design, y) and find_largest_factor(design)[1] >= max(_MIN_LEVEL_COUNT, design.shape[1] / 2)


class _LevelRegression:
    """Weighted ridge regression of the normal fit's residuals. Coefficients are [level, slopes] x outputs."""

    def __init__(self, design: Design, problem: EllipticalProblem, normal_fit: LevelsFit) -> None:
        weights = np.ones(len(design)) if problem.weights is None else problem.weights
        rows = np.flatnonzero(weights)
        design, self.probabilities = design[rows], weights[rows] / weights.sum()
        self.residuals = problem.outputs[rows] - normal_fit.predict(design, n_threads=1).reshape(len(rows), -1)
        self.normal_coef = np.vstack([normal_fit.intercept, np.atleast_2d(normal_fit.coef).T])
        self.ridge = np.append(0.0, np.full(design.shape[1], problem.alpha))

        is_free = np.append(problem.fit_intercept, np.ones(design.shape[1], bool))
        if normal_fit.information is not None:
            is_free[1 - problem.fit_intercept :] = ~normal_fit.information.aliased
        index, width = find_largest_factor(design)
        factor, first = design.blocks[index], 1 + sum(block.shape[1] for block in design.blocks[:index])
        # The base level takes the index of the intercept, and stays fixed.
        self.codes, self.level_indices = factor.codes.astype(np.intp), np.arange(first, first + width)
        if factor.base is not None:
            self.level_indices = np.insert(self.level_indices, factor.base, 0)
        self.is_level_free = is_free[self.level_indices] & (self.level_indices > 0)

        other_indices = np.r_[:first, first + width : len(is_free)]
        others = Design([np.ones((len(rows), 1)), *design.blocks[:index], *design.blocks[index + 1 :]]).to_dense()
        self.other_indices, others = other_indices[is_free[other_indices]], others[:, is_free[other_indices]]
        self.center = self.probabilities @ others * (self.other_indices > 0) * problem.fit_intercept
        self.columns = np.vstack([(others - self.center).T, self.residuals.T])
        # The part of each level's coefficients that `columns` no longer contains.
        self.offsets = np.zeros((len(self.columns), len(self.level_indices)))
        self.offsets[len(self.center) :] = self.normal_coef[self.level_indices].T
        # Products are taken in units in which neither the columns nor their penalties overflow or underflow.
        features, root_ridge = self.columns[: len(self.center)], np.sqrt(self.ridge[self.other_indices])
        self.units = np.ldexp(1.0, np.frexp(np.maximum(np.abs(features).max(axis=1), root_ridge))[1] - 1)
        features /= self.units[:, None]

    def solve(self, weights: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the coefficients, the residuals and each row's leverage on its level, for weights that sum to 1."""
        count, level_count = len(self.other_indices), len(self.level_indices)
        level_ridge, other_ridge = self.ridge[self.level_indices], self.ridge[self.other_indices] / self.units
        totals = np.bincount(self.codes, weights, level_count) + level_ridge
        inverses = self.is_level_free / np.where(totals > 0, totals, np.inf)
        demeaned, means = subtract_level_means(self.columns, self.codes, weights, inverses, -level_ridge * self.offsets)
        gram = (demeaned[:count] * weights) @ demeaned.T
        # The levels' penalty adds one row for each level.
        gram += (means[:count] * level_ridge) @ (means + self.offsets).T
        gram[:, count:] -= other_ridge[:, None] * self.normal_coef[self.other_indices]
        step = np.linalg.solve(gram[:, :count] + np.diag(other_ridge / self.units), gram[:, count:])

        coef = self.normal_coef.copy()
        coef[self.level_indices] += means[count:].T - means[:count].T @ step
        coef[self.other_indices] += step / self.units[:, None]
        coef[0] -= (self.center / self.units) @ step
        return coef, (demeaned[count:] - step.T @ demeaned[:count]).T, weights * inverses[self.codes]


class _Iterate(NamedTuple):
    coef: FloatArray
    root: FloatArray  # the Cholesky factor of the scatter
    weighting: Weighting
    log_density: float  # the mean, without any penalty


def _maximize_likelihood(
    regression: _LevelRegression, problem: EllipticalProblem, model_size: ModelSize, start_weights: FloatArray
) -> tuple[_Iterate, int, bool]:
    """Return the last iterate, the number of iterations, and whether they converged."""
    probabilities, previous = regression.probabilities, None
    dimensions = np.full(len(probabilities), model_size.output_count)
    likelihood = Likelihood(
        probabilities, dimensions, None, ShapeParameters(problem.df or _INITIAL_DF), problem.df is None
    )
    if problem.df is None:
        likelihood.df_penalty = create_df_penalty(problem, model_size)

    def compute_objective(iterate: _Iterate, root: FloatArray) -> float:
        penalty = np.square(solve_lower(root, iterate.coef.T)).sum(axis=0) @ regression.ridge if problem.alpha else 0
        return iterate.weighting.objective - penalty / 2

    def advance(log_weights: FloatArray, is_trial: bool) -> FixedPointStep[_Iterate] | None:
        nonlocal previous
        weights = np.exp(log_weights - log_weights.max())
        weights /= probabilities @ weights
        try:
            coef, residuals, leverages = regression.solve(probabilities * weights)
            root = np.linalg.cholesky((residuals.T * (probabilities * weights)) @ residuals)
        except np.linalg.LinAlgError as error:
            if is_trial:
                return None
            cause = "most of the weight lies on rows that are fitted exactly"
            raise create_unbounded_error(cause, likelihood.shape.df, model_size.output_count) from error
        distances = np.square(solve_lower(root, residuals.T)).sum(axis=0)
        log_det = 2 * float(np.log(root.diagonal()).sum())
        weighting = likelihood.update_weighting(Evaluation(Estimate(coef, ()), distances, log_det, log_det, 0.0))
        log_density = likelihood.sample.compute_mean_log_density(distances, log_det, weighting.shape)
        iterate = _Iterate(coef, root * math.sqrt(weighting.shape.scale), weighting, log_density)
        if is_trial and previous is not None:
            gain = compute_objective(iterate, previous.root) - compute_objective(previous, previous.root)
            if not gain >= -_OBJECTIVE_TOLERANCE * (1 + abs(weighting.objective)):
                return None
        likelihood.check_boundedness(weighting)
        previous = iterate
        influences = (2 * leverages + probabilities * weights * distances) * distances
        return accelerate_log_weights(probabilities, weights, weighting, influences, iterate)

    step, n_iter = find_fixed_point(
        advance, np.log(start_weights), problem.tol, problem.max_iter or DEFAULT_MAX_ITER, 1
    )
    return step.result, n_iter, step.step_norm <= problem.tol


def fit_student_t_levels(
    design: Design, y: DataLike, *, df: float | str, tol: float, max_iter: int | None, **options: Any
) -> EllipticalFit:
    """Return what `fit_student_t` gives on the expanded design. `options` are those of `fit_normal_levels`."""
    problem = make_problem(None, y, df=df, tol=tol, max_iter=max_iter, **options)
    normal_fit = fit_normal_levels(design, y, **options)
    if problem.df == math.inf or not normal_fit.scatter.any():
        return normal_fit
    if len(normal_fit.scatter_model.dependent):
        raise SingularScatterError(
            "No Student t fit exists: the features and the other outputs determine an output exactly. "
            "Drop constant or repeated outputs, or pass shrinkage=."
        )
    regression, output_count = _LevelRegression(design, problem, normal_fit), problem.outputs.shape[1]
    model_size = ModelSize(float(output_count), normal_fit._count_coefs(), math.comb(output_count + 1, 2))
    weights_by_df: dict[float, FloatArray] = {}

    def fit_variant(variant: EllipticalProblem) -> EllipticalFit:
        start = variant.start
        weights = weights_by_df[start.df] if isinstance(start, EllipticalFit) else np.ones(len(regression.residuals))
        (coef, root, weighting, log_density), n_iter, converged = _maximize_likelihood(
            regression, variant, model_size, weights
        )
        weights_by_df[weighting.shape.df] = weighting.weights
        slopes = np.ascontiguousarray(coef[1:].T)
        return dataclasses.replace(
            normal_fit,
            coef=slopes[0] if problem.is_univariate else slopes,
            intercept=float(coef[0, 0]) if problem.is_univariate else coef[0],
            level=coef[0] + slopes @ normal_fit.centre,
            scatter_model=FullScatter(root @ root.T, root),
            df=weighting.shape.df,
            loglik=log_density * problem.weight_sum,
            n_iter=n_iter,
            converged=converged,
            df_estimated=problem.df is None,
            df_method=problem.df_method,
        )

    with create_thread_team(1, 100.0 * regression.columns.size):
        needs_grid = problem.df is None and not problem.alpha
        row_count = len(regression.residuals)
        fit = fit_with_df_grid(problem, row_count, model_size, fit_variant) if needs_grid else fit_variant(problem)
    if not fit.converged:
        warn_not_converged(fit.n_iter)
    return fit
