"""Read class, group and cluster labels, which must stay distinct whatever their type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probreg._validation.columns import CodedColumn, Column, as_object_vector, as_rectangular, read_array
from probreg._validation.frames import as_feature, list_series
from probreg._validation.series import as_native, get_library, read_series


def _get_series(values: Any) -> Any:
    """Return a series, or the only column of a frame, or None."""
    if not get_library(values):
        return None
    native = as_native(values)
    columns = list_series(native)
    return native if columns is None else columns[0] if len(columns) == 1 else None


def as_label_array(values: Any, label: str) -> np.ndarray:
    """Return labels of any type as an array. A null or masked label becomes None, NaN or NaT."""
    if isinstance(values, CodedColumn):
        return _decode_labels(values)
    if (series := _get_series(values)) is not None:
        column = read_series(series, label, as_labels=True)
        labels = _decode_labels(column) if isinstance(column, CodedColumn) else column
        return labels[:, None] if len(getattr(values, "shape", ())) == 2 else labels
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    array = as_rectangular(values, label)
    if not hasattr(values, "dtype"):
        # NumPy rounds a list's integers if no integer dtype holds them all, and casts mixed lists to strings.
        if array.dtype.kind == "f" and (np.abs(array) >= 2**53).any():
            return np.array(values, dtype=object)
        if array.dtype.kind == "U":
            elements = np.array(values, dtype=object)
            return array if all(issubclass(kind, str) for kind in set(map(type, elements.flat))) else elements
    return array.astype(object) if array.dtype.names else array


def _decode_labels(coded: CodedColumn) -> np.ndarray:
    levels = np.array(coded.levels) if set(map(type, coded.levels)) in ({bool}, {int}, {float}) else None
    if levels is not None and levels.tolist() == list(coded.levels) and coded.codes.min(initial=0) >= 0:
        return levels[coded.codes]
    return as_object_vector([*coded.levels, None])[coded.codes]


def read_labels(values: Any, label: str) -> Column:
    """Return one label for each row: a vector of numbers or times, or codes whose levels are Python objects."""
    if isinstance(values, CodedColumn):
        return values
    if (series := _get_series(values)) is not None:
        return read_series(series, label, as_labels=True)
    has_tuples = isinstance(values, list) and values and isinstance(values[0], tuple) and len(values[0]) > 1
    array = as_object_vector(values) if has_tuples else as_label_array(values, label)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise ValueError(f"{label} must have one label for each row, but its shape is {array.shape}.")
    return array if array.dtype.kind in "Ub" else read_array(array, label)


def read_vector(values: Any, label: str) -> Column:
    """Return a series of any library, an array or a list as numbers or as codes."""
    if isinstance(values, CodedColumn):
        return values
    if get_library(values) and list_series(native := as_native(values)) is None:
        return as_feature(read_series(native, label), label)
    array = as_label_array(values, label)
    if array.ndim != 1:
        raise ValueError(f"{label} must have one value for each row, but its shape is {array.shape}.")
    return as_feature(read_array(array, label), label)


def sort_as_declared(classes: Sequence[Any], y: Any) -> list[Any]:
    """Return the classes in the order that the dtype of `y` declares, or as they are if it declares none."""
    series = _get_series(y)
    column = y if series is None else read_series(series, "y", as_labels=True)
    if not (isinstance(column, CodedColumn) and column.ordered):
        return list(classes)
    rank = {level: index for index, level in enumerate(column.levels)}
    return sorted(classes, key=lambda level: rank.get(level, len(rank)))
