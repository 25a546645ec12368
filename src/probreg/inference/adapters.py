"""One interface for fit results and for the estimators that wrap them."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

from probreg._data.observations import ObservationData
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.inference.coefficients import Inference
from probreg.inference.tables import CoefTable, Table


class SupportsPrediction(Protocol):
    """A fit result or a fitted estimator."""

    @property
    def predict_dist(self) -> Callable[..., Distribution]: ...


class FitAdapter:
    """The adapter of a fit result, whose inputs need no encoding. Estimators register a subclass with `adapt_fit`."""

    n_threads: int | None = None
    weight_type: str = "auto"
    # An estimator's names for the outputs, if it read them from a data frame.
    response_names: tuple[str, ...] = ()
    # A classifier's labels, in the order in which its result numbers them.
    class_labels: list[object] | None = None
    # What an estimator computed from the data during `fit`, if anything.
    stored_inference: Inference | None = None

    def __init__(self, result: Any) -> None:
        self.result = result

    def get_model_source(self) -> object:
        """Return what `build_model` takes: the result, or a `Model` that also knows an estimator's options."""
        return self.result

    def encode_training_data(self, X: Any, observations: ObservationData) -> tuple[Any, ObservationData]:
        """Return the inputs as the fit function received them, with `y` as the result's family reads it."""
        return X, observations

    def encode_new_data(self, X: Any, observations: ObservationData) -> tuple[Any, ObservationData]:
        """Return the inputs as the result's `predict` takes them."""
        return X, observations

    def attach_source_columns(self, inference: Inference) -> Inference:
        """Return `inference` with its `terms_by_column`."""
        return inference

    def build_summary_tables(self, inference: Inference, coverage: float) -> tuple[CoefTable, list[Table]]:
        """Return the coefficients that a summary shows, and the tables of terms that follow them."""
        return inference.coef_table(coverage), []

    def arrange_mean_bounds(self, bounds: FloatArray) -> FloatArray:
        """Return the result's lower and upper bounds, stacked on the first axis, in the caller's order of classes."""
        return bounds


@functools.singledispatch
def adapt_fit(fit: object) -> FitAdapter:
    """Return the adapter of a result or a fitted estimator."""
    return FitAdapter(fit)
