"""Find single outlying elements of y, which would inflate their output's variance in a t fit.

A t fit weights entire rows. Once `df` plus the output count exceeds the row count, a larger variance for one output
costs less likelihood than a small weight for one row, so the weights give no protection against such an element.
"""

import numpy as np
from numpy.typing import NDArray

from probreg._core.panel.column_moments import sum_absolute_moments
from probreg.linear.elliptical.panel.variance_bounds import compute_weighted_quantiles
from probreg.linear.elliptical.panel.workspace import ElementValues, PanelWorkspace

# With fewer outputs, the row weights discount an outlying element in all but the shortest panels.
_MIN_OUTPUT_COUNT = 4
# An output is examined if its elements' fractions of the variance have a sum of squares above the first value, or if
# its mean absolute residual is below the second value times its standard deviation. Normal residuals give 3 / rows and
# 0.8.
_MAX_CONCENTRATION, _MIN_ABSOLUTE_RATIO = 0.3, 0.5
# An outlier adds more than this multiple of the robust variance, and lies more standard deviations out than this.
_MIN_VARIANCE_RATIO, _MIN_DISTANCE = 3.0, 10.0
_RETAINED_FRACTION, _TRIMMING_STEPS = 0.8, 4
_NORMAL_ABSOLUTE_QUANTILE = 1.2816  # at the retained fraction
# Keeps the trimmed regression solvable, and gives a row that alone determines a coefficient a huge leverage.
_RIDGE = 1e-10
_RELATIVE_ROUNDING = 1e-7


def find_outlying_elements(workspace: PanelWorkspace, row_weights: NDArray[np.float64]) -> ElementValues | None:
    """Return the outlying elements with robustly fitted values, or None. `row_weights` are those of a t fit."""
    if workspace.output_count < _MIN_OUTPUT_COUNT:
        return None
    weights = workspace.probabilities * row_weights
    # Dividing by 1 - leverage undoes the part of an outlier that the regression absorbs.
    scales = row_weights / np.maximum(
        1 - workspace.observation_probabilities * row_weights * workspace.compute_leverages(weights), 0.1
    )
    absolute, squares, fourth_powers = sum_absolute_moments(
        workspace.thread_team,
        workspace.residuals,
        np.sqrt(scales),
        workspace.probabilities,
        workspace.observation_probabilities,
    )
    is_concentrated = fourth_powers > _MAX_CONCENTRATION * squares**2
    is_sparse = absolute**2 < _MIN_ABSOLUTE_RATIO**2 * squares * workspace.sum_observed_rows(workspace.probabilities)
    parts = [_examine_output(workspace, output, row_weights) for output in np.flatnonzero(is_concentrated | is_sparse)]
    parts = [part for part in parts if len(part.rows)]
    return ElementValues(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _examine_output(workspace: PanelWorkspace, output: int, row_weights: NDArray[np.float64]) -> ElementValues:
    """Fit one output by the concentration steps of least trimmed squares, and compare its values with that fit."""
    rows = (
        np.arange(len(workspace.row_indices))
        if workspace.observed is None
        else np.flatnonzero(workspace.observed[:, output])
    )
    design, probabilities, row_weights = workspace.design[rows], workspace.probabilities[rows], row_weights[rows]
    total = probabilities.sum()
    # Read from y, since the workspace's residuals have the rounding error of a fit that the outlier distorted.
    values = workspace.problem.outputs[workspace.row_indices[rows], workspace.column_indices[output]].astype(float)
    origin = compute_weighted_quantiles(values, probabilities, 0.5)[0] if workspace.problem.fit_intercept else 0.0
    residuals = values = values - origin
    for _ in range(_TRIMMING_STEPS):
        distances = np.abs(residuals) * np.sqrt(row_weights)
        is_retained = distances <= compute_weighted_quantiles(distances, probabilities, _RETAINED_FRACTION)[0]
        weighted_design = design.T * (is_retained * probabilities * row_weights)
        inverse = np.linalg.inv(weighted_design @ design + _RIDGE * np.eye(workspace.coef_count))
        fitted = design @ (inverse @ (weighted_design @ values))
        residuals = values - fitted
    leverages = workspace.observation_probabilities[rows] * row_weights * np.vecdot(design @ inverse, design)
    distances = np.abs(residuals) * np.sqrt(row_weights / (1 + leverages))
    median, trimmed_max = compute_weighted_quantiles(distances, probabilities, 0.5, _RETAINED_FRACTION)
    standardized_squares = np.square(distances * _NORMAL_ABSOLUTE_QUANTILE)
    is_outlier = standardized_squares * np.minimum(
        workspace.observation_probabilities[rows] / (total * _MIN_VARIANCE_RATIO), _MIN_DISTANCE**-2
    ) > np.square(trimmed_max)
    # If most rows are fitted exactly, the remaining rows determine the scale and are not outliers.
    is_outlier &= median > _RELATIVE_ROUNDING * np.abs(values[is_retained]).max()
    return ElementValues(rows[is_outlier], np.full(np.count_nonzero(is_outlier), output), origin + fitted[is_outlier])
