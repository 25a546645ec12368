"""What the plots of a prediction along one input share."""

from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from probreg._runtime.optional import import_extra
from probreg._typing import IndexArray, LabelsLike
from probreg._validation import as_label_array, get_column_names, require_rows, require_same_index
from probreg.distributions import Distribution
from probreg.plots.axes import POINT_COLOR, prepare_axes
from probreg.plots.statistics import MAX_POINT_COUNT
from probreg.scoring.outcomes import check_distribution, select_scored_rows


class SortedRows(NamedTuple):
    """The rows to draw, in the order of the input. `outcomes` has all rows, and `indices` selects these."""

    x: np.ndarray
    distribution: Distribution
    outcomes: np.ndarray
    indices: IndexArray


def sort_along_input(x: LabelsLike, distribution: Distribution, y: LabelsLike | None, subject: str) -> SortedRows:
    require_same_index(x=x, y=y)
    coordinates = as_label_array(x, "x")
    coordinates = coordinates[:, 0] if coordinates.shape[1:] == (1,) else coordinates
    if coordinates.ndim != 1:
        raise ValueError(f"x must have one value for each row, but its shape is {coordinates.shape}. Pick one column.")
    check_distribution(distribution)
    if distribution.event_shape or len(distribution.shape) > 1:
        raise ValueError(f"{subject} shows one output. Select it with distribution.marginal(column), or [:, column].")
    row_count = len(coordinates)
    outcomes = select_scored_rows(np.zeros(row_count) if y is None else y, distribution).y
    require_rows("x", row_count, len(outcomes))
    ranks = np.linspace(0, row_count - 1, min(row_count, MAX_POINT_COUNT), dtype=int)
    order = np.argsort(coordinates, kind="stable")[ranks]
    selection = distribution._select_rows((row_count,), order)
    return SortedRows(
        x=coordinates[order], distribution=selection, outcomes=as_label_array(outcomes, "y"), indices=order
    )


def prepare_curve_axes(ax: Axes | None, x: LabelsLike, y: LabelsLike | None, rows: SortedRows) -> Axes:
    """Return axes that are labeled with the names of `x` and `y`."""
    ax = prepare_axes(ax, (get_column_names(x) or ("",))[0], (get_column_names(y) or ("",))[0])
    if rows.x.dtype.kind == "M" or hasattr(rows.x[0], "toordinal"):
        ax.xaxis.update_units(rows.x)
        dates = import_extra("matplotlib.dates", "plot")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.margins(x=0.01)
    return ax


def draw_outcomes(ax: Axes, rows: SortedRows) -> None:
    alpha = float(np.clip(14 / np.sqrt(len(rows.x)), 0.3, 0.8))
    ax.scatter(rows.x, rows.outcomes[rows.indices], s=8, color=POINT_COLOR, alpha=alpha, linewidths=0)
