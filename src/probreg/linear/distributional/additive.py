"""Distributional regression with smooths and random effects in any of its parameters."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.glm.linear_predictors import CONVERGED, NOT_CONVERGED, Solutions, solve_predictors
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.penalties import Ridge, Term, compile_terms
from probreg._data.responses import fit_shape_parameter
from probreg._typing import FloatArray
from probreg.linear.distributional.problem import DistributionalProblem
from probreg.linear.distributional.solver import SolverResult
from probreg.linear.distributional.start import fit_constants
from probreg.linear.effects.rows import EffectRows
from probreg.linear.effects.solver import EffectProblem, EffectSolution
from probreg.linear.mixed.solver import INFINITE_RIDGE, AdditiveProblem, Smoothing
from probreg.linear.separation import REFIT_TOLERANCE

# While REML chooses the smoothing parameters, scales and shapes have a prior of this precision in their logs.
_PRIOR_PRECISION = 0.01
# REML is repeated if the penalized fit reaches a limit of the family, or estimates its power.
_MAX_ROUNDS = 3
_POWER_TOLERANCE = 5e-3
# A shape starts this close to 0, since that of the constant fit can be at a limit, where the likelihood is flat.
_MAX_SHAPE_START = 2.5
# Near a limit of a shape the information vanishes, and Newton's step would be arbitrarily long.
_MAX_CHANGE, _LINKS_WITH_UNITS = 3.0, ("identity", "inverse", "sqrt")


def solve_additive_problem(
    problem: DistributionalProblem, solve: Callable[[DistributionalProblem], SolverResult]
) -> SolverResult:
    """Choose the smoothing parameters by REML. `solve` completes the fit of a problem with fixed penalties."""
    for _ in range(_MAX_ROUNDS):
        additive_problem, start = _build_additive_problem(problem)
        if (estimate := additive_problem.solve(start)) is None:
            return solve(problem)  # which names the invalid input
        smoothing = estimate
        penalty_terms = [*problem.penalty_terms, *smoothing.penalty_terms]
        warm_start = smoothing.start if smoothing.is_converged else None
        # As its own subsample, the problem keeps its constant fit.
        penalized = dataclasses.replace(problem, penalty_terms=penalty_terms, warm_start=warm_start, subsample=problem)
        result = solve(penalized)
        family, limits = result.problem.data.family, result.problem.limits
        if result.solutions is None or (family == problem.data.family and limits == problem.limits):
            break
        problem = dataclasses.replace(problem.replace_family(family), limits=limits)
    if smoothing.is_constrained and result.solutions is not None:
        result = _evaluate_start(penalized, smoothing)
    if result.solutions is not None:
        result.solutions.statistics["n_iter"] = smoothing.iteration_count
        if not smoothing.is_converged and smoothing.iteration_count == problem.max_iter:
            result.solutions.statistics["status"] = NOT_CONVERGED
    return dataclasses.replace(result, additive=smoothing.result)


def solve_effect_problem(problem: DistributionalProblem, has_free_power: bool) -> SolverResult:
    """Fit a model whose designs have terms without columns. A weak prior keeps its shapes away from their limits."""
    if has_free_power:
        family = fit_shape_parameter(
            problem.data.family,
            lambda family: _solve_effects(problem.replace_family(family))[1].criterion,
            _POWER_TOLERANCE,
        )
        problem = problem.replace_family(family)
    base, solution = _solve_effects(problem)
    smoothing = solution.smoothing
    penalty_terms, size = [*base.penalty_terms, *smoothing.penalty_terms], smoothing.source.size
    solve = functools.partial(solve_predictors, problem.thread_team, smoothing.source, base.kernel, estimate=0)

    def solve_with_effects(start: FloatArray | None, prior: FloatArray) -> Solutions:
        terms = [*penalty_terms, Term(slice(0, size), Ridge(prior / problem.effective_count))]
        refit = solve(tol=REFIT_TOLERANCE, max_iter=problem.max_iter, penalty=compile_terms(terms, size), start=start)
        if refit.get_statistics().status == CONVERGED:
            refit.coef[0, problem.bounds[:-1]] += solution.finish(refit.coef[0])[0]
        return refit

    solutions = solve(
        tol=0 if smoothing.is_constrained else problem.tol,
        max_iter=0 if smoothing.is_constrained else problem.max_iter,
        penalty=compile_terms(penalty_terms, size),
        start=smoothing.start,
    )
    problem.check_status(solutions)
    shifts, effects, additive = solution.finish(solutions.coef[0])
    solutions.coef[0, problem.bounds[:-1]] += shifts
    solutions.statistics["n_iter"] = smoothing.iteration_count
    is_converged = smoothing.is_converged and solution.is_converged
    if smoothing.is_constrained or not is_converged:
        solutions.statistics["status"] = CONVERGED if is_converged else NOT_CONVERGED
    return SolverResult(
        problem=problem,
        coef=solutions.coef[0],
        solutions=solutions,
        additive=additive,
        effects=effects,
        solve_with_effects=solve_with_effects,
    )


def _read_effect_rows(problem: DistributionalProblem, kernel: Kernel) -> EffectRows:
    data = problem.data
    return EffectRows(
        designs=problem.designs,
        y=data.kernel_response,
        weights=data.sample_weight,
        offset=data.offset,
        size=data.exposure_or_trials,
        create_kernel=lambda shape: kernel,
    )


def _apply_to_effect_rows[Result](
    compute: Callable[[EffectRows, ThreadTeam], Result], problem: DistributionalProblem
) -> Result:
    return compute(_read_effect_rows(problem, problem.create_kernel()), problem.thread_team)


@dataclasses.dataclass(frozen=True)
class _ChunkedEffectRows:
    problem: DistributionalProblem

    def run_pass[Result](
        self,
        compute: Callable[[EffectRows, ThreadTeam], Result],
        merge: Callable[[list[Result]], Result],
        team: ThreadTeam,
    ) -> Result:
        function = functools.partial(_apply_to_effect_rows, compute)
        return self.problem.reduce_rows(function, merge, needs_kernel=self.problem.has_kernel_start)


def _solve_effects(problem: DistributionalProblem) -> tuple[AdditiveProblem, EffectSolution]:
    (base, start), data = _build_additive_problem(problem), problem.data
    solution = EffectProblem(
        base=base,
        passes=_read_effect_rows(problem, base.kernel) if problem.is_in_memory else _ChunkedEffectRows(problem),
        family=data.family,
        links=tuple(data.family.parameter_links),
        location_count=data.family.n_location,
        has_canonical_link=False,
        censoring_bounds=data.bounds,
    ).solve(start)
    if solution is None:
        problem.check_finite_features()
        raise ValueError(f"The {data.family.name} likelihood is not finite at the start. Check y and offset.")
    return base, solution


def _build_additive_problem(problem: DistributionalProblem) -> tuple[AdditiveProblem, FloatArray]:
    """Return the problem with its start."""
    family, kernel = problem.data.family, problem.create_kernel()
    # The locations, the scales and the dependence between several outputs come first.
    first_shape = family.n_location + family.n_outputs * (family.n_outputs + 1) // 2
    start = fit_constants(problem).coef
    for index in range(first_shape, family.n_predictors):
        if family.parameters[index].limits or family.boundary_family is not None:
            start[problem.bounds[index]] = np.clip(start[problem.bounds[index]], -_MAX_SHAPE_START, _MAX_SHAPE_START)
    precisions, intercepts = _PRIOR_PRECISION * problem.compute_unit_prior(), problem.bounds[:-1]
    precisions[intercepts] = _PRIOR_PRECISION * (precisions[intercepts] > 0)
    is_fixed = problem.find_fixed_coefficients()
    precisions[is_fixed] = INFINITE_RIDGE
    precisions[intercepts] *= ~is_fixed[intercepts]
    prior = Ridge(precisions / problem.effective_count)
    return AdditiveProblem(
        team=problem.thread_team,
        source=problem.create_source(kernel),
        kernel=kernel,
        estimate=0,
        designs=problem.designs,
        penalty_terms=[*problem.penalty_terms, Term(slice(0, problem.bounds[-1]), prior)],
        weight_sum=problem.weight_sum,
        observation_count=problem.observation_count,
        tol=problem.tol,
        max_iter=problem.max_iter,
        max_changes=[
            math.inf if index < first_shape and link in _LINKS_WITH_UNITS else _MAX_CHANGE
            for index, link in enumerate(family.parameter_links)
        ],
        first_shape=first_shape,
        first_scale=family.n_location,
    ), problem.apply_limits(start)


def _evaluate_start(problem: DistributionalProblem, smoothing: Smoothing) -> SolverResult:
    """Return the result at the constrained coefficients, without a step."""
    solutions = dataclasses.replace(problem, tol=0.0).run_solver(
        problem.create_kernel(),
        problem.compile_penalty(None),
        start=smoothing.start,
        max_iter=0,
    )
    problem.check_status(solutions)
    solutions.statistics["status"] = CONVERGED if smoothing.is_converged else NOT_CONVERGED
    return SolverResult(problem=problem, coef=solutions.coef[0], solutions=solutions)
