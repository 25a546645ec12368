"""Read and check the rows and the dates of a dynamic fit."""

import datetime
import sys
from typing import Any

import numpy as np

from probreg._typing import FloatArray
from probreg._validation import (
    Names,
    as_features,
    as_label_array,
    describe_columns,
    get_column_names,
    list_items,
    require_finite,
    require_rows,
    select_columns,
)
from probreg._validation.time_order import find_index_dates
from probreg.timeseries.volatility.calendar import Dates

_DATE_TYPE = "datetime64[us]"
_PRICE_HINT = "Pass returns, such as prices.pct_change().iloc[1:]."
_MIN_PRICE_AUTOCORRELATION, _MAX_GROSS_DEVIATION = 0.8, 0.2
# Multiples of the outputs' recent mean magnitudes that no row of returns reaches. With few outputs, one can jump.
_MAX_POSITIVE_RATIO, _MAX_RATIO, _MAX_NARROW_RATIO, _MIN_WIDE_COUNT = 20, 50, 200, 5
# A jump lasts for one row, so a column that exceeds the ratios in this many is in other units.
_PERSISTENT_ROW_COUNT = 3


def _convert_index(index: Any) -> Dates | None:
    """Return the local times of a pandas index of dates. Durations are not dates."""
    pandas = sys.modules["pandas"]
    if isinstance(index, pandas.PeriodIndex):
        index = index.to_timestamp()
    if not isinstance(index, pandas.DatetimeIndex):
        if pandas.api.types.infer_dtype(index).startswith("timedelta"):
            return None
        index = pandas.DatetimeIndex(index)
    return (index if index.tz is None else index.tz_localize(None)).to_numpy().astype(_DATE_TYPE)


def convert_dates(values: Any, label: str) -> Dates:
    """Return a vector of dates from dates, periods or ISO text."""
    if isinstance(values, datetime.datetime) and values == values:
        return np.array([values.replace(tzinfo=None)], _DATE_TYPE)
    array, pandas = np.ravel(as_label_array(values, label)), sys.modules.get("pandas")
    dates = None
    try:
        if array.dtype.kind == "M" or (array.size and type(array[0]) in (datetime.date, datetime.datetime)):
            dates = array.astype(_DATE_TYPE)
        elif (
            pandas is not None and (index := find_index_dates(pandas.Series(0, pandas.Index(array)), label)) is not None
        ):
            dates = _convert_index(index)
        elif array.dtype.kind == "U":
            dates = array.astype(_DATE_TYPE)
    except TypeError, ValueError:
        pass
    if dates is None:
        raise ValueError(f'{label} must be a date or dates, such as "2024-01-31", but it starts with {array[:1]}.')
    return dates


def read_dates(dates: object, row_count: int, last_date: np.datetime64 | None, **inputs: object) -> Dates | None:
    """Return `dates`, or those in the index of the first input that has some. They must increase after `last_date`."""
    if dates is not None:
        result = convert_dates(dates, "dates")
        require_rows("dates", len(result), row_count)
    else:
        indexes = (find_index_dates(values, label) for label, values in inputs.items())
        if (index := next((index for index in indexes if index is not None), None)) is None:
            return None
        if (converted := _convert_index(index)) is None:
            return None
        result = converted
    if np.isnat(result).any():
        raise ValueError(f"Row {np.isnat(result).argmax()} has no date. Fill it in, or drop the row.")
    if (is_unordered := result[1:] <= result[:-1]).any():
        row = int(is_unordered.argmax()) + 1
        if result[row] == result[row - 1]:
            raise ValueError(
                f"The date {format_date(result[row])} is repeated in rows {row - 1} and {row}. Drop the duplicate row."
            )
        raise ValueError(
            f"The dates are not sorted in ascending order: row {row} is {format_date(result[row])}, and the row before "
            f"it is {format_date(result[row - 1])}. Sort the rows by date, oldest first."
        )
    require_later_date(result[0], last_date, "The first new row's date")
    return result


def format_date(date: np.datetime64) -> str:
    return str(np.datetime_as_string(date, "auto"))


def require_later_date(date: np.datetime64, last_date: np.datetime64 | None, description: str) -> None:
    if last_date is not None and not date > last_date:
        raise ValueError(
            f"{description}, {format_date(date)}, is not after the last date of the fit, {format_date(last_date)}. "
            "Dates must be sorted and not repeated, so pass only later ones."
        )


def convert_series_to_row(values: Any) -> Any:
    """Return a pandas series as the frame of one row, whose label is the series' name. Return other input as it is."""
    pandas = sys.modules.get("pandas")
    return values.to_frame().T if pandas is not None and isinstance(values, pandas.Series) else values


def select_fitted_columns(frame: Any, names: Names, label: str) -> Any:
    """Return a frame's columns in the order of the fit. It must have no others."""
    actual = get_column_names(frame) if len(getattr(frame, "shape", ())) == 2 else None
    if names is None or actual is None or actual == names:
        return frame
    selection = select_columns(frame, names, label)
    if unknown := sorted(set(actual) - set(names)):
        raise ValueError(
            f"{label} has the columns {list_items(map(repr, unknown))}, which the fit did not have. Drop them, or "
            "refit with them included, with NaN in the rows before they start."
        )
    return selection


def join_rows(X: object, outputs: np.ndarray, feature_names: Names, output_names: Names) -> FloatArray:
    """Return rows x (factors, outputs) as a new array. Only the outputs may be NaN."""
    factors = as_features(X, len(outputs))
    require_finite(factors, "X", names=feature_names)
    require_finite(outputs, "y", names=output_names, allow_nan=True, hint="Replace it by NaN if it is missing.")
    return np.ascontiguousarray(np.concatenate([factors, as_features(outputs)], axis=1, dtype=float))


def find_informative_rows(outputs: FloatArray) -> np.ndarray:
    """Return a mask without the rows in which every output is 0 or NaN, as on a holiday. One output may be 0."""
    return np.asarray((np.abs(outputs) > 0).any(axis=1) if outputs.shape[1] > 1 else ~np.isnan(outputs[:, 0]))


def reject_prices(values: FloatArray, label: str, names: Names) -> None:
    """Raise for columns that move like random walks, if they are half of all or far the largest.

    A few small ones may be interest rates.
    """
    # Returns change their sign in about every other row, so few columns need the full test.
    sign_changes = np.count_nonzero((values[1:] > 0) != (values[:-1] > 0), axis=0)
    is_candidate = (sign_changes < len(values) / 4) | (np.fmin.reduce(values) > 0)
    indices = np.flatnonzero(is_candidate & ~np.isnan(values).all(axis=0))
    columns = [column[~np.isnan(column)] for column in values.T[indices]]
    is_price = [np.sum(np.diff(x) ** 2) < 2 * (1 - _MIN_PRICE_AUTOCORRELATION) * len(x) * x.var() for x in columns]
    if not len(indices := indices[is_price]):
        return
    sizes = np.fmax.reduce(np.abs(values))
    if 2 * len(indices) >= len(sizes) or sizes[indices].max() > _MAX_POSITIVE_RATIO * np.nanmedian(sizes):
        raise ValueError(
            f"{label} looks like prices, not returns: in {describe_columns(indices, names)} every value is close to "
            f"the one before. {_PRICE_HINT}"
        )


def reject_gross_returns(values: FloatArray, label: str, names: Names) -> None:
    """Raise if half of the columns stay positive and are close to 1 on average."""
    indices = np.flatnonzero(np.fmin.reduce(values) > 0)
    indices = indices[np.nanmean(np.abs(values[:, indices] - 1), axis=0) < _MAX_GROSS_DEVIATION]
    if len(indices) and 2 * len(indices) >= values.shape[1]:
        raise ValueError(
            f"{label} looks like ratios of prices, not returns: in {describe_columns(indices, names)} every value is "
            "positive and close to 1. Subtract 1."
        )


def reject_other_units(values: FloatArray, levels: FloatArray, label: str, names: Names) -> None:
    """Raise if new rows are far too large to be returns in the units of the fit, whose mean magnitudes are `levels`."""
    ratios = values / levels
    for row in np.flatnonzero(
        np.sum(np.abs(ratios) > _MAX_POSITIVE_RATIO, axis=1) > np.sum(np.abs(ratios) >= 0, axis=1) / 2
    ):
        observed = ratios[row, ~np.isnan(ratios[row])]
        ratio, is_positive = np.median(np.abs(observed)), observed.min() > 0
        if len(observed) >= _MIN_WIDE_COUNT:
            is_rejected = is_positive or ratio > _MAX_RATIO
        else:
            is_rejected = is_positive and ratio > _MAX_NARROW_RATIO
        if is_rejected:
            raise ValueError(
                f"Row {row} of {label} is {ratio:,.0f} times as large as the returns of the fit, so it looks like "
                f"prices or like other units. {_PRICE_HINT}"
            )
    if len(first_ratios := np.abs(ratios[:_PERSISTENT_ROW_COUNT])) < _PERSISTENT_ROW_COUNT:
        return
    is_large = (first_ratios.min(axis=0) > _MAX_POSITIVE_RATIO) & (np.median(first_ratios, axis=0) > _MAX_RATIO)
    if is_large.any():
        raise ValueError(
            f"In {describe_columns(np.flatnonzero(is_large), names)}, the first {_PERSISTENT_ROW_COUNT} rows of "
            f"{label} are all over {_MAX_POSITIVE_RATIO} times as large as the returns of the fit, so they look like "
            f"prices or like other units. {_PRICE_HINT}"
        )


def require_varying_factors(factors: FloatArray, names: Names) -> None:
    if (is_constant := factors.min(axis=0) == factors.max(axis=0)).any():
        raise ValueError(
            f"X is constant in {describe_columns(np.flatnonzero(is_constant), names)}. X holds the returns of "
            "factors, and the model has its own mean, so drop that column."
        )
