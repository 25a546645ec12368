"""formulaic's B-splines, computed once for each distinct value and continued linearly past their bounds."""

import bisect
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from probreg._formula.row_operations import Basis
from probreg._runtime.optional import import_extra
from probreg._typing import FloatArray, IndexArray
from probreg._validation import require_choice

# A column, such as an age, is deduplicated if under a quarter of the values in a sample of this size are distinct.
_SAMPLE_ROW_COUNT = 2000
# Up to this many rows, scalar arithmetic is faster than formulaic's array operations.
_MAX_SHORT_ROWS = 16


def compute_b_spline(
    x: ArrayLike,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "linear",
    *,
    _state: dict[str, Any],
) -> dict[int, FloatArray]:
    """Return the basis' columns. By default it extends past the training range, which a test fold may exceed."""
    require_choice("extrapolation", extrapolation, ("linear", "extend", "clip", "zero", "na", "raise"))
    values, row_indices = np.asarray(x, float), None
    is_fitted = bool(_state)
    is_short = is_fitted and extrapolation == "linear" and len(values) <= _MAX_SHORT_ROWS
    if is_short and (short_basis := _evaluate_short_column(values.tolist(), _state["knots"], degree)) is not None:
        return dict(list(enumerate(short_basis))[not include_intercept :])
    inner_knots = None if knots is None else np.sort(np.ravel(knots)).tolist()
    sample = values[:: max(len(values) // _SAMPLE_ROW_COUNT, 1)]
    has_repeats = 4 * len(np.unique(sample)) < len(sample)
    interval_count = 0 if df is None else df - degree - include_intercept + 1
    has_default_knots = not is_fitted and interval_count > 0 and knots is lower_bound is upper_bound is None
    if has_repeats and (is_fitted or df is None or has_default_knots):
        row_indices, values = import_extra("pandas", "formula").factorize(values, use_na_sentinel=False)
        if has_default_knots:
            # The knots are quantiles of the rows, which the distinct values would not give.
            df, inner_knots = None, _compute_quantiles(values, row_indices, np.linspace(0, 1, interval_count + 1)[1:-1])
    mode = "clip" if extrapolation == "linear" else extrapolation
    basis = import_extra("formulaic.transforms", "formula").basis_spline(
        values, df, inner_knots, degree, include_intercept, lower_bound, upper_bound, mode, _state=_state
    )
    if not is_fitted and np.any(np.diff(_state["knots"]) < 0):
        raise ValueError(
            f"the knots must lie between lower_bound={_state['lower_bound']} and upper_bound={_state['upper_bound']}, "
            "which by default are the range of the training rows. Move the knots, or give wider bounds."
        )
    if extrapolation == "linear":
        _add_tangents(basis, values, np.array(_state["knots"]), degree)
    if row_indices is None or not basis:
        return dict(basis)
    columns = np.array(list(basis.values())).take(row_indices, axis=1, mode="clip")
    result = Basis(zip(basis, columns, strict=True))
    result.stacked = columns.T
    return result


def _compute_quantiles(distinct_values: FloatArray, row_indices: IndexArray, fractions: FloatArray) -> list[float]:
    """Return `np.nanquantile(distinct_values[row_indices], fractions)`, from the counts of the values."""
    order = np.argsort(distinct_values)[: np.count_nonzero(~np.isnan(distinct_values))]
    if not len(order):
        return [math.nan] * len(fractions)
    ends = np.cumsum(np.bincount(row_indices)[order])
    remainders, ranks = np.modf((ends[-1] - 1) * fractions)
    neighbors = distinct_values[order[np.searchsorted(ends[:-1], ranks[:, None] + (0, 1), "right")]]
    return [float(np.quantile(pair, remainder)) for pair, remainder in zip(neighbors, remainders, strict=True)]


def _evaluate_short_column(values: list[float], knots: list[float], degree: int) -> FloatArray | None:
    """Return the basis as functions x rows by de Boor's recurrence, or None unless the values are within the bounds."""
    basis = np.zeros((len(knots) - degree - 1, len(values)))
    for row, value in enumerate(values):
        if not knots[0] <= value < knots[-1]:
            return None
        interval, terms = bisect.bisect_right(knots, value), [1.0]
        for order in range(1, degree + 1):
            previous, terms = terms, [0.0]
            for index, term in enumerate(previous, interval):
                ratio = term / (knots[index] - knots[index - order])
                terms[-1] += ratio * (knots[index] - value)
                terms.append(ratio * (value - knots[index - order]))
        basis[interval - degree - 1 : interval, row] = terms
    return basis


def _add_tangents(basis: dict[int, FloatArray], values: FloatArray, knots: FloatArray, degree: int) -> None:
    """Add each function's slope at a bound times the distance past it, to a basis evaluated at clipped values.

    Only the two outermost functions have a slope at a bound: plus and minus the degree over the width of the interval.
    """
    if degree == 0 or knots[0] == knots[-1]:
        return
    above_lower = int(np.searchsorted(knots, knots[0], "right"))
    below_upper = int(np.searchsorted(knots, knots[-1], "left")) - 1
    for bound, neighbor, outer_label, inner_label, is_outside in (
        (knots[0], knots[above_lower], above_lower - degree - 1, above_lower - degree, values < knots[0]),
        (knots[-1], knots[below_upper], below_upper, below_upper - 1, values > knots[-1]),
    ):
        rows = np.flatnonzero(is_outside)
        change = degree * (values[rows] - bound) / (bound - neighbor)
        basis[inner_label][rows] -= change
        if outer_label in basis:
            basis[outer_label][rows] += change
