"""The finite estimates of a separated GLM."""

import functools

import numpy as np

from probreg._core.glm.linear_predictors import CONVERGED, solve_predictors
from probreg._core.glm.pass_source import PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.penalties import Ridge, Term, compile_terms
from probreg._results.construction import replace_fields
from probreg._runtime.threads import run_interruptible_call
from probreg._typing import BoolArray, FloatArray
from probreg.families.null_shrinkage import PRIOR_EVENT_COUNT
from probreg.linear.glm.labels import convert_ratios_to_variances
from probreg.linear.glm.problem import GLMProblem, join_parameters, read_class_sums, split_parameters
from probreg.linear.glm.result import GLMFit
from probreg.linear.separation import REFIT_TOLERANCE, compute_prior_precisions, estimate_finite_intercepts

# The refit starts where a separated column's range changes the predictor by at most this much.
_MAX_START_CHANGE = 4.0
_ROUNDING_ERROR = 1e-12


def add_finite_estimates(
    fit: GLMFit, problem: GLMProblem, team: ThreadTeam, source: PassSource, term_penalties: list[Term] | None = None
) -> GLMFit:
    """Return the fit with its `finite_` fields, if it is separated. `term_penalties` are those of its smooths."""
    if not fit.parameter_uncertainty:
        return fit
    if _has_no_events(fit, problem, team, source):
        return replace_fields(fit, _estimate_constant(fit, problem, team, source))
    has_empty_class = _has_empty_class(fit, problem, team, source)
    if not (has_empty_class or np.count_nonzero(fit.separated)):
        return fit
    # The intercept of a separated base level needs no prior, but that of a class without rows does.
    is_separated = join_parameters(has_empty_class, fit.separated, problem)
    penalty_terms = (problem.create_penalty_terms() if fit.alpha else []) + (term_penalties or [])
    return replace_fields(fit, _refit_with_prior(fit, problem, team, source, is_separated, penalty_terms))


def _count_observations(fit: GLMFit) -> float:
    return fit.weight_sum if fit.weight_type == "precision" else fit.n_obs


def _sum_outcomes(problem: GLMProblem, team: ThreadTeam, source: PassSource) -> FloatArray:
    return source.run(team, problem.create_kernel(), "start", np.zeros(problem.family.n_predictors), constant=True)


def _has_empty_class(fit: GLMFit, problem: GLMProblem, team: ThreadTeam, source: PassSource) -> bool:
    if not (fit.family.is_categorical and fit.fit_intercept):
        return False
    if fit.information is not None and fit.converged and not fit.intercept_separated.any():
        return False
    class_sums = read_class_sums(fit.family, _sum_outcomes(problem, team, source))
    return bool(class_sums.min() <= _ROUNDING_ERROR * fit.weight_sum)


def _has_no_events(fit: GLMFit, problem: GLMProblem, team: ThreadTeam, source: PassSource) -> bool:
    """Return whether a model with an intercept has only zeros, or only successes."""
    family = fit.family
    if not (fit.fit_intercept and family.has_mass_at_zero):
        return False
    if not family.accepts_trials or not (fit.intercept_separated or fit.on_boundary or not fit.converged):
        return fit.outcome_sum == 0
    success_sum, trial_sum = _sum_outcomes(problem, team, source)[:2]
    return success_sum in (0, trial_sum)


def _estimate_constant(fit: GLMFit, problem: GLMProblem, team: ThreadTeam, source: PassSource) -> dict[str, object]:
    family, dispersion, count = fit.family, fit.dispersion, _count_observations(fit)
    if fit.dispersion_estimated:
        # Zeros do not determine it. Counts get that of the Poisson, and a Tweedie's events the mean amount 1.
        dispersion = 0.0 if fit.power is None else (PRIOR_EVENT_COUNT / count) ** (1 - fit.power) / (2 - fit.power)
        family = family.fitted(dispersion, fit.power or 0.0)
    intercepts = estimate_finite_intercepts(
        team,
        source,
        problem.create_kernel(family),
        np.array([fit.null_intercept if family.link in family.unconstrained_links else fit.intercept]),
        event_loss=(1.0 if family.has_shape_dispersion else dispersion) * fit.weight_sum / count,
        row_count=count,
    )
    if intercepts is None:
        return {}
    return {
        "finite_coef": np.zeros(len(fit.coef)),
        "finite_intercept": intercepts.item(),
        "finite_dispersion": dispersion,
        "has_no_events": True,
    }


def _refit_with_prior(
    fit: GLMFit,
    problem: GLMProblem,
    team: ThreadTeam,
    source: PassSource,
    is_separated: BoolArray,
    penalty_terms: list[Term],
) -> dict[str, object]:
    family, scaling = fit.family, source.scaling
    ranges, is_aliased = scaling[2] / scaling[1], join_parameters(False, fit.aliased, problem)
    dropped_count = 0 if fit.information is None else np.count_nonzero(fit.information.aliased & ~is_aliased)
    ridges = compute_prior_precisions(
        family, ranges, is_separated=is_separated, is_aliased=is_aliased, direction_count=int(dropped_count)
    )
    ridges *= (1.0 if family.has_shape_dispersion else fit.dispersion) / _count_observations(fit)
    start = None
    if fit.converged and not np.count_nonzero(fit.intercept_separated):
        start = join_parameters(fit.intercept, fit.coef, problem)
        np.copysign(_MAX_START_CHANGE / ranges, start, out=start, where=is_separated)
    solve = functools.partial(
        solve_predictors,
        team,
        source,
        problem.create_kernel(family),
        estimate=0,
        tol=REFIT_TOLERANCE,
        max_iter=problem.max_iter,
        penalty=compile_terms([*penalty_terms, Term(slice(0, source.size), Ridge(ridges))], source.size),
        start=start,
        information=False,
    )
    solutions = run_interruptible_call(solve, source.size**3, team)
    if (statistics := solutions.get_statistics()).status != CONVERGED:
        return {}
    coef, intercept = split_parameters(solutions.coef[0], problem)
    fields = {"finite_coef": coef, "finite_intercept": intercept, "finite_deviance": statistics.deviance}
    if not fit.alpha and (family.is_categorical or family.accepts_trials):
        ridges *= is_separated
        ratios, slope_ridges = (split_parameters(values, problem)[0] for values in (solutions.scale[0], ridges))
        variances = convert_ratios_to_variances(family, ratios, slope_ridges, statistics.mean_information)
        fields["feature_variances"] = np.where(variances > 0, variances, np.nan)
    return fields
