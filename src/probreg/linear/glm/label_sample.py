"""The sample of training rows that a GLM stores if `predict_dist` may shrink its class probabilities."""

import functools

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._results.batch_driver import BatchLayout
from probreg._results.construction import replace_fields
from probreg._typing import FloatArray
from probreg.families.class_totals import build_label_sample, get_max_sample_rows, merge_label_samples
from probreg.families.links import PROBABILITY_LINKS
from probreg.families.null_shrinkage import may_overfit_labels
from probreg.linear.glm.batch_result import GLMFits, compute_grouped_predictors
from probreg.linear.glm.problem import GLMProblem
from probreg.linear.glm.result import GLMFit
from probreg.linear.glm.uncertainty import count_free_predictors

# A batch pads its samples to one length: at most this multiple of the mean group size, or these rows for each class.
_MAX_PADDING_FACTOR, _MIN_CLASS_ROWS = 4, 32


def add_label_sample(fit: GLMFit, problem: GLMProblem, team: ThreadTeam) -> GLMFit:
    """Return the fit with its `label_sample`, if it may overfit class labels."""
    if not may_shrink_labels(problem) or fit.has_fractional_response or fit.has_no_events:
        return fit
    coef, intercept = _select_finite_estimates(fit)
    count, class_count = fit.family.n_predictors, count_free_predictors(fit) + 1
    slope_count = int(np.count_nonzero(coef)) if fit.l1_ratio and fit.row_count is None else coef.size
    if not may_overfit_labels(slope_count + count, fit.n_obs, fit.null_deviance / fit.weight_sum, class_count):
        return fit
    sample_rows = functools.partial(_sample_rows, coef.reshape(count, -1), intercept, class_count)
    if (passes := problem.get_chunk_passes()) is None:
        return replace_fields(fit, {"label_sample": sample_rows(problem, team)})
    merge = functools.partial(merge_label_samples, predictor_count=count, class_count=class_count)
    return replace_fields(fit, {"label_sample": passes.run_pass(sample_rows, merge)})


def add_label_samples(fits: GLMFits, problem: GLMProblem, layout: BatchLayout, n_threads: int | None) -> GLMFits:
    """Return the batch with each fit's `label_sample`. The rows of `problem` are arranged by group."""
    if not (may_shrink_labels(problem) and fits._is_label_fit.any()):
        return fits
    coef, intercept = _select_finite_estimates(fits)
    count, class_count = fits.family.n_predictors, count_free_predictors(fits) + 1
    is_label_fit, weights = fits._is_label_fit.reshape(layout.group_count, -1), problem.observations.sample_weight
    group_indices = np.repeat(np.arange(layout.group_count), np.diff(layout.bounds))
    padded_size = max(_MAX_PADDING_FACTOR * len(group_indices) // len(is_label_fit), _MIN_CLASS_ROWS * class_count)
    # Rows of weight 0, and those of failed fits, may have invalid features.
    is_needed = is_label_fit[group_indices].any(axis=1) & (True if weights is None else weights > 0)
    if not is_needed.all():
        problem, group_indices = problem.select_rows(np.flatnonzero(is_needed)), group_indices[is_needed]
    bounds = np.searchsorted(group_indices, np.arange(layout.group_count + 1))
    sizes = np.diff(bounds)
    if fits.groups is None:
        predictors = problem.design.product(coef.T, n_threads) + intercept
    else:
        predictors = compute_grouped_predictors(problem.design, group_indices, coef, intercept)
    rows = _build_sample(problem, predictors.reshape(len(group_indices), -1, count))
    max_rows = min(int(sizes.max()), padded_size, get_max_sample_rows(rows.shape[-1], class_count))
    samples = np.zeros((len(sizes), rows.shape[1], max_rows, rows.shape[-1]))
    is_complete = sizes <= max_rows
    indices = np.flatnonzero(is_complete[group_indices])
    samples[group_indices[indices], :, indices - bounds[group_indices[indices]]] = rows[indices]
    for group, column in np.argwhere(is_label_fit & ~is_complete[:, None]):
        part = rows[bounds[group] : bounds[group + 1], column]
        samples[group, column] = merge_label_samples(
            [part], predictor_count=count, class_count=class_count, max_rows=max_rows
        )
    samples[~is_label_fit] = 0
    return replace_fields(fits, {"label_sample": samples.reshape(*layout.shape, *samples.shape[2:])})


def may_shrink_labels(problem: GLMProblem) -> bool:
    """Return whether the family and the options allow a shrinkage whose center keeps the classes' totals."""
    family = problem.family
    is_bernoulli = family.accepts_trials and family.link in PROBABILITY_LINKS and not problem.has_repeated_trials
    has_labels = family.is_categorical or (is_bernoulli and not family.is_user_defined)
    return has_labels and problem.fit_intercept and problem.parameter_uncertainty


def _select_finite_estimates(fit: GLMFit | GLMFits) -> tuple[FloatArray, FloatArray]:
    if fit.finite_coef is None or fit.finite_intercept is None:
        return fit.coef, fit.intercept
    return fit.finite_coef, fit.finite_intercept


def _sample_rows(
    coef: FloatArray, intercept: FloatArray, class_count: int, problem: GLMProblem, team: ThreadTeam
) -> FloatArray:
    predictors = problem.design.product(coef.T, team.size) + intercept
    sample = _build_sample(problem, predictors[:, None])[:, 0]
    return merge_label_samples([sample], predictor_count=len(coef), class_count=class_count)


def _build_sample(problem: GLMProblem, predictors: FloatArray) -> FloatArray:
    """Return the sample of all rows. `predictors` has the shape (rows, responses, predictors)."""
    data, row_count = problem.observations, len(predictors)
    y = data.y.reshape(row_count, -1)
    offset = None if data.offset is None else data.offset.reshape(row_count, 1, -1)
    weights = None if data.sample_weight is None else data.sample_weight[:, None]
    return build_label_sample(y if problem.family.is_categorical else y == 0, predictors, offset, weights)
