"""Convert inputs to arrays that the kernels read, or raise an error that locates the invalid value.

Nothing here scans a large matrix in advance. A pass detects a NaN in its sums, and only then does `require_finite`
search for the element.
"""

import math
from typing import Any

import numpy as np

from probreg._core.runtime.blocks import ELEMENT_TYPES
from probreg._validation.chunked import reject_dask_input
from probreg._validation.columns import as_contiguous, as_rectangular
from probreg._validation.frames import get_column_names, read_numbers, select_columns
from probreg._validation.messages import Names
from probreg._validation.named_matrix import NamedMatrix
from probreg._validation.row_errors import InvalidRowError, create_element_error, create_non_number_error
from probreg._validation.series import get_library

_MAX_WEIGHT_SUM = 1e307
_SCAN_ELEMENT_COUNT = 1 << 20


def as_numbers(values: Any, label: str, *, allow_levels: bool = True) -> np.ndarray:
    """Return an array with a dtype that the kernels read, without copying if possible.

    A text or categorical column is read by its values, which must be numbers. With `allow_levels=False` it raises.
    """
    if type(values) is np.ndarray and values.dtype in ELEMENT_TYPES:
        return values
    if type(values) is NamedMatrix:
        return as_numbers(values.values, label)
    if type(values) is float:
        return np.array(values)
    reject_dask_input(values, label)
    if hasattr(type(values), "tocsr"):
        raise ValueError(f"{label} is sparse, and this call takes dense input. Pass {label}.toarray().")
    array = read_numbers(values, label, allow_levels) if get_library(values) else as_rectangular(values, label)
    if array.dtype.kind in "cmM":
        kind = "Complex data" if array.dtype.kind == "c" else "Dates and durations are"
        raise ValueError(f"{kind} not supported: {label} has dtype {array.dtype}. Convert it to real numbers.")
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    if array.dtype in ELEMENT_TYPES:
        return array
    try:
        return array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise _find_non_number(array, label, get_column_names(values)) from error


def _find_non_number(array: np.ndarray, label: str, names: Names) -> ValueError:
    for index, value in np.ndenumerate(array):
        try:
            np.float64(value).item()
        except (TypeError, ValueError, OverflowError) as error:
            return create_non_number_error(label, value, index, names, error)
    return ValueError(f"{label} must hold numbers, not {array.dtype}.")


def as_features(X: Any, rows: int | None = None) -> np.ndarray:
    """Return X as rows x features. None has no columns, and a vector is one feature."""
    if X is None:
        return np.empty((1 if rows is None else rows, 0))
    features = as_numbers(X, "X", allow_levels=False)
    if features.ndim == 1:
        features = features[:, None]
    if features.ndim != 2:
        raise ValueError(f"X must be rows x features, but its shape is {features.shape}.")
    if rows is not None:
        require_rows("X", len(features), rows)
    return features


def as_new_features(X: Any, count: int, names: Names = None) -> np.ndarray:
    """Return the rows to predict for. A vector is one row, unless the fit has a single feature."""
    if type(X) is np.ndarray and X.ndim == 2 and X.shape[1] == count and X.dtype in ELEMENT_TYPES:
        return X
    if hasattr(X, "iloc") and X.ndim == 1 and count > 1:
        X = X.to_frame().T
    elif X is not None and get_column_names(X) is None:
        X = as_numbers(X, "X")
        if X.ndim == 0 or (X.ndim == 1 and count > 1):
            X = X.reshape(1, -1)
    features = as_features(None if X is None else as_numbers(select_columns(X, names, "X"), "X"))
    if features.shape[1] != count:
        raise ValueError(f"X has {features.shape[1]} features, but the model is expecting {count} features as input.")
    return features


def as_outputs(y: Any) -> np.ndarray:
    """Return y as a vector, or as rows x outputs."""
    if y is None:
        raise ValueError("A fit requires y to be passed, but the target y is None.")
    # Among several outputs a categorical column is an identifier. Alone, it is a response such as 0 or 1.
    outputs = as_numbers(y, "y", allow_levels=math.prod(getattr(y, "shape", ())[1:]) == 1)
    if outputs.ndim not in (1, 2) or outputs.size == 0:
        raise ValueError(f"y must be a vector, or rows x outputs, and not empty, but its shape is {outputs.shape}.")
    return outputs


def as_row_values(values: Any, label: str, rows: int) -> np.ndarray:
    """Return one float64 for each row, contiguous. A scalar is broadcast."""
    array = as_numbers(values, label)
    if array.ndim == 0:
        return np.full(rows, array, dtype=float)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{label} must have one value for each row, but its shape is {array.shape}.")
    require_rows(label, len(array), rows)
    return as_contiguous(array)


def as_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    """Return finite, non-negative weights that are not all zero, or None."""
    if sample_weight is None:
        return None
    weights = as_row_values(sample_weight, "sample_weight", rows)
    max_weight = weights.max()
    if not (weights.min() >= 0 and max_weight < math.inf):
        row = np.flatnonzero(~(weights >= 0) | np.isinf(weights))[0]
        raise InvalidRowError(
            f"sample_weight is {weights[row]} in row ",
            row,
            ". Weights must be finite and not negative; a weight of 0 leaves a row out.",
        )
    if max_weight > _MAX_WEIGHT_SUM / rows:
        raise InvalidRowError(
            f"sample_weight is {max_weight:g} in row ",
            weights.argmax(),
            ", and sums of such weights overflow. Divide all weights by a constant.",
        )
    if max_weight == 0:
        raise ValueError("All sample weights are zero. Give at least one row a positive sample_weight.")
    return weights


def exclude_empty_rows(outputs: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
    """Return the weights with 0 for each row in which every output is NaN."""
    is_empty = np.isnan(outputs.reshape(len(outputs), -1)).all(axis=1)
    return np.where(is_empty, 0.0, 1.0 if weights is None else weights) if is_empty.any() else weights


def find_weighted_rows(weights: np.ndarray | None, rows: int) -> np.ndarray:
    return np.arange(rows) if weights is None else np.flatnonzero(weights)


def require_rows(label: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"{label} has {actual} rows where {expected} were expected. Give every input the same rows.")


def require_finite(
    values: np.ndarray,
    label: str,
    weights: np.ndarray | None = None,
    names: Names = None,
    *,
    allow_nan: bool = False,
    hint: str = "Fill it in, or drop the row.",
    first_row: int = 0,
) -> None:
    """Raise for the first NaN or infinity in a row with positive weight."""
    if values.dtype.kind != "f" or values.size == 0:
        return
    step = max(_SCAN_ELEMENT_COUNT * len(values) // values.size, 1)
    for start in range(0, len(values), step):
        block = values[start : start + step]
        is_invalid = np.isinf(block) if allow_nan else ~np.isfinite(block)
        if weights is not None:
            is_invalid[weights[start : start + step] == 0] = False
        if is_invalid.any():
            index = tuple(np.argwhere(is_invalid)[0])
            description = "NaN" if np.isnan(block[index]) else "infinity"
            index = (first_row + start + index[0], *index[1:])
            raise create_element_error(f"{label} contains {description}", index, f". {hint}", names)
