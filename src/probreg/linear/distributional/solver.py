"""The strategy of a distributional fit: a warm start, a prior against divergence, and the search for a power."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from probreg._core.glm.linear_predictors import BAD_INPUT, CONVERGED, SEPARATED, Solutions
from probreg._data.responses import fit_shape_parameter, get_power
from probreg._typing import BoolArray, FloatArray
from probreg.errors import UnboundedLikelihoodError
from probreg.families.distributional import Distributional, LocationScale
from probreg.linear.distributional.diverging_slopes import restrain_slopes
from probreg.linear.distributional.limits import solve_with_limits
from probreg.linear.distributional.problem import ITERATIONS_PER_CHECK, DistributionalProblem
from probreg.linear.distributional.start import InitialFit, fit_constants, fit_start
from probreg.linear.distributional.vanishing_prior import follow_vanishing_prior, may_diverge
from probreg.linear.mixed.result import AdditiveFit
lazy from probreg.linear.effects.result import EffectsFit

# A fit to a subsample of the rows is the warm start of the full fit.
_SUBSAMPLE_STRIDE, _MIN_SUBSAMPLE_ROWS, _MIN_ROWS_PER_COEFFICIENT = 24, 4000, 100
# Above this log df, the t distribution is replaced by the normal.
_NORMAL_LOG_DF = math.log(1e5)
_FALLBACK_DF = 4.0
# A converged fit whose log-likelihood exceeds that of the limiting fit by more than this is at another mode.
_MAX_EXCESS = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class SolverResult:
    problem: DistributionalProblem
    coef: FloatArray
    solutions: Solutions | None  # None if the locations fit exactly
    prior: FloatArray | None = None
    diverging: BoolArray | None = None  # the coefficients that diverge without `prior`
    separated: BoolArray | bool = False  # the coefficients of the mean that are infinite
    fallback_df: float | None = None  # replaces a free df that has no estimate
    additive: AdditiveFit | None = None
    effects: EffectsFit | None = None
    # If there are such effects, this replaces `problem.solve`.
    solve_with_effects: Callable[[FloatArray | None, FloatArray], Solutions] | None = None


def _build_result(
    problem: DistributionalProblem,
    solutions: Solutions,
    prior: FloatArray | None = None,
    diverging: BoolArray | None = None,
) -> SolverResult:
    problem.check_status(solutions)
    return SolverResult(problem=problem, coef=solutions.coef[0], solutions=solutions, prior=prior, diverging=diverging)


def _has_converged(solutions: Solutions) -> bool:
    return solutions.get_statistics().status == CONVERGED


def solve_problem(problem: DistributionalProblem, has_constant_df: bool) -> SolverResult:
    family = problem.data.family
    if family.n_location == family.n_predictors:
        return _build_result(problem, problem.solve(problem.warm_start))
    solutions = None
    if problem.warm_start is not None:
        initial_fit, (solved, solutions) = fit_constants(problem), solve_with_limits(problem, problem.warm_start)
    elif (warm_start := _fit_subsample(problem)) is not None:
        subsample, initial_fit, coef = warm_start
        # If the subsample has full rank, so have all rows, and only standard errors could need that information.
        needs_information = not problem.has_observed_errors or bool(initial_fit.flags.any())
        warm = dataclasses.replace(problem, subsample=subsample, needs_expected_information=needs_information)
        solved, solutions = solve_with_limits(warm, coef)
    if solutions is None or not _has_converged(solutions):
        initial_fit = fit_start(problem)
        if initial_fit.is_exact:
            return SolverResult(problem=problem, coef=initial_fit.coef, solutions=None)
        prior_fit = _fit_under_unit_prior(problem, initial_fit.coef)
        solved, solutions = solve_with_limits(problem, initial_fit.coef if prior_fit is None else prior_fit.coef[0])
    if solutions.get_statistics().status == BAD_INPUT:
        problem.check_finite_features()
    result = None
    if problem.data.is_incomplete and may_diverge(solved, solutions, initial_fit):
        result = _fit_supremum(problem, solutions)
    if has_constant_df and _has_infinite_df(solutions, result):
        return solve_problem(problem.replace_family(LocationScale(outputs=family.n_outputs)), False)
    if result is not None:
        return result
    solved, solutions, prior = restrain_slopes(problem, solved, solutions, initial_fit.coef)
    if solved.is_degenerate(solutions, initial_fit.coef):
        try:
            result = _fit_with_prior(problem, initial_fit.coef, solutions)
        except UnboundedLikelihoodError:
            if not has_constant_df:
                raise
            # As df tends to 0, the few rows that the coefficients can fit exactly make the likelihood unbounded.
            fixed = problem.replace_family(LocationScale(outputs=family.n_outputs, df=_FALLBACK_DF))
            return dataclasses.replace(solve_problem(fixed, False), fallback_df=_FALLBACK_DF)
    elif prior is None or not (diverging := (prior > 0) & ~solved.find_fixed_coefficients()).any():
        result = _build_result(solved, solutions)
    else:
        result = _build_result(solved, solutions, prior, diverging)
    # Separation does not depend on the dispersion, and the GLM detects it more reliably.
    return dataclasses.replace(result, separated=(initial_fit.flags & SEPARATED) != 0)


def _has_infinite_df(unrestrained: Solutions, limit: SolverResult | None) -> bool:
    if limit is None:
        return bool(unrestrained.coef[0, -1] > _NORMAL_LOG_DF)
    return bool(limit.coef[-1] > _NORMAL_LOG_DF or (np.ravel(limit.separated)[-1] and limit.coef[-1] > 0))


def _fit_under_unit_prior(problem: DistributionalProblem, start: FloatArray) -> Solutions | None:
    """Return a fit under a prior, or None if the problem needs none or the fit fails.

    Near a limit, and in a level that is censored on one side, the likelihood is too flat to undo a long step.
    """
    has_limits = any(parameter.limits for parameter in problem.data.family.parameters)
    if not (has_limits or problem.data.is_incomplete):
        return None
    approximate, prior = dataclasses.replace(problem, tol=1e-4, max_iter=25), problem.compute_unit_prior()
    solutions = approximate.solve(start, prior)
    if problem.data.is_incomplete and not _has_converged(solutions):
        # `start` treats the outcomes as complete, and from there the first step can end on a plateau.
        candidates = solutions, approximate.solve(fit_constants(problem).coef, prior)
        solutions = min(candidates, key=lambda fit: problem.compute_objective(fit, prior))
    return None if solutions.get_statistics().status == BAD_INPUT else solutions


def _fit_supremum(problem: DistributionalProblem, unrestrained: Solutions) -> SolverResult | None:
    """Return the limiting fit of incomplete outcomes, a maximum that `unrestrained` missed, or None."""
    limit = follow_vanishing_prior(problem, unrestrained.centre[0])
    if limit is None:
        return None
    diverges = bool(limit.is_infinite.any() or limit.is_restrained.any())
    excess = unrestrained.get_statistics().loglik - limit.solutions.get_statistics().loglik
    # An unbounded likelihood can have any value, so only a bounded one shows that the path has found a lower mode.
    if _has_converged(unrestrained) and not limit.is_restrained.any() and excess > (_MAX_EXCESS if diverges else 0):
        return None
    if not diverges and _has_converged(refit := limit.problem.solve(limit.solutions.coef[0])):
        return _build_result(limit.problem, refit)
    # The rest of the prior is negligible, so the fit counts as one of maximum likelihood.
    prior = _omit_zero_prior(limit.prior * limit.is_restrained)
    result = _build_result(limit.problem, limit.solutions, prior, None if prior is None else limit.is_restrained)
    return dataclasses.replace(result, separated=limit.is_infinite)


def _fit_subsample(problem: DistributionalProblem) -> tuple[DistributionalProblem, InitialFit, FloatArray] | None:
    """Return a subsample, its initial fit and its coefficients, or None if that would not save time or fails."""
    row_count, family = problem.row_count, problem.data.family
    count = max(row_count // _SUBSAMPLE_STRIDE, _MIN_SUBSAMPLE_ROWS, _MIN_ROWS_PER_COEFFICIENT * problem.bounds[-1])
    if 5 * count > row_count or (subsample := problem.select_subsample(count)) is None:
        return None
    subsample = dataclasses.replace(subsample, tol=1e-5, max_iter=25)
    try:
        initial_fit = fit_start(subsample)
    except ValueError:
        return None  # the full fit reports the error, with the correct row index
    if initial_fit.is_exact or ((family.has_mass_at_zero or problem.data.is_incomplete) and initial_fit.flags.any()):
        return None
    solutions = subsample.solve(
        initial_fit.coef, _omit_zero_prior(subsample.compute_unit_prior() * (subsample.effective_count / count))
    )
    if not _has_converged(solutions) or (solutions.flags & SEPARATED).any():
        return None
    if problem.data.is_incomplete and may_diverge(subsample, solutions, initial_fit):
        return None
    return subsample, initial_fit._replace(flags=initial_fit.flags | solutions.flags[0]), solutions.coef[0]


def _omit_zero_prior(precision: FloatArray) -> FloatArray | None:
    return precision if precision.any() else None


def _fit_with_prior(problem: DistributionalProblem, start: FloatArray, degenerate_fit: Solutions) -> SolverResult:
    """Refit under the weakest prior on the scale and shape coefficients that keeps them finite."""
    unit_prior = problem.compute_unit_prior()
    is_flagged = (degenerate_fit.flags[0] & SEPARATED) != 0
    diverging = (unit_prior > 0) & (is_flagged | ~(np.abs(degenerate_fit.coef[0] - start) * np.sqrt(unit_prior) < 5))
    diverging[problem.bounds[-2]] = problem.has_boundary_family
    for prior in map(_omit_zero_prior, (unit_prior * diverging, unit_prior, unit_prior * problem.effective_count)):
        solved, solutions = solve_with_limits(problem, start, prior)
        if solved.is_degenerate(solutions, start):
            continue
        # If the first fit only overshot, a maximum without the prior lies a few iterations from here.
        refit = dataclasses.replace(solved, max_iter=ITERATIONS_PER_CHECK).solve(solutions.coef[0])
        if _has_converged(refit) and not solved.is_degenerate(refit, start):
            return _build_result(solved, refit)
        return _build_result(solved, solutions, prior, diverging)
    raise UnboundedLikelihoodError(
        "The likelihood is unbounded as the scale tends to 0, because too many rows can be fitted exactly. "
        "Add rows, drop features, raise alpha, or fix df at a larger value."
    )


def fit_power(initial: SolverResult) -> SolverResult:
    """Maximize the penalized profile likelihood of the variance power."""
    problem, result = initial.problem, initial

    def compute_loss(family: Distributional) -> float:
        nonlocal result
        # The kernel needs only valid constants, and fitting them would cost as much as the fit itself.
        constants = np.add(problem.null_predictors, [0, _compute_dispersion_shift(problem, family)])
        candidate = dataclasses.replace(problem.replace_family(family), kernel_start=constants)
        solutions = candidate.solve(_convert_dispersion(result, family), initial.prior)
        if not _has_converged(solutions):
            solutions = candidate.solve(fit_start(candidate).coef, initial.prior)
        result = _build_result(candidate, solutions, initial.prior, initial.diverging)
        return problem.compute_objective(solutions, initial.prior)

    compute_loss(fit_shape_parameter(problem.data.family, compute_loss, 1e-5))
    return dataclasses.replace(result, separated=initial.separated)


def _convert_dispersion(result: SolverResult, family: Distributional) -> FloatArray:
    """Return the coefficients that give about the same variance under the power of `family`."""
    coef = result.coef.copy()
    coef[result.problem.bounds[1]] += _compute_dispersion_shift(result.problem, family)
    return coef


def _compute_dispersion_shift(problem: DistributionalProblem, family: Distributional) -> float:
    data = problem.data
    y = data.y if data.sample_weight is None else data.y[data.sample_weight > 0]
    return (get_power(data.family) - get_power(family)) * math.log(y.mean())
