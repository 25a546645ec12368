"""Fit a family in which some rows can reach a parameter's limit while the others stay away from it."""

import numpy as np

from probreg._core.glm.linear_predictors import CONVERGED, Solutions
from probreg._typing import FloatArray
from probreg.linear.distributional.limits import solve_with_limits
from probreg.linear.distributional.problem import DistributionalProblem

# A log or a logit whose range and interquartile range exceed these is a step function that isolates a few rows.
# A level at the limit has a smaller range, and a feature with outliers has a smaller interquartile range.
_MAX_RANGE, _MAX_INTERQUARTILE_RANGE = 70.0, 12.0


def restrain_slopes(
    problem: DistributionalProblem, solved: DistributionalProblem, fit: Solutions, start: FloatArray
) -> tuple[DistributionalProblem, Solutions, FloatArray | None]:
    """Refit with a prior on the slopes of one diverging parameter at a time. Return the fit and that prior.

    `solved` and `fit` are the result of `solve_with_limits(problem, start)`. The intercepts have no prior, so the
    likelihood is at least that of the fit at the limit.
    """
    prior = np.zeros(len(start))
    while (index := _find_diverging_parameter(solved, fit, prior)) is not None:
        slopes = slice(problem.bounds[index] + 1, problem.bounds[index + 1])
        prior[slopes] = np.maximum(problem.compute_unit_prior()[slopes], np.finfo(float).tiny)
        solved, fit = solve_with_limits(problem, start, prior)
    return solved, fit, prior if prior.any() else None


def _find_diverging_parameter(problem: DistributionalProblem, fit: Solutions, prior: FloatArray) -> int | None:
    """Return the index of the free parameter without a prior whose predictor varies most, if that is too much."""
    status, ranges = fit.get_statistics().status, {}
    for index, parameter in enumerate(problem.data.family.parameters):
        slopes = slice(problem.bounds[index] + 1, problem.bounds[index + 1])
        if not parameter.limits or index in problem.limits or prior[slopes].all():
            continue
        width = np.ptp(problem.compute_predictor_range(index, fit.coef[0]))
        if status != CONVERGED or (
            width > _MAX_RANGE and _compute_interquartile_range(problem, index, fit.coef[0]) > _MAX_INTERQUARTILE_RANGE
        ):
            ranges[index] = width
    return max(ranges, key=ranges.__getitem__, default=None)


def _compute_interquartile_range(problem: DistributionalProblem, index: int, coef: FloatArray) -> float:
    values, weights = problem.compute_predictor(index, coef), problem.data.sample_weight
    return float(np.ptp(np.quantile(values if weights is None else values[weights > 0], [0.25, 0.75])))
