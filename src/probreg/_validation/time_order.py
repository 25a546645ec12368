"""The chronological order of rows, where a pandas index of dates states it."""

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from probreg._typing import IndexArray
from probreg._validation import is_dask

if TYPE_CHECKING:
    import pandas as pd

# The values of pandas.api.types.infer_dtype for dates, whether they are stored as objects, by NumPy or by Arrow.
_DATE_TYPES = ("datetime64", "datetime", "date", "period", "timedelta64", "timedelta")
_ISO_DATE_PATTERN = r"\d{4}-\d\d(-\d\d([ T]\d\d:\d\d.*)?)?"
# Other layouts in which CSV files give dates. The day and the month may be in either order.
_DATE_FORMATS = (
    *(separator.join(fields) for separator in "/-." for fields in (("%m", "%d", "%Y"), ("%d", "%m", "%Y"))),
    *("%m/%d/%y", "%d/%m/%y", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%b %Y", "%b-%y", "%m/%Y"),
)
_INTEGER_DATE_FORMATS = {"%Y%m%d": range(1800_01_01, 2200_01_01), "%Y%m": range(1800_01, 2200_01)}


def find_time_order(**inputs: object) -> IndexArray | None:
    """Return the stable permutation that sorts the rows by date, or None if they are sorted or carry no dates.

    The dates are those of the first input that has a pandas index of dates, or a MultiIndex with a level of dates.
    """
    for label, values in inputs.items():
        if (dates := find_index_dates(values, label)) is None:
            continue
        if dates.hasnans:
            raise ValueError(
                f"The index of {label} has no date in row {dates.isna().argmax()}, so the order of the rows is "
                "unknown. Fill it in, or drop the row."
            )
        return None if dates.is_monotonic_increasing else np.asarray(dates.argsort(kind="stable"), np.intp)
    return None


def find_index_dates(values: object, label: str) -> pd.Index | None:
    """Return the dates in the index of a pandas frame or series, or None."""
    pandas = sys.modules.get("pandas")
    if pandas is None or is_dask(values) or not isinstance(values, (pandas.DataFrame, pandas.Series)):
        return None
    levels = (_convert_to_dates(values.index.get_level_values(level), label) for level in range(values.index.nlevels))
    date_levels = [dates for dates in levels if dates is not None]
    if len(date_levels) > 1 and not date_levels[0].is_monotonic_increasing:
        raise ValueError(
            f"The index of {label} has {len(date_levels)} levels of dates, and the first is not ascending, so the "
            "order of the rows is ambiguous. Keep only the level that orders them, with droplevel()."
        )
    return date_levels[0] if date_levels else None


def _convert_to_dates(index: pd.Index, label: str) -> pd.Index | None:
    """Return the index if it holds dates. read_csv(index_col=...) delivers dates as text or as integers."""
    pandas = sys.modules["pandas"]
    if isinstance(index, pandas.CategoricalIndex):
        index = pandas.Index(np.asarray(index))
    inferred_type = pandas.api.types.infer_dtype(index, skipna=True)
    if inferred_type in _DATE_TYPES:
        return index
    if inferred_type == "integer" and len(index) and not index.hasnans:
        formats = [name for name, bounds in _INTEGER_DATE_FORMATS.items() if int(index[0]) in bounds]
        return _parse_dates(index.astype(str), formats, label) if formats else None
    if inferred_type != "string":
        return None
    if not index.dropna().str.fullmatch(_ISO_DATE_PATTERN).all():
        return _parse_dates(index, _DATE_FORMATS, label)
    dates = pandas.to_datetime(index, format="ISO8601", utc=True, errors="coerce")
    return dates if np.array_equal(dates.isna(), index.isna()) else None


def _parse_dates(index: pd.Index, formats: Sequence[str], label: str) -> pd.Index | None:
    """Return the dates if one of `formats` fits every row. Raise if two fit and neither order is chronological."""
    parse = functools.partial(sys.modules["pandas"].to_datetime, errors="coerce")
    first_text = index.dropna()[:1]
    parsed = (parse(index, format=name) for name in formats if not parse(first_text, format=name).hasnans)
    candidates = [dates for dates in parsed if np.array_equal(dates.isna(), index.isna())]
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    for dates in candidates:
        if dates.is_monotonic_increasing or dates.is_monotonic_decreasing:
            return dates
    raise ValueError(
        f"The index of {label} holds dates such as {first_text[0]!r}, whose day and month are ambiguous, so the order "
        "of the rows is unknown. Parse them with pandas.to_datetime(format=...)."
    )
