"""Find duplicated and serially dependent rows, which would make held-out rows look easier to predict than new ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probreg._core.linalg.lapack_nogil import eigh
from probreg.linear.elliptical.panel.factor import draw_fixed_directions
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

# With fewer outputs, rows can be equal by chance, and a scatter has too few parameters to memorize a row.
_MIN_OUTPUT_COUNT = 8
# The residuals are projected on this many random directions.
_SKETCH_SIZE = 12
_DUPLICATE_TOLERANCE = 1e-9
# The lag-1 autocorrelation of serial rows exceeds the first value, and the second times its standard error.
_MIN_AUTOCORRELATION, _MIN_Z_SCORE = 0.15, 4.0


class RowDependence(NamedTuple):
    """The rows that must be held out together."""

    group_indices: NDArray[np.intp] | None  # equal for identical rows, and numbered in the caller's order of rows
    group_probabilities: NDArray[np.float64]  # the probability that is held out with each row
    is_serial: bool


def find_row_dependence(workspace: PanelWorkspace, is_exactly_fitted: NDArray[np.bool_]) -> RowDependence:
    """Return the dependence among the residual rows. Exactly fitted rows are never held out, and form no groups."""
    if workspace.output_count < _MIN_OUTPUT_COUNT:
        return RowDependence(None, workspace.observation_probabilities, is_serial=False)
    directions = draw_fixed_directions(workspace.output_count, min(_SKETCH_SIZE, workspace.output_count))
    order = np.argsort(workspace.row_indices)
    sketch = workspace.project_residuals(directions)[order]
    first_rows, indices = np.unique(_find_first_duplicates(sketch), return_inverse=True)
    group_indices = np.empty_like(indices)
    group_indices[order] = indices
    probabilities = np.bincount(group_indices, workspace.probabilities)[group_indices]
    is_serial = _is_autocorrelated(sketch[first_rows[~is_exactly_fitted[order][first_rows]]])
    return RowDependence(
        group_indices, np.where(is_exactly_fitted, workspace.observation_probabilities, probabilities), is_serial
    )


def _find_first_duplicates(sketch: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return, for each row, the index of the first row that equals it up to rounding."""
    order = np.argsort(sketch[:, 0])
    leading = sketch[order, :2]
    is_different = np.abs(np.diff(leading, axis=0)) > _DUPLICATE_TOLERANCE * np.abs(leading[1:])
    is_new = np.append(True, is_different.any(axis=1))
    first_rows = np.empty_like(order)
    first_rows[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    return first_rows


def _is_autocorrelated(sketch: NDArray[np.float64]) -> bool:
    """The median over uncorrelated directions ignores a single ordered one, as in rows sorted by an output."""
    sketch = sketch[:, : len(sketch) // 4]
    if sketch.shape[1] < 3:
        return False
    # The first division keeps an outlier's squares finite.
    sketch = sketch / (np.abs(sketch) @ np.ones((sketch.shape[1], 1)) + 1e-300)
    sketch /= np.sqrt(np.vecdot(sketch, sketch) + 1e-300)[:, None]
    values, vectors = eigh(sketch.T @ sketch)
    whitened = sketch @ (vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1] + 1e-300)))
    lagged = whitened[1:].T @ whitened[:-1]
    correlations = eigh((lagged + lagged.T) / 2)[0]
    median = (correlations + correlations[::-1])[len(correlations) // 2] / 2
    return bool(median > max(_MIN_AUTOCORRELATION, _MIN_Z_SCORE / np.sqrt(sketch.size)))
