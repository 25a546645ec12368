"""Distributional regression as a scikit-learn estimator."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from probreg._data.dask.chunks import Chunks
from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.observations import ObservationData
from probreg._data.responses import has_free_df, has_free_power
from probreg._formula.encoding import Encoder, fit_encoder
from probreg._formula.terms import Layout
from probreg._typing import (
    BaseLevel,
    CovarianceType,
    DataLike,
    FloatArray,
    FloatOrAuto,
    LabelsLike,
    Seed,
    UnseenPolicy,
    WeightType,
)
from probreg._validation import as_label_array, has_dask_input, is_dask
from probreg.estimators.additive.predictor_terms import PredictorTerms, count_population_coefficients
from probreg.estimators.additive.terms import AdditiveEstimator
from probreg.estimators.base import create_result_property
from probreg.estimators.inputs import Dataset
from probreg.estimators.learner import Learner
from probreg.estimators.linear import LikelihoodEstimator, MaximumLikelihoodAdapter, MeanIntervalMixin
from probreg.families import Family
from probreg.families.distributional import Distributional, get_family_prototype
from probreg.inference import CoefTable, Inference, Summary, Table, infer, summarize
from probreg.inference.adapters import adapt_fit
from probreg.inference.distributional_model import DistributionalModel
from probreg.inference.linear import attach_source_columns, count_fractional_rows, infer_chunks, infer_result
from probreg.inference.robust_errors.robust import CovarianceOptions, resolve_cov_type
from probreg.inference.robust_errors.sandwich import find_serial_order
from probreg.linear.distributional.api import fit_distributional
from probreg.linear.distributional.result import find_parameter_key
lazy from probreg.estimators.dask.chunked import encode_training_chunks
lazy from probreg.inference.chunked_rows import sum_chunk_pearson_residuals, sum_chunk_weights

__all__ = ["DistributionalRegressor"]

_OPTIONS = (
    "family",
    "link",
    "df",
    "power",
    "alpha",
    "l1_ratio",
    "weight_type",
    "parameter_uncertainty",
    "tol",
    "max_iter",
    "n_threads",
)


class DistributionalRegressor(MeanIntervalMixin, Learner, AdditiveEstimator, LikelihoodEstimator):
    """Every parameter of a family is linear, after its link, in its own features.

    The normal and t families have the parameters "loc", "scale" and "df", and with several outputs "dependence". The
    others have "mean" and "dispersion". Scales, dispersions and df have the log link, and each parameter has an
    intercept. A parameter that `formula` and `columns` do not name has the location's features, which are by default
    all the columns.

    Parameters
    ----------
    family : str or Family, default "normal"
        "normal", "student_t", or a GLM family. With several columns in y, the normal and t are multivariate.
    formula : str or dict of str to str, optional
        One for all parameters, or one each, such as ``{"loc": "price ~ s(age) + re(area)", "scale": "~ area"}``.
        ``"~ 1"`` makes a parameter constant. Each may have smooths and random effects, as in `GLMRegressor`.
    columns : dict of str to list, optional
        The names or positions of each parameter's columns. An empty list makes it constant.
    link : str, optional
        The link of a GLM family's mean.
    df : float, "auto" or "varying", default "auto"
        Student t's degrees of freedom. "auto" estimates one value, unless `formula` or `columns` names "df".
    power : float or "auto", default "auto"
        Tweedie's power.
    alpha : float or dict of str to float, default 0
        The strength of the penalty on the slopes, for all parameters or by parameter name.
    l1_ratio : float, default 0
        The fit minimizes the mean negative log-likelihood plus
        ``alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) * sum(coef**2) / 2)``. A dict penalizes the parameters
        that it names.
    offset, exposure, trials : str, optional
        The column of X that holds this input. It is excluded from the features, and predictions read it too.
    right_censored, left_censored, y_upper, truncated_below, truncated_above : str, optional
        The column of X that holds this input of `fit`. It is excluded from the features, and `score` reads it too.
    unseen : {"error", "base"}, default "error"
        How prediction handles a level that the fit did not see.
    base_level : {"first", "exposure"}, default "first"
        The level of each factor that has no coefficient: the first, or the one with the largest sum of the exposure
        (or the trials) times `sample_weight`. A coding in the formula takes precedence.
    cov_type : {"model", "quasi", "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west"}, default "model"
        The kind of standard errors. "quasi" scales those of the Poisson or binomial family by Pearson's dispersion.
        Passing `clusters` to `fit` selects clustered ones.
    lags : int, optional
        For Newey-West errors.
    weight_type : {"auto", "frequency", "relative", "precision"}, default "auto"
        "auto" reads whole numbers as frequencies, and other weights as relative unless the family has no dispersion.
        A precision weight divides its row's dispersion.
    parameter_uncertainty : bool, default True
        Include the estimation error of the parameters in `predict_dist`. False gives the maximum-likelihood
        distribution.
    tol : float, default 1e-8
        The tolerance of the stopping test.
    max_iter : int, default 100
        The maximum number of iterations.
    random_state : optional
        Accepted so that the four distributional estimators can be swapped. Nothing in this fit is random.
    n_threads : int, optional
        The maximum number of threads.

    Attributes
    ----------
    coef_, std_errors_ : dict of str to ndarray
        By parameter. The errors are those of `cov_type`.
    intercept_, intercept_std_error_ : dict of str to float
        The intercepts and their standard errors.
    feature_names_ : dict of str to list of str
        The names of the features after encoding.
    edf_ : float
        The effective degrees of freedom of all the parameters' predictors.
    variance_components_ : dict of str to ndarray
        For each group's name, the covariance matrix of its random intercept and slopes.
    random_effects_ : dict of str to Table
        For each group's name, a table of the effects by level.
    loglik_ : float
        The log-likelihood of the training rows.
    weight_sum_ : float
        Only after a fit with `sample_weight`.
    n_iter_ : int
        The number of iterations.
    converged_ : bool
        Whether the stopping test was met.
    family_ : Family
        The fitted family.
    inference_ : Inference
        The standard errors, intervals and tests of the coefficients.
    result_ : DistributionalFit
        The result of the underlying fit, which holds further details.

    References
    ----------
    Rigby, R. A. and Stasinopoulos, D. M. (2005). Generalized additive models for location, scale and shape. Journal of
    the Royal Statistical Society C 54(3).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(5000, 2))
    >>> y = rng.normal(2 * X[:, 0], np.exp(0.5 * X[:, 1]))
    >>> model = pr.DistributionalRegressor(columns={"loc": [0], "scale": [1]}).fit(X, y)
    >>> {name: coef.round(1) for name, coef in model.coef_.items()}
    {'loc': array([2.]), 'scale': array([0.5])}
    """

    _layout = "design"
    intercept_ = create_result_property("intercept")
    loglik_ = create_result_property("loglik")
    n_iter_ = create_result_property("n_iter")
    converged_ = create_result_property("converged")

    def __init__(
        self,
        family: str | Family = "normal",
        *,
        formula: str | dict[str, str] | None = None,
        columns: Mapping[str, str | int | Sequence[str | int]] | None = None,
        link: str | None = None,
        df: float | Literal["auto", "varying"] = "auto",
        power: FloatOrAuto = "auto",
        alpha: float | dict[str, float] = 0.0,
        l1_ratio: float = 0.0,
        offset: str | None = None,
        exposure: str | None = None,
        trials: str | None = None,
        right_censored: str | None = None,
        left_censored: str | None = None,
        y_upper: str | None = None,
        truncated_below: str | None = None,
        truncated_above: str | None = None,
        unseen: UnseenPolicy = "error",
        base_level: BaseLevel = "first",
        cov_type: CovarianceType = "model",
        lags: int | None = None,
        weight_type: WeightType = "auto",
        parameter_uncertainty: bool = True,
        tol: float = 1e-8,
        max_iter: int = 100,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.family = family
        self.formula = formula
        self.columns = columns
        self.link = link
        self.df = df
        self.power = power
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.offset = offset
        self.exposure = exposure
        self.trials = trials
        self.right_censored = right_censored
        self.left_censored = left_censored
        self.y_upper = y_upper
        self.truncated_below = truncated_below
        self.truncated_above = truncated_above
        self.unseen = unseen
        self.base_level = base_level
        self.cov_type = cov_type
        self.lags = lags
        self.weight_type = weight_type
        self.parameter_uncertainty = parameter_uncertainty
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_threads = n_threads

    def fit(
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
        clusters: LabelsLike | None = None,
    ) -> Self:
        """Fit the model. Any argument after X may also be the name of a column of X.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs)
            Optional if a formula has a left side. With `trials` it is the proportion of successes.
        sample_weight : array_like of shape (rows,), optional
            The weight of each row.
        offset, exposure, trials : float or array_like of shape (rows,), optional
            A term of the first predictor, a factor on the mean, and the number of binomial trials.
        right_censored, left_censored : array_like of bool of shape (rows,), optional
            True where the outcome is known only to be at least y, or at most y.
        y_upper : array_like of shape (rows,), optional
            The outcome lies between y and this. It is exact where this equals y or is NaN.
        truncated_below, truncated_above : float or array_like of shape (rows,), optional
            A row was recorded only because its outcome exceeds the first, and does not exceed the second.
        clusters : array_like of shape (rows,) or (rows, dimensions), str or list of str, optional
            Labels for standard errors that are clustered in one to four dimensions.

        Returns
        -------
        self
        """
        return self._fit_observations(X, ObservationData.from_arguments(locals()))

    def _fit_observations(self, X: DataLike | None, inputs: ObservationData) -> Self:
        """`inputs.groups` has no effect, except that a column which it names is no feature."""
        cov_type = resolve_cov_type(self.cov_type, self.lags, inputs.clusters is not None)
        is_serial = cov_type == "newey_west"
        time_order = find_serial_order(X=X, y=inputs.y, sample_weight=inputs.sample_weight) if is_serial else None
        covariance_options = CovarianceOptions(
            cov_type=cov_type, lags=self.lags, weight_type=self.weight_type, time_order=time_order
        )
        return self._encode_and_fit(X, inputs, lambda data: self._fit_encoded_data(X, inputs, data, covariance_options))

    def _fit_encoded_data(
        self, X: DataLike | None, inputs: ObservationData, data: Dataset, covariance_options: CovarianceOptions
    ) -> None:
        options, cov_type = {name: getattr(self, name) for name in _OPTIONS}, covariance_options.cov_type
        self.result_ = fit_distributional(data.X, data.y, **data.get_fit_arguments(), **options)
        try:
            with self._limit_threads():
                if is_dask(data.X):
                    self._compute_chunk_statistics(data.X, has_weights=inputs.sample_weight is not None)
                else:
                    self._compute_data_statistics(data.X, self._get_result_observations(data))
                if cov_type != "model" and is_dask(data.X):
                    self.robust_inference_ = infer_chunks(adapt_fit(self), X, inputs, covariance_options)
                elif cov_type != "model":
                    observations = self._get_result_observations(data)
                    self.robust_inference_ = infer_result(self._build_model(), data.X, observations, covariance_options)
        except BaseException:
            del self.result_  # otherwise it would report model-based errors under another cov_type
            raise

    def _encode_training_data(self, X: Any, observations: ObservationData, layout: Layout | None = None) -> Dataset:
        if has_dask_input(X, *observations.get_arguments().values()):
            return encode_training_chunks(self, X, observations, layout, has_several_encoders=True)
        choices = self._collect_feature_options(observations.exposure is not None or self.exposure is not None)
        data = self._start_fit(X, observations, self._find_response_formula())
        self.encoders_, features = {}, {}
        # Parameters may share features, so levels are all kept only if every parameter is penalized.
        keep_all_levels = isinstance(self.alpha, Real) and bool(self.alpha)
        options: dict[str, Any] = {
            "weights": data.sample_weight,
            "exclude": data.non_feature_columns,
            "keep_all_levels": keep_all_levels,
            **self._get_encoding_options(data),
        }
        for key, choice in choices.items():
            options["term_revision"] = self._term_revisions.get(key)
            with self._limit_threads():
                self.encoders_[key], features[key] = fit_encoder(data.X, "design", **options, **choice)
            if not self.encoders_[key].intercept:
                raise ValueError(f"The formula of {key!r} drops the intercept, which every parameter has. Keep it.")
        return dataclasses.replace(data, X=features, groups=None)

    def _list_feature_options(self, has_exposure: bool) -> list[dict[str, Any]]:
        return list(self._collect_feature_options(has_exposure or self.exposure is not None).values())

    def _get_encoders(self) -> dict[str, Encoder]:
        return self.encoders_

    def _replace_encoders(self, replace_encoder: Callable[[Encoder], Encoder]) -> None:
        self.encoders_ = {key: replace_encoder(encoder) for key, encoder in self.encoders_.items()}

    def _compute_data_statistics(self, features: dict[str, Any], observations: ObservationData) -> None:
        """Store what inference needs from the training data, which the estimator does not keep."""
        if observations.sample_weight is not None:
            self.weight_sum_ = float(observations.sample_weight.sum())
        result = self.result_
        if not result.family.is_discrete:
            return
        # Building the model takes as long as the solver does on small data.
        if result.pearson is not None and result.weight_sum:
            pearson: float | None = result.pearson * (result.n_obs / result.weight_sum)
        else:
            pearson = self._build_model().sum_pearson_residuals(features, observations)
        if pearson is not None:
            self._store_pearson_sum(pearson, count_fractional_rows(observations.sample_weight, len(observations.y)))

    def _compute_chunk_statistics(self, chunks: Chunks, has_weights: bool) -> None:
        totals = sum_chunk_weights(chunks) if has_weights else None
        if totals is not None:
            self.weight_sum_ = totals.total
        if (pearson := sum_chunk_pearson_residuals(self._build_model(), chunks, totals)) is not None:
            self._store_pearson_sum(
                pearson, None if totals is None or totals.has_integer_values else totals.positive_count
            )

    def _store_pearson_sum(self, pearson: float, fractional_row_count: int | None) -> None:
        row_count = fractional_row_count if self.result_.weight_type == "frequency" else None
        self.pearson_sums_ = pearson, float(row_count or self.result_.n_obs)

    def _get_result_observations(self, data: Dataset) -> ObservationData:
        return dataclasses.replace(data, y=as_label_array(data.y, "y")) if self.family_.is_categorical else data

    def _find_response_formula(self) -> str | None:
        """Return the formula that has a left side, if there is one."""
        formulas = self.formula.values() if isinstance(self.formula, Mapping) else [self.formula]
        return next((text for text in formulas if "~" in str(text) and not str(text).lstrip().startswith("~")), None)

    def _collect_feature_options(self, has_exposure: bool) -> dict[str, dict[str, Any]]:
        """Return the formula or columns of each named parameter. The location is always present, and first."""
        valid_names = self._list_parameter_names(has_exposure)
        location = valid_names[0]
        formulas = {location: self.formula} if isinstance(self.formula, str) else self.formula
        choices: dict[str, dict[str, Any]] = {location: {}}
        for label, option in (("formula", formulas), ("columns", self.columns)):
            if not isinstance(option, (Mapping, type(None))):
                raise ValueError(f"{label} must be a dict by parameter, such as {{{location!r}: ...}}, not {option!r}.")
            for key, value in (option or {}).items():
                if str(key).partition("[")[0] not in valid_names:
                    raise ValueError(
                        f"The {get_family_prototype(self.family).name} model has no parameter {key!r}. "
                        f"The keys of {label} must be among {', '.join(map(repr, valid_names))}."
                    )
                if choices.get(key):
                    raise ValueError(f"Both formula and columns name {key!r}. Keep one of them.")
                choices[key] = {label: [value] if label == "columns" and isinstance(value, (str, int)) else value}
        return choices

    def _list_parameter_names(self, has_exposure: bool) -> tuple[str, ...]:
        """Return the family's parameter names without indices, location first. They are needed before y is read."""
        family = get_family_prototype(self.family)
        if isinstance(family, Distributional) and (family is self.family or "df" not in family.shape_parameters):
            return tuple(dict.fromkeys(name.partition("[")[0] for name in family.parameter_names))
        if "df" in family.shape_parameters:
            return "loc", "scale", "df", "dependence"
        if (
            family.is_gaussian
            and str(family.link if self.link is None else self.link) == "identity"
            and not has_exposure
        ):
            return "loc", "scale", "dependence"
        if family.is_categorical:
            return ("logit",)
        return ("mean", "dispersion") if "dispersion" in family.shape_parameters else ("mean",)

    def _encode_features(self, data: Dataset) -> Any:
        return {key: self._apply_encoder(encoder, data) for key, encoder in self.encoders_.items()}

    def _find_encoder_key(self, parameter: str) -> str:
        return find_parameter_key(parameter, self.encoders_) or next(iter(self.encoders_))

    def _select_features(self, features: Any, predictor: PredictorTerms) -> Any:
        return features[self._find_encoder_key(str(predictor.label))]

    def _list_predictors(self) -> list[PredictorTerms]:
        predictors, first_slope, additive = [], 1, self.result_.additive
        for index, (name, coef) in enumerate(self.result_.coef.items()):
            term_fits = tuple(fit for fit in (additive.terms if additive else ()) if fit.predictor == index)
            encoder = self.encoders_[self._find_encoder_key(name)] if len(coef) or term_fits else Encoder("design", 0)
            predictors.append(
                PredictorTerms(label=name, encoder=encoder, coef=coef, first_slope=first_slope, term_fits=term_fits)
            )
            first_slope += len(coef) + 1
        return predictors

    @property
    def edf_(self) -> float:
        """The effective degrees of freedom of all the predictors. Without a penalty, each coefficient has 1."""
        self._require_fitted()
        return self._build_model().coefficient_count

    def predict_parameters(self, X: DataLike | None) -> dict[str, FloatArray]:
        """Return each parameter for each row of X, without offset and at an exposure of 1.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.

        Returns
        -------
        dict of str to ndarray of shape (rows,)
        """
        if is_dask(X):
            return dict(zip(self.coef_, self._stack_parameters(X), strict=True))
        features = self._encode_new_data(X).X
        with self._limit_threads():
            return self.result_.predict_parameters(features)

    @dispatch_dask_inputs
    def _stack_parameters(self, X: DataLike | None) -> FloatArray:
        return np.array(list(self.predict_parameters(X).values()))

    @property
    def coef_(self) -> dict[str, FloatArray]:
        """Each parameter's coefficients. Random and fixed effects have their own attributes."""
        self._require_fitted()
        return {
            name: coef[: count_population_coefficients(self.result_.additive, index, len(coef))]
            for index, (name, coef) in enumerate(self.result_.coef.items())
        }

    @property
    def feature_names_(self) -> dict[str, list[str]]:  # type: ignore[override]
        """The names of each parameter's features, in the order of its coefficients."""
        return self._list_column_names(self.coef_)

    def _list_column_names(self, coefficients: dict[str, FloatArray]) -> dict[str, list[str]]:
        return {
            name: list(self.encoders_[self._find_encoder_key(name)].names[: len(coef)])
            for name, coef in coefficients.items()
        }

    @property
    def std_errors_(self) -> dict[str, FloatArray]:
        """The standard errors of `coef_`: NaN where one is aliased or under the lasso, infinite where separated."""
        errors = self._split_std_errors()
        return {name: errors[name][1 : len(coef) + 1] for name, coef in self.coef_.items()}

    @property
    def intercept_std_error_(self) -> dict[str, float]:
        """The standard errors of `intercept_`."""
        return {name: float(errors[0]) for name, errors in self._split_std_errors().items()}

    @property
    def inference_(self) -> Inference:
        """The estimates with their covariance, intercepts included."""
        self._require_fitted()
        return attach_source_columns(vars(self).get("robust_inference_") or infer(self), self.encoders_.values())

    def _build_model(self) -> DistributionalModel:
        result, weight_sum = self.result_, vars(self).get("weight_sum_")
        return DistributionalModel(
            result if result.weight_sum is not None else dataclasses.replace(result, weight_sum=weight_sum),
            feature_names=self._list_column_names(result.coef),
            alpha=self.alpha,
            has_free_shape=has_free_df(self.family, self.df) or has_free_power(self.family, self.power),
            pearson=vars(self).get("pearson_sums_"),
        )

    def _split_std_errors(self) -> dict[str, FloatArray]:
        self._require_fitted()
        if (inference := vars(self).get("robust_inference_")) is None:
            return self.result_.std_errors
        return dict(
            zip(self.coef_, np.split(inference.std_errors.copy(), self.result_._coefficient_bounds[1:-1]), strict=True)
        )

    def coef_table(self, coverage: float = 0.95) -> CoefTable:
        """Return each linear term's coefficients with their parameter, standard errors, tests and intervals.

        Parameters
        ----------
        coverage : float, default 0.95
            The coverage probability of the intervals.

        Returns
        -------
        CoefTable
        """
        return self._tabulate_linear_coefficients(self.inference_, coverage)

    def summary(self, coverage: float = 0.95) -> Summary:
        """Return the fit's statistics and coefficient table, as text that renders as HTML in a notebook.

        Parameters
        ----------
        coverage : float, default 0.95
            The coverage probability of the intervals.

        Returns
        -------
        Summary
        """
        return summarize(self, self.inference_, coverage)

    def quantile_residuals(
        self,
        X: DataLike | None,
        y: LabelsLike | None = None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        sample_weight: DataLike | None = None,
        right_censored: DataLike | None = None,
        left_censored: DataLike | None = None,
        y_upper: DataLike | None = None,
        truncated_below: DataLike | None = None,
        truncated_above: DataLike | None = None,
        rng: Seed = None,
    ) -> FloatArray:
        """Compute randomized quantile residuals, which are standard normal if the model is correct.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the fit read it from `X`.
        offset, exposure, trials : array_like of shape (rows,), float or str, optional
            The values for these rows, or the names of their columns, as in `fit`.
        sample_weight : array_like of shape (rows,) or str, optional
            Each row's precision, after a fit with precision weights. Rows of weight 0 are dropped.
        right_censored, left_censored, y_upper, truncated_below, truncated_above : array_like of shape (rows,), optional
            As in `score`. A censored row's residual is drawn within its interval.
        rng : int or Generator, optional
            Randomizes the residuals of discrete and censored outcomes.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        return self._compute_quantile_residuals(X, ObservationData.from_arguments(locals()), rng)


@adapt_fit.register(DistributionalRegressor)
class DistributionalAdapter(MaximumLikelihoodAdapter[DistributionalRegressor]):
    def get_model_source(self) -> DistributionalModel:
        return self.estimator._build_model()

    def attach_source_columns(self, inference: Inference) -> Inference:
        return attach_source_columns(inference, self.estimator.encoders_.values())

    def build_summary_tables(self, inference: Inference, coverage: float) -> tuple[CoefTable, list[Table]]:
        coefficients = self.estimator._tabulate_linear_coefficients(inference, coverage)
        return _label_parameters(coefficients), list(
            map(_label_parameters, self.estimator._list_term_tables(inference))
        )


def _label_parameters[TableType: Table](table: TableType) -> TableType:
    return type(table)(("parameter" if name == "output" else name, column) for name, column in table.items())
