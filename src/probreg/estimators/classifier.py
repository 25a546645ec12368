"""Binomial and multinomial regression as a scikit-learn classifier."""

import dataclasses
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.observations import ObservationData, collect_prediction_inputs
from probreg._formula.expressions import VariableValues
from probreg._formula.variables import Variable
from probreg._typing import (
    BaseLevel,
    CovarianceType,
    DataLike,
    FloatArray,
    LabelsLike,
    LinkName,
    UnseenPolicy,
    WeightType,
)
from probreg._validation import as_label_array, read_labels
from probreg._validation.columns import CodedColumn, Column, as_coded, list_present_codes
from probreg._validation.levels import as_plain_levels, is_number
from probreg._validation.row_errors import InvalidRowError
from probreg._validation.series import get_library
from probreg.distributions import Categorical
from probreg.estimators.additive.rating_table import RatingTableMixin
from probreg.estimators.base import ObservedRows, create_result_property
from probreg.estimators.inputs import Dataset, select_weighted_rows
from probreg.estimators.linear import GLMAdapter
from probreg.estimators.penalty_search import PenalizedGLMEstimator
from probreg.families import Multinomial
from probreg.inference.adapters import adapt_fit
from probreg.linear.glm.api import fit_glm
from probreg.linear.glm.result import read_new_rows
lazy from probreg.estimators.learner import CrossValidation


class GLMClassifier(ClassifierMixin, PenalizedGLMEstimator, RatingTableMixin):
    """Binomial regression for two classes, and multinomial regression for more, fitted by `fit_glm`.

    Parameters
    ----------
    link : str, optional
        For two classes: "logit" (the default), "probit", "cloglog" or "log".
    alpha, l1_ratio, cv, fit_intercept, formula, offset, unseen, base_level, cov_type, lags, weight_type, tol, \
max_iter, warm_start, n_threads
        As in `GLMRegressor`.
    parameter_uncertainty : bool, default True
        Whether `predict_dist` and `score` shrink the probabilities of an overfitted or separated fit. `predict` and
        `predict_proba` do not depend on it.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels that occur in rows with positive weight. `predict_proba` has this order,
        as scikit-learn's metrics require.
    class_order_ : ndarray
        The same labels in the order of the coefficients and of `predict_dist`: the declared order of a pandas
        categorical, a polars enum or an ordered Arrow dictionary, and otherwise sorted.
    coef_, std_errors_ : ndarray
        For two classes, of shape (features,), for the second of `class_order_`. For more, of shape
        (classes - 1, features), for each class against the last; under a penalty, of shape (classes, features).
    intercept_, intercept_std_error_, deviance_, null_deviance_, loglik_
        These are as in `GLMRegressor`.
    alpha_ : float
        The penalty of the fit.
    cv_results_ : dict of str to ndarray
        With ``alpha="cv"``: each `alpha` that was tried, in decreasing order, with the held-out `mean_score`, its
        `std_error` over the folds, and the mean `nonzero_count` of the coefficients.
    edf_ : float
        The effective degrees of freedom, with the intercept and any absorbed effects.
    variance_components_ : dict of str to ndarray
        For each group's name, the covariance matrix of its random intercept and slopes.
    random_effects_, fixed_effects_ : dict of str to Table
        For each group's name, a table of the effects by level.
    feature_names_ : list of str
        The names of the features after encoding.
    inference_ : Inference
        The standard errors, intervals and tests of the coefficients.
    result_ : GLMFit
        The result of the underlying fit, which holds further details.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = np.where(X[:, 0] + rng.logistic(size=1000) > 0, "up", "down")
    >>> pr.GLMClassifier().fit(X, y).predict([[-2, 0], [2, 0]]).tolist()
    ['down', 'up']
    """

    _layout = "design"
    _has_class_labels = True
    deviance_ = create_result_property("deviance")
    null_deviance_ = create_result_property("null_deviance")

    def __init__(
        self,
        *,
        link: LinkName | None = None,
        alpha: float | Literal["cv"] = 0.0,
        l1_ratio: float = 0.0,
        cv: CrossValidation = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        offset: str | None = None,
        unseen: UnseenPolicy = "error",
        base_level: BaseLevel = "first",
        cov_type: CovarianceType = "model",
        lags: int | None = None,
        weight_type: WeightType = "auto",
        parameter_uncertainty: bool = True,
        tol: float = 1e-8,
        max_iter: int = 100,
        warm_start: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.link = link
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.offset = offset
        self.unseen = unseen
        self.base_level = base_level
        self.cov_type = cov_type
        self.lags = lags
        self.weight_type = weight_type
        self.parameter_uncertainty = parameter_uncertainty
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_threads = n_threads

    @property
    def class_order_(self) -> np.ndarray:
        """The classes in the order of the coefficients."""
        return vars(self).get("declared_classes_", self.classes_)

    def fit(
        self,
        X: DataLike | None,
        y: LabelsLike | None = None,
        sample_weight: DataLike | None = None,
        *,
        offset: DataLike | None = None,
        clusters: LabelsLike | None = None,
        groups: LabelsLike | None = None,
    ) -> Self:
        """Fit the model. A string in an argument after `X` names a column of `X`.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or str, optional
            Class labels. May be omitted if the formula has a left side.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row.
        offset : array_like of shape (rows,), float or str, optional
            A term that is added to the linear predictor, or the name of its column.
        clusters : array_like of shape (rows,) or (rows, dimensions), str or list of str, optional
            Labels for standard errors that are clustered in one to four dimensions.
        groups : array_like of shape (rows,) or str, optional
            For ``alpha="cv"``: labels of rows that must be in the same fold.

        Returns
        -------
        self
        """
        previous_fit = self._get_previous_fit()
        previous_classes = () if previous_fit is None else self.class_order_
        options = self._get_options("link", "l1_ratio", "parameter_uncertainty", "tol", "max_iter", "n_threads")

        def fit_encoded_data(data: Dataset) -> None:
            start = self._select_start(previous_fit if np.array_equal(self.class_order_, previous_classes) else None)
            data, alpha = self._resolve_alpha(data, self._get_family())
            self._fit_result(self._fit_classes, data, alpha=alpha, start=start, **options)

        inputs = ObservationData(y=y, sample_weight=sample_weight, offset=offset, clusters=clusters, groups=groups)
        return self._encode_and_fit(X, inputs, fit_encoded_data)

    @dispatch_dask_inputs
    def predict_proba(self, X: DataLike | None, *, offset: DataLike | None = None) -> FloatArray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        offset : array_like of shape (rows,), float or str, optional
            A term that is added to the linear predictor, or the name of its column.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        probabilities = self._predict_probabilities(self._encode_new_data(X, collect_prediction_inputs(offset)))
        if self.class_order_ is self.classes_:
            return probabilities
        return probabilities[:, np.argsort(self.class_order_)]

    @dispatch_dask_inputs
    def predict_log_proba(self, X: DataLike | None, *, offset: DataLike | None = None) -> FloatArray:
        """Predict the log probability of each class.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        offset : array_like of shape (rows,), float or str, optional
            A term that is added to the linear predictor, or the name of its column.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset=offset))

    @dispatch_dask_inputs
    def predict(self, X: DataLike | None, *, offset: DataLike | None = None) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        offset : array_like of shape (rows,), float or str, optional
            A term that is added to the linear predictor, or the name of its column.

        Returns
        -------
        ndarray of shape (rows,)
        """
        most_probable = self.predict_proba(X, offset=offset).argmax(axis=1)
        return self.classes_[most_probable]

    @dispatch_dask_inputs
    def predict_dist(self, X: DataLike | None, *, offset: DataLike | None = None) -> Categorical:
        """Predict the distribution of the class.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        offset : array_like of shape (rows,), float or str, optional
            A term that is added to the linear predictor, or the name of its column.

        Returns
        -------
        Categorical
            One for each row, over `class_order_`.
        """
        return self._predict_distribution(self._encode_new_data(X, collect_prediction_inputs(offset)))

    @dispatch_dask_inputs
    def score(
        self,
        X: DataLike | None,
        y: LabelsLike | None = None,
        sample_weight: DataLike | None = None,
        *,
        offset: DataLike | None = None,
    ) -> float:
        """Compute the weighted mean log probability of the true classes.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or str, optional
            Class labels. May be omitted if the fit read them from `X`.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row.
        offset : array_like of shape (rows,), float or str, optional
            A term that is added to the linear predictor, or the name of its column.

        Returns
        -------
        float
            Higher is better.
        """
        return self.__probreg_log_score__(X, ObservationData(y=y, sample_weight=sample_weight, offset=offset))

    def _predict_weighted_rows(self, data: Dataset) -> ObservedRows:
        data = select_weighted_rows(data)
        return self.class_order_[data.y], self._predict_distribution(data), data.sample_weight

    def _predict_distribution(self, data: Dataset) -> Categorical:
        with self._limit_threads():
            distribution = self.result_.predict_dist(data.X, **data.get_prediction_arguments())
        if len(self.classes_) > 2:
            return distribution
        probabilities = np.array([distribution.complement, distribution.probability]).T
        return Categorical.unchecked(probabilities=probabilities, classes=tuple(self.class_order_.tolist()))

    def _predict_probabilities(self, data: Dataset) -> np.ndarray:
        fit = self.result_
        with self._limit_threads():
            if len(self.classes_) > 2:
                return fit.predict(data.X, **data.get_prediction_arguments())
            predictors = fit._compute_mean_predictors(read_new_rows(fit, data.X), data.offset, None)
        return fit.family._compute_outcome_probabilities(predictors).T

    def _convert_outputs(self, y: Any) -> Column:
        if not isinstance(y, CodedColumn) and not get_library(y):
            y = as_label_array(y, "y")
        if getattr(y, "shape", ())[1:] == (1,):
            column_or_1d(np.empty((1, 1)), warn=True)  # Emits the warning that scikit-learn's checks expect.
        column = read_labels(y, "y")
        if isinstance(column, CodedColumn) and any(map(is_number, column.levels)) and str in map(type, column.levels):
            code = list(map(type, column.levels)).index(str)
            raise InvalidRowError(
                f"y mixes numbers with {column.levels[code]!r} in row ",
                column.find_first_row(code),
                ". Make the labels all text or all numbers, or drop the row.",
            )
        is_numeric = isinstance(column, np.ndarray) and column.dtype.kind in "fiu"
        return column if is_numeric else as_plain_levels(as_coded(column))

    def _fit_output_encoding(self, data: Dataset) -> None:
        classes = _find_classes(data.y, data.sample_weight)
        self.classes_ = np.sort(classes)
        if not np.array_equal(classes, self.classes_):
            self.declared_classes_ = classes

    def _encode_outputs(self, data: Dataset) -> np.ndarray:
        variable = Variable("y", levels=tuple(self.class_order_.tolist()))
        return variable.encode_values(VariableValues(data.y), data.sample_weight, None, False)

    def _get_result_observations(self, data: Dataset) -> ObservationData:
        return data if len(self.classes_) == 2 else dataclasses.replace(data, y=self.class_order_[data.y])

    def _get_family(self) -> str | Multinomial:
        return "binomial" if len(self.classes_) == 2 else Multinomial(classes=tuple(range(len(self.classes_))))

    def _fit_classes(self, X: Any, codes: np.ndarray, **options: Any) -> Any:
        result = fit_glm(X, codes, family=self._get_family(), **options)
        if len(self.classes_) == 2:
            return result
        classes = tuple(self.class_order_.tolist())
        return dataclasses.replace(result, classes=classes, family=dataclasses.replace(result.family, classes=classes))


@adapt_fit.register(GLMClassifier)
class _ClassifierAdapter(GLMAdapter[GLMClassifier]):
    def __init__(self, estimator: GLMClassifier) -> None:
        super().__init__(estimator)
        self.class_labels = estimator.class_order_.tolist()

    def arrange_mean_bounds(self, bounds: FloatArray) -> FloatArray:
        by_class = np.stack([1 - bounds[::-1], bounds], axis=-1) if bounds.ndim == 2 else bounds
        return by_class[..., np.argsort(self.estimator.class_order_)]


def _find_classes(y: Column, weights: np.ndarray | None) -> np.ndarray:
    """Return the labels of the rows with positive weight, in the declared order if there is one, or else sorted."""
    coded = as_coded(y)
    classes = [coded.levels[code] for code in list_present_codes(coded, weights)]
    classes = classes if coded.ordered else sorted(classes)
    if fractions := [label for label in classes if isinstance(label, float) and not label.is_integer()]:
        raise ValueError(
            f"Unknown label type: y holds continuous values such as {fractions[0]!r}. Pass class labels, or fit "
            'proportions with GLMRegressor(family="binomial").'
        )
    if len(classes) < 2:
        raise ValueError(
            f"y has {len(classes)} class in the rows with positive weight. A classifier needs two or more."
        )
    array = np.array(classes, None if isinstance(y, CodedColumn) else y.dtype)
    return array if array.tolist() == classes else np.array(classes, object)  # NumPy rounds some long integers
