"""The base of all estimators: scikit-learn's conventions, the encoding of inputs, and the mean log score."""

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from probreg._data.observations import CENSORING_INPUT_NAMES, NO_OBSERVATIONS, PREDICTION_INPUT_NAMES, ObservationData
from probreg._formula.encoding import Encoder, fit_encoder
from probreg._formula.formulas import require_safe_formula
from probreg._formula.terms import Layout
from probreg._runtime.threads import limit_default_threads
from probreg._typing import DataLike, FloatArray, MissingPolicy, UnseenPolicy
from probreg._validation import as_flag, exclude_empty_rows, require_choice
from probreg._validation.columns import as_numeric
from probreg._validation.frames import MAX_COPIED_ROWS, FrameReader, as_frame_reader
from probreg.distributions.base import Distribution
from probreg.estimators.inputs import Dataset, InputReader, find_responses, read_features, reject_duplicate_outputs
from probreg.estimators.rates import compute_extended_log_mass, is_fractional
from probreg.inference.adapters import FitAdapter, adapt_fit
from probreg.inference.coefficients import Inference
from probreg.inference.linear import attach_source_columns
from probreg.scoring import compute_mean_score, log_score

# The observed outputs, their predicted distribution, and their weights in a score.
type ObservedRows = tuple[np.ndarray, Distribution, FloatArray | None]
# The inputs whose column a constructor or a fit may name, so that later calls read it too.
NAMED_INPUTS = (*PREDICTION_INPUT_NAMES, *CENSORING_INPUT_NAMES)


def create_result_property(name: str, doc: str | None = None) -> Any:
    """Return a fitted attribute that reads the attribute `name` of the estimator's `result_`."""

    def get_attribute(self: Estimator) -> object:
        self._require_fitted()
        return getattr(self.result_, name)

    return property(get_attribute, doc=doc)


class Estimator(BaseEstimator):
    """The base of all estimators.

    A subclass's `fit` calls `_encode_training_data` and sets `result_`, and its predictions call `_encode_new_data`.
    It implements `_predict_weighted_rows`, and may override the other methods in the section "Hooks".
    """

    _layout: ClassVar[Layout] = "dense"  # See Encoder.
    _has_class_labels: ClassVar[bool] = False

    # The options that this class reads, with their values for a subclass whose constructor lacks them. A constructor
    # may also take each of NAMED_INPUTS as the name of a column.
    formula: Any = None
    unseen: UnseenPolicy = "error"
    missing: MissingPolicy = "raise"
    fit_intercept: bool = True
    alpha: Any = 0.0
    n_threads: int | None = None

    result_: Any
    encoder_: Encoder

    def __sklearn_is_fitted__(self) -> bool:
        return "result_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._layout == "design"
        tags.input_tags.allow_nan = self._layout == "codes"
        return tags

    @property
    def feature_names_(self) -> list[str]:
        """The names of the encoded features, in the order of the coefficients."""
        self._require_fitted()
        return list(getattr(self.result_, "feature_names", None) or self.encoder_.names)

    def __probreg_scoring_data__(self, X: DataLike | None, observations: ObservationData) -> ObservedRows:
        """Return the arguments of a metric. As in the fit, a row without any observed output gets weight 0."""
        y, distribution, weights = self._predict_weighted_rows(self._encode_labeled_data(X, observations))
        return y, distribution, exclude_empty_rows(y, weights) if self.missing == "marginalize" else weights

    def __probreg_log_score__(self, X: DataLike | None, observations: ObservationData) -> float:
        y, distribution, weights = self.__probreg_scoring_data__(X, observations)
        with self._limit_threads():
            if is_fractional(y, distribution):
                return compute_mean_score(compute_extended_log_mass, y, distribution, weights, add_outputs=True)
            return log_score(y, distribution, sample_weight=weights)

    def _require_fitted(self) -> None:
        """Raise as `check_is_fitted` does. That function builds the tags, which is slow relative to a small call."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _check_storable(self) -> None:
        """A loaded estimator may be refitted, so the text of its formulas must be as safe as their terms."""
        for text in self.formula.values() if isinstance(self.formula, dict) else [self.formula]:
            if text is not None:
                require_safe_formula(text)

    def _limit_threads(self) -> contextlib.AbstractContextManager[None]:
        return limit_default_threads(self.n_threads)

    # Hooks

    def _keeps_all_levels(self) -> bool:
        """Under a penalty there is no reference level, so that the fit does not depend on the order of the levels."""
        return bool(self.alpha if isinstance(self.alpha, float) else np.any(self.alpha))

    def _find_response_formula(self) -> str | None:
        """Return the formula that may have a left side."""
        return self.formula

    def _list_feature_options(self, has_exposure: bool) -> list[dict[str, Any]]:
        """Return the `formula` or the `columns` of each encoder."""
        return [{"formula": self.formula}]

    def _replace_encoders(self, replace_encoder: Callable[[Encoder], Encoder]) -> None:
        self.encoder_ = replace_encoder(self.encoder_)

    def _get_encoding_options(self, data: Dataset) -> dict[str, Any]:
        """Return further keyword arguments of `fit_encoder`."""
        return {}

    def _convert_outputs(self, y: Any) -> Any:
        """Validate `y` as the caller passed it or as it was read from X."""
        return as_numeric(y, "y")

    def _encode_features(self, data: Dataset) -> Any:
        """Return the features of rows after the fit. A model with several encoders overrides this."""
        return self._apply_encoder(self.encoder_, data)

    def _apply_encoder(self, encoder: Encoder, data: Dataset) -> Any:
        with self._limit_threads():
            return encoder.transform(
                data.X, unseen=self.unseen, weights=data.sample_weight, is_prediction=data.y is None
            )

    def _fit_output_encoding(self, data: Dataset) -> None:
        """Learn what `_encode_outputs` needs."""

    def _encode_outputs(self, data: Dataset) -> Any:
        """Return `y` as the fit function takes it."""
        return data.y

    def _predict_weighted_rows(self, data: Dataset) -> ObservedRows:
        """Return the outputs, the predicted distribution and the weights of the rows with `sample_weight > 0`."""
        raise NotImplementedError

    # Inputs

    def _encode_training_data(self, X: Any, observations: ObservationData, layout: Layout | None = None) -> Dataset:
        """Discard the previous fit, fit `encoder_`, and return the encoded inputs."""
        data = self._start_fit(X, observations, self.formula)
        with self._limit_threads():
            self.encoder_, features = fit_encoder(
                data.X,
                layout or self._layout,
                weights=data.sample_weight,
                formula=self.formula,
                exclude=data.non_feature_columns,
                intercept=as_flag("fit_intercept", self.fit_intercept),
                keep_all_levels=self._keeps_all_levels(),
                **self._get_encoding_options(data),
            )
        self._fit_output_encoding(data)
        return data.replace_features(features, y=self._encode_outputs(data))

    def _start_fit(self, X: Any, observations: ObservationData, formula: str | None) -> Dataset:
        """Discard the previous fit, record the columns of X, and return the inputs before encoding."""
        for name in [name for name in vars(self) if name[-1] == "_" != name[0]]:
            delattr(self, name)
        require_choice("unseen", self.unseen, ("error", "base"))
        inputs = observations.get_arguments(NAMED_INPUTS)
        for name in NAMED_INPUTS:
            if (column := vars(self).get(name)) is None:
                continue
            if not isinstance(column, str):
                raise ValueError(f"{name} in the constructor must name a column of X. Pass values to fit({name}=...).")
            if name in inputs:
                raise ValueError(f"{name} is both the column {column!r} and an argument of fit. Leave one of them out.")
            inputs[name] = column
        self.named_inputs_ = {name: value for name, value in inputs.items() if isinstance(value, str)}
        frame = as_frame_reader(X)
        self.responses_ = () if frame is None else find_responses(observations.y, formula, frame)
        data = self._read_dataset(X, observations, frame)
        if data.y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if frame is not None:
            self.feature_names_in_ = np.array(frame.names, object)
            self.n_features_in_ = len(frame.names)
        else:
            self.n_features_in_ = 0 if X is None else data.X.shape[1]
        return data

    def _encode_new_data(
        self, X: Any, observations: ObservationData = NO_OBSERVATIONS, *, allow_design: bool = False
    ) -> Dataset:
        """Return the rows to predict for, encoded as in the fit. With `allow_design`, a long frame is not expanded."""
        self._require_fitted()
        is_pandas_series = hasattr(type(X), "iloc") and X.ndim == 1
        if is_pandas_series and self.n_features_in_ > 1 and X.name not in vars(self).get("feature_names_in_", ()):
            X = X.to_frame().T  # One row of a frame.
        data = self._read_dataset(X, observations, as_frame_reader(X), reads_responses=False)
        if allow_design and isinstance(data.X, FrameReader) and data.X.row_count > MAX_COPIED_ROWS:
            return data.replace_features(self._apply_encoder(self.encoder_.replace_layout("design"), data))
        return data.replace_features(self._encode_features(data))

    def _encode_labeled_data(self, X: Any, observations: ObservationData) -> Dataset:
        """Return rows with their outputs, encoded as in the fit. Rows of weight 0 may hold invalid values."""
        self._require_fitted()
        reject_duplicate_outputs(observations.y, self.responses_)
        data = self._read_dataset(X, observations, as_frame_reader(X))
        if data.y is None:
            raise ValueError("Scoring needs the outputs, but y is None.")
        return data.replace_features(self._encode_features(data), y=self._encode_outputs(data))

    def _read_dataset(
        self, X: Any, observations: ObservationData, frame: FrameReader | None, *, reads_responses: bool = True
    ) -> Dataset:
        """Return the inputs before encoding. The columns that the fit named supply those that are not passed."""
        if self.named_inputs_:
            names = self.named_inputs_.keys() - (() if reads_responses else CENSORING_INPUT_NAMES)
            named_inputs = {name: self.named_inputs_[name] for name in names}
            observations = ObservationData(**named_inputs | observations.get_arguments())
        if observations is NO_OBSERVATIONS and not reads_responses:
            return read_features(X, frame)
        y = observations.y
        if type(y) is np.ndarray and y.ndim and not self.responses_ and len(observations.get_arguments()) == 1:
            data = read_features(X, frame, y)
        else:
            reader = InputReader(
                responses=self.responses_ if reads_responses else (),
                allows_missing_outputs=self.missing == "marginalize",
                has_class_labels=self._has_class_labels,
            )
            with self._limit_threads():
                data = reader.read_dataset(X, frame, observations)
        y = None if data.y is None else self._convert_outputs(data.y)
        return data if y is data.y else data.replace_features(data.X, y=y)


@adapt_fit.register(Estimator)
class EstimatorAdapter[EstimatorType: Estimator](FitAdapter):
    """Gives `probreg.inference` an estimator's result and its encoding."""

    def __init__(self, estimator: EstimatorType) -> None:
        estimator._require_fitted()
        super().__init__(estimator.result_)
        # The copy keeps a lazy Dask result from changing if the estimator is refitted before it is computed.
        # copy.copy would call scikit-learn's pickling hooks, which take a tenth of a small call's time.
        self.estimator: EstimatorType = object.__new__(type(estimator))
        self.estimator.__dict__ = dict(vars(estimator))
        self.n_threads = estimator.n_threads
        self.response_names = tuple(variable.name for variable in estimator.responses_)

    def encode_new_data(self, X: Any, observations: ObservationData) -> tuple[Any, ObservationData]:
        data = self.estimator._encode_new_data(X, observations)
        return data.X, data

    def attach_source_columns(self, inference: Inference) -> Inference:
        encoder = vars(self.estimator).get("encoder_")
        return inference if encoder is None else attach_source_columns(inference, [encoder])
