"""The interface through which `fit_rolling` fits a sequence of windows, and its general implementations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from probreg._validation import as_numbers, get_column_names, require_finite
from probreg.timeseries.schedule import Schedule

_MISSING_OUTPUT_HINT = 'Fill it in, give the row no weight, or pass missing="marginalize" to a normal or t fit.'


class WindowFitter(Protocol):
    """The rolling algorithm of one fit function. `rolling._list_window_fitters` registers it."""

    def check_data(self, schedule: Schedule[Any]) -> None:
        """Raise, before any fit, for values that some window would reject."""

    def fit_windows(self, schedule: Schedule[Any]) -> Iterator[Any]:
        """Yield the fit of each window, oldest first."""


class GenericWindowFitter:
    """Refits each window, from the previous fit if the function takes `start`."""

    def check_data(self, schedule: Schedule[Any]) -> None:
        """An unknown function may accept any value."""

    def fit_windows(self, schedule: Schedule[Any]) -> Iterator[Any]:
        overrides: dict[str, object] = {}
        for window in schedule.windows:
            try:
                fit = schedule.fit_window(window, **overrides)
            except ValueError:
                # The previous fit may be invalid as a start, as when a class or an output has left the window.
                if not overrides:
                    raise
                fit = schedule.fit_window(window, start=None)
            if schedule.warm_start:
                overrides = {"start": fit}
            yield fit


@dataclass(frozen=True, kw_only=True)
class LinearWindowFitter(GenericWindowFitter):
    """For models that need finite values. An error names the row in the full data."""

    marginalizes_features: bool = False  # whether missing="marginalize" also applies to X

    def check_data(self, schedule: Schedule[Any]) -> None:
        windows, rows = schedule.windows, np.arange(schedule.y.shape[0])
        is_used = rows < windows.ends[-1]
        if windows.length is not None:
            is_used &= rows % windows.ends.step < windows.length
        weights = is_used if schedule.weights is None else is_used * schedule.weights
        allow_nan = schedule.options.get("missing") == "marginalize"
        for label, values in (("X", schedule.X), ("y", schedule.y)):
            if not hasattr(values, "__array__"):
                continue
            try:
                array, names = as_numbers(values, label), get_column_names(values)
            except ValueError:
                continue  # class labels, or input that the first fit rejects
            if label == "X":
                require_finite(array, label, weights, names, allow_nan=allow_nan and self.marginalizes_features)
            else:
                require_finite(array, label, weights, names, allow_nan=allow_nan, hint=_MISSING_OUTPUT_HINT)
