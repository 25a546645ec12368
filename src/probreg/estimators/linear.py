"""The coefficients, standard errors and summaries that linear estimators share."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from probreg._data.observations import ObservationData
from probreg._formula.encoding import Encoder
from probreg._formula.terms import Layout
from probreg._results.batch import BatchResult
from probreg._typing import CovarianceType, DataLike, FloatArray, Seed, WeightType
from probreg._validation import as_flag, has_dask_input
from probreg.estimators.additive.predictor_terms import PredictorTerms, count_population_coefficients
from probreg.estimators.additive.terms import AdditiveEstimator
from probreg.estimators.base import Estimator, EstimatorAdapter, create_result_property
from probreg.estimators.inputs import Dataset
from probreg.inference import (
    CoefTable,
    Inference,
    Summary,
    Table,
    Test,
    fit_statistics,
    infer,
    quantile_residuals,
    summarize,
)
from probreg.inference.adapters import SupportsPrediction, adapt_fit
from probreg.inference.coefficients import Hypothesis
from probreg.inference.linear import attach_source_columns, infer_chunks, infer_result
from probreg.inference.mean_intervals import Interval, predict_mean_interval
from probreg.inference.missing_data import has_low_cost_missing_data
from probreg.inference.models import NamedCoefficients, build_model, build_models
from probreg.inference.robust_errors.robust import CovarianceOptions, resolve_cov_type
from probreg.inference.robust_errors.sandwich import find_serial_order
lazy from probreg.estimators.dask.chunked import encode_training_chunks


class MeanIntervalMixin:
    """Adds `predict_mean_interval` to an estimator whose result has standard errors."""

    def predict_mean_interval(
        self: SupportsPrediction,
        X: DataLike | None,
        coverage: float = 0.95,
        *,
        offset: ArrayLike | str | None = None,
        exposure: ArrayLike | str | None = None,
        trials: ArrayLike | str | None = None,
    ) -> Interval:
        """Compute a confidence interval for each row's mean, from the estimator's standard errors.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        coverage : float, default 0.95
            The probability that each interval covers, between 0 and 1.
        offset, exposure, trials : array_like of shape (rows,), float or str, optional
            As in `predict`, for a model that takes them.

        Returns
        -------
        lower, upper : ndarray
            With the shape of `predict`, or of a classifier's `predict_proba`.
        """
        return predict_mean_interval(self, X, coverage, offset=offset, exposure=exposure, trials=trials)


class LinearEstimator(MeanIntervalMixin, Estimator):
    """Takes Dask inputs, and delegates to `probreg.inference`. Model-based errors are computed on access."""

    coef_ = create_result_property("coef")
    intercept_ = create_result_property("intercept")
    loglik_ = create_result_property("loglik")
    n_iter_ = create_result_property("n_iter")
    converged_ = create_result_property("converged")

    @property
    def inference_(self) -> Inference:
        """The estimates with their covariance, intercepts included."""
        return attach_source_columns(self._get_or_compute_inference(), [self.encoder_])

    @property
    def std_errors_(self) -> FloatArray:
        """The standard errors of `coef_`: NaN where one is aliased or under the lasso, infinite where separated."""
        errors, shape = self._compute_errors_by_output()[:, int(self.encoder_.intercept) :], np.shape(self.coef_)
        return errors[:, : shape[-1]].reshape(shape)

    @property
    def intercept_std_error_(self) -> FloatArray | float:
        """The standard error of `intercept_`, or NaN if none is fitted."""
        errors = self._compute_errors_by_output()
        intercept_errors = errors[:, 0] if self.encoder_.intercept else np.full(len(errors), np.nan)
        return intercept_errors.reshape(np.shape(self.intercept_))[()]

    def coef_table(self, coverage: float = 0.95) -> CoefTable:
        """Tabulate each coefficient with its standard error, test and confidence interval.

        Parameters
        ----------
        coverage : float, default 0.95
            The probability that each interval covers, between 0 and 1.

        Returns
        -------
        CoefTable
            A dict of columns.
        """
        return self.inference_.coef_table(coverage)

    def summary(self, coverage: float = 0.95) -> Summary:
        """Summarize the fit's statistics and coefficients.

        Parameters
        ----------
        coverage : float, default 0.95
            The probability that each interval covers, between 0 and 1.

        Returns
        -------
        Summary
            Text that a notebook displays as HTML.
        """
        return summarize(self, self.inference_, coverage)

    def _get_or_compute_inference(self) -> Inference:
        self._require_fitted()
        with self._limit_threads():
            return vars(self).get("robust_inference_") or infer(self.result_)

    def _compute_errors_by_output(self) -> FloatArray:
        return self._get_or_compute_inference().std_errors.reshape(np.size(self.intercept_), -1).copy()

    def _encode_training_data(self, X: Any, observations: ObservationData, layout: Layout | None = None) -> Dataset:
        if has_dask_input(X, *observations.get_arguments().values()):
            return encode_training_chunks(self, X, observations, layout)
        return super()._encode_training_data(X, observations, layout)


class LikelihoodEstimator(Estimator):
    """Adds tests, information criteria and quantile residuals."""

    cov_type: CovarianceType = "model"
    lags: int | None = None
    weight_type: WeightType

    @property
    def inference_(self) -> Inference:
        raise NotImplementedError

    def aic(self) -> float:
        """Return Akaike's information criterion, which counts every estimated parameter. Lower is better."""
        return fit_statistics(self).aic

    def bic(self) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        return fit_statistics(self).bic

    def wald_test(self, hypothesis: Hypothesis, value: ArrayLike = 0.0) -> Test:
        """Test that coefficients, or linear combinations of them, equal `value`.

        Parameters
        ----------
        hypothesis : key, list of keys, dict of key to weight, or array of shape (restrictions, parameters)
            As in `Inference.wald_test`. The key ``"area"`` selects all coefficients of that column.
        value : float or array of shape (restrictions,), default 0
            The value of each restriction under the null hypothesis.

        Returns
        -------
        Test
        """
        return self.inference_.wald_test(hypothesis, value)

    def _compute_quantile_residuals(self, X: Any, observations: ObservationData, rng: Seed = None) -> FloatArray:
        """Use the plug-in distribution, since the predictive one is too wide for training rows."""
        data = self._encode_labeled_data(X, observations)
        estimator = copy.copy(self)
        estimator.result_ = replace(self.result_, parameter_uncertainty=False)
        y, distribution, _ = estimator._predict_weighted_rows(data)
        with self._limit_threads():
            return quantile_residuals(distribution, y, rng)

    def _get_result_observations(self, data: Dataset) -> ObservationData:
        """Return the encoded observations, with `y` as the family of `result_` reads it."""
        return data


class MaximumLikelihoodEstimator(LinearEstimator, LikelihoodEstimator):
    """Adds robust errors and warm starts."""

    warm_start: bool = False

    def _get_options(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _get_previous_fit(self) -> tuple[Any, Encoder] | None:
        """Return what a warm start needs, before the next fit discards it."""
        is_warm_start = as_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        return (self.result_, self.encoder_) if is_warm_start else None

    def _select_start(self, previous_fit: tuple[Any, Encoder] | None) -> Any:
        """Return the previous result if it has the same features. A cross-validation fold may lack a level."""
        if previous_fit is None:
            return None
        result, encoder = previous_fit
        return result if (encoder.names, encoder.intercept) == (self.encoder_.names, self.encoder_.intercept) else None

    def _encode_training_data(self, X: Any, observations: ObservationData, layout: Layout | None = None) -> Dataset:
        data = super()._encode_training_data(X, observations, layout)
        if not isinstance(self.cov_type, str) or self.cov_type != "newey_west":
            return data
        time_order = find_serial_order(X=X, y=observations.y, sample_weight=observations.sample_weight)
        return replace(data, time_order=time_order)

    def _fit_result(self, fit_function: Callable[..., Any], data: Dataset, **options: Any) -> None:
        """Set `result_`, and compute the standard errors that need the training data."""
        cov_type = resolve_cov_type(self.cov_type, self.lags, data.clusters is not None)
        arguments = data.get_fit_arguments()
        result = fit_function(
            data.X, data.y, fit_intercept=self.encoder_.intercept, weight_type=self.weight_type, **arguments, **options
        )
        if cov_type != "model" or has_low_cost_missing_data(result, data.y):
            covariance_options = CovarianceOptions(
                cov_type=cov_type, lags=self.lags, weight_type=self.weight_type, time_order=data.time_order
            )
            if data.dask_inputs is None:
                observations = self._get_result_observations(data)
                with self._limit_threads():
                    self.robust_inference_ = infer_result(result, data.X, observations, covariance_options)
            else:
                fitted = copy.copy(self)
                fitted.result_ = result
                self.robust_inference_ = infer_chunks(adapt_fit(fitted), *data.dask_inputs, covariance_options)
        self.result_ = result


@adapt_fit.register(LikelihoodEstimator)
class MaximumLikelihoodAdapter[EstimatorType: LikelihoodEstimator](EstimatorAdapter[EstimatorType]):
    """Also encodes the training data, from which robust errors are computed."""

    def __init__(self, estimator: EstimatorType) -> None:
        super().__init__(estimator)
        self.weight_type = estimator.weight_type
        self.stored_inference = vars(estimator).get("robust_inference_")

    def encode_training_data(self, X: Any, observations: ObservationData) -> tuple[Any, ObservationData]:
        if observations.y is None and (X is None or not self.response_names):
            return X, observations
        data = self.estimator._encode_labeled_data(X, observations)
        return data.X, self.estimator._get_result_observations(data)


class GLMEstimator(MaximumLikelihoodEstimator, AdditiveEstimator):
    """Describes the terms of a `GLMFit`, or of one for each column of `y`."""

    @property
    def coef_(self) -> FloatArray:
        """The coefficients of the linear terms and the smooths. Random and fixed effects have their own attributes."""
        self._require_fitted()
        return self.result_.coef[..., : self._count_coefficients()]

    @property
    def feature_names_(self) -> list[str]:
        """The names of the encoded features, in the order of the coefficients."""
        return super().feature_names_[: self._count_coefficients()]

    def _count_coefficients(self) -> int:
        additive = None if isinstance(self.result_, BatchResult) else self.result_.additive
        return count_population_coefficients(additive, 0, self.result_.coef.shape[-1])

    @property
    def edf_(self) -> float:
        """The effective degrees of freedom, with the intercept and any absorbed effects."""
        self._require_fitted()
        return float(sum(model.rank for model in build_models(self.result_)))

    def coef_table(self, coverage: float = 0.95) -> CoefTable:
        """Tabulate the coefficients of the linear terms with their standard errors, tests and confidence intervals.

        Parameters
        ----------
        coverage : float, default 0.95
            The probability that each interval covers, between 0 and 1.

        Returns
        -------
        CoefTable
            A dict of columns. `term_table` describes smooths and random effects.
        """
        return self._tabulate_linear_coefficients(self.inference_, coverage)

    def _list_predictors(self) -> list[PredictorTerms]:
        is_batch = isinstance(self.result_, BatchResult)
        coefficients = NamedCoefficients(self.result_) if is_batch else build_model(self.result_)
        additive = None if is_batch else self.result_.additive
        return [
            PredictorTerms(
                label=label,
                encoder=self.encoder_,
                coef=coef,
                first_slope=(index + 1) * len(coefficients.terms) - len(coef),
                term_fits=tuple(fit for fit in (additive.terms if additive else ()) if fit.predictor == index),
            )
            for index, (label, coef) in enumerate(
                zip(coefficients.outputs or [None], np.atleast_2d(self.result_.coef), strict=True)
            )
        ]


@adapt_fit.register(GLMEstimator)
class GLMAdapter[EstimatorType: GLMEstimator](MaximumLikelihoodAdapter[EstimatorType]):
    def build_summary_tables(self, inference: Inference, coverage: float) -> tuple[CoefTable, list[Table]]:
        estimator = self.estimator
        return estimator._tabulate_linear_coefficients(inference, coverage), estimator._list_term_tables(inference)
