"""Estimator options that are objects of other libraries, as values that a file can hold."""

import inspect
import numbers
from collections.abc import Iterable, Mapping, MappingView

import numpy as np

# The splitters of sklearn.model_selection that `cv=` may hold in a file. Their constructors only store arguments.
SPLITTER_NAMES = frozenset(
    [
        "GroupKFold",
        "GroupShuffleSplit",
        "KFold",
        "LeaveOneGroupOut",
        "LeaveOneOut",
        "LeavePGroupsOut",
        "LeavePOut",
        "PredefinedSplit",
        "RepeatedKFold",
        "RepeatedStratifiedKFold",
        "ShuffleSplit",
        "StratifiedGroupKFold",
        "StratifiedKFold",
        "StratifiedShuffleSplit",
        "TimeSeriesSplit",
    ]
)


def convert_option(value: object) -> object:
    """Return an option with its containers replaced by built-in ones, or by arrays, which a fit reads alike."""
    if value is None or isinstance(value, (str, bytes, bool, np.generic, np.ndarray)):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Mapping):
        return {key: convert_option(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(convert_option, value))
    if isinstance(value, (list, range, set, frozenset, MappingView)) and isinstance(value, Iterable):
        return list(map(convert_option, value))
    return np.asarray(value) if hasattr(value, "__array__") else value


def get_splitter_arguments(value: object) -> dict[str, object] | None:
    """Return the constructor arguments of one of scikit-learn's own splitters, and None for any other object."""
    value_type = type(value)
    if value_type.__name__ not in SPLITTER_NAMES or not value_type.__module__.startswith("sklearn.model_selection."):
        return None
    attributes = vars(value) | vars(value).get("cvargs", {})
    return {name: attributes[name] for name in inspect.signature(value_type).parameters}


def create_splitter(name: str, arguments: Mapping[str, object]) -> object:
    from sklearn import model_selection

    if name not in SPLITTER_NAMES:
        raise ValueError(f"{name!r} is not a splitter")
    return getattr(model_selection, name)(**arguments)
