"""What a separated fit, or an overfitted fit to class labels, stores to calibrate its predictive distribution."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probreg._core.glm.linear_predictors import ALIASED, CONVERGED, DROPPED, Solutions
from probreg._results.construction import replace_fields
from probreg._typing import BoolArray, FloatArray
from probreg.families import Family
from probreg.families.binomial import has_repeated_trials
from probreg.families.class_totals import build_label_sample, merge_label_samples
from probreg.families.links import PROBABILITY_LINKS, apply_link
from probreg.families.null_shrinkage import PRIOR_EVENT_COUNT, may_overfit_labels
from probreg.linear.distributional.problem import DistributionalProblem
from probreg.linear.distributional.result import DistributionalFit
from probreg.linear.distributional.solver import SolverResult
from probreg.linear.distributional.start import fit_constants
from probreg.linear.separation import (
    REFIT_TOLERANCE,
    compute_class_logits,
    compute_prior_precisions,
    estimate_finite_intercepts,
)

_SAMPLE_ROW_COUNT = 256
# The prior on a censored location has a unit of this fraction of the outcomes' range, so that it can pass any censoring
# point, and of at least this fraction of one observation's standard error.
_RANGE_FRACTION, _MIN_UNIT_FRACTION = 0.1, 0.6


def has_label_outcomes(fit: DistributionalFit, problem: DistributionalProblem) -> bool:
    """Return whether the outcomes are Bernoulli or multinomial, so that the locations determine their distribution."""
    data, family = problem.data, fit.family
    if family.is_categorical:
        return family.n_location == family.n_predictors
    if not family.accepts_trials or fit.has_fractional_response:
        return False
    return not has_repeated_trials(data.y, data.sample_weight, data.exposure_or_trials)


def add_calibration(fit: DistributionalFit, result: SolverResult) -> DistributionalFit:
    """Return the fit with its finite estimates if it is separated, and with its label statistics if it may overfit."""
    solutions, problem = result.solutions, result.problem
    if solutions is None or not fit.parameter_uncertainty:
        return fit
    fields: dict[str, Any] = {}
    family, coef, loglik = fit.family, result.coef, fit.loglik
    if family.is_discrete and family.link not in family.unconstrained_links:
        fields["boundary_margin"] = _compute_boundary_margin(problem)
    if (constants := _estimate_constants(problem)) is not None:
        return dataclasses.replace(fit, finite_coef=constants, has_no_events=True)
    if np.count_nonzero(is_infinite := _find_infinite_intercepts(problem)) or _excludes_outcomes(fit, problem):
        fields["location_unit"] = unit = _compute_location_unit(problem, coef)
        refit = _refit_with_prior(fit, result, solutions.flags[0], is_infinite, unit)
        if (statistics := refit.get_statistics()).status == CONVERGED:
            coef, loglik = refit.coef[0], statistics.loglik
            fields["finite_coef"] = coef.copy()
            fields["finite_coef"][problem.bounds[:-1]] += problem.data.compute_predictor_shift()
    if fit.additive is None and _may_overfit_labels(fit, problem, solutions):
        fields |= _describe_label_fit(fit, problem, solutions, coef, loglik)
    return replace_fields(fit, fields) if fields else fit


def _select_outcomes(problem: DistributionalProblem, rows: slice = slice(None)) -> FloatArray:
    y, weights = problem.data.y[rows], problem.data.sample_weight
    return y if weights is None else y[weights[rows] > 0]


def _has_events(family: Family, y: FloatArray) -> bool:
    return bool(np.count_nonzero(y) and (not family.accepts_trials or np.count_nonzero(y != 1)))


def _sum_classes(problem: DistributionalProblem) -> FloatArray:
    data = problem.data
    return np.bincount(data.y.astype(np.intp), data.sample_weight, data.family.n_predictors + 1).astype(float)


def _estimate_constants(problem: DistributionalProblem) -> FloatArray | None:
    """Return the finite coefficients of counts that are all 0, or all successes. Otherwise return None."""
    family = problem.data.family
    if not family.is_discrete or family.is_categorical or problem.data.is_incomplete:
        return None
    # The first rows of most fits have an event, which saves a pass.
    if _has_events(family, _select_outcomes(problem, slice(_SAMPLE_ROW_COUNT))) or _has_events(
        family, _select_outcomes(problem)
    ):
        return None
    kernel, start = problem.create_kernel(), np.zeros(family.n_predictors)
    start[0] = fit_constants(problem).coef[0]
    source, count = problem.create_source(kernel), problem.observation_count
    intercepts = estimate_finite_intercepts(
        problem.thread_team, source, kernel, start, event_loss=problem.weight_sum / count, row_count=count
    )
    if intercepts is None:
        return None
    coef = np.zeros(problem.bounds[-1])
    coef[problem.bounds[:-1]] = intercepts
    return coef


def _compute_boundary_margin(problem: DistributionalProblem) -> float:
    """Return the mean, for one trial or one unit of exposure, at which all rows together expect half an event."""
    sizes = problem.data.exposure_or_trials
    mean_size = 1.0 if sizes is None else np.average(np.nan_to_num(sizes), weights=problem.data.sample_weight)
    return float(PRIOR_EVENT_COUNT / (max(problem.observation_count, 2) * mean_size))


def _find_infinite_intercepts(problem: DistributionalProblem) -> BoolArray:
    """Return the predictors whose intercepts need a prior, because no row has some class, or a count above 1."""
    family = problem.data.family
    result = np.zeros(family.n_predictors, bool)
    if family.is_categorical and not problem.data.is_incomplete:
        result[:] = not _sum_classes(problem).all()
    elif family.has_zero_predictor:
        result[0] = _select_outcomes(problem).max() == 1
    return result


def _excludes_outcomes(fit: DistributionalFit, problem: DistributionalProblem) -> bool:
    """Return whether the limiting fit makes some outcomes impossible. Truncation alone has other limits."""
    if any(limit.excludes_outcome for limit in problem.limits.values()):
        return True
    return bool(np.count_nonzero(fit.separated) and (not fit.is_truncated or problem.data.is_censored.any()))


def _has_censored_location(problem: DistributionalProblem) -> bool:
    """Return whether continuous outcomes are censored, so that their scale is the unit of their location."""
    family = problem.data.family
    return problem.data.is_incomplete and not (family.is_discrete or family.is_categorical)


def _compute_location_unit(problem: DistributionalProblem, coef: FloatArray) -> float:
    """Return one typical observation's standard error in a continuous, censored location, and otherwise 1."""
    family = problem.data.family
    if not _has_censored_location(problem):
        return 1.0
    predictors = [np.nanmedian(problem.compute_predictor(index, coef)) for index in range(family.n_predictors)]
    predictors[0] = problem.null_predictors[0]
    information = family.compute_information_diagonal(np.array([predictors]), None)[0, 0]
    return float(information**-0.5) if 0 < information < np.inf else 1.0


def _refit_with_prior(
    fit: DistributionalFit,
    result: SolverResult,
    flags: NDArray[np.uint8],
    has_infinite_intercept: BoolArray,
    location_unit: float,
) -> Solutions:
    family, intercepts = fit.family, result.problem.bounds[:-1]
    limits = {index: limit for index, limit in result.problem.limits.items() if not limit.excludes_outcome}
    problem = dataclasses.replace(result.problem, limits=limits, tol=REFIT_TOLERANCE, needs_expected_information=False)
    _, scale, max_abs = problem.create_source(problem.create_kernel()).scaling
    ranges, is_separated, location_end = max_abs / scale, fit.separated.copy(), problem.bounds[family.n_location]
    # The scale of a level without events is not identified, and could replace its location.
    scale_prior = problem.compute_unit_prior()
    is_separated[location_end:] = False
    direction_count = np.count_nonzero(((flags >= DROPPED) & fit.separated)[:location_end])
    if family.has_zero_predictor:
        zero_slopes = slice(intercepts[-1] + 1, None)
        direction_count += np.count_nonzero(((flags >= DROPPED) & fit.separated)[zero_slopes])
        is_separated[zero_slopes], scale_prior[zero_slopes] = fit.separated[zero_slopes], 0
        if problem.designs[0] is problem.designs[-1]:
            # Either predictor can make the zeros of a level certain.
            is_separated[zero_slopes] = is_separated[1:location_end] = (
                is_separated[zero_slopes] | is_separated[1:location_end]
            )
    is_separated[intercepts] = has_infinite_intercept
    if _has_censored_location(problem):
        linked = apply_link(family.link, _select_outcomes(problem))
        outcome_range = np.ptp(linked[np.isfinite(linked)])
        ranges[:location_end] /= max(_RANGE_FRACTION * outcome_range, _MIN_UNIT_FRACTION * location_unit)
    prior = compute_prior_precisions(
        family, ranges, is_separated=is_separated, is_aliased=flags & ALIASED != 0, direction_count=int(direction_count)
    )
    prior = prior * (problem.effective_count / problem.observation_count) + scale_prior
    start = problem.apply_limits(fit_constants(problem).coef) if problem.has_kernel_start else None
    return (result.solve_with_effects or problem.solve)(start, prior)


def _may_overfit_labels(fit: DistributionalFit, problem: DistributionalProblem, solutions: Solutions) -> bool:
    if not (fit.family.is_categorical or fit.family.accepts_trials):
        return False
    mean_deviance = solutions.get_statistics().null_deviance / problem.weight_sum
    may_overfit = may_overfit_labels(len(fit.separated), fit.n_obs, mean_deviance, fit.family.n_predictors + 1)
    return may_overfit and has_label_outcomes(fit, problem)


def _describe_label_fit(
    fit: DistributionalFit, problem: DistributionalProblem, solutions: Solutions, coef: FloatArray, loglik: float
) -> dict[str, Any]:
    """Return what the calibration slope needs from the rows. The first call of `predict_dist` computes the rest."""
    statistics, weight_scale = solutions.get_statistics(), fit.n_obs / problem.weight_sum
    penalty_derivative = 0.0
    if (penalty := problem.compile_penalty(None)) is not None:
        penalty_derivative = fit.n_obs * (penalty.hessian_diagonal @ coef**2 + penalty.lasso_strengths @ np.abs(coef))
    has_full_information = fit.information is not None and not np.count_nonzero(fit.information.aliased)
    count, sample = fit.family.n_predictors, None
    if fit.family.is_categorical or fit.family.link in PROBABILITY_LINKS:
        merge = functools.partial(merge_label_samples, predictor_count=count, class_count=count + 1)
        sample = problem.reduce_rows(functools.partial(_sample_rows, coef, fit._label_sign), merge)
    nulls = np.array([statistics.null_intercept]) if count == 1 else compute_class_logits(_sum_classes(problem))[:-1]
    return {
        "null_logits": nulls,
        "label_sample": sample,
        "feature_variances": None if has_full_information else _measure_feature_variances(problem),
        "has_shared_features": all(design is problem.designs[0] for design in problem.designs),
        "label_statistics": {
            "deviance": -2 * weight_scale * loglik,
            "null_deviance": weight_scale * statistics.null_deviance,
            "penalty_derivative": float(penalty_derivative),
        },
    }


def _sample_rows(coef: FloatArray, sign: float, problem: DistributionalProblem) -> FloatArray:
    """Return the label sample of the rows in memory, whose predictors are multiplied by `sign`."""
    data, count, offsets = problem.data, len(problem.designs), None
    predictors = np.empty((len(data.y), count))
    for index, design in enumerate(problem.designs):
        part = sign * coef[problem.bounds[index] : problem.bounds[index + 1]]
        predictors[:, index] = design.product(part[1:], problem.thread_team.size) + part[0]
    if data.offset is not None:
        offsets = np.zeros(predictors.shape)
        offsets[:, 0] = sign * data.offset
    classes = data.y if data.family.is_categorical else data.y == 0
    sample = build_label_sample(classes, predictors, offsets, data.sample_weight)
    return merge_label_samples([sample], predictor_count=count, class_count=count + 1)


def _measure_feature_variances(problem: DistributionalProblem) -> FloatArray:
    """Return the variances of the first predictor's features in a sample of the rows."""
    design, weights = problem.designs[0], problem.data.sample_weight
    if weights is not None or len(design) > _SAMPLE_ROW_COUNT:
        rows = np.arange(len(design)) if weights is None else np.flatnonzero(weights)
        design = design[rows[:: len(rows) // _SAMPLE_ROW_COUNT + 1]]
    return design.to_dense().var(axis=0, dtype=float)
