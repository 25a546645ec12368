"""The limiting fit of censored or truncated outcomes whose likelihood has no maximum.

The coefficients can diverge along a line or a curve, and at an exponential or a polynomial rate. In each case the fits
under a normal prior approach the supremum as the prior's precision tends to 0.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from probreg._core.glm.linear_predictors import ALIASED, CONVERGED, DROPPED, SEPARATED, Solutions
from probreg._typing import BoolArray, FloatArray
from probreg.linear.distributional.information import compute_observed_hessian
from probreg.linear.distributional.limits import solve_with_limits
from probreg.linear.distributional.problem import LINKS_WITH_UNITS, DistributionalProblem
from probreg.linear.distributional.start import InitialFit, fit_start

# Distances are changes of a predictor in the units of `_compute_units`. A fit this far from its start may diverge.
_MAX_DISTANCE = 8.0
# Only rounding error stops a divergence, and that takes more iterations than this.
_MIN_DIVERGENCE_ITERATIONS = 4
# The prior on the location vanishes first, so that it diverges instead of the scale where either could.
_LOCATION_FACTOR, _MIN_LOCATION_STEPS, _MAX_LOCATION_STEPS = 1e-2, 3, 12
_JOINT_FACTOR, _MIN_JOINT_STEPS, _MAX_JOINT_STEPS = 0.1, 4, 12
# Each stage ends where a step raises the log-likelihood by less than its tolerance. Along a curve, rounding error
# would hide a smaller increase. Where Newton's method fails earlier, the last increase must be below the third value.
_LOCATION_TOLERANCE, _JOINT_TOLERANCE, _MAX_REMAINING_INCREASE = 1e-6, 1e-3, 0.05
# A coefficient diverges if its last step is longer than this, and at least this fraction of the one before.
_MIN_STEP, _MIN_STEP_RATIO = 0.02, 0.2
# So does one that the second stage multiplies by this much, although rounding error may have stopped it.
_MAX_GROWTH = 300.0
# A log scale that takes a longer step is a spike on exact outcomes, where the likelihood is unbounded.
_MAX_SCALE_STEP = 6.0
# A coefficient with less information than this, given the earlier ones, is not determined by the data.
_MIN_INFORMATION = 0.01
# This factor on its prior keeps the coefficient of a collinear column at 0 along the whole path.
_COLLINEAR_FACTOR = 1e60


class LimitingFit(NamedTuple):
    problem: DistributionalProblem
    solutions: Solutions
    prior: FloatArray
    is_infinite: BoolArray
    is_restrained: BoolArray  # the coefficients that keep the full prior, because the likelihood is unbounded in them


def _compute_units(problem: DistributionalProblem, start: FloatArray) -> FloatArray:
    """Return the standard error of one observation for a location that has units, and 1 for other predictors."""
    family, units = problem.data.family, np.ones(len(problem.designs))
    if family.link in LINKS_WITH_UNITS:
        predictors = start[problem.bounds[:-1]]
        predictors[0] = problem.compute_predictor_range(0, start).mean()
        units[0] = 1 / np.sqrt(family.compute_information_diagonal(predictors[None], None)[0, 0])
    return units


def _find_small_pivots(problem: DistributionalProblem, fit: Solutions, unit_prior: FloatArray) -> BoolArray:
    """Return the free coefficients that have almost no information, given the earlier ones."""
    if fit.lower is None:
        return np.zeros(len(unit_prior), bool)
    information = problem.effective_count * np.square(fit.lower[0].diagonal() / fit.scale[0])
    return (information < _MIN_INFORMATION * unit_prior) & (fit.flags[0] == 0) & ~problem.find_fixed_coefficients()


def may_diverge(problem: DistributionalProblem, fit: Solutions, start: InitialFit) -> bool:
    """Return True unless `fit` is at a maximum that is well determined and near `start`."""
    statistics, flags = fit.get_statistics(), fit.flags[0]
    # After a step that overshoots, a column without information looks collinear.
    has_lost_column = (flags & ALIASED & ~start.flags)[: problem.bounds[1]].any()
    if statistics.status != CONVERGED or (flags & SEPARATED).any() or has_lost_column:
        return True
    if fit.lower is not None and _find_small_pivots(problem, fit, _compute_prior(problem, start.coef)).any():
        return True
    if problem.subsample is not None and statistics.n_iter <= _MIN_DIVERGENCE_ITERATIONS:
        return False
    compute_range = problem.compute_predictor_range
    return any(
        np.abs(compute_range(k, fit.coef[0]) - compute_range(k, start.coef)).max() > _MAX_DISTANCE * unit
        for k, unit in enumerate(_compute_units(problem, start.coef))
        if k not in problem.limits
    )


@dataclasses.dataclass
class _PriorPath:
    """The fits under successive priors. The intercepts are relative to `problem.predictor_shift`."""

    problem: DistributionalProblem
    prior: FloatArray
    fits: list[Solutions]
    iteration_count: int = 0

    def solve(self, start: FloatArray, prior: FloatArray) -> tuple[DistributionalProblem, Solutions]:
        solved, fit = solve_with_limits(self.problem, self.problem.apply_limits(start), prior)
        self.iteration_count += fit.get_statistics().n_iter
        return solved, fit

    def solve_next(self, prior: FloatArray, history_size: int) -> tuple[DistributionalProblem, Solutions]:
        """Start from the last fit, or from an extrapolation if the last `history_size` >= 3 are equally spaced."""
        if history_size >= 3:
            # A coefficient moves linearly or geometrically, and Newton's steps along such a curve are short.
            previous, last = _compute_last_steps(self.fits)
            ratio = np.divide(last, previous, out=np.zeros(len(last)), where=previous != 0)
            solved, fit = self.solve(self.fits[-1].coef[0] + last * ratio.clip(0, 1.5 / _JOINT_FACTOR), prior)
            if _has_converged(fit) and _get_loglik(fit) > _get_loglik(self.fits[-1]) - _JOINT_TOLERANCE / 100:
                return solved, fit
        return self.solve(self.fits[-1].coef[0], prior)

    def append(self, solved: DistributionalProblem, fit: Solutions, prior: FloatArray) -> None:
        self.problem, self.prior = solved, prior
        self.fits.append(fit)

    def compute_last_increase(self) -> float:
        return abs(_get_loglik(self.fits[-1]) - _get_loglik(self.fits[-2])) if len(self.fits) > 1 else math.inf


def _compute_last_steps(fits: list[Solutions]) -> FloatArray:
    """Return the last two changes of the coefficients."""
    return np.diff([fit.coef[0] for fit in fits[-3:]], axis=0)


def _has_converged(fit: Solutions) -> bool:
    return fit.get_statistics().status == CONVERGED


def _get_loglik(fit: Solutions) -> float:
    return fit.get_statistics().loglik


def _compute_prior(problem: DistributionalProblem, start: FloatArray) -> FloatArray:
    """Return the precisions under which each coefficient changes its predictor by about one unit."""
    precision, location_end = problem.compute_unit_prior(), problem.bounds[1]
    precision[problem.bounds[:-1]] = 1
    precision[1:location_end] = np.diff(problem.compute_column_extents(0), axis=0)[0].clip(max=1e150) ** 2
    precision[:location_end] /= _compute_units(problem, start)[0] ** 2
    return precision


def _relax_location_prior(path: _PriorPath) -> None:
    for step in range(1, _MAX_LOCATION_STEPS + 1):
        prior = path.prior.copy()
        prior[: path.problem.bounds[1]] *= _LOCATION_FACTOR
        solved, fit = path.solve_next(prior, 0)
        if not _has_converged(fit):
            return
        path.append(solved, fit, prior)
        if step >= _MIN_LOCATION_STEPS and path.compute_last_increase() < _LOCATION_TOLERANCE:
            return


def _relax_whole_prior(path: _PriorPath, unit_prior: FloatArray) -> BoolArray:
    """Return the coefficients whose prior must stay."""
    problem, is_restrained, step = path.problem, np.zeros(len(unit_prior), bool), 0
    is_scale = np.repeat(
        [bool(parameter.spread_exponent) for parameter in problem.data.family.parameters], np.diff(problem.bounds)
    )
    is_scale[problem.bounds[:-1]] = False
    while step < _MIN_JOINT_STEPS or (step < _MAX_JOINT_STEPS and path.compute_last_increase() > _JOINT_TOLERANCE):
        prior = np.where(is_restrained, unit_prior, _JOINT_FACTOR * path.prior)
        solved, fit = path.solve_next(prior, step + 1)
        distance = np.abs(fit.coef[0] - path.fits[-1].coef[0]) * np.sqrt(unit_prior)
        is_spike = is_scale & ~is_restrained & (distance > _MAX_SCALE_STEP)
        if is_spike.any() and _get_loglik(fit) > _get_loglik(path.fits[-1]) + 1:
            is_restrained |= is_spike
            continue
        # Along a curve, Newton's method can be too slow to converge. The path then goes on while it gains much.
        if not (_has_converged(fit) or _get_loglik(fit) > _get_loglik(path.fits[-1])):
            break
        path.append(solved, fit, prior)
        step += 1
        if not _has_converged(fit) and path.compute_last_increase() < _MAX_REMAINING_INCREASE:
            break
    return is_restrained


def _find_infinite(first_stage: list[Solutions], fits: list[Solutions], unit_prior: FloatArray) -> BoolArray:
    """Return the coefficients that diverge along the path `fits`, which starts with `first_stage`."""
    scale = np.sqrt(unit_prior)

    def find_moving(stage: list[Solutions]) -> BoolArray:
        previous, last = np.abs(_compute_last_steps(stage)) * scale
        return last > np.maximum(_MIN_STEP, _MIN_STEP_RATIO * previous * _has_converged(stage[-1]))

    middle, end = (np.abs(stage[-1].coef[0]) * scale for stage in (first_stage, fits))
    result = find_moving(fits) | (end > _MAX_GROWTH * np.maximum(middle, _MAX_DISTANCE))
    if not _has_converged(fits[-1]):
        result |= end > middle + _MAX_DISTANCE
    # From a start at the limit, the solver may not move a coefficient again, or detect its separation.
    if len(first_stage) >= 3:
        result |= find_moving(first_stage) & (end > middle / 2)
    return result | np.any([(fit.flags[0] & SEPARATED) != 0 for fit in fits], axis=0)


def _find_undetermined(
    problem: DistributionalProblem, coef: FloatArray, candidates: BoolArray, unit_prior: FloatArray, prior: FloatArray
) -> BoolArray:
    """Return the candidates without information after a pivoted elimination. They count as known in other errors."""
    hessian, column_scale = compute_observed_hessian(problem, coef, prior)
    units = column_scale * np.sqrt(np.where(unit_prior > 0, unit_prior, 1) / problem.effective_count)
    information = (hessian + np.tril(hessian, -1).T) / np.outer(units, units)
    if not np.isfinite(information).all():
        return candidates
    coupling, indices = information[np.ix_(~candidates, candidates)], np.flatnonzero(candidates)
    finite = information[np.ix_(~candidates, ~candidates)]
    norms = np.sqrt(np.abs(finite.diagonal()))[:, None] + np.finfo(float).tiny ** 0.25
    explained = np.linalg.lstsq(finite / norms / norms.T, coupling / norms)[0] / norms
    remaining, result = information[np.ix_(indices, indices)] - coupling.T @ explained, candidates.copy()
    while remaining[pivot := remaining.diagonal().argmax(), pivot] > _MIN_INFORMATION:
        remaining -= np.outer(remaining[pivot], remaining[pivot] / remaining[pivot, pivot])
        result[indices[pivot]] = False
    return result


def _find_collinear_columns(problem: DistributionalProblem, start: InitialFit) -> BoolArray:
    """Return the location's collinear columns, in every predictor that has its design."""
    is_aliased = (start.flags[: problem.bounds[1]] & ALIASED) != 0
    first = problem.designs[0]
    return np.concatenate(
        [is_aliased if design is first else np.zeros(design.shape[1] + 1, bool) for design in problem.designs]
    )


def follow_vanishing_prior(problem: DistributionalProblem, center: FloatArray) -> LimitingFit | None:
    """Return the fit at the end of the path, or None if that is short of a supremum. `center` is the solver's."""
    initial_fit, intercepts, family = fit_start(problem), problem.bounds[:-1], problem.data.family
    start, is_collinear = initial_fit.coef, _find_collinear_columns(problem, initial_fit)
    # Only a shift makes the prior on an intercept independent of units. A parameter with a limit has none.
    has_units = [not parameter.limits for parameter in family.parameters]
    has_units[-1] &= not problem.has_boundary_family
    shift = np.zeros(len(start))
    shift[intercepts] = (start[intercepts] + np.add.reduceat(start * center, intercepts)) * has_units
    unit_prior = _compute_prior(problem, start)
    prior, location = unit_prior.copy(), slice(0, problem.bounds[1])
    prior[location] *= _LOCATION_FACTOR / max(np.square(start - shift)[location][1:] @ unit_prior[location][1:], 1)
    prior[is_collinear] = _COLLINEAR_FACTOR * unit_prior[is_collinear]
    shifted = dataclasses.replace(problem, predictor_shift=shift[intercepts], needs_expected_information=True)
    path = _PriorPath(shifted, prior, [])
    solved, fit = path.solve(start - shift, prior)
    if not _has_converged(fit):
        return None
    path.append(solved, fit, prior)
    _relax_location_prior(path)
    first_stage = path.fits.copy()
    is_restrained = _relax_whole_prior(path, unit_prior)
    if len(path.fits) < 3 or path.compute_last_increase() > _MAX_REMAINING_INCREASE:
        return None
    solved, fit = dataclasses.replace(path.problem, predictor_shift=None), path.fits[-1]
    is_infinite = _find_infinite(first_stage, path.fits, unit_prior) & ~solved.find_fixed_coefficients()
    fit.coef[0] += shift
    fit.statistics["n_iter"] = path.iteration_count
    if is_infinite.any():
        fit.statistics["status"] = CONVERGED
        # The data may say nothing about the scale of a level, whose variance would dominate its predictions.
        candidates = is_infinite | _find_small_pivots(solved, fit, unit_prior)
        fit.flags[0, _find_undetermined(solved, fit.coef[0], candidates, unit_prior, path.prior)] |= DROPPED
    fit.flags[0, is_collinear], fit.coef[0, is_collinear] = ALIASED | DROPPED, 0
    return LimitingFit(solved, fit, np.where(is_collinear, 0, path.prior), is_infinite, is_restrained)
