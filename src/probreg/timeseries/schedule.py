"""The windows of a rolling fit, and the arguments of each window's fit."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from probreg._data.observations import ObservationData
from probreg._typing import FloatArray, IndexArray
from probreg._validation import as_outputs, take_rows
from probreg._validation.row_errors import InvalidRowError
from probreg.errors import SingularScatterError, UnboundedLikelihoodError


@dataclass(frozen=True)
class Windows(Sequence[slice]):
    """The rows of each window, as slices."""

    ends: range
    length: int | None  # None for windows that all begin at row 0

    def __len__(self) -> int:
        return len(self.ends)

    @overload
    def __getitem__(self, index: int) -> slice: ...
    @overload
    def __getitem__(self, index: slice) -> Windows: ...
    def __getitem__(self, index: int | slice) -> slice | Windows:
        if isinstance(index, slice):
            return Windows(self.ends[index], self.length)
        end = self.ends[index]
        return slice(0 if self.length is None else end - self.length, end)


@dataclass(frozen=True, kw_only=True)
class Schedule[Fit]:
    """The validated arguments of `fit_rolling`. `X` and `y` keep the caller's types, and support `take_rows`."""

    fit_function: Callable[..., Fit]
    X: Any
    y: Any
    weights: FloatArray | None
    row_inputs: ObservationData  # the other inputs that have a value for each row
    options: dict[str, Any]
    windows: Windows
    half_life: float | None
    min_history: int | None
    warm_start: bool  # False also if `fit_function` takes no start

    @functools.cached_property
    def has_row_inputs(self) -> bool:
        return bool(self.row_inputs.get_arguments())

    def find_outputs(self, window: slice) -> IndexArray:
        """Return the indices of the outputs that a window fits."""
        if self.min_history is None:
            return np.arange(self.y.shape[1] if len(self.y.shape) > 1 else 1)
        observed = ~np.isnan(as_outputs(take_rows(self.y, window)))
        weights = self.options.get("sample_weight") if self.weights is None else self.weights[window]
        counts = np.count_nonzero(observed if weights is None else observed[weights > 0], axis=0)
        return np.flatnonzero(counts >= self.min_history)

    def compute_weights(self, rows: IndexArray, end: int) -> FloatArray:
        """Return the weights of `rows` in the window that stops before row `end`."""
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        return weights if self.half_life is None else weights * np.exp2((rows + 1 - end) / self.half_life)

    def fit_window(self, window: slice, **overrides: object) -> Fit:
        """Call `fit_function` on one window. An error from it names the window's rows."""
        options = self.options | overrides
        if self.has_row_inputs:
            options |= self.row_inputs.select_rows(window).get_arguments()
        if self.weights is not None or self.half_life is not None:
            options["sample_weight"] = self.compute_weights(np.arange(window.start, window.stop), window.stop)
        try:
            y = take_rows(self.y, window)
            if self.min_history is not None:
                if not len(outputs := self.find_outputs(window)):
                    raise ValueError(f"no output has {self.min_history} observed rows. Lower min_history.")
                y = _take_columns(y, outputs)
            return self.fit_function(None if self.X is None else take_rows(self.X, window), y, **options)
        except ValueError as error:
            if type(error) not in (ValueError, InvalidRowError, SingularScatterError, UnboundedLikelihoodError):
                raise
            prefix = f"In the window of rows {window.start} to {window.stop - 1}, counting from its first row"
            category = ValueError if isinstance(error, InvalidRowError) else type(error)
            raise category(f"{prefix}: {error}") from error


def _take_columns(frame: Any, indices: IndexArray) -> Any:
    if hasattr(frame, "column_names"):
        return frame.select(indices.tolist())
    return getattr(frame, "iloc", frame)[:, indices]
