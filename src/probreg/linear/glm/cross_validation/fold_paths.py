"""Fit every fold at one penalty after another, and score the held-out rows."""

import dataclasses
import math
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from probreg._core.families.family_arrays import FamilyRows
from probreg._core.glm.linear_predictors import BAD_INPUT, solve_predictors
from probreg._core.glm.pass_source import PassSource
from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.term_blocks import TermBlock
from probreg._typing import FloatArray
from probreg.families import Family
from probreg.linear.glm.cross_validation.fold_passes import (
    MAX_CACHED_ELEMENTS,
    FoldMasks,
    FoldPasses,
    select_training_rows,
)
from probreg.linear.glm.cross_validation.gradients import (
    RemainingGain,
    compute_derivatives,
    estimate_remaining_gain,
    find_alpha_range,
)
from probreg.linear.glm.cross_validation.screening import create_screen
from probreg.linear.glm.problem import GLMProblem
from probreg.linear.glm.result import GLMFit
lazy from probreg.linear.effects.terms import has_eliminated_terms
lazy from probreg.linear.glm.additive import solve_additive_glm
lazy from probreg.linear.glm.effects import solve_glm_with_effects

# The penalty that gives the null model.
_MAX_ALPHA = 1e100
# A fold's fit needs to be accurate only relative to its sampling error.
_FOLD_TOLERANCE = 1e-5
# A larger negative binomial dispersion is that of responses that are all 0.
_MAX_START_DISPERSION = 1e6
# Folds of a design in this range run in parallel. Each fit is too short to divide, and so to delay an interrupt.
_MIN_PARALLEL_CELLS, _MAX_PARALLEL_CELLS = 20_000, 1_000_000


class Evaluation(NamedTuple):
    """The held-out results of one penalty."""

    logliks: FloatArray  # by fold
    nonzero_count: float  # the mean over the folds
    dispersion: float  # as in `RowDerivatives`
    evidence_scale: float  # converts a difference of `logliks` to one of independent, unweighted rows


class FoldPaths:
    """The fits of one response in every fold. `problem.alpha` is positive, and is otherwise ignored."""

    def __init__(self, problem: GLMProblem, masks: FoldMasks, team: ThreadTeam) -> None:
        self._problem, self._masks, self._team = problem, masks, team
        self._null = self._fit_rows(dataclasses.replace(problem, alpha=_MAX_ALPHA, l1_ratio=1.0))
        self._validation_rows = [np.flatnonzero(mask) for mask in masks.validation]
        self._held_out = problem.observations.select_rows(np.concatenate(self._validation_rows))
        self._validation_problems: dict[int, GLMProblem] = {}
        self._passes = None if problem.design.has_terms else FoldPasses(problem, masks, team)
        self._screen = create_screen(problem)
        self._families = [self._null.family] * len(masks.training)
        self._parameters: dict[float, FloatArray] = {}  # folds x parameters, by log(alpha)
        self._first_fold_parameters = np.empty(0)
        self._first_fold_fit: GLMFit | None = None

    def _fit_rows(self, problem: GLMProblem) -> GLMFit:
        """Return a complete fit, without its warnings."""
        if problem.design.has_terms:
            solve = solve_glm_with_effects if has_eliminated_terms([problem.design]) else solve_additive_glm
            return solve(problem, self._team)
        kernel = problem.create_kernel()
        source, options = problem.create_source(kernel), problem.create_solver_options()
        return problem.build_result(solve_predictors(self._team, source, kernel, **options))

    def _predict_fit(self, fit: GLMFit) -> FloatArray:
        """Return the predictors of all rows. Those of weight 0 may have invalid features, and get the predictor 0."""
        weights = self._problem.observations.sample_weight
        rows = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
        selected = self._problem.select_rows(rows)
        predictors = np.zeros((len(self._problem.design), fit.family.n_predictors))
        values = fit._compute_predictors(selected.design, selected.observations.offset, self._team.size, is_limit=False)
        predictors[rows] = values.reshape(len(values), -1)
        return predictors

    def _predict_parameters(self, problem: GLMProblem, parameters: FloatArray) -> FloatArray:
        parameters, first = parameters.reshape(problem.family.n_predictors, -1), problem.fit_intercept
        predictors = problem.design.product(parameters[:, first:].T, self._team.size) + first * parameters[:, 0]
        offset = problem.observations.offset
        return predictors if offset is None else predictors + offset.reshape(predictors.shape)

    def find_alpha_range(self) -> tuple[float, float] | None:
        """Return the largest and the smallest useful penalty, or None if the penalty has no effect."""
        rows = compute_derivatives(
            self._null.family, self._problem.observations, self._predict_fit(self._null), self._team
        )
        return find_alpha_range(self._problem, rows, self._team)

    def _find_starts(self, alpha: float) -> tuple[FloatArray, FloatArray]:
        """Return each fold's fit at the nearest penalty, and the extrapolation of their mean to `alpha`."""
        position = math.log(alpha)
        nearest = sorted(self._parameters, key=lambda other: abs(other - position))[:2]
        if not nearest:
            null = np.column_stack([np.atleast_1d(self._null.intercept), np.atleast_2d(self._null.coef)])
            mean = null[:, not self._problem.fit_intercept :].ravel()
            return np.tile(mean, (len(self._families), 1)), mean
        starts = self._parameters[nearest[0]]
        mean = starts.mean(axis=0)
        if len(nearest) < 2 or not self._problem.l1_ratio:
            return starts, mean
        # Between its kinks, the path of a least-squares lasso is linear in alpha.
        fraction = math.expm1(position - nearest[0]) / math.expm1(nearest[1] - nearest[0])
        return starts, mean + fraction * (self._parameters[nearest[1]].mean(axis=0) - mean)

    def _create_options(self, problem: GLMProblem) -> dict[str, Any]:
        # A dispersion that only scales the loss does not change the coefficients.
        is_estimated = problem.family.has_shape_dispersion or self._null.power_estimated
        return problem.create_solver_options() | {
            "estimate": problem.family.estimate if is_estimated else 0,
            "information": False,
            "tol": max(problem.tol, _FOLD_TOLERANCE),
        }

    def _solve_fold(
        self, fold: int, team: ThreadTeam, source: PassSource, start: FloatArray, options: dict[str, Any]
    ) -> FloatArray:
        """Return the parameters, and keep the fitted shape in the fold's family."""
        family, kernel = self._problem.family, self._problem.create_kernel(self._families[fold])
        solutions = solve_predictors(team, source, kernel, start=start, **options)
        if (statistics := solutions.get_statistics()).status == BAD_INPUT:
            self._problem.raise_bad_input()
        if options["estimate"] and (not family.has_shape_dispersion or statistics.dispersion < _MAX_START_DISPERSION):
            self._families[fold] = family.fitted(statistics.dispersion, statistics.power)
        return solutions.coef[0]

    def _fit_linear_folds(self, problem: GLMProblem, passes: FoldPasses) -> tuple[list[FloatArray], float]:
        """Return each fold's held-out predictors, and the mean number of non-zero coefficients."""
        family, (starts, expected_mean) = problem.family, self._find_starts(problem.alpha)
        passes.update_reference(expected_mean, self._families[0])
        parameters, options = np.empty_like(starts), self._create_options(problem)

        def fit_fold(fold: int, team: ThreadTeam) -> None:
            def solve_subproblem(subproblem: GLMProblem, start: FloatArray) -> tuple[FloatArray, Family]:
                source = subproblem.create_source(problem.create_kernel(self._families[fold]))
                solution = self._solve_fold(fold, team, source, start, self._create_options(subproblem))
                return solution, self._families[fold]

            if self._screen is None:
                source = passes.create_source(fold, self._families[fold])
                parameters[fold] = self._solve_fold(fold, team, source, starts[fold], options)
            else:
                training = select_training_rows(problem, self._masks.training[fold])
                parameters[fold] = self._screen.solve_screened(
                    training, starts[fold], self._families[fold], solve_subproblem
                )

        cells = problem.design.cells if self._screen is None else max(2 * len(problem.design) ** 2, _MIN_PARALLEL_CELLS)
        if passes.runs_without_gil and _MIN_PARALLEL_CELLS <= cells <= _MAX_PARALLEL_CELLS:
            run_python_tasks(self._team, lambda fold: fit_fold(fold, ThreadTeam(1)), len(starts))
        else:
            for fold in range(len(starts)):
                fit_fold(fold, self._team)
        predictors = [
            self._predict_parameters(self._select_validation_rows(fold), values)
            for fold, values in enumerate(parameters)
        ]
        self._parameters[math.log(problem.alpha)], self._first_fold_parameters = parameters, parameters[0]
        slopes = parameters.reshape(len(parameters), family.n_predictors, -1)[..., problem.fit_intercept :]
        return predictors, np.count_nonzero(slopes) / len(slopes)

    def _select_validation_rows(self, fold: int) -> GLMProblem:
        problem = self._validation_problems.get(fold) or self._problem.select_rows(self._validation_rows[fold])
        if problem.design.cells * len(self._validation_rows) <= MAX_CACHED_ELEMENTS:
            self._validation_problems[fold] = problem
        return problem

    def _fit_additive_folds(self, problem: GLMProblem) -> tuple[list[FloatArray], float]:
        """As `_fit_linear_folds`. Each fold chooses its own smoothing parameters."""
        blocks, predictors, nonzero_count = problem.design.blocks, [], 0
        is_linear = np.repeat([not isinstance(item, TermBlock) for item in blocks], [item.shape[1] for item in blocks])
        for fold, rows in enumerate(self._validation_rows):
            fit = self._fit_rows(select_training_rows(problem, self._masks.training[fold]))
            predictors.append(self._predict_fit(fit)[rows])
            nonzero_count += int(np.count_nonzero(fit.coef[..., is_linear]))
            if fold == 0:
                self._first_fold_fit, self._families[0] = fit, fit.family
        return predictors, nonzero_count / len(predictors)

    def _score_rows(self, rows: slice, predictors: FloatArray, family: Family, estimate: int) -> tuple[float, Family]:
        """Return the log-likelihood of some held-out rows, maximized over the shape parameters in `estimate`."""
        data = self._held_out
        inputs = (None if values is None else values[rows] for values in (data.sample_weight, data.exposure_or_trials))
        family_rows = FamilyRows(self._team, self._problem.create_kernel(family), data.y[rows], *inputs)
        if not family_rows.loss(predictors[rows]) < math.inf:
            return -math.inf, family
        dispersion, power, loglik, *_ = family_rows.fit_shape(predictors[rows], estimate)
        if math.isnan(loglik):
            return -math.inf, family
        return loglik, family.fitted(dispersion, power) if estimate else family

    def evaluate(self, alpha: float) -> Evaluation:
        """Fit every fold at `alpha`. The score's shape parameters are those that suit the held-out predictions best.

        A dispersion from the training residuals would be too small where the penalty is weak, and so bias the choice.
        """
        problem = dataclasses.replace(self._problem, alpha=alpha)
        parts, nonzero_count = (
            self._fit_additive_folds(problem) if self._passes is None else self._fit_linear_folds(problem, self._passes)
        )
        predictors, family = np.concatenate(parts), self._null.family
        if estimate := problem.family.estimate:
            _, family = self._score_rows(slice(None), predictors, family, estimate)
        bounds = np.cumsum([0, *map(len, parts)])
        logliks = np.array(
            [self._score_rows(rows, predictors, family, 0)[0] for rows in starmap(slice, pairwise(bounds))]
        )
        dispersion = compute_derivatives(family, self._held_out, predictors, self._team).dispersion
        loss_scale = 1.0 if family.has_shape_dispersion else family.get_shape().get("dispersion") or 1.0
        return Evaluation(logliks, nonzero_count, dispersion, loss_scale / dispersion if dispersion > 0 else math.nan)

    def estimate_remaining_gain(self, dispersion: float) -> RemainingGain:
        """Return the gain that a smaller penalty than the last one could bring, in the first fold."""
        problem = select_training_rows(self._problem, self._masks.training[0])
        if self._first_fold_fit is None:
            predictors = self._predict_parameters(problem, self._first_fold_parameters)
        else:
            predictors = self._predict_fit(self._first_fold_fit)
        rows = compute_derivatives(self._families[0], problem.observations, predictors, self._team)
        return estimate_remaining_gain(problem, rows, dispersion, self._team)
