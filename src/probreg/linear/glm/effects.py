"""Generalized linear models with absorbed fixed effects, or with random effects that are eliminated."""

import dataclasses
import functools

import numpy as np

from probreg._core.families.family import DISPERSION_FLAG, POWER_FLAG, Kernel
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.families import Family
from probreg.families.base import replace_unchecked
from probreg.linear.effects.chunks import ChunkRows
from probreg.linear.effects.rows import EffectRows, Shape
from probreg.linear.effects.solver import EffectProblem
from probreg.linear.glm.additive import build_additive_problem, complete_fit
from probreg.linear.glm.problem import GLMProblem, join_parameters
from probreg.linear.glm.result import GLMFit
from probreg.linear.glm.separation import add_finite_estimates
from probreg.linear.mixed.result import AdditiveFit


def solve_glm_with_effects(problem: GLMProblem, team: ThreadTeam) -> GLMFit:
    """Return the fit of a design that has terms without columns."""
    family, chunk_passes = problem.family, problem.get_chunk_passes()
    solution = EffectProblem(
        base=build_additive_problem(problem, team),
        passes=_read_rows(problem) if chunk_passes is None else ChunkRows(chunk_passes, _read_rows),
        family=family,
        links=(family.link,) * family.n_predictors,
        location_count=family.n_predictors,
        has_canonical_link=_has_canonical_link(family),
    ).solve()
    if solution is None:
        problem.raise_bad_input()
    smoothing, final_problem = solution.smoothing, problem
    if solution.is_averaged:
        # The likelihood at the effects' modes would overfit these, so they keep the values of the averaged loss.
        shape = dict(zip(("dispersion", "power"), smoothing.shape, strict=True))
        names = [name for name in family.shape_parameters if name == "power" or family.has_shape_dispersion]
        final_problem = dataclasses.replace(problem, family=replace_unchecked(family, **{n: shape[n] for n in names}))
    fit = dataclasses.replace(
        complete_fit(final_problem, smoothing, team),
        dispersion_estimated=bool(family.estimate & DISPERSION_FLAG),
        power_estimated=bool(family.estimate & POWER_FLAG),
    )
    shifts, effects, additive = solution.finish(join_parameters(fit.intercept, fit.coef, problem))
    is_converged = fit.converged and solution.is_converged
    fit = add_finite_estimates(fit, problem, team, smoothing.source, smoothing.penalty_terms)
    finite_intercept = fit.finite_intercept
    if fit.finite_coef is not None and not fit.has_no_events:
        finite_shifts = solution.finish(join_parameters(finite_intercept, fit.finite_coef, problem))[0]
        finite_intercept = _shift_intercept(finite_intercept, finite_shifts)
    fit = dataclasses.replace(
        fit,
        intercept=_shift_intercept(fit.intercept, shifts),
        finite_intercept=finite_intercept,
        converged=is_converged,
        additive=additive,
        effects=effects,
    )
    if any(term.kind != "fixed" for term in additive.terms):
        return fit
    return dataclasses.replace(fit, additive=_count_like_indicators(fit, additive, solution.excluded_weight))


def _shift_intercept(intercept: FloatArray | float, shifts: FloatArray) -> FloatArray | float:
    return intercept + (shifts if np.ndim(intercept) else float(shifts[0]))


def _count_like_indicators(fit: GLMFit, additive: AdditiveFit, excluded_weight: float) -> AdditiveFit:
    """Return the degrees of freedom and Pearson's dispersion that the model has with indicator columns."""
    if fit.alpha and fit.l1_ratio:
        additive = dataclasses.replace(additive, edf=additive.edf + np.count_nonzero(np.atleast_2d(fit.coef), axis=1))
    if not fit.dispersion_estimated or fit.family.has_shape_dispersion:
        return additive
    assert fit.effects is not None
    weight_scale, limits = fit.n_obs / fit.weight_sum, fit.effects.limits
    count = fit.n_obs - excluded_weight * weight_scale - additive.edf.sum()
    count += 0 if limits is None else np.count_nonzero(limits)
    dispersion = fit.pearson * (1 if fit.weight_type == "precision" else weight_scale) / count if count > 0 else np.nan
    return dataclasses.replace(additive, dispersion=float(dispersion))


def _has_canonical_link(family: Family) -> bool:
    if family.is_user_defined or family.is_categorical or (family.is_gaussian and family.link == "identity"):
        return True
    observed, expected = (family.derivatives([1.0], [0.4], expected=is_expected)[2] for is_expected in (False, True))
    return bool(np.allclose(observed, expected, rtol=1e-12, atol=0)) and not family.has_shape_dispersion


def _create_kernel(problem: GLMProblem, shape: Shape) -> Kernel:
    return problem.create_kernel(problem.family.fitted(*shape) if problem.family.estimate else None)


def _read_rows(problem: GLMProblem) -> EffectRows:
    data = problem.observations
    return EffectRows(
        designs=[problem.design] * problem.family.n_predictors,
        y=data.y,
        weights=data.sample_weight,
        offset=data.offset,
        size=data.exposure_or_trials,
        create_kernel=functools.partial(_create_kernel, problem),
    )
