"""The robust diagonal fit that gives a panel fit its output scales, start, shrinkage target and row scales."""

import math
from typing import NamedTuple

import numpy as np

from probreg._core.panel.shape_estimation import DistanceSample, ShapeParameters
from probreg.errors import UnboundedLikelihoodError
from probreg.linear.elliptical.panel.diagonal import DiagonalEstimator
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, ShrinkageTarget, WeightedProblem
from probreg.linear.elliptical.panel.variance_bounds import VarianceBounds, compute_weighted_quantiles
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

# An iteration is stable if every variance stays above this ratio to its minimum so far. Down-weighting a huge outlier
# takes many unstable iterations.
_STABLE_VARIANCE_RATIO, _MAX_STABLE_ITERATIONS, _MAX_ITER = 0.9, 60, 10_000
# While an outlier distorts the coefficients, rows appear exactly fitted by chance. The mask is reset whenever a
# variance decreases to this ratio.
_EXACT_FIT_RESET_RATIO = 0.01
INITIAL_DF = 8.0
# With fewer outputs, a row can be all 0 by chance.
MIN_ZERO_ROW_OUTPUT_COUNT = 4
# A row's squared distance is at least this fraction of its leave-one-out value.
_MIN_HELD_OUT_FRACTION = 0.75


class InitialFit(NamedTuple):
    weights: np.ndarray
    row_scales: np.ndarray
    exact_fit_mask: np.ndarray  # rows that are fitted far better than chance allows, such as all-zero rows
    shape: ShapeParameters
    target: ShrinkageTarget
    inflation: np.ndarray  # of the target's variances, for outputs with a short history
    is_variance_clamped: np.ndarray  # at its lower bound; each such output adds 1 to every squared distance


def fit_initial_diagonal(workspace: PanelWorkspace, estimate: Estimate, df: float | None, tol: float) -> InitialFit:
    """Refine the diagonal normal fit `estimate`, and standardize the workspace's residuals at the result."""
    weights = row_scales = np.ones(len(workspace.row_indices))
    exact_fit_mask = np.zeros(len(weights), bool)
    shape = ShapeParameters(df or INITIAL_DF)
    is_variance_clamped = np.zeros(workspace.output_count, bool)
    if df != math.inf:
        bounds, exact_fit_mask = VarianceBounds(workspace, estimate.scatter_parameters[0]), _find_zero_rows(workspace)
        estimator, sample = DiagonalEstimator(workspace), DistanceSample(workspace.probabilities, workspace.dimensions)
        zero_rows, stable_count = exact_fit_mask, 0
        min_variances = reset_variances = estimate.scatter_parameters[0]
        for iteration in range(_MAX_ITER):
            if iteration:
                estimate = estimator.update_estimate(
                    WeightedProblem(workspace.probabilities * weights, workspace.probabilities), None
                )
            squared_distances = estimator.apply_estimate(estimate, None).squared_distances
            if (estimate.scatter_parameters[0] < _EXACT_FIT_RESET_RATIO * reset_variances).any():
                exact_fit_mask, reset_variances = zero_rows, np.minimum(estimate.scatter_parameters[0], reset_variances)
            squared_distances, exact_fit_mask = _bound_row_distances(
                workspace, squared_distances, weights, exact_fit_mask
            )
            shape = sample.fit_shape(squared_distances, shape, df is None)
            variances = estimate.scatter_parameters[0] * shape.scale
            is_decreasing = (variances < _STABLE_VARIANCE_RATIO * min_variances).any()
            min_variances = np.minimum(variances, min_variances)
            lower_bounds = bounds.update_bounds(variances)
            if (is_variance_clamped := variances < lower_bounds).any():
                estimate = Estimate(estimate.coef, (np.maximum(variances, lower_bounds),))
                shape = ShapeParameters(shape.df)
                squared_distances, exact_fit_mask = _bound_row_distances(
                    workspace, estimator.apply_estimate(estimate, None).squared_distances, weights, exact_fit_mask
                )
            previous_weights, weights = weights, sample.compute_weights(squared_distances, shape)
            if iteration and is_decreasing:
                continue
            stable_count += 1
            if np.abs(np.log(weights / previous_weights)).max() < tol or stable_count == _MAX_STABLE_ITERATIONS:
                break
        row_scales = _compute_row_scales(
            workspace, squared_distances / shape.scale + is_variance_clamped.sum(), weights
        )
    workspace.rescale_residuals(estimate.coef, np.sqrt(estimate.scatter_parameters[0] * shape.scale))
    inflation = _compute_short_history_inflation(workspace)
    target = ShrinkageTarget(inflation, np.empty((workspace.output_count, 0)))
    return InitialFit(
        weights=weights,
        row_scales=row_scales,
        exact_fit_mask=exact_fit_mask,
        shape=ShapeParameters(shape.df),
        target=target,
        inflation=inflation,
        is_variance_clamped=is_variance_clamped,
    )


def _find_zero_rows(workspace: PanelWorkspace) -> np.ndarray:
    """Return the rows whose outputs are all 0, if they have too many outputs for that to be chance."""
    outputs = workspace.problem.outputs
    rows = np.flatnonzero(
        (workspace.dimensions >= MIN_ZERO_ROW_OUTPUT_COUNT)
        & ~(np.abs(outputs[workspace.row_indices, workspace.column_indices[0]]) > 0)
    )
    return np.isin(
        np.arange(len(workspace.row_indices)), rows[~(np.abs(outputs[workspace.row_indices[rows]]) > 0).any(axis=1)]
    )


def reweight_rows(workspace: PanelWorkspace, initial_fit: InitialFit, squared_distances: np.ndarray) -> InitialFit:
    """Return the t fit with the row weights and row scales of `squared_distances`, which allow for factors."""
    squared_distances, exact_fit_mask = _bound_row_distances(
        workspace, squared_distances, initial_fit.weights, initial_fit.exact_fit_mask
    )
    sample = DistanceSample(workspace.probabilities, workspace.dimensions)
    shape = sample.fit_shape(squared_distances, initial_fit.shape, workspace.problem.df is None)
    weights = sample.compute_weights(squared_distances, shape)
    row_scales = _compute_row_scales(
        workspace, squared_distances / shape.scale + initial_fit.is_variance_clamped.sum(), weights
    )
    return initial_fit._replace(
        weights=weights, row_scales=row_scales, exact_fit_mask=exact_fit_mask, shape=ShapeParameters(shape.df)
    )


def _compute_row_scales(workspace: PanelWorkspace, squared_distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Missing values contribute their conditional expectation."""
    return (squared_distances + (workspace.output_count - workspace.dimensions) / weights) / workspace.output_count


def _bound_row_distances(
    workspace: PanelWorkspace, squared_distances: np.ndarray, weights: np.ndarray, exact_fit_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `bound_distances` of the workspace's rows, at their leverages under `weights`."""
    dimensions = workspace.dimensions
    leverages = workspace.compute_leverages(workspace.probabilities * weights)
    residual_fractions = np.maximum(1 - workspace.observation_probabilities * weights * leverages, 1e-4)
    held_out_distances = squared_distances / residual_fractions**2
    typical = dimensions * compute_typical_distance(held_out_distances / dimensions, workspace.probabilities)
    bounded = bound_distances(squared_distances, held_out_distances, dimensions, typical, exact_fit_mask)
    check_exact_fits(workspace.probabilities @ bounded[1])
    return bounded


def compute_typical_distance(distances: np.ndarray, probabilities: np.ndarray) -> float:
    quartile, decile = compute_weighted_quantiles(distances, probabilities, 0.75, 0.9)
    return float(max(quartile, decile / 20))


def bound_distances(
    squared_distances: np.ndarray,
    held_out_distances: np.ndarray,
    dimensions: np.ndarray | int,
    typical: np.ndarray | float,
    exact_fit_mask: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return distances bounded away from 0, and the mask of exactly fitted rows, which get the typical distance."""
    # Short distances are common in few dimensions.
    short_distance = typical * np.exp(-10 / dimensions)
    exact_fit_mask = exact_fit_mask | (held_out_distances <= short_distance / 200)
    lower_bounds = np.maximum(_MIN_HELD_OUT_FRACTION * held_out_distances, short_distance / 16)
    return np.where(exact_fit_mask, typical, np.maximum(squared_distances, lower_bounds)), exact_fit_mask


def check_exact_fits(weight_fraction: float) -> None:
    if weight_fraction > 0.75:
        raise UnboundedLikelihoodError(
            "Rows with over three quarters of the weight are fitted exactly, or so much better than the rest that "
            "the t fit degenerates, even with shrinkage=. Leave out the tied or all-zero rows, or else the "
            "outliers; add rows; or use fit_normal."
        )


def _compute_short_history_inflation(workspace: PanelWorkspace) -> np.ndarray:
    """Return the bias factor of each output's residual variance, relative to that of a complete output."""
    if workspace.observed is None:
        return np.ones(workspace.output_count)
    probabilities = workspace.probabilities
    square_sums = workspace.sum_observed_rows(probabilities * workspace.observation_probabilities)
    rows = np.append(workspace.sum_observed_rows(probabilities) ** 2 / (square_sums + 1e-300), 0)
    rows[-1] = 1 / (probabilities @ workspace.observation_probabilities)
    ratio = np.maximum(rows / np.maximum(rows - workspace.coef_count, 1), 1) ** 2
    return ratio[:-1] / ratio[-1]
