"""Refit a model on windows that move through the rows."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from probreg._data.observations import OBSERVATION_INPUT_NAMES, ObservationData
from probreg._typing import DataLike, IndexArray, LabelsLike
from probreg._validation import (
    as_count,
    as_flag,
    as_label_array,
    as_number,
    as_weights,
    reject_dask_input,
    require_rows,
    require_same_index,
)
from probreg._validation.time_order import find_time_order
from probreg.timeseries.schedule import Schedule, Windows
from probreg.timeseries.window_fitters import GenericWindowFitter, LinearWindowFitter, WindowFitter
lazy from probreg.linear.bayes.api import fit_bayes
lazy from probreg.linear.elliptical.normal import fit_normal
lazy from probreg.linear.elliptical.student_t import fit_student_t
lazy from probreg.linear.glm.api import fit_glm
lazy from probreg.linear.glm.path import fit_glm_path
lazy from probreg.linear.joint.api import fit_joint
lazy from probreg.timeseries.rolling_normal import NormalWindowFitter
lazy from probreg.timeseries.rolling_student import StudentTWindowFitter
lazy from probreg.timeseries.volatility.api import fit_dynamic
lazy from probreg.timeseries.volatility.window_fitter import DynamicWindowFitter

_ROW_INPUT_NAMES = tuple(name for name in OBSERVATION_INPUT_NAMES if name not in ("y", "sample_weight"))


def _list_window_fitters() -> Iterator[tuple[object, WindowFitter]]:
    """Yield each fit function with its fitter. A generator imports only the models that a search reaches."""
    yield fit_normal, NormalWindowFitter()
    yield fit_student_t, StudentTWindowFitter()
    yield fit_glm, LinearWindowFitter()
    yield fit_glm_path, LinearWindowFitter()
    yield fit_bayes, LinearWindowFitter()
    yield fit_joint, LinearWindowFitter(marginalizes_features=True)
    yield fit_dynamic, DynamicWindowFitter()


def _find_window_fitter(fit_function: object) -> WindowFitter:
    return next((fitter for key, fitter in _list_window_fitters() if key is fit_function), GenericWindowFitter())


class RollingFits[Fit](Iterator[Fit]):
    """An iterator that fits windows on demand, and holds only a few fits at a time.

    Attributes
    ----------
    windows : sequence of slice
        The rows of every window, oldest first. `len` gives their number.
    """

    def __init__(self, schedule: Schedule[Fit], fits: Iterator[Fit]) -> None:
        self.windows, self._schedule, self._fits = schedule.windows, schedule, fits

    def outputs(self, index: int) -> IndexArray:
        """Return the outputs that one window fits: all, unless `min_history` is given.

        Parameters
        ----------
        index : int
            The index of the window.

        Returns
        -------
        ndarray of shape (fitted outputs,)
            Column indices in `y`.
        """
        return self._schedule.find_outputs(self.windows[index])

    def __getitem__(self, index: int) -> Fit:
        """Fit one window from a cold start. The iterator does not advance."""
        return self._schedule.fit_window(self.windows[operator.index(index)])

    def __next__(self) -> Fit:
        return next(self._fits)

    def __len__(self) -> int:
        return len(self.windows)

    def __repr__(self) -> str:
        return f"RollingFits(windows={len(self)})"


def fit_rolling[Fit](
    fit_function: Callable[..., Fit],
    X: DataLike | None,
    y: LabelsLike,
    *,
    window: int,
    step: int = 1,
    expanding: bool = False,
    half_life: float | None = None,
    min_history: int | None = None,
    warm_start: bool = True,
    **options: Any,
) -> RollingFits[Fit]:
    """Fit a model to each window of rows, oldest first.

    Window `i` stops before row `window + i * step`. Each result is the one that `fit_function` gives on that window
    alone, unless the likelihood has several maxima. Iterative fits start from the previous result, and
    unregularized normal fits are updated by the rows that enter and leave. `fit_dynamic` is the exception: it fits the
    first window, and is then updated with every later row, so that no row leaves.

    Parameters
    ----------
    fit_function : callable
        `fit_normal`, `fit_student_t`, `fit_glm`, `fit_bayes`, or any `function(X, y, **options)`.
    X : array_like, data frame or sparse matrix of shape (rows, features), or None
        The features.
    y : array_like or data frame of shape (rows,) or (rows, outputs)
        Rows are in time order, oldest first. A pandas index of dates in any other order raises.
    window : int
        The rows in a window, or in the first one if `expanding`.
    step : int, default 1
        The rows between one window's end and the next's.
    expanding : bool, default False
        Whether every window begins at row 0.
    half_life : float, optional
        Weights halve with each `half_life` rows before a window's last, which has weight 1. They multiply
        `sample_weight`, and make "relative" the default `weight_type`.
    min_history : int, optional
        For outputs with leading or trailing missing values, with `missing="marginalize"`. Each window fits only the
        outputs that it observes in at least this many rows. `outputs(i)` of the iterator gives their indices, and a
        result's `output_names` their names.
    warm_start : bool, default True
        If False, every window is fitted from a cold start.
    **options
        For `fit_function`. `sample_weight`, `offset`, `exposure`, `trials`, `groups` and `clusters` have a value for
        each row of `y`, and are sliced to the window. `sample_weight` may instead have one value for each row of a
        window, oldest first. `start` applies to the first window.

    Returns
    -------
    RollingFits
        An iterator over the results, with `len`, `windows` and `outputs`.

    Examples
    --------
    >>> import numpy as np, probreg as pr
    >>> fits = pr.fit_rolling(pr.fit_normal, None, np.arange(6.0), window=4)
    >>> [round(fit.intercept, 6) for fit in fits]
    [1.5, 2.5, 3.5]
    """
    if isinstance(fit_function, type) or not callable(fit_function):
        raise ValueError(f"fit_function must be a function such as probreg.fit_normal, not {fit_function!r}.")
    expanding, warm_start = as_flag("expanding", expanding), as_flag("warm_start", warm_start)
    while isinstance(fit_function, functools.partial) and not fit_function.args:
        options = fit_function.keywords | options
        fit_function = fit_function.func
    parameters = inspect.signature(fit_function).parameters
    if half_life is not None:
        half_life = as_number("half_life", half_life, closed="right")
        if "weight_type" in parameters:
            options.setdefault("weight_type", "relative")
    decay = {} if half_life is None else {"sample_weight": None}
    inspect.signature(fit_function).bind(X, y, **(options | decay))
    for label, values in {"X": X, "y": y, **options}.items():
        reject_dask_input(values, label)
    window, step = as_count("window", window), as_count("step", step)
    features, outputs = None if X is None else _read_rows("X", X), _read_rows("y", y)
    row_count = outputs.shape[0]
    if window > row_count:
        raise ValueError(f"window is {window}, but there are only {row_count} rows. Choose a shorter window.")
    row_options = {name: as_sliceable(options.pop(name)) for name in _ROW_INPUT_NAMES if np.ndim(options.get(name, 0))}
    for label, values in {"X": features, **row_options}.items():
        if values is not None:
            require_rows(label, values.shape[0], row_count)
    weights = options.pop("sample_weight", None)
    if not expanding and window < row_count and np.shape(weights) == (window,):
        options["sample_weight"], weights = as_weights(weights, window), None
        if half_life is not None:
            raise ValueError("Give either half_life or one sample_weight for each row of a window, not both.")
    require_same_index(X=features, y=outputs, sample_weight=weights, **row_options)
    _require_time_order(y=outputs, X=features, sample_weight=weights, **row_options)
    if min_history is not None:
        min_history = as_count("min_history", min_history)
        if len(outputs.shape) != 2:
            raise ValueError(f"min_history={min_history} selects columns of y, but y is a vector. Omit min_history.")
    schedule = Schedule(
        fit_function=fit_function,
        X=features,
        y=outputs,
        weights=as_weights(weights, row_count),
        row_inputs=ObservationData.from_arguments(row_options),
        options=options,
        windows=Windows(range(window, row_count + 1, step), None if expanding else window),
        half_life=half_life,
        min_history=min_history,
        warm_start=warm_start and "start" in parameters,
    )
    fitter = _find_window_fitter(fit_function)
    fitter.check_data(schedule)
    return RollingFits(schedule, fitter.fit_windows(schedule))


def _read_rows(label: str, values: object) -> Any:
    rows = as_sliceable(values)
    if not rows.shape:
        raise ValueError(
            f"{label} must have one row for each period, but it is a {type(values).__name__}. Pass an array or a frame."
        )
    return rows


def _require_time_order(**inputs: object) -> None:
    # Callers read `windows` as indices into their own data, so sorting it here would mislabel every fit.
    if find_time_order(**inputs) is not None:
        raise ValueError(
            "The dates in the index are not ascending, and fit_rolling takes windows of consecutive rows, oldest "
            "first. Parse dates that are text, and call sort_index() on every input, with level= if the dates are a "
            "level of a MultiIndex."
        )


def as_sliceable(values: Any) -> Any:
    """Return an input in a form that `take_rows` accepts."""
    if hasattr(values, "tocsr"):
        return values.tocsr()
    if hasattr(type(values), "collect"):
        raise ValueError("An input is a lazy frame. Call its collect() first.")
    return values if hasattr(values, "shape") else as_label_array(values, "an input")
