"""Resolve an estimator's arguments, which may be values or names of columns of X."""

import dataclasses
from typing import Any

import numpy as np

from probreg._data.observations import OBSERVATION_INPUT_NAMES, PREDICTION_INPUT_NAMES, ObservationData
from probreg._formula.encoding import as_matrix
from probreg._formula.formulas import parse_formula
from probreg._formula.variables import Variable
from probreg._typing import FloatArray, IndexArray
from probreg._validation import as_numbers, as_weights, reject_dask_input, require_finite, require_rows
from probreg._validation.columns import CodedColumn, as_numeric
from probreg._validation.frames import FrameReader, require_same_index
from probreg._validation.named_matrix import NamedMatrix
from probreg._validation.series import get_library

_FIT_INPUT_NAMES = tuple(name for name in OBSERVATION_INPUT_NAMES if name not in ("y", "clusters"))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Dataset(ObservationData):
    """The features and observations of one call, with column names replaced by values."""

    X: Any
    # The columns of X that hold outputs, weights or other per-row inputs.
    non_feature_columns: tuple[str, ...] = ()
    # The permutation that sorts the rows by date, for Newey-West errors. Encoding X discards its index.
    time_order: IndexArray | None = None
    # The caller's X and observations if any is a Dask collection, from which robust errors are computed.
    dask_inputs: tuple[Any, ObservationData] | None = None

    def replace_features(self, X: object, **fields: object) -> Dataset:
        """Return a copy with another X, and any other fields, in a tenth of the time of `dataclasses.replace`."""
        data = object.__new__(Dataset)
        vars(data).update(vars(self), X=X, **fields)
        return data

    def get_prediction_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of a result's `predict`."""
        return self.get_arguments(PREDICTION_INPUT_NAMES)

    def get_fit_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of a fit function. Clusters affect only the standard errors."""
        return {"sample_weight": None} | self.get_arguments(_FIT_INPUT_NAMES)


_EMPTY_DATASET = Dataset(X=None)


def read_features(X: Any, frame: FrameReader | None, y: np.ndarray | None = None) -> Dataset:
    """Return what `InputReader.read_dataset` does when the only inputs are X and, optionally, a vector of outputs."""
    matrix = None
    if frame is None and X is not None:
        reject_dask_input(X, "X")
        matrix = as_matrix(X)
    if y is not None and X is not None:
        require_rows("y", len(y), _count_rows(matrix, frame))
    return _EMPTY_DATASET.replace_features(frame or matrix, y=y)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputReader:
    """Reads the inputs of one call. Unless `y` is passed, the outputs are `responses`, evaluated on X."""

    responses: tuple[Variable, ...]
    allows_missing_outputs: bool
    has_class_labels: bool

    def read_dataset(self, X: Any, frame: FrameReader | None, observations: ObservationData) -> Dataset:
        """Return the inputs with X as a matrix or as `frame`, which is `as_frame_reader(X)`. X is not yet encoded."""
        inputs = observations.get_arguments()
        if frame is not None and (names := list_output_columns(observations.y, frame)):
            inputs["y"] = self._evaluate_responses(tuple(map(Variable, names)), frame, None)
        for name, values in {"X": X, **inputs}.items():
            reject_dask_input(values, name)
        require_same_index(X=X, **inputs)
        non_feature_columns = [values for values in inputs.values() if isinstance(values, str)]
        non_feature_columns += [name for variable in self.responses for name in variable.columns]
        if frame is not None and (names := _list_cluster_columns(observations.clusters, frame)):
            inputs["clusters"] = np.array([resolve_column(name, "clusters", frame) for name in names]).T
            non_feature_columns += names
        if isinstance(observations.y, str) and frame is not None:
            inputs["y"] = self._evaluate_responses((Variable(observations.y),), frame, None)
        inputs = {name: resolve_column(values, name, frame) for name, values in inputs.items()}
        y, weights = inputs.pop("y", None), inputs.pop("sample_weight", None)
        if weights is not None:
            weights = as_weights(weights, _count_rows(X if y is None else y, frame))
        if y is None and self.responses and frame is not None:
            y = self._evaluate_responses(self.responses, frame, weights)
        matrix = None if frame is not None or X is None else as_matrix(X)
        if y is not None and X is not None:
            require_rows("y", _count_rows(y, None), _count_rows(matrix, frame))
        return _EMPTY_DATASET.replace_features(
            frame or matrix, y=y, sample_weight=weights, non_feature_columns=tuple(non_feature_columns), **inputs
        )

    def _evaluate_responses(
        self, responses: tuple[Variable, ...], frame: FrameReader, weights: FloatArray | None
    ) -> object:
        frame.require_columns(
            [name for variable in responses for name in variable.columns], "It holds the outputs; or pass y."
        )
        if len(responses) == 1 and not responses[0].is_expression:
            # Class labels keep their dtype and their declared order.
            return frame.get_series(responses[0].name) if self.has_class_labels else frame[responses[0].name]
        columns = [variable.evaluate(frame, weights).values for variable in responses]
        for variable, column in zip(responses, columns, strict=True):
            if variable.is_expression and not isinstance(column, CodedColumn):
                label, hint = f"The formula's left side {variable.name!r}", "Change the expression, or drop the row."
                require_finite(column, label, weights, allow_nan=self.allows_missing_outputs, hint=hint)
        if len(columns) == 1:
            return columns[0]
        names = tuple(variable.name for variable in responses)
        numbers = [as_numeric(column, repr(name)) for name, column in zip(names, columns, strict=True)]
        return NamedMatrix(np.array(numbers, float).T, names)


def select_weighted_rows(data: Dataset) -> Dataset:
    """Return the rows with `sample_weight > 0` of a dataset whose features are encoded."""
    if data.sample_weight is None or data.sample_weight.all():
        return data
    row_indices = np.flatnonzero(data.sample_weight)

    def select_rows(values: Any) -> object:
        if isinstance(values, dict):
            return {name: select_rows(features) for name, features in values.items()}
        if hasattr(values, "tocsr"):
            values = values.tocsr()
        return values[row_indices] if getattr(values, "shape", ()) else values

    selected = data.map_values(lambda values, name: select_rows(as_numbers(values, name)))
    return dataclasses.replace(selected, X=select_rows(data.X))


def reject_duplicate_outputs(y: object, responses: tuple[Variable, ...]) -> None:
    """The left side of a formula may transform the outputs, so a `y` that is passed would be another quantity."""
    if y is not None and any(variable.is_expression for variable in responses):
        raise ValueError("The formula computes the outputs on its left side. Leave y out, or drop the left side.")


def find_responses(y: object, formula: str | None, frame: FrameReader) -> tuple[Variable, ...]:
    """Return the outputs that are read from X: the columns that `y` names, or else the formula's left side."""
    if formula is None and type(y) is np.ndarray:
        return ()
    responses = () if formula is None else tuple(parse_formula(formula, frame.names).responses)
    reject_duplicate_outputs(y, responses)
    return tuple(map(Variable, [y] if isinstance(y, str) else list_output_columns(y, frame))) or responses


def list_output_columns(y: object, frame: FrameReader) -> list[str]:
    """Return `y` if it is a list of column names and not of class labels, or else an empty list."""
    if not isinstance(y, (list, tuple)) or not all(isinstance(name, str) for name in y):
        return []
    return list(y) if any(name in frame for name in y) and len(set(y)) == len(y) else []


def _list_cluster_columns(clusters: object, frame: FrameReader) -> list[str]:
    """Return `clusters` if it is a list of column names, and not one label for each row, or else an empty list."""
    if not isinstance(clusters, (list, tuple)):
        return []
    is_name = (isinstance(name, str) and name in frame for name in clusters)
    return list(clusters) if (all if len(clusters) == frame.row_count else any)(is_name) else []


def resolve_column(value: object, parameter: str, frame: FrameReader | None) -> Any:
    """Return the column of X that `value` names, or `value` itself if it is not a string."""
    if not isinstance(value, str):
        return value
    if frame is None:
        raise ValueError(f"{parameter}={value!r} names a column, but X is not a data frame. Pass the values instead.")
    frame.require_columns([value], f"It holds {parameter}; or pass {parameter}= as values.")
    labels = frame.read_labels(value) if parameter == "clusters" else None
    # Integers that a float holds exactly need no sort, and no object for each label.
    if (
        isinstance(labels, np.ndarray)
        and labels.dtype.kind in "iu"
        and -(2**53) < labels.min(initial=0) <= labels.max(initial=0) < 2**53
    ):
        return labels
    if parameter in ("clusters", "groups"):
        codes = frame.read_levels(value).codes
        return np.where(codes < 0, np.nan, codes)
    return as_numeric(frame[value], f"{parameter} ({value!r})")


def _count_rows(values: Any, frame: FrameReader | None) -> int:
    if frame is not None:
        return frame.row_count
    if isinstance(values, CodedColumn):
        return len(values.codes)
    if get_library(values):
        return len(values)
    shape = getattr(values, "shape", None) or np.shape(values if hasattr(values, "__len__") else np.asarray(values))
    return shape[0] if shape else 0
