"""The estimator of the dynamic panel model."""

import copy
from typing import Any, Self, override

import numpy as np

from probreg._data.observations import ObservationData
from probreg._runtime.progress import track_progress
from probreg._typing import DataLike, FloatArray, MissingPolicy
from probreg._validation import as_features, as_outputs, as_weights, select_columns
from probreg.distributions.base import Distribution
from probreg.estimators.base import create_result_property
from probreg.estimators.regressor import BaseRegressor
from probreg.timeseries.volatility.api import fit_dynamic
from probreg.timeseries.volatility.inputs import convert_series_to_row, read_dates
from probreg.timeseries.volatility.result import DateLike, DatesLike


class DynamicRegressor(BaseRegressor):
    """The joint distribution of the next row of returns, with scales, tails and correlations that change in time.

    Rows are in time order, so cross-validate with `TimeSeriesSplit`. `X` holds known factors' returns, or is None.

    Parameters
    ----------
    correlation_half_life : float, default 500
        The number of rows over which a row's weight in the long-term correlation halves.
    refit_interval : int, default 63
        The number of rows between refits of the long-term correlation.
    parameter_uncertainty : bool, default True
        Whether predictions are widened for the errors of the scale regressions.
    n_threads : int, optional
        The maximum number of threads.

    Attributes
    ----------
    n_obs_ : int
        The number of rows so far.
    last_date_ : numpy.datetime64 or None
        The date of the last row, if the rows have dates.
    result_ : DynamicFit
        The result of the underlying fit, which holds further details.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> returns = (rng.standard_t(5, (501, 1)) + rng.standard_t(4, (501, 3))) / 100
    >>> model = pr.DynamicRegressor().fit(None, returns[:500]).partial_fit(None, returns[500:])
    >>> model.predict_dist(None)
    MultivariateShockSum(shape=(1,), outputs=3, shocks=4)
    """

    missing: MissingPolicy = "marginalize"

    n_obs_ = create_result_property("n_obs")
    last_date_ = create_result_property("last_date")

    def __init__(
        self,
        *,
        correlation_half_life: float = 500,
        refit_interval: int = 63,
        parameter_uncertainty: bool = True,
        n_threads: int | None = None,
    ) -> None:
        self.correlation_half_life = correlation_half_life
        self.refit_interval = refit_interval
        self.parameter_uncertainty = parameter_uncertainty
        self.n_threads = n_threads

    def fit(self, X: DataLike | None, y: DataLike | None = None, *, dates: DatesLike | None = None) -> Self:
        """Fit the model to a history of rows. If they are rejected, the estimator keeps its previous fit.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, factors), or None
            The returns of known factors, in the same rows as `y`.
        y : array_like or data frame of shape (rows, outputs) or (rows,), or column names
            Returns, oldest first. NaN is a missing value.
        dates : array_like of shape (rows,), optional
            By default, the pandas index of `y` or `X`.

        Returns
        -------
        self
        """
        fitted = copy.copy(self)
        data = fitted._encode_training_data(X, ObservationData(y=y))
        row_dates = read_dates(dates, len(as_outputs(data.y)), None, y=y, X=X)
        fitted.result_ = fit_dynamic(data.X, data.y, dates=row_dates, **self.get_params())
        self.__dict__.clear()
        self.__dict__.update(fitted.__dict__)
        return self

    def partial_fit(self, X: DataLike | None, y: DataLike | None = None, *, dates: DatesLike | None = None) -> Self:
        """Continue the fit with the rows that follow. The first call is `fit`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, factors), or None
            The returns of known factors, in the same rows as `y`.
        y : array_like or data frame of shape (rows, outputs) or (outputs,), or column names, optional
            May be omitted if the fit read it from `X`.
        dates : date or array_like of shape (rows,), optional
            By default, the pandas index of `y` or `X`.

        Returns
        -------
        self
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, dates=dates)
        features, outputs, row_dates = self._read_later_rows(X, y, dates)
        self.result_ = self.result_.update(features, outputs, dates=row_dates)
        return self

    def _read_later_rows(self, X: Any, y: Any, dates: Any) -> tuple[Any, Any, Any]:
        """Return the encoded factors, the outputs and the dates."""
        self._require_fitted()
        if self.result_.n_outputs > 1 and not self.responses_:
            y = np.atleast_2d(y) if type(y) is np.ndarray else convert_series_to_row(y)
        elif np.isscalar(y) and not isinstance(y, str):
            y = [y]
        outputs = self._encode_labeled_data(X, ObservationData(y=y)).y if self.responses_ else y
        row_count = len(as_outputs(outputs))
        return (
            self._encode_factors(X),
            outputs,
            read_dates(dates, row_count, None, y=y, X=X if np.ndim(X) == 2 else None),
        )

    def _encode_factors(self, X: DataLike | None) -> Any:
        self._require_fitted()
        return None if X is None else self._encode_new_data(X).X

    def predict(self, X: DataLike | None) -> FloatArray:
        """Predict the mean of the next row.

        Parameters
        ----------
        X : array_like or data frame of shape (scenarios, factors), or None
            Each row is a scenario for the factors in the next row. None integrates them out.

        Returns
        -------
        ndarray of shape (scenarios, outputs) or (scenarios,)
        """
        return self.predict_dist(X).mean()

    def predict_dist(
        self,
        X: DataLike | None,
        *,
        date: DateLike | None = None,
        horizon: int = 1,
        compound: bool = True,
        include_factors: bool = False,
    ) -> Distribution:
        """Predict the distribution of the next row, or of the return over the next `horizon` rows.

        Parameters
        ----------
        X : array_like or data frame of shape (scenarios, factors), or None
            Each row is a scenario for the factors in the next row. None integrates them out.
        date, horizon, compound, include_factors
            As in `DynamicFit.predict_dist`.

        Returns
        -------
        MultivariateShockSum
        """
        factors = self._encode_factors(X)
        return self.result_.predict_dist(
            factors, date=date, horizon=horizon, compound=compound, include_factors=include_factors
        )

    def score(self, X: DataLike | None, y: DataLike | None = None, sample_weight: DataLike | None = None) -> float:
        """Compute the mean log score of the rows that follow the fit, each forecast from the rows before it.

        The estimator does not change.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, factors), or None
            The returns of known factors, in the same rows as `y`.
        y : array_like or data frame of shape (rows, outputs) or (rows,), or column names, optional
            The observed outcomes.
        sample_weight : array_like of shape (rows,), optional
            The weight of each row.

        Returns
        -------
        float
            Higher is better.
        """
        return self.__probreg_log_score__(X, ObservationData(y=y, sample_weight=sample_weight))

    @override
    def __probreg_log_score__(self, X: DataLike | None, observations: ObservationData) -> float:
        factors, y, dates = self._read_later_rows(X, observations.y, None)
        fit = self.result_
        fit.update(factors, y, dates=dates)  # rejects invalid rows under their indices in the whole input
        outputs = as_features(as_outputs(select_columns(y, fit.output_names, "y")))
        factors, scores = as_features(factors, len(outputs)), np.empty(len(outputs))
        weights = as_weights(observations.sample_weight, len(outputs))
        for row in track_progress(range(len(outputs)), "Scoring"):
            rows, date = slice(row, row + 1), None if dates is None else dates[row]
            scores[row] = fit.predict_dist(factors[rows], date=date).log_score(outputs[row]).item()
            fit = fit.update(factors[rows], outputs[rows], dates=date)
        is_scored = ~np.isnan(outputs).all(axis=1)
        return float(np.average(scores[is_scored], weights=None if weights is None else weights[is_scored]))
