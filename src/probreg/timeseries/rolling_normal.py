"""Rolling normal fits by updating: each row that enters or leaves changes the fit by one rank.

Each sequence of updates starts from a full refit, the base fit, and covers a few dozen windows, so rounding errors
cannot accumulate. It stops early where cancellation would occur, as when a large outlier leaves the window.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg._core.linalg.lapack_nogil import solve_lower
from probreg._core.linalg.low_rank_updates import add_outer_products, eliminate_columns, update_regression
from probreg._core.runtime.weight_histogram import build_histograms
from probreg._linalg.information import Information
from probreg._linalg.scatter import FullScatter
from probreg._results.construction import create_result
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._validation import as_features, as_outputs
from probreg.linear.elliptical.result import EllipticalFit
from probreg.timeseries.schedule import Schedule
from probreg.timeseries.window_fitters import LinearWindowFitter

_MAX_UPDATED_ROWS = 128
_MAX_PLAN_ELEMENTS = 1 << 22
# The largest amplification of rounding errors that an update may have.
_MAX_AMPLIFICATION = 1e5
# Whitening by a factor whose diagonal is smaller than this would itself be too inaccurate.
_MIN_PIVOT = 1e-4
_REQUIRED_DEFAULTS = {"alpha": 0, "shrinkage": 0, "structure": "full", "n_factors": None, "groups": None}
_SUPPORTED_OPTIONS = {"weight_type", "fit_intercept", "parameter_uncertainty", "n_threads", "missing"}


@dataclass(frozen=True, kw_only=True, slots=True)
class _UpdatePlan:
    """The windows after a base fit. Arrays have an axis of windows, and then one of added or removed rows."""

    innovations: np.ndarray  # what each row adds to the residuals' cross-products, by its outer product ...
    signs: np.ndarray  # ... times this
    gains: np.ndarray  # a row moves [level, coef] by the outer product of its innovation and its gain
    totals: list[float]  # of the weights, in units of the base fit's total
    logliks: list[float]
    counts: list[float]
    row_counts: list[float]
    weight_histograms: np.ndarray | None
    weight_sums: list[float]
    lowers: np.ndarray
    scales: np.ndarray


class NormalWindowFitter(LinearWindowFitter):
    """Updates unregularized fits with a full scatter, if few rows enter each window."""

    def fit_windows(self, schedule: Schedule[Any]) -> Iterator[Any]:
        return _update_fits(schedule) if _can_update(schedule) else super().fit_windows(schedule)


def _can_update(schedule: Schedule[EllipticalFit]) -> bool:
    windows = schedule.windows
    return (
        schedule.warm_start
        and schedule.min_history is None
        and not schedule.has_row_inputs
        and schedule.options.get("weight_type") != "precision"
        and all(
            name in _SUPPORTED_OPTIONS
            or (name in _REQUIRED_DEFAULTS and np.ndim(value) == 0 and value == _REQUIRED_DEFAULTS[name])
            for name, value in schedule.options.items()
        )
        and 4 * windows.ends.step <= min(windows.ends.start, _MAX_UPDATED_ROWS)
    )


def _update_fits(schedule: Schedule[EllipticalFit]) -> Iterator[EllipticalFit]:
    outputs = as_outputs(schedule.y)
    features, outputs = as_features(schedule.X, len(outputs)), outputs.reshape(len(outputs), -1)
    index, windows = 0, schedule.windows
    while index < len(windows):
        fit = schedule.fit_window(windows[index])
        work = _MAX_UPDATED_ROWS * (_MAX_UPDATED_ROWS + features.shape[1] + outputs.shape[1]) ** 2
        with create_thread_team(schedule.options.get("n_threads"), work), np.errstate(all="ignore"):
            create_plan = functools.partial(_plan_updates, schedule, index, fit, features, outputs)
            plan = run_interruptible_call(create_plan, (features.shape[1] + outputs.shape[1]) ** 3)
        index += 1
        if plan is not None:
            index += len(plan.logliks)
            for plan_index in range(len(plan.logliks)):
                # The next fit is made first, because the caller may modify this one's arrays.
                next_fit = _advance_window(fit, plan, plan_index)
                yield fit
                fit = next_fit
        yield fit


def _list_updated_rows(
    schedule: Schedule[EllipticalFit], index: int, parameters: int, outputs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each window after `index`, the rows that enter and then those that leave, and +1 or -1 for each."""
    windows = schedule.windows
    step, length = windows.ends.step, windows.length
    offsets = np.arange(step) if length is None else np.concatenate([np.arange(step), np.arange(step) - length])
    # The setup cost is cubic in the updated rows, and for few outputs a new base fit costs less.
    rows = _MAX_UPDATED_ROWS if outputs > _MAX_UPDATED_ROWS else _MAX_UPDATED_ROWS // 2
    count = min(rows // len(offsets), _MAX_PLAN_ELEMENTS // (parameters**2 + 1), len(windows) - index - 1)
    return windows.ends[index] + step * np.arange(count)[:, None] + offsets, np.where(offsets < 0, -1.0, 1.0)


def _is_well_conditioned(base_fit: EllipticalFit) -> bool:
    information, scatter = base_fit.information, base_fit.scatter_model
    return (
        information is not None
        and isinstance(scatter, FullScatter)
        and math.isfinite(base_fit.loglik)
        and not information.aliased.any()
        and bool((information.lower.diagonal() > _MIN_PIVOT).all())
        and bool((np.abs(scatter.cholesky.diagonal()) > _MIN_PIVOT * np.sqrt(scatter.diagonal())).all())
    )


def _plan_updates(
    schedule: Schedule[EllipticalFit], index: int, base_fit: EllipticalFit, features: np.ndarray, outputs: np.ndarray
) -> _UpdatePlan | None:
    information, scatter, window = base_fit.information, base_fit.scatter_model, schedule.windows[index]
    rows, directions = _list_updated_rows(schedule, index, features.shape[1] + 1, outputs.shape[1])
    if not len(rows) or not _is_well_conditioned(base_fit):
        return None
    # A window with missing values has no such updates.
    if schedule.options.get("missing") == "marginalize" and np.isnan(outputs[window]).any():
        return None
    assert information is not None and isinstance(scatter, FullScatter)
    base_weights = schedule.compute_weights(np.arange(window.start, window.stop), window.stop)
    total, updated_rows, per_window = base_weights.sum(), rows.ravel(), rows.shape[1]
    updated_weights = schedule.compute_weights(updated_rows, window.stop)
    fractions = updated_weights / total
    signs, roots = np.tile(directions, len(rows)), np.sqrt(fractions)[:, None]

    # In these coordinates the base fit's features and residuals are whitened and uncorrelated.
    predicted = (features[updated_rows] - base_fit.centre) @ base_fit.coef.reshape(outputs.shape[1], -1).T
    residuals = outputs[updated_rows] - base_fit.level
    residuals -= predicted
    residuals *= roots
    residuals[fractions == 0] = 0
    design = features[updated_rows] - information.centre
    if base_fit.fit_intercept:
        design = np.column_stack([np.ones(len(design)), design])
    whitening_matrix = information.whiten(np.eye(design.shape[1])) * math.sqrt(base_fit.n_obs)
    design = np.where(roots > 0, roots * (design @ whitening_matrix), 0)
    whitened_residuals = solve_lower(scatter.cholesky, residuals.T).T

    kernel = design @ design.T + np.diag(signs)
    joint_pivots, _, joint_stable_count = eliminate_columns(
        kernel + whitened_residuals @ whitened_residuals.T, signs, _MAX_AMPLIFICATION
    )
    pivots, inverse, stable_count = eliminate_columns(kernel, signs, _MAX_AMPLIFICATION)
    totals = 1 + np.cumsum(signs * fractions)[per_window - 1 :: per_window]
    squares = np.square(base_weights / total).sum() + np.cumsum(signs * fractions**2)[per_window - 1 :: per_window]
    # The sums of weights also cancel when a large term is removed.
    retained_fractions = np.minimum.accumulate(
        squares / np.maximum.accumulate(np.maximum(squares, np.square(base_weights / total).sum()))
    )
    count = min(
        min(stable_count, joint_stable_count) // per_window,
        int(np.count_nonzero(retained_fractions * _MAX_AMPLIFICATION > 1)),
    )
    if count == 0:
        return None

    used, size = count * per_window, outputs.shape[1]
    scaled_inverse = inverse[:used, :used] / np.sqrt(np.abs(pivots[:used, None]))
    totals, squares = totals[:count], squares[:count]
    log_dets = np.cumsum(np.log(joint_pivots[:used] / pivots[:used]))[per_window - 1 :: per_window]
    log_dets += scatter.log_det - size * np.log(totals)
    weight_sums = total * totals
    if schedule.half_life is not None:
        weight_sums *= np.exp2(-schedule.windows.ends.step * np.arange(1, count + 1) / schedule.half_life)
    if schedule.weights is None and schedule.half_life is None:
        counts = weight_sums = np.rint(weight_sums)
    else:
        counts = totals**2 / squares if base_fit.weight_type == "relative" else weight_sums

    histograms = None
    if base_fit.weight_histogram is not None and schedule.weights is None:
        # The weights depend only on the rows' ages, so in effect the window grows and shrinks at its start.
        oldest_rows = window.start - 1 - (updated_rows - np.where(signs > 0, window.stop, window.start))[:used]
        oldest_weights = schedule.compute_weights(oldest_rows, window.stop)
        histograms = _update_histogram(base_fit.weight_histogram, oldest_weights, directions)
    elif base_fit.weight_histogram is not None:
        histograms = _update_histogram(base_fit.weight_histogram, updated_weights[:used], directions)
        histograms[:, 0] *= (weight_sums / (total * totals))[:, None]

    gains = scaled_inverse @ design[:used] @ whitening_matrix.T * signs[:used, None]
    if base_fit.fit_intercept:
        gains[:, 0] += gains[:, 1:] @ (base_fit.centre - information.centre)
    else:
        gains = np.column_stack([gains @ base_fit.centre, gains])
    blocks = design[:used].reshape(count, per_window, design.shape[1])
    grams = np.cumsum(blocks.mT * directions @ blocks, axis=0) + np.eye(design.shape[1])
    return _UpdatePlan(
        innovations=(scaled_inverse @ residuals[:used]).reshape(count, per_window, size),
        signs=directions,
        gains=gains.reshape(count, per_window, -1),
        totals=[1.0, *totals.tolist()],
        logliks=(-0.5 * weight_sums * (log_dets + size * (1 + math.log(2 * math.pi)))).tolist(),
        counts=counts.tolist(),
        row_counts=(
            np.count_nonzero(base_weights) + np.cumsum(signs * (fractions > 0))[per_window - 1 :: per_window]
        ).tolist(),
        weight_histograms=histograms,
        weight_sums=weight_sums.tolist(),
        lowers=information.lower @ np.linalg.cholesky(grams),
        scales=information.scale * np.sqrt(base_fit.n_obs * totals / counts)[:, None],
    )


def _update_histogram(histogram: np.ndarray, weights: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the histogram of each window, whose updated rows have the next `len(directions)` of `weights`."""
    window_count = len(weights) // len(directions)
    signs = np.kron(np.tri(window_count).T, directions[:, None])
    counts = np.vstack([np.repeat(histogram[1, :, None], window_count, axis=1), signs])
    weights = np.broadcast_to(np.concatenate([histogram[0], weights])[:, None], counts.shape)
    return build_histograms(weights, np.array([0, len(weights)]), counts)[0]


def _advance_window(fit: EllipticalFit, plan: _UpdatePlan, plan_index: int) -> EllipticalFit:
    """Return the fit of the next window."""
    information = fit.information
    assert information is not None
    before, after = plan.totals[plan_index : plan_index + 2]
    innovations = plan.innovations[plan_index]
    matrix = add_outer_products(fit.scatter, before / after, innovations, plan.signs, 1 / after)
    slopes = fit.coef.reshape(len(fit.level), -1)
    level, coef, intercept = update_regression(fit.level, slopes, fit.centre, innovations, plan.gains[plan_index])
    if not fit.fit_intercept:
        intercept[:] = 0
    values = fit.__dict__.copy()
    values.update(
        coef=coef[0] if fit.coef.ndim == 1 else coef,
        intercept=float(intercept[0]) if fit.coef.ndim == 1 else intercept,
        level=level,
        scatter_model=FullScatter(matrix),
        loglik=plan.logliks[plan_index],
        n_obs=plan.counts[plan_index],
        row_count=fit.row_count and plan.row_counts[plan_index],
        weight_histogram=None if plan.weight_histograms is None else plan.weight_histograms[plan_index],
        weight_sum=plan.weight_sums[plan_index],
        information=Information(
            plan.lowers[plan_index], plan.scales[plan_index], information.aliased, information.centre, fit.fit_intercept
        ),
    )
    return create_result(EllipticalFit, values)
