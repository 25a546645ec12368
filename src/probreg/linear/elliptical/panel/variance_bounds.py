"""Lower bounds on the variances of outputs that most rows fit exactly, on which a t fit would degenerate."""

import numpy as np

from probreg.errors import UnboundedLikelihoodError
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

# A variance is at least this fraction of the squared 90th percentile of the absolute residuals.
_MIN_VARIANCE_FRACTION = 0.01
# Bounds are computed for variances below this ratio to the normal fit's.
_CHECK_VARIANCE_RATIO = 4 * _MIN_VARIANCE_FRACTION
# An output is checked for exactly fitted rows again once its variance has decreased to this ratio.
_RECHECK_VARIANCE_RATIO = 0.01
# Residuals below this fraction of an output's values are rounding error.
_RELATIVE_ROUNDING = 1e-13
# A variance below this ratio to that of the nonzero residuals is degenerate.
_DEGENERATE_VARIANCE_RATIO = 1e-3


def compute_weighted_quantiles(values: np.ndarray, weights: np.ndarray, *levels: float) -> np.ndarray:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    # The offset keeps rounding error from deciding between two rows.
    return values[order[np.searchsorted(totals, (np.array(levels) + 1e-9) * totals[-1])]]


class VarianceBounds:
    """Tracks the lower bounds while the variances of one fit decrease from the normal fit's."""

    def __init__(self, workspace: PanelWorkspace, normal_variances: np.ndarray) -> None:
        self._workspace, self._normal_variances = workspace, normal_variances
        self._exact_fit_bounds = np.zeros(workspace.output_count)
        self._recheck_thresholds = _CHECK_VARIANCE_RATIO * normal_variances

    def update_bounds(self, variances: np.ndarray) -> np.ndarray:
        """Return the bounds at the workspace's residuals. They are 0 for outputs that need none."""
        workspace = self._workspace
        for output in np.flatnonzero(variances < self._recheck_thresholds).tolist():
            self._exact_fit_bounds[output] = min(
                _compute_nonzero_residual_variance(workspace, output), self._normal_variances[output]
            )
            self._recheck_thresholds[output] = (
                0 if self._exact_fit_bounds[output] else _RECHECK_VARIANCE_RATIO * variances[output]
            )
        bounds = self._exact_fit_bounds.copy()
        for output in np.flatnonzero(
            (variances < _CHECK_VARIANCE_RATIO * self._normal_variances) & (bounds == 0)
        ).tolist():
            decile = compute_weighted_quantiles(
                np.abs(workspace.residuals[:, output]), _normalize_output_weights(workspace, output), 0.9
            )[0]
            bounds[output] = _MIN_VARIANCE_FRACTION * decile**2
        return bounds


def check_variances(
    workspace: PanelWorkspace, variances: np.ndarray, normal_variances: np.ndarray, shrinkage: float
) -> None:
    """Raise if the finished fit, whose residuals the workspace holds, has a degenerate variance."""
    threshold = _DEGENERATE_VARIANCE_RATIO * (shrinkage or 1)
    candidates = np.flatnonzero(variances < threshold * normal_variances).tolist()
    degenerate = [
        output
        for output in candidates
        if variances[output] < threshold * _compute_nonzero_residual_variance(workspace, output)
    ]
    if degenerate:
        hint = "Leave such outputs out, or use fit_normal." if shrinkage else 'Pass shrinkage="auto".'
        raise UnboundedLikelihoodError(
            f"The t likelihood has no maximum: most rows fit {workspace.describe_outputs(np.array(degenerate))} "
            f"exactly, as when a price is stale, and the scatter is singular. {hint}"
        )


def _normalize_output_weights(workspace: PanelWorkspace, output: int) -> np.ndarray:
    weights = (
        workspace.probabilities
        if workspace.observed is None
        else workspace.probabilities * workspace.observed[:, output]
    )
    return weights / weights.sum()


def _compute_nonzero_residual_variance(workspace: PanelWorkspace, output: int) -> float:
    """Return a robust mean squared residual if the half of the rows with the smallest residuals fit exactly, else 0.

    Only an exact fit distinguishes a few nonzero values among zeros, which determine the scale, from a few gross
    outliers, which must not.
    """
    weights = _normalize_output_weights(workspace, output)
    rows = np.flatnonzero(weights)
    weights, design, is_small = weights[rows], workspace.design[rows], np.abs(workspace.residuals[rows, output])
    is_small = is_small <= compute_weighted_quantiles(is_small, weights, 0.5)[0]
    # Read from y, since the workspace's residuals have the rounding error of every earlier update.
    values = (
        workspace.problem.outputs[workspace.row_indices[rows], workspace.column_indices[output]]
        / workspace.output_scales[output]
    )
    errors = np.abs(values - design @ np.linalg.lstsq(design[is_small], values[is_small])[0])
    is_nonzero = errors > _RELATIVE_ROUNDING * np.abs(values[is_small]).max()
    if is_nonzero[is_small].any() or not is_nonzero.any():
        return 0.0
    return float(
        weights[is_nonzero].sum() * compute_weighted_quantiles(errors[is_nonzero], weights[is_nonzero], 0.5)[0] ** 2
    )
