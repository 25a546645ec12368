"""Read the arguments of joint distributions: matrices, and outputs given by name or by position."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from probreg._core.distributions.parameter_checks import is_symmetric_scatter
from probreg._linalg.row_scatter import RowScatter
from probreg._linalg.scatter import FullScatter, Scatter
from probreg._typing import FloatArray, IndexArray
from probreg._validation import Names, as_numbers, get_column_names, list_items, select_columns
from probreg.distributions.parameters import as_parameter

# On the scale of correlations, and large enough for a matrix computed in float32.
_SYMMETRY_TOLERANCE = 1e-5


def _is_series(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 1


def get_output_labels(values: Any) -> tuple[str, ...] | None:
    """Return the outputs' names in a data frame, or in a series that holds one row."""
    if _is_series(values):
        return tuple(str(label) for label in values.index)
    return get_column_names(values) if len(getattr(values, "shape", ())) == 2 else None


def get_row_labels(values: Any) -> tuple[str, ...] | None:
    """Return the index of a pandas object as strings."""
    return tuple(map(str, values.index)) if hasattr(values, "iloc") else None


def get_keys(values: Any) -> list[Any]:
    """Return the outputs that a dict, series or data frame has values for."""
    keys = values.keys() if hasattr(values, "keys") else get_output_labels(values)
    if keys is None:
        raise ValueError(f"A condition takes a dict such as {{column: value}}, not a {type(values).__name__}.")
    return list(keys)


def align_outputs(values: Any, names: Names, label: str) -> np.ndarray:
    """Return an array whose last axis indexes the outputs. A data frame, or a row of one, is matched by name."""
    if type(values) is not np.ndarray and names:
        if _is_series(values) and len(names) > 1:
            return as_numbers(select_columns(values.to_frame().T, names, label), label)[0]
        values = select_columns(values, names, label)
    return as_numbers(values, label)


def has_labels(values: Any, names: Names) -> bool:
    """Return whether a series or data frame has all of the names, so that it can be aligned with them."""
    return bool(names) and set(get_output_labels(values) or ()) >= set(names or ())


def as_scatter(values: Any, label: str, names: Names) -> Scatter:
    """Return a validated copy of a matrix or of a stack of them. A Scatter is returned unchanged."""
    if isinstance(values, Scatter):
        return values
    if hasattr(values, "iloc") and values.ndim == 2 and names and set(map(str, values.index)) >= set(names):
        values = select_columns(select_columns(values, names, label).T, names, label)
    elif (
        has_labels(values, names)
        and (labels := get_output_labels(values)) != names
        and values.shape[0] == len(labels or ())
    ):
        # Rows without labels are in the order of the columns.
        values = align_outputs(values, names, label)[find_columns(names, values.shape[0], labels)]
    matrix = np.array(as_parameter(values, label), copy=None, ndmin=2)
    if matrix.ndim > 3 or matrix.shape[-1] != matrix.shape[-2] or matrix.size == 0:
        raise ValueError(f"{label} must be a square matrix, or one for each row, but its shape is {matrix.shape}.")
    if not is_symmetric_scatter(matrix.reshape(-1, *matrix.shape[-2:])):
        variances = np.diagonal(matrix, axis1=-2, axis2=-1)
        if variances.min() < 0:
            raise ValueError(f"{label} is not positive semidefinite: its diagonal holds {variances.min()}.")
        scales, asymmetry = np.sqrt(variances), matrix - matrix.mT
        if (is_asymmetric := asymmetry > _SYMMETRY_TOLERANCE * scales[..., None] * scales[..., None, :]).any():
            index = tuple(np.argwhere(is_asymmetric)[0].tolist())
            raise ValueError(f"{label} is not symmetric at {index}. If it is a factor L, pass L @ L.T.")
        matrix -= asymmetry / 2
    if matrix.ndim == 3:
        return RowScatter.from_matrices(matrix)
    matrix.setflags(write=False)
    scatter = FullScatter(matrix)
    _ = scatter.root  # raises for an indefinite matrix
    return scatter


def find_columns(columns: Any, output_count: int, names: Names) -> IndexArray:
    """Return the indices of distinct outputs given as names, positions, a slice or a mask."""
    if isinstance(columns, slice):
        return np.arange(output_count)[columns]
    keys = list(columns)
    if len(keys) == output_count and all(isinstance(key, (bool, np.bool_)) for key in keys):
        return np.flatnonzero(keys)
    index_by_name = {name: index for index, name in enumerate(names or ())}
    # Numbers are names only if they all are, as when a data frame's columns are numeric codes.
    if all(str(key) in index_by_name for key in keys):
        keys = [str(key) for key in keys]
    name_counts, indices = Counter(names or ()), []
    for key in keys:
        if isinstance(key, str) and name_counts[key] == 1:
            indices.append(index_by_name[key])
        elif isinstance(key, Integral) and not isinstance(key, bool) and -output_count <= int(key) < output_count:
            indices.append(int(key) % output_count)
        else:
            name_hint = f"a name that occurs once in {list_items(map(repr, names))}, or " if names else ""
            raise ValueError(
                f"{key!r} does not identify an output. Give {name_hint}a position from 0 to {output_count - 1}."
            )
    if len(set(indices)) < len(indices):
        raise ValueError(f"The outputs {list_items(map(repr, keys))} contain a repeated output. Name each one once.")
    return np.array(indices, dtype=np.intp)


def read_condition(values: Any, output_count: int, names: Names) -> tuple[IndexArray, FloatArray]:
    """Return the indices of the given outputs, and their values with a last axis for those outputs."""
    keys = get_keys(values)
    indices = find_columns(keys, output_count, names)
    if len(indices) == output_count:
        raise ValueError(f"Every output is given in values. Give at most {output_count - 1} of the {output_count}.")
    columns = [as_parameter(values[key], f"The value of output {key!r}") for key in keys]
    if len(shapes := {column.shape for column in columns} - {(), (1,)}) > 1:
        raise ValueError(
            f"The given values differ in length: {sorted(shapes)}. Give each output one value, or one for each row."
        )
    return indices, np.stack(np.broadcast_arrays(*columns), axis=-1) if columns else np.empty(0)


def as_combinations(weights: Any, output_count: int, names: Names) -> FloatArray:
    """Return a vector of weights, or combinations x outputs. An output that named weights omit gets 0."""
    keys: Any = None
    if isinstance(weights, Mapping):
        keys, weights = list(weights), list(weights.values())
    elif names:
        keys = list(weights.index) if _is_series(weights) else get_output_labels(weights)
    array = as_parameter(weights, "weights")
    if array.ndim not in (1, 2) or array.shape[-1] != (output_count if keys is None else len(keys)) or array.size == 0:
        raise ValueError(
            f"weights has the shape {array.shape}, but there are {output_count} outputs. Give one weight for each "
            "output, or a matrix with one such row for each combination."
        )
    if keys is None:
        return array
    all_weights = np.zeros((*array.shape[:-1], output_count))
    all_weights[..., find_columns(keys, output_count, names)] = array
    return all_weights
