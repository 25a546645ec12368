"""The predictions and the score of the regressors."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.observations import NO_OBSERVATIONS, ObservationData, collect_prediction_inputs
from probreg._typing import DataLike, FloatArray, LabelsLike
from probreg._validation import as_outputs, require_finite, require_same_index, select_columns
from probreg._validation.frames import as_frame_reader
from probreg._validation.options import has_precision_weights
from probreg.distributions.base import Distribution
from probreg.estimators.base import Estimator, ObservedRows
from probreg.estimators.inputs import Dataset, resolve_column, select_weighted_rows
from probreg.families.binomial import count_successes
from probreg.scoring.censoring import condition_on_bounds


class BaseRegressor(RegressorMixin, Estimator):
    """Delegates predictions to the `predict` and `predict_dist` of `result_`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # scikit-learn's threshold is for R squared, not for a log score.
        tags.target_tags.multi_output = True
        return tags

    def _predict_mean(self, data: Dataset) -> FloatArray:
        with self._limit_threads():
            return self.result_.predict(data.X, **data.get_prediction_arguments())

    def _predict_distribution(self, data: Dataset, precision_weights: DataLike | None = None) -> Distribution:
        arguments = data.get_prediction_arguments()
        if precision_weights is not None:
            arguments["sample_weight"] = precision_weights
        with self._limit_threads():
            return self.result_.predict_dist(data.X, **arguments)

    def _predict_new_distribution(self, X: Any, observations: ObservationData, sample_weight: object) -> Distribution:
        self._require_fitted()
        if sample_weight is None:
            return self._predict_distribution(self._encode_new_data(X, observations))
        if not has_precision_weights(self.result_):
            raise ValueError(
                'sample_weight in predict_dist requires a fit with weight_type="precision". Other weights do not '
                "change a row's distribution, so leave it out."
            )
        data = self._encode_new_data(X, observations)
        require_same_index(X=X, sample_weight=sample_weight)
        return self._predict_distribution(data, resolve_column(sample_weight, "sample_weight", as_frame_reader(X)))

    def _predict_weighted_rows(self, data: Dataset) -> ObservedRows:
        names = self.result_.output_names
        y = as_outputs(select_columns(data.y, names, "y"))
        # The lower end of an interval may be infinite.
        finite_y = y if data.y_upper is None else np.where(np.isneginf(y), 0, y)
        require_finite(finite_y, "y", data.sample_weight, names, allow_nan=self.missing == "marginalize")
        data = select_weighted_rows(dataclasses.replace(data, y=y))
        # Precision weights set each row's dispersion. As in the likelihood, each row then counts once.
        is_precision = has_precision_weights(self.result_)
        distribution = self._predict_distribution(data, data.sample_weight if is_precision else None)
        # With trials, y is a proportion, and the distribution is that of the count.
        y = data.y if data.trials is None else count_successes(data.y, data.trials)
        is_column = y.shape[1:] == (1,) and len(distribution.shape) + len(distribution.event_shape) < 2
        y = y[:, 0] if is_column else y
        return y, condition_on_bounds(distribution, y, data), None if is_precision else data.sample_weight


class Regressor(BaseRegressor):
    """A regressor whose predictions need only X."""

    _predicts_mean_from_design: ClassVar[bool] = False  # whether `result_.predict` takes a Design

    @dispatch_dask_inputs
    def predict(self, X: DataLike | None) -> FloatArray:
        """Predict the mean of the outputs.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        return self._predict_mean(self._encode_new_data(X, allow_design=self._predicts_mean_from_design))

    @dispatch_dask_inputs
    def predict_dist(self, X: DataLike | None, *, sample_weight: DataLike | None = None) -> Distribution:
        """Predict the distribution of the outputs.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        sample_weight : array_like of shape (rows,) or str, default 1
            Divides each row's dispersion. It requires a fit with precision weights.

        Returns
        -------
        Distribution
            One for each row.
        """
        return self._predict_new_distribution(X, NO_OBSERVATIONS, sample_weight)

    @dispatch_dask_inputs
    def score(self, X: DataLike | None, y: DataLike | None = None, sample_weight: DataLike | None = None) -> float:
        """Compute the weighted mean log score.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the fit read it from `X`.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row.

        Returns
        -------
        float
            Higher is better.
        """
        return self.__probreg_log_score__(X, ObservationData(y=y, sample_weight=sample_weight))


class ExposureRegressor(BaseRegressor):
    """A regressor that also takes an offset, an exposure or trials, as values or as the name of a column of X."""

    @dispatch_dask_inputs
    def predict(
        self,
        X: DataLike | None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
    ) -> FloatArray:
        """Predict the mean of the outputs.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        offset, exposure, trials : array_like of shape (rows,), float or str, optional
            By default the columns that the fit named.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        # The binomial mean is a probability, which does not depend on the trials, so X need not have their column.
        if trials is None and "trials" in vars(self).get("named_inputs_", ()):
            trials = 1.0
        observations = collect_prediction_inputs(offset, exposure, trials)
        return self._predict_mean(self._encode_new_data(X, observations))

    @dispatch_dask_inputs
    def predict_dist(
        self,
        X: DataLike | None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        sample_weight: DataLike | None = None,
    ) -> Distribution:
        """Predict the distribution of the outputs.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        offset, exposure, trials : array_like of shape (rows,), float or str, optional
            By default the columns that the fit named.
        sample_weight : array_like of shape (rows,) or str, default 1
            Divides each row's dispersion. It requires a fit with precision weights.

        Returns
        -------
        Distribution
            One for each row.
        """
        observations = collect_prediction_inputs(offset, exposure, trials)
        return self._predict_new_distribution(X, observations, sample_weight)

    @dispatch_dask_inputs
    def score(
        self,
        X: DataLike | None,
        y: LabelsLike | None = None,
        sample_weight: DataLike | None = None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        right_censored: DataLike | None = None,
        left_censored: DataLike | None = None,
        y_upper: DataLike | None = None,
        truncated_below: DataLike | None = None,
        truncated_above: DataLike | None = None,
    ) -> float:
        """Compute the weighted mean log score.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the fit read it from `X`.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row.
        offset, exposure, trials : array_like of shape (rows,), float or str, optional
            By default the columns that the fit named.
        right_censored, left_censored, y_upper : array_like of shape (rows,) or str, optional
            A censored row scores the log probability of its interval. By default the columns that the fit named.
        truncated_below, truncated_above : array_like of shape (rows,), float or str, optional
            The score is conditional on the range between them. By default the columns that the fit named.

        Returns
        -------
        float
            Higher is better.
        """
        inputs = ObservationData(
            y=y,
            sample_weight=sample_weight,
            offset=offset,
            exposure=exposure,
            trials=trials,
            right_censored=right_censored,
            left_censored=left_censored,
            y_upper=y_upper,
            truncated_below=truncated_below,
            truncated_above=truncated_above,
        )
        return self.__probreg_log_score__(X, inputs)

    def __probreg_log_score__(self, X: DataLike | None, observations: ObservationData) -> float:
        """Score continuous proportions as the fit does, by the Bernoulli likelihood."""
        self._require_fitted()
        if observations.trials is None and np.any(self.result_.has_fractional_response):
            observations = dataclasses.replace(observations, trials=1)
        return super().__probreg_log_score__(X, observations)
