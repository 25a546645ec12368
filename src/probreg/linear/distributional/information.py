"""The information matrix from which a distributional regression's standard errors come."""

import dataclasses
import math

import numpy as np

from probreg._core.glm.linear_predictors import DROPPED, Solutions
from probreg._core.linalg.factorization import factorize
from probreg._linalg.information import Information
from probreg._typing import BoolArray, FloatArray
from probreg.linear.distributional.problem import DistributionalProblem

_MIN_INFORMATION_FRACTION = 0.01


def build_information(
    problem: DistributionalProblem,
    solutions: Solutions,
    prior: FloatArray | None,
    observation_count: float,
    *,
    has_effects: bool = False,
) -> Information | None:
    """Return the information about the coefficients, or None under a lasso. A limit counts as known."""
    penalty, coef = problem.compile_penalty(prior), solutions.coef[0]
    if penalty is not None and penalty.has_lasso:
        return None
    is_excluded = solutions.flags[0] >= DROPPED
    # Only the solver's information has eliminated effects integrated out.
    is_observed = problem.has_observed_errors and not has_effects
    factor = _factor_observed_information(problem, coef, prior, is_excluded) if is_observed else None
    # Away from a maximum the observed information need not be positive definite, and the expected one replaces it.
    if factor is not None:
        lower, scale = factor
    elif solutions.lower is not None:
        lower, scale = solutions.lower[0], solutions.scale[0]
    else:
        complete = dataclasses.replace(problem, needs_expected_information=True)
        return build_information(complete, complete.solve(coef, prior), prior, observation_count)
    if problem.limits:
        is_excluded |= problem.find_fixed_coefficients()
    return Information(lower, scale / math.sqrt(observation_count), is_excluded, np.zeros(len(scale)), False)


def compute_scale_information_fraction(
    problem: DistributionalProblem, information: Information | None, coef: FloatArray, observation_count: float
) -> float:
    """Return the fraction of the information about the scale that remains after censoring and truncation."""
    family, index = problem.data.family, problem.bounds[1]
    if information is None or not problem.data.is_incomplete or index == len(coef):
        return 1.0
    complete = observation_count * np.mean(family.compute_scale_information(coef[None, problem.bounds[:-1]]))
    observed = np.square(information.lower[index, : index + 1] / information.scale[index]).sum()
    return float(np.fmax(np.fmin(observed / complete, 1), _MIN_INFORMATION_FRACTION))


def compute_observed_hessian(
    problem: DistributionalProblem, coef: FloatArray, prior: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the lower triangle of the penalized objective's Hessian in standardized columns, and their scales."""
    kernel, size = problem.create_kernel(), len(coef)
    source = problem.create_source(kernel)
    column_shift, column_scale, _ = source.scaling
    standardized = coef / column_scale
    standardized[problem.bounds[:-1]] += np.add.reduceat(coef * column_shift, problem.bounds[:-1])
    sums = source.run(problem.thread_team, kernel, "hessian", standardized)
    hessian = np.tril(sums[-size * size :].reshape(size, size)) / problem.weight_sum
    if (penalty := problem.compile_penalty(prior)) is not None:
        hessian[np.diag_indices(size)] += penalty.hessian_diagonal * column_scale**2
    return hessian, column_scale


def _factor_observed_information(
    problem: DistributionalProblem, coef: FloatArray, prior: FloatArray | None, is_excluded: BoolArray
) -> tuple[FloatArray, FloatArray] | None:
    """Return `lower` and `scale` of the penalized objective's Hessian, as in `Solutions`."""
    hessian, column_scale = compute_observed_hessian(problem, coef, prior)
    hessian[is_excluded], hessian[:, is_excluded] = 0, 0
    hessian[is_excluded, is_excluded] = 1
    if not np.isfinite(hessian).all() or (np.diag(hessian) <= 0).any():
        return None
    lower, scale, is_dropped, _ = factorize(problem.thread_team, hessian)
    return None if is_dropped.any() else (lower, scale * column_scale)
