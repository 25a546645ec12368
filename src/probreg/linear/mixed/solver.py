"""Estimate the smoothing parameters of a model, and prepare the penalized fit that the GLM solver completes."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg._core.families.family import DISPERSION_FLAG, Kernel
from probreg._core.glm.linear_predictors import BAD_INPUT, solve_predictors
from probreg._core.glm.pass_source import PassSource
from probreg._core.glm.shape_search import ShapeSearch
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design
from probreg._data.penalties import Ridge, Term, compile_terms
from probreg._data.term_blocks import Smooth
from probreg._typing import FloatArray
from probreg.linear.mixed.interfaces import Loss
from probreg.linear.mixed.monotone import build_constraints
from probreg.linear.mixed.prior import DiagonalPrior
from probreg.linear.mixed.reml import RemlFit, RemlProblem
from probreg.linear.mixed.result import AdditiveFit
from probreg.linear.mixed.source_loss import NO_VALUES, SourceLoss
from probreg.linear.mixed.source_views import reuse_hessian, select_intercepts, select_subsample
from probreg.linear.mixed.summary import summarize_terms
from probreg.linear.mixed.terms import PenalizedTerm, find_terms

# From this many rows on, the fit starts on a subsample. With fewer, arrays and Dask chunks take the same steps.
_MIN_LARGE_ROWS = 250_000
_MAX_STRIDE, _MIN_STRIDE, _SUBSAMPLE_ROWS_PER_COEFFICIENT = 16, 4, 50
_SUBSAMPLE_TOLERANCE, _SUBSAMPLE_MAX_ITER = 3.0, 25
# On large data a Hessian is reused within this squared distance, in standard errors.
_HESSIAN_RADIUS = 2e-3
# The log-likelihood per observation that the iteration may leave, over the square of `tol`.
_TOLERANCE_FACTOR, _MIN_TOLERANCE = 1e5, 1e-18
# Holds coefficients at 0.
INFINITE_RIDGE = 1e100
_LASSO_ROUNDS = 2
# The precision of the prior on a smooth of a scale or a shape, for a coefficient whose column is at most 1.
# It is 1 at the given number of observations, and higher with fewer.
_MIN_SCALE_PRECISION, _FEW_OBSERVATIONS = 0.3, 70
# With fewer, a scale can vanish at a row that the location interpolates, where the likelihood is unbounded.
_OBSERVATIONS_PER_SCALE_EDF, _RESERVED_OBSERVATIONS, _MIN_SCALE_EDF = 15, 20, 0.5
# The log-likelihood that the locations and scales may still gain when the shapes are released.
_STAGE_TOLERANCE = 3.0


class Smoothing(NamedTuple):
    """What the GLM solver needs to complete the fit."""

    source: PassSource
    start: FloatArray  # in the original units
    penalty_terms: list[Term]  # the fitted priors, on the mean loss
    shape: tuple[float, float]  # the dispersion and the power
    is_constrained: bool  # the solver knows no constraints, so it may only evaluate `start`
    iteration_count: int
    is_converged: bool
    result: AdditiveFit


@dataclass(frozen=True, kw_only=True)
class AdditiveProblem:
    """`source` has the coefficients of `designs`, one for each predictor. `penalty_terms` are fixed penalties."""

    team: ThreadTeam
    source: PassSource
    kernel: Kernel
    estimate: int  # the flags of the free shape parameters
    designs: Sequence[Design]
    penalty_terms: list[Term]
    weight_sum: float
    observation_count: float
    tol: float
    max_iter: int
    # The most that one coefficient may change each predictor in one iteration.
    max_changes: Sequence[float] | float = math.inf
    # The predictors from this index on are shapes. They wait for the others, whose misfit they would describe.
    first_shape: int | None = None
    # The predictors from this index on are scales and shapes, whose smooths have limited degrees of freedom.
    first_scale: float = math.inf

    @functools.cached_property
    def terms(self) -> list[PenalizedTerm]:
        return find_terms(self.designs, self.source.traits["intercept"])

    @functools.cached_property
    def search(self) -> ShapeSearch:
        return ShapeSearch(self.kernel, self.estimate)

    @property
    def weight_scale(self) -> float:
        return self.observation_count / self.weight_sum

    def solve(self, start: FloatArray | None = None) -> Smoothing | None:
        """Return None if the input is invalid. `start` is in the original units, and has constant predictors."""
        problem = self.build_reml_problem(SourceLoss(self.team, self.source, self.search, self.weight_scale))
        penalty = compile_terms(self.penalty_terms, self.source.size)
        if penalty is not None and penalty.has_lasso:
            fit = self._fit_with_lasso(problem, penalty.lasso_strengths)
            return fit and self.build_smoothing(fit)
        fit = None
        if (subsample_fit := self._fit_subsample(problem, start)) is not None:
            fit = problem.solve(subsample_fit.coef, NO_VALUES, subsample_fit.evaluation.parameters)
        if fit is None and (coef := self.find_start(self.source, start)) is not None:
            fit = self.solve_in_stages(problem, coef, NO_VALUES)
        if fit is None:
            return None
        smoothing = self.build_smoothing(fit)
        if fit.is_converged and (self.search.is_quadratic or self.source.rows >= _MIN_LARGE_ROWS):
            hessian = fit.evaluation.reduced.hessian / self.weight_scale
            radius = math.inf if self.search.is_quadratic else _HESSIAN_RADIUS * fit.evaluation.dispersion
            source = reuse_hessian(self.source, self.kernel, self.team, fit.coef, hessian, radius / self.weight_scale)
            return smoothing._replace(source=source)
        return smoothing

    def build_reml_problem(self, loss: Loss) -> RemlProblem:
        """Return the problem of a loss whose coefficients are those of `source`."""
        size, penalty = self.source.size, compile_terms(self.penalty_terms, self.source.size)
        ridge = np.zeros(size) if penalty is None else penalty.hessian_diagonal * self.source.scaling[1] ** 2
        widths = self.source.traits["widths"]
        return RemlProblem(
            team=self.team,
            loss=loss,
            prior=DiagonalPrior(self.terms, size, [self._get_max_edf(term) for term in self.terms]),
            ridge=self.observation_count * ridge + self._compute_scale_ridge() + self._compute_base_ridge(),
            constraints=build_constraints(self.terms, size),
            tolerance=self.observation_count * max(min(_TOLERANCE_FACTOR * self.tol**2, self.tol), _MIN_TOLERANCE),
            max_iter=self.max_iter,
            max_steps=np.repeat(np.broadcast_to(self.max_changes, len(widths)), widths) / self.source.scaling[2],
        )

    def _is_scale_smooth(self, term: PenalizedTerm) -> bool:
        return term.predictor >= self.first_scale and isinstance(term.block, Smooth)

    def _compute_scale_ridge(self) -> FloatArray:
        """Return a weak prior, which keeps a scale from vanishing at an isolated row."""
        ridge, max_abs = np.zeros(self.source.size), self.source.scaling[2]
        precision = max(_MIN_SCALE_PRECISION, (_FEW_OBSERVATIONS / self.observation_count) ** 2)
        for term in filter(self._is_scale_smooth, self.terms):
            ridge[term.columns] = precision * np.square(max_abs[term.columns])
        return ridge

    def _compute_base_ridge(self) -> FloatArray:
        ridge = np.zeros(self.source.size)
        ridge[[column for term in self.terms for column in term.fixed_columns]] = INFINITE_RIDGE
        return ridge

    def _compute_precision(self, fit: RemlFit) -> FloatArray:
        """Return the penalty of the final fit, in which the line of a scale's smooth is like any linear term.

        That of a shape keeps its prior, since the likelihood often has no maximum in it.
        """
        prior = DiagonalPrior(self.terms, self.source.size)
        precision = prior.compute_precision(fit.evaluation.parameters.prior)[0]
        widths = self.source.traits["widths"]
        is_shape = np.repeat(np.arange(len(widths)) >= (self.first_shape or len(widths)), widths)
        return precision + self._compute_scale_ridge() * (prior.is_penalized | is_shape) + self._compute_base_ridge()

    def _get_max_edf(self, term: PenalizedTerm) -> float:
        is_limited = self._is_scale_smooth(term) and len(term.penalties) == 1
        max_edf = max((self.observation_count - _RESERVED_OBSERVATIONS) / _OBSERVATIONS_PER_SCALE_EDF, _MIN_SCALE_EDF)
        return max_edf if is_limited else math.inf

    def solve_in_stages(self, problem: RemlProblem, coef: FloatArray, effects: FloatArray) -> RemlFit | None:
        """Solve from a start with constant predictors."""
        widths = self.source.traits["widths"]
        if self.first_shape is None or self.first_shape >= len(widths):
            return problem.solve(coef, effects)
        damping = np.repeat(INFINITE_RIDGE * (np.arange(len(widths)) >= self.first_shape), widths)
        fit = dataclasses.replace(problem, min_damping=damping, tolerance=_STAGE_TOLERANCE).solve(coef, effects)
        return fit and problem.solve(fit.coef, fit.effects, fit.evaluation.parameters)

    def find_start(self, source: PassSource, start: FloatArray | None = None) -> FloatArray | None:
        """Return a fit without the terms in the source's coordinates, or None if the input is invalid."""
        if start is not None:
            return scale_coefficients(source, start)
        if not source.traits["intercept"]:
            return self._fit_coefficients(source, self._exclude_terms())
        constants = self._fit_coefficients(select_intercepts(source, self.kernel, self.team), None)
        if constants is None:
            return None
        coef = np.zeros(source.size)
        coef[_list_intercepts(source)] = constants
        return coef

    def build_smoothing(self, fit: RemlFit) -> Smoothing:
        search, count = self.search, self.observation_count
        has_residuals = search.has_scale_dispersion and self.estimate & DISPERSION_FLAG
        residual_df = max(count - fit.edf.sum(), 1) if has_residuals else math.inf
        result = summarize_terms(
            fit, self.terms, self.source.traits["widths"], self._compute_precision(fit), residual_df
        )
        if search.has_precision_weights:
            result = dataclasses.replace(result, dispersion=result.dispersion / self.weight_scale)
        return Smoothing(
            source=self.source,
            start=restore_units(self.source, fit.coef),
            penalty_terms=self._build_penalty_terms(fit),
            shape=search.shape,
            is_constrained=any(term.monotone for term in self.terms),
            iteration_count=fit.iteration_count,
            is_converged=fit.is_converged,
            result=result,
        )

    def _build_penalty_terms(self, fit: RemlFit) -> list[Term]:
        precision = self._compute_precision(fit)
        return [Term(term.columns, Ridge(precision[term.columns] / self.observation_count)) for term in self.terms]

    def _exclude_terms(self) -> list[Term]:
        return [Term(term.columns, Ridge(INFINITE_RIDGE)) for term in self.terms]

    def _fit_coefficients(self, source: PassSource, priors: list[Term] | None) -> FloatArray | None:
        """Run the GLM solver, with these `priors` and the fixed penalties, or else without any penalty."""
        penalty = None if priors is None else compile_terms([*self.penalty_terms, *priors], source.size)
        solutions = solve_predictors(
            self.team, source, self.kernel, estimate=0, tol=1e-6, max_iter=25, penalty=penalty, information=False
        )
        if solutions.get_statistics().status == BAD_INPUT:
            return None
        coef = scale_coefficients(source, solutions.coef[0])
        return np.where(np.abs(coef) > INFINITE_RIDGE**-0.8, coef, 0)

    def _fit_with_lasso(self, problem: RemlProblem, strengths: FloatArray) -> RemlFit | None:
        """Alternate lasso fits with REML, in which the ridge that has the same solution stands in for the lasso."""
        if monotone_names := [term.name for term in self.terms if term.monotone]:
            raise ValueError(f"The monotone term {monotone_names[0]} cannot be fitted with a lasso. Pass l1_ratio=0.")
        strengths, priors = strengths * self.observation_count * self.source.scaling[1], self._exclude_terms()
        for _ in range(_LASSO_ROUNDS):
            if (coef := self._fit_coefficients(self.source, priors)) is None:
                return None
            ridge = np.divide(strengths, np.abs(coef), out=INFINITE_RIDGE * (strengths > 0), where=coef != 0)
            if (fit := dataclasses.replace(problem, ridge=problem.ridge + ridge).solve(coef, NO_VALUES)) is None:
                return None
            priors = self._build_penalty_terms(fit)
        return fit and fit._replace(edf=np.where((strengths > 0) & (problem.ridge == 0), coef != 0, fit.edf))

    def _fit_subsample(self, problem: RemlProblem, start: FloatArray | None) -> RemlFit | None:
        """Return None if a subsample would save no time."""
        source, search = self.source, self.search
        min_rows = _SUBSAMPLE_ROWS_PER_COEFFICIENT * source.size
        stride = min(source.rows // min_rows, _MAX_STRIDE)
        if source.sample_rows:
            stride = source.rows // source.sample_rows if source.sample_rows >= min_rows else 1
        if source.rows < _MIN_LARGE_ROWS or stride < _MIN_STRIDE or search.is_quadratic:
            return None
        subsample = select_subsample(source, self.kernel, self.team, stride)
        if (coef := self.find_start(subsample, start)) is None:
            return None
        # A prior with the weight of one row keeps the levels that are rare in the subsample near the constant.
        totals = subsample.run(self.team, self.kernel, "gradient", coef, expected=True, shape=search.shape)
        row_information = np.repeat(totals[2 : source.total_count : 2] / totals[1], source.traits["widths"])
        prior = np.abs(row_information) * source.scaling[2] ** 2 * ~problem.prior.is_penalized
        prior[_list_intercepts(source)] *= not source.traits["intercept"]
        problem = dataclasses.replace(
            problem,
            loss=SourceLoss(self.team, subsample, search, self.weight_scale),
            ridge=problem.ridge / stride + prior,
            tolerance=_SUBSAMPLE_TOLERANCE,
            max_iter=_SUBSAMPLE_MAX_ITER,
        )
        return self.solve_in_stages(problem, coef, NO_VALUES)


def _list_intercepts(source: PassSource) -> list[int]:
    """Return the index of each predictor's first coefficient."""
    return [0, *itertools.accumulate(source.traits["widths"][:-1])]


def scale_coefficients(source: PassSource, coef: FloatArray) -> FloatArray:
    """Return the coefficients of the source's centered and scaled columns."""
    (shift, scale, _), intercepts = source.scaling, _list_intercepts(source)
    scaled = coef / scale
    if source.traits["intercept"]:
        scaled[intercepts] += np.add.reduceat(coef * shift, intercepts)
    return scaled


def restore_units(source: PassSource, scaled: FloatArray) -> FloatArray:
    """Invert `scale_coefficients`."""
    (shift, scale, _), intercepts = source.scaling, _list_intercepts(source)
    coef = scaled * scale
    if source.traits["intercept"]:
        coef[intercepts] -= np.add.reduceat(coef * shift, intercepts)
    return coef
