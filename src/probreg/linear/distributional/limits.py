"""Fit a family whose likelihood can have its supremum at a declared limit of a parameter."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from probreg._core.glm.linear_predictors import BAD_INPUT, CONVERGED, NOT_CONVERGED, Solutions
from probreg._linalg.information import Information
from probreg._typing import BoolArray, FloatArray
from probreg.families.distributional import Limit
from probreg.families.links import invert_link
from probreg.linear.distributional.problem import DistributionalProblem

# Newton's steps toward a limit change a log by about 1 each, so this many pass any threshold.
_ITERATIONS_PER_ROUND = 25
# A limiting fit is kept unless its objective is larger by this much.
_OBJECTIVE_TOLERANCE = 1e-10
# The change of a predictor between two fits on the path to its limit.
_PATH_STEP, _MAX_PATH_STEPS = 0.5, 20
# A slope is infinite if the change of its predictor over a feature's range has a larger standard error than this.
_UNDETERMINED_STD_ERROR = 100.0


def solve_with_limits(
    problem: DistributionalProblem, start: FloatArray, prior: FloatArray | None = None
) -> tuple[DistributionalProblem, Solutions]:
    """Return the problem with each diverging parameter fixed at its limit, and the solution of that problem."""
    if not any(parameter.limits for parameter in problem.data.family.parameters):
        return problem, problem.solve(start, prior)
    iteration_count, coef = 0, start
    while True:
        max_iter = min(_ITERATIONS_PER_ROUND, problem.max_iter - iteration_count)
        fit = dataclasses.replace(problem, max_iter=max_iter).solve(coef, prior)
        statistics = fit.get_statistics()
        if statistics.status == BAD_INPUT:
            return problem, fit
        iteration_count += statistics.n_iter
        fit.statistics["n_iter"], coef = iteration_count, fit.coef[0]
        for index, limit in _find_passed_limits(problem, coef):
            limited, limiting_fit = _solve_at(problem, index, limit, coef, prior)
            if limiting_fit.get_statistics().status != CONVERGED:
                limited, limiting_fit = _solve_at(
                    problem, index, limit, _follow_path(problem, index, limit, start, prior), prior
                )
            objectives = [problem.compute_objective(solutions, prior) for solutions in (limiting_fit, fit)]
            if objectives[0] <= objectives[1] + _OBJECTIVE_TOLERANCE:
                limiting_fit.statistics["n_iter"] += iteration_count
                return limited, limiting_fit
        if statistics.status != NOT_CONVERGED or statistics.n_iter < max_iter or iteration_count >= problem.max_iter:
            return problem, fit


def _fix_parameter(problem: DistributionalProblem, index: int, limit: Limit) -> DistributionalProblem:
    return dataclasses.replace(problem, limits=problem.limits | {index: limit})


def _solve_at(
    problem: DistributionalProblem, index: int, limit: Limit, start: FloatArray, prior: FloatArray | None
) -> tuple[DistributionalProblem, Solutions]:
    limited = _fix_parameter(problem, index, limit)
    return solve_with_limits(limited, limited.apply_limits(start), prior)


def _follow_path(
    problem: DistributionalProblem, index: int, limit: Limit, start: FloatArray, prior: FloatArray | None
) -> FloatArray:
    """Return a start at the limit, by moving parameter `index` there in steps and fitting the others after each.

    Where the limit has a kink or an edge of its support, Newton's method converges only from nearby.
    """
    origin, coef = problem.compute_predictor_range(index, start).mean(), start
    step_count = math.ceil(min(abs(limit.predictor - origin) / _PATH_STEP, _MAX_PATH_STEPS))
    # The prior keeps the other parameters away from their limits, from which they could not return.
    path_prior = problem.compute_unit_prior() if prior is None else prior
    for value in np.linspace(origin, limit.predictor, step_count + 1):
        step = dataclasses.replace(
            _fix_parameter(problem, index, limit._replace(predictor=value)), max_iter=_ITERATIONS_PER_ROUND
        )
        fit = step.solve(step.apply_limits(coef), path_prior)
        if fit.get_statistics().status == BAD_INPUT:
            break
        coef = fit.coef[0]
    return coef


def _find_passed_limits(problem: DistributionalProblem, coef: FloatArray) -> list[tuple[int, Limit]]:
    """Return the free parameters whose predictor is beyond a limit's threshold in all rows, the closest to it first."""
    passed = []
    for index, parameter in enumerate(problem.data.family.parameters):
        if parameter.limits and index not in problem.limits:
            low, high = problem.compute_predictor_range(index, coef)
            if (limit := parameter.find_limit(low, high)) is not None:
                passed.append((-abs(low - limit.threshold), index, limit))
    return [(index, limit) for _, index, limit in sorted(passed)]


def describe_limits(
    problem: DistributionalProblem, coef: FloatArray, information: Information | None, is_separated: BoolArray
) -> Iterator[str]:
    """Yield a message for each parameter that is at a limit, in all rows or in those that a slope isolates."""
    for index, parameter in enumerate(problem.data.family.parameters):
        slopes = slice(problem.bounds[index] + 1, problem.bounds[index + 1])
        if (limit := problem.limits.get(index)) is not None:
            value = invert_link(parameter.link, np.array([limit.predictor]))[0]
            yield (
                f"The likelihood is highest at the boundary of {parameter.name}. The result is the limiting fit, "
                f"{limit.description}. It fixes {parameter.name} at {value:.3g}, without a standard error."
            )
        elif parameter.limits and coef[slopes].any() and information is not None and not is_separated[slopes].any():
            low, high = problem.compute_predictor_range(index, coef)
            if (limit := parameter.find_limit(high, low)) is None:
                continue
            variances = np.diag(information.centered_covariance) * problem.compute_unit_prior()
            if variances[slopes].max() > _UNDETERMINED_STD_ERROR**2:
                yield (
                    f"In some rows, such as those of one level, the likelihood is highest at the boundary of "
                    f"{parameter.name}. For them the result is the limiting fit, {limit.description}."
                )
