"""The inputs, other than the features, that have a value for each row."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg._validation import as_label_array, require_same_index, take_rows

_USED_IN_PREDICTION = {"role": "prediction"}
_CENSORING = {"role": "censoring"}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ObservationData:
    """Each field has the name of the public argument that it holds, and is None if that is absent.

    A field holds what the caller passed, which may be one number for all rows or the name of a column, until a fit
    replaces it by an array. To add an input to every fit, rolling window, Dask chunk and scorer, add a field here.
    """

    y: Any = None
    sample_weight: Any = None
    offset: Any = dataclasses.field(default=None, metadata=_USED_IN_PREDICTION)
    exposure: Any = dataclasses.field(default=None, metadata=_USED_IN_PREDICTION)
    trials: Any = dataclasses.field(default=None, metadata=_USED_IN_PREDICTION)
    right_censored: Any = dataclasses.field(default=None, metadata=_CENSORING)
    left_censored: Any = dataclasses.field(default=None, metadata=_CENSORING)
    y_upper: Any = dataclasses.field(default=None, metadata=_CENSORING)
    truncated_below: Any = dataclasses.field(default=None, metadata=_CENSORING)
    truncated_above: Any = dataclasses.field(default=None, metadata=_CENSORING)
    groups: Any = None
    clusters: Any = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, object]) -> Self:
        """Return the inputs that are among a call's keyword arguments."""
        return cls(**{name: arguments[name] for name in OBSERVATION_INPUT_NAMES if name in arguments})

    @property
    def exposure_or_trials(self) -> FloatArray | None:
        """No family takes both."""
        return self.exposure if self.trials is None else self.trials

    def get_arguments(self, names: tuple[str, ...] | None = None) -> dict[str, Any]:
        """Return the inputs that are present, or those among `names`, as keyword arguments."""
        fields = vars(self)
        return {name: fields[name] for name in names or OBSERVATION_INPUT_NAMES if fields[name] is not None}

    def map_values(self, function: Callable[[Any, str], object]) -> Self:
        """Return the inputs after `function(values, name)` is applied to each one that is present."""
        return dataclasses.replace(
            self, **{name: function(value, name) for name, value in self.get_arguments().items()}
        )

    def select_rows(self, rows: slice | IndexArray) -> Self:
        """Return some rows, by position. A number or a column name applies to every row, and stays."""
        return self.map_values(lambda values, name: _select_rows(values, name, rows))

    def check_indexes(self, X: object = None) -> None:
        """Raise if the pandas indexes of `X` and of these inputs disagree."""
        require_same_index(X=X, **self.get_arguments())


def _select_rows(values: Any, name: str, rows: slice | IndexArray) -> object:
    if not np.shape(values):
        return values
    return take_rows(values if hasattr(values, "shape") else as_label_array(values, name), rows)


def _list_input_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(ObservationData) if field.metadata == metadata)


def collect_prediction_inputs(offset: object = None, exposure: object = None, trials: object = None) -> ObservationData:
    """Return these inputs of a prediction, as `NO_OBSERVATIONS` if all are absent."""
    if offset is exposure is trials is None:
        return NO_OBSERVATIONS
    return ObservationData(offset=offset, exposure=exposure, trials=trials)


NO_OBSERVATIONS = ObservationData()
OBSERVATION_INPUT_NAMES = tuple(field.name for field in dataclasses.fields(ObservationData))
# The inputs that the predicted mean of a new row depends on.
PREDICTION_INPUT_NAMES = _list_input_names(_USED_IN_PREDICTION)
# The inputs that describe how an outcome was recorded. Fits and scores read them, and predictions do not.
CENSORING_INPUT_NAMES = _list_input_names(_CENSORING)
