"""Generalized linear models with smooths and random effects."""

import dataclasses

from probreg._core.glm.linear_predictors import solve_predictors
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.mapped_source import map_source
from probreg._data.penalties import compile_terms
from probreg._data.table_source import tabulate_source
from probreg._validation import check_matrix_order
from probreg.linear.glm.problem import GLMProblem
from probreg.linear.glm.result import GLMFit
from probreg.linear.glm.separation import add_finite_estimates
from probreg.linear.mixed.solver import AdditiveProblem, Smoothing


def build_additive_problem(problem: GLMProblem, team: ThreadTeam) -> AdditiveProblem:
    kernel, family, weight_sum = problem.create_kernel(), problem.family, problem.compute_weight_sum()
    column_count = family.n_predictors * (problem.design.expanded.shape[1] + problem.fit_intercept)
    check_matrix_order(column_count, "coefficients", "Use fewer columns or levels, or a smaller k.")
    designs = [problem.design] * family.n_predictors
    return AdditiveProblem(
        team=team,
        source=map_source(problem.create_source(kernel), designs, kernel, team),
        kernel=kernel,
        estimate=family.estimate,
        designs=designs,
        penalty_terms=problem.create_penalty_terms(),
        weight_sum=weight_sum,
        observation_count=problem.count_observations(weight_sum)[0],
        tol=problem.tol,
        max_iter=problem.max_iter,
    )


def solve_additive_glm(problem: GLMProblem, team: ThreadTeam) -> GLMFit:
    """Choose the smoothing parameters by REML, and return the penalized fit."""
    additive = build_additive_problem(problem, team)
    source = tabulate_source(additive.source, problem.design, problem.observations, additive.kernel, team)
    smoothing = dataclasses.replace(additive, source=source).solve()
    if smoothing is None:
        problem.raise_bad_input()
    fit = complete_fit(problem, smoothing, team)
    return add_finite_estimates(fit, problem, team, smoothing.source, smoothing.penalty_terms)


def complete_fit(problem: GLMProblem, smoothing: Smoothing, team: ThreadTeam) -> GLMFit:
    """Run the GLM solver at the chosen penalties. It finds aliased, separated and boundary coefficients."""
    family, source = problem.family, smoothing.source
    if family.estimate and smoothing.shape[0] > 0:
        family = family.fitted(*smoothing.shape)
    solutions = solve_predictors(
        team,
        source,
        problem.create_kernel(family),
        estimate=problem.family.estimate,
        tol=0 if smoothing.is_constrained else problem.tol,
        max_iter=0 if smoothing.is_constrained else problem.max_iter,
        penalty=compile_terms([*problem.create_penalty_terms(), *smoothing.penalty_terms], source.size),
        start=smoothing.start,
    )
    fit = problem.build_result(solutions)
    # REML stops early where its steps leave the valid means, and the solver then reaches that boundary.
    has_stopped = not smoothing.is_constrained and smoothing.iteration_count < problem.max_iter
    is_converged = (smoothing.is_converged or has_stopped) and (fit.converged or smoothing.is_constrained)
    return dataclasses.replace(fit, additive=smoothing.result, n_iter=smoothing.iteration_count, converged=is_converged)
