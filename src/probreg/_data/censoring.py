"""Read and validate the censoring and truncation of outcomes."""

import math
from collections.abc import Mapping

import numpy as np

from probreg._data.observations import CENSORING_INPUT_NAMES, ObservationData
from probreg._runtime.tasks import map_row_spans
from probreg._typing import BoolArray, FloatArray
from probreg._validation import as_row_values
from probreg._validation.row_errors import InvalidRowError
from probreg.families import Family
from probreg.families.binomial import count_successes

# The ends of an interval that differ by less than this fraction are equal up to rounding error.
_EQUAL_ENDS_TOLERANCE = 1e-12
_PROBE_ROWS = 100


def read_bounds(
    observations: ObservationData,
    y: FloatArray,
    weights: FloatArray | None,
    *,
    is_atom: BoolArray | bool,
    trials: FloatArray | None = None,
    n_threads: int | None = 1,
) -> FloatArray | None:
    """Return the bounds of each outcome, or None if every outcome is exact and none is truncated.

    The outcome lies in (column 0, column 1], and both columns equal y if it is exact. Under truncation it was
    recorded only because it lies in (column 2, column 3]. `is_atom` is True where y has a positive probability. With
    `trials`, the inputs are proportions and the bounds are counts.
    """
    arguments = observations.get_arguments(CENSORING_INPUT_NAMES)
    if not arguments:
        return None
    if y.ndim > 1:
        raise ValueError(
            f"{next(iter(arguments))} needs one output, but y has {y.shape[1]} columns. Fit each output on its own."
        )
    inputs = {"y": y} | {name: as_row_values(values, name, len(y)) for name, values in arguments.items()}
    is_truncated = "truncated_below" in inputs or "truncated_above" in inputs
    bounds = np.empty((len(y), 4 if is_truncated else 2), order="F")

    def write_span(rows: slice) -> bool:
        has_weight = np.True_ if weights is None else weights[rows] > 0
        checker = _RowChecker(has_weight, {name: values[rows] for name, values in inputs.items()}, rows.start)
        span_atoms = is_atom[rows] if isinstance(is_atom, np.ndarray) else is_atom
        return _write_bounds(checker, span_atoms, None if trials is None else trials[rows], bounds[rows])

    return bounds if any(map_row_spans(write_span, len(y), n_threads)) or is_truncated else None


def _write_bounds(
    checker: _RowChecker, is_atom: BoolArray | bool, trials: FloatArray | None, bounds: FloatArray
) -> bool:
    """Fill the bounds of the checker's rows, and return True if one with a positive weight is censored."""
    lower, upper = _read_censoring(checker)
    is_censored, is_truncated = lower < upper, bounds.shape[1] > 2
    bounds[:, 0], bounds[:, 1] = lower, upper
    if is_truncated:
        # fmax and fmin replace NaN, which means no truncation.
        bounds[:, 2] = np.fmax(checker.inputs.get("truncated_below", -math.inf), -math.inf)
        bounds[:, 3] = np.fmin(checker.inputs.get("truncated_above", math.inf), math.inf)
        _check_truncation(checker, bounds, is_atom)
    if trials is not None:
        with np.errstate(invalid="ignore"):
            bounds[:] = np.where(np.isfinite(bounds), count_successes(bounds, trials), bounds)
    if np.any(is_atom):
        # A censored outcome may equal its lower bound.
        bounds[:, 0] = np.where(is_censored & is_atom, np.nextafter(bounds[:, 0], -math.inf), bounds[:, 0])
    if is_truncated:
        bounds[:, 0], bounds[:, 1] = np.maximum(bounds[:, 0], bounds[:, 2]), np.minimum(bounds[:, 1], bounds[:, 3])
    return bool((is_censored & checker.has_weight).any())


class _RowChecker:
    """Raises an error with the inputs of the first row of positive weight that violates a condition."""

    def __init__(self, has_weight: BoolArray | np.bool_, inputs: dict[str, FloatArray], first_row: int) -> None:
        self.has_weight, self.inputs, self.first_row = has_weight, inputs, first_row

    def reject_rows(self, is_invalid: BoolArray | np.bool_, names: tuple[str, ...], explanation: str) -> None:
        if (is_invalid := is_invalid & self.has_weight).any():
            row = int(is_invalid.argmax())
            values = " and ".join(f"{name} is {self.inputs[name][row]:g}" for name in names if name in self.inputs)
            raise InvalidRowError(f"{values} in row ", self.first_row + row, f". {explanation}")

    def read_flags(self, name: str) -> BoolArray | np.bool_:
        if (values := self.inputs.get(name)) is None:
            return np.False_
        flags = values == 1
        self.reject_rows(~flags & (values != 0), (name,), "It must be True or False.")
        return flags


def _read_censoring(checker: _RowChecker) -> tuple[FloatArray, FloatArray]:
    """Return the closed interval that holds each outcome."""
    y, is_right, is_left = checker.inputs["y"], *map(checker.read_flags, ("right_censored", "left_censored"))
    checker.reject_rows(
        is_right & is_left,
        ("right_censored", "left_censored"),
        "An outcome is censored on one side only. For an interval, pass its upper end as y_upper.",
    )
    checker.reject_rows((is_right | is_left) & ~np.isfinite(y), ("y",), "A censoring point must be finite.")
    lower, upper = np.where(is_left, -math.inf, y), np.where(is_right, math.inf, y)
    if (y_upper := checker.inputs.get("y_upper")) is not None:
        with np.errstate(invalid="ignore"):
            y_upper = np.where(np.abs(y_upper - y) < _EQUAL_ENDS_TOLERANCE * np.abs(y), y, y_upper)
        checker.reject_rows(
            y_upper < y, ("y", "y_upper"), "y is the interval's lower end, so y_upper must be at least y."
        )
        is_interval = y_upper > y
        checker.reject_rows(
            is_interval & (is_left | (is_right & (y_upper < math.inf))),
            ("y", "y_upper"),
            "The row is also marked as right_censored or left_censored. Describe each row in one way.",
        )
        checker.reject_rows(
            np.isinf(y) & np.isinf(y_upper), ("y", "y_upper"), "At least one end must be finite. Drop the row."
        )
        upper = np.where(is_interval, y_upper, upper)
    return lower, upper


def _check_truncation(checker: _RowChecker, bounds: FloatArray, is_atom: BoolArray | bool) -> None:
    lower, upper, below, above = bounds.T
    y, is_censored = checker.inputs["y"], lower < upper
    checker.reject_rows(
        below >= above, ("truncated_below", "truncated_above"), "truncated_below must be less than truncated_above."
    )
    checker.reject_rows(
        (upper < below) | ((upper == below) & (is_censored | is_atom)) | ((upper == math.inf) & (y < below)),
        ("y", "y_upper", "truncated_below"),
        "Only outcomes above truncated_below can have been recorded. Correct the bound, or drop the row.",
    )
    checker.reject_rows(
        (lower > above) | ((lower == above) & is_censored & ~np.asarray(is_atom)),
        ("y", "truncated_above"),
        "Only outcomes up to truncated_above can have been recorded. Correct the bound, or drop the row.",
    )


def reject_unsupported_inputs(arguments: Mapping[str, object], family: str | Family) -> None:
    """Raise for the keyword arguments that a GLM's `fit` does not take."""
    for name in arguments:
        if name not in CENSORING_INPUT_NAMES:
            raise TypeError(f"fit() got an unexpected keyword argument {name!r}.")
        raise ValueError(
            f"A GLM takes no {name}. Use DistributionalRegressor({family!r}).fit(X, y, {name}=...). For a GLM's "
            "constant dispersion, also pass columns={'dispersion': []}, or {'scale': []} for the normal family."
        )


def require_identifiable(bounds: FloatArray, weights: FloatArray | None) -> None:
    """Raise if censoring leaves the likelihood without a maximum."""
    # One row that is bounded on both sides suffices, and the first rows usually have one.
    has_weight = True if weights is None else weights[:_PROBE_ROWS] > 0
    if (np.isfinite(bounds[:_PROBE_ROWS, :2]).all(axis=1) & has_weight).any():
        return
    lower, upper = (bounds if weights is None else bounds[weights > 0]).T[:2]
    is_right, is_left = upper == math.inf, lower == -math.inf
    if not (is_right | is_left).all():
        return
    if is_right.all() or is_left.all():
        side, direction = ("right", "grows") if is_right.all() else ("left", "decreases")
        raise ValueError(
            f"All outcomes are {side}-censored, so the likelihood keeps rising as the location {direction}. Add rows "
            f"whose outcome was observed, and check that {side}_censored is True only where it was not."
        )
    if np.ptp(np.where(is_right, lower, upper)) == 0:
        raise ValueError(
            f"All outcomes are censored at {upper[is_left][0]:g}, which determines only the probability of each side. "
            'Fit family="binomial" to the side.'
        )


def impute_outcomes(
    family: Family,
    y: FloatArray,
    bounds: FloatArray,
    weights: FloatArray | None,
    trials: FloatArray | None,
    n_threads: int | None,
) -> FloatArray:
    """Return y with a valid response in each censored row. Only starting values use those."""
    values, needs_value = np.empty(len(y)), np.empty(len(y), bool)

    def impute_span(rows: slice) -> None:
        values[rows], needs_value[rows] = _impute_rows(
            family, y[rows], bounds[rows], None if trials is None else trials[rows]
        )

    map_row_spans(impute_span, len(y), n_threads)
    if needs_value.any():
        low, high = family.mean_range
        valid_values = values[(low < values) & (values < high) & (True if weights is None else weights > 0)]
        values[needs_value] = np.median(valid_values) if len(valid_values) else 0.5
    return values


def _impute_rows(
    family: Family, y: FloatArray, bounds: FloatArray, trials: FloatArray | None
) -> tuple[FloatArray, BoolArray | bool]:
    """Return a value within each row's bounds, and flag the censored rows in which it is not a valid response."""
    low, high = family.mean_range
    lower, upper = bounds[:, 0], bounds[:, 1]
    is_censored = lower < upper
    with np.errstate(invalid="ignore", divide="ignore"):
        if trials is not None:
            lower, upper = lower / trials, upper / trials
        values = np.where(is_censored & (upper < math.inf), np.where(lower > -math.inf, (lower + upper) / 2, upper), y)
    if family.is_discrete and not family.accepts_trials:
        values = np.where(is_censored, np.ceil(values), values)
    if family.has_mass_at_zero:
        return np.where(is_censored & (upper >= low) & (lower < high), values.clip(low, high), values), False
    # An interval outside the support keeps its invalid value, so that the check of the domain names its row.
    is_inside = (low < values) & (values < high)
    return values, is_censored & ~is_inside & (upper > low) & (lower < high)
