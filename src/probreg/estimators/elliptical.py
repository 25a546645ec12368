"""Normal and Student t regression as scikit-learn estimators."""

import dataclasses
from typing import Any, Self

import numpy as np

from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._formula.encoding import Encoder
from probreg._formula.terms import Layout, as_dense
from probreg._typing import (
    CovarianceType,
    DataLike,
    DfOption,
    FloatArray,
    FloatOrAuto,
    LabelsLike,
    MissingPolicy,
    Structure,
    UnseenPolicy,
    WeightType,
)
from probreg._validation import as_numbers, has_dask_input, select_columns
from probreg._validation.frames import as_frame_reader
from probreg.estimators.base import create_result_property
from probreg.estimators.inputs import Dataset, resolve_column
from probreg.estimators.linear import MaximumLikelihoodEstimator
from probreg.estimators.regressor import Regressor
from probreg.linear.elliptical.incremental import add_rows, insert_zero_features, recover_moments
from probreg.linear.elliptical.interpolation import fit_or_interpolate
from probreg.linear.elliptical.moments import Moments
from probreg.linear.elliptical.normal import fit_normal
from probreg.linear.elliptical.problem import is_unregularized_full_fit, make_problem
from probreg.linear.fixed_effects.normal_levels import MIN_LEVELS_PER_OUTPUT, fit_normal_levels, has_many_levels
from probreg.linear.fixed_effects.student_t_levels import fit_student_t_levels, has_dominant_factor

_LEVELS_OPTIONS = ("alpha", "parameter_uncertainty", "n_threads")
_SHARED_OPTIONS = (*_LEVELS_OPTIONS, "shrinkage", "structure", "n_factors", "missing")


class _EllipticalRegressor(MaximumLikelihoodEstimator, Regressor):
    _predicts_mean_from_design = True
    scatter_ = create_result_property("scatter")
    covariance_ = create_result_property("covariance")
    df_ = create_result_property("df")
    shrinkage_ = create_result_property("shrinkage")

    def _select_layout(self, X: DataLike | None, *inputs: DataLike | None) -> Layout:
        """Return "design" if X may have categorical columns, and the options allow a fit on their codes."""
        if isinstance(X, np.ndarray) and X.dtype.kind == "f" and self.formula is None:
            return "dense"
        is_full_fit = is_unregularized_full_fit(**self._get_options("shrinkage", "structure", "n_factors", "missing"))
        return "design" if is_full_fit and not has_dask_input(X, *inputs) else "dense"

    def _get_encoding_options(self, data: Dataset) -> dict[str, Any]:
        return {"min_design_levels": MIN_LEVELS_PER_OUTPUT}

    def _expand_levels(self, data: Dataset) -> Dataset:
        if self.encoder_.layout != "dense":
            self.encoder_ = self.encoder_.replace_layout("dense")
        return data.replace_features(as_dense(data.X)) if isinstance(data.X, Design) else data

    def quantile_residuals(self, X: DataLike | None, y: DataLike | None = None) -> FloatArray:
        """Compute each output's quantile residuals, which are standard normal if the model is correct.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the fit read it from `X`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        return self._compute_quantile_residuals(X, ObservationData(y=y))


class NormalRegressor(_EllipticalRegressor):
    """Least squares with the outputs' joint normal distribution, fitted by `fit_normal`.

    Parameters
    ----------
    alpha : float, default 0
        The ridge penalty. Under a penalty every level of a categorical column has a coefficient.
    shrinkage : float or "auto", default 0
        The intensity with which the scatter is shrunk toward a target, from 0 to 1. "auto" maximizes the log score of
        held-out rows.
    structure : {"full", "diagonal", "factor"}, default "full"
        The form of the scatter: unrestricted, diagonal, or a few factors plus a diagonal.
    n_factors : int, optional
        The number of factors in the structure or in the shrinkage target. By default it is estimated.
    missing : {"raise", "marginalize"}, default "raise"
        What to do with NaN in `y`.
    fit_intercept : bool, default True
        Whether the model has an intercept.
    parameter_uncertainty : bool, default True
        Whether `predict_dist` includes the estimation error of the parameters.
    formula : str, optional
        Such as ``"y1 + y2 ~ poly(age, 2) + area"``. The left side may be left out.
    unseen : {"error", "base"}, default "error"
        What to do at prediction with a level that the fit did not see.
    cov_type : {"model", "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west"}, default "model"
        The kind of standard errors. Passing `clusters` to `fit` selects clustered ones.
    lags : int, optional
        For Newey-West errors.
    weight_type : {"auto", "frequency", "relative", "precision"}, default "auto"
        The meaning of the sample weights. "auto" treats whole numbers as frequencies, and other weights as relative.
    n_threads : int, optional
        The maximum number of threads.

    Attributes
    ----------
    coef_, std_errors_ : ndarray of shape (outputs, features), or (features,) when `y` is 1-D
        The slopes and their standard errors.
    intercept_, intercept_std_error_ : ndarray of shape (outputs,), or float
        The intercepts and their standard errors.
    scatter_, covariance_ : ndarray of shape (outputs, outputs)
        The maximum-likelihood scatter of the residuals, and the covariance that it implies.
    loglik_, shrinkage_ : float
        The log-likelihood of the training rows, and the intensity of the shrinkage.
    feature_names_ : list of str
        The names of the features after encoding.
    inference_ : Inference
        The standard errors, intervals and tests of the coefficients.
    result_ : EllipticalFit
        The result of the underlying fit, which holds further details.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = X @ [2, -1] + rng.normal(scale=0.5, size=1000)
    >>> pr.NormalRegressor().fit(X, y).coef_.round(1)
    array([ 2., -1.])
    """

    def __init__(
        self,
        *,
        alpha: float = 0.0,
        shrinkage: FloatOrAuto = 0.0,
        structure: Structure = "full",
        n_factors: int | None = None,
        missing: MissingPolicy = "raise",
        fit_intercept: bool = True,
        parameter_uncertainty: bool = True,
        formula: str | None = None,
        unseen: UnseenPolicy = "error",
        cov_type: CovarianceType = "model",
        lags: int | None = None,
        weight_type: WeightType = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.shrinkage = shrinkage
        self.structure = structure
        self.n_factors = n_factors
        self.missing = missing
        self.fit_intercept = fit_intercept
        self.parameter_uncertainty = parameter_uncertainty
        self.formula = formula
        self.unseen = unseen
        self.cov_type = cov_type
        self.lags = lags
        self.weight_type = weight_type
        self.n_threads = n_threads

    def fit(
        self,
        X: DataLike | None,
        y: DataLike | None = None,
        sample_weight: DataLike | None = None,
        *,
        clusters: LabelsLike | None = None,
    ) -> Self:
        """Fit the model. A string in an argument after `X` names a column of `X`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the formula has a left side.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row.
        clusters : array_like of shape (rows,) or (rows, dimensions), str or list of str, optional
            Labels for standard errors that are clustered in one to four dimensions.

        Returns
        -------
        self
        """
        data = self._encode_training_data(
            X,
            ObservationData(y=y, sample_weight=sample_weight, clusters=clusters),
            self._select_layout(X, y, sample_weight),
        )
        if isinstance(data.X, Design) and has_many_levels(data.X, data.y):
            self._fit_result(fit_normal_levels, data, **self._get_options(*_LEVELS_OPTIONS))
        else:
            self._fit_result(fit_normal, self._expand_levels(data), **self._get_options(*_SHARED_OPTIONS))
        return self

    def partial_fit(self, X: DataLike | None, y: DataLike | None = None, sample_weight: DataLike | None = None) -> Self:
        """Add rows to the fit. The result equals that of one fit on all rows.

        A level may first appear in any chunk. A spline in a formula needs its knots and bounds, unless `fit` has
        learned them.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the formula has a left side.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row. After the first chunk, one whose weights are all 0 changes nothing.

        Returns
        -------
        self
        """
        if (
            not is_unregularized_full_fit(self.shrinkage, self.structure, self.n_factors, self.missing)
            or self.cov_type != "model"
        ):
            raise ValueError(
                "partial_fit takes no shrinkage, structure, missing outputs or robust errors, since they need every "
                "row at once. Leave those options at their defaults, or call fit."
            )
        observations = ObservationData(y=y, sample_weight=sample_weight)
        is_first = not self.__sklearn_is_fitted__()
        if is_first:
            data = self._encode_training_data(X, observations)
            self.encoder_.require_order_independent(self.responses_, self._keeps_all_levels())
            encoder, moments = self.encoder_, None
        elif sample_weight is not None and _has_only_zero_weights(X, sample_weight):
            return self
        else:
            data, encoder, moments = self._encode_next_chunk(X, observations)
        options = self._get_options("weight_type", "alpha", "parameter_uncertainty", "n_threads")
        problem = make_problem(data.X, data.y, data.sample_weight, fit_intercept=encoder.intercept, **options)
        if not is_first:
            if problem.outputs.shape[1] != (count := len(self.result_.level)):
                raise ValueError(f"y has {problem.outputs.shape[1]} outputs, and earlier chunks had {count}.")
            problem.is_univariate, problem.output_names = self.coef_.ndim == 1, self.result_.output_names
            problem.feature_names = None if encoder.columns is None else encoder.names
        self.moments_, self.result_ = add_rows(moments, problem, self.weight_type)
        self.encoder_ = encoder
        self.__dict__.pop("robust_inference_", None)
        return self

    def _encode_next_chunk(self, X: DataLike | None, observations: ObservationData) -> tuple[Dataset, Encoder, Moments]:
        """Return a later chunk, the encoder with its new levels, and the earlier rows' moments in those features."""
        data = self._read_dataset(X, observations, as_frame_reader(X))
        encoder = dataclasses.replace(self.encoder_.add_new_levels(data.X, data.sample_weight), layout="dense")
        features = encoder.transform(data.X, weights=data.sample_weight)
        outputs = select_columns(data.y, self.result_.output_names, "y")
        moments = vars(self).get("moments_") or recover_moments(self.result_)
        moments = insert_zero_features(moments, self.encoder_.names, encoder.names)
        return dataclasses.replace(data, X=features, y=outputs), encoder, moments


def _has_only_zero_weights(X: DataLike | None, sample_weight: DataLike) -> bool:
    weights = as_numbers(resolve_column(sample_weight, "sample_weight", as_frame_reader(X)), "sample_weight")
    return weights.size > 0 and not weights.any()


class StudentTRegressor(_EllipticalRegressor):
    """Regression with heavy-tailed errors, jointly Student t, fitted by `fit_student_t`.

    Where the features fit every output exactly, the function raises. This keeps the exact coefficients, with a
    `SingularScatterWarning` and an infinite `df_`.

    Parameters
    ----------
    df : float, "auto" or "mle", default "auto"
        The degrees of freedom.
    joint : bool, default True
        If False, each output is fitted on its own.
    alpha, shrinkage, structure, n_factors, missing, fit_intercept, formula, unseen, cov_type, lags, weight_type, \
parameter_uncertainty, n_threads
        As in `NormalRegressor`.
    tol : float, default 1e-8
        The tolerance of the stopping test.
    max_iter : int, optional
        The maximum number of iterations.
    warm_start : bool, default False
        Start from the previous fit, if it had the same features.

    Attributes
    ----------
    df_ : float
        The degrees of freedom of the t distribution.
    coef_, intercept_, std_errors_, intercept_std_error_, scatter_, covariance_, loglik_, shrinkage_
        As in `NormalRegressor`.
    feature_names_ : list of str
        The names of the features after encoding.
    inference_ : Inference
        The standard errors, intervals and tests of the coefficients.
    result_ : EllipticalFit
        The result of the underlying fit, which holds further details.

    References
    ----------
    Lange, K. L., Little, R. J. A. and Taylor, J. M. G. (1989). Robust statistical modeling using the t distribution.
    Journal of the American Statistical Association 84, 881-896.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = X @ [2, -1] + 0.5 * rng.standard_t(3, 1000)
    >>> pr.StudentTRegressor().fit(X, y).coef_.round(1)
    array([ 2., -1.])
    """

    def __init__(
        self,
        df: DfOption = "auto",
        *,
        joint: bool = True,
        alpha: float = 0.0,
        shrinkage: FloatOrAuto = 0.0,
        structure: Structure = "full",
        n_factors: int | None = None,
        missing: MissingPolicy = "raise",
        fit_intercept: bool = True,
        parameter_uncertainty: bool = True,
        formula: str | None = None,
        unseen: UnseenPolicy = "error",
        cov_type: CovarianceType = "model",
        lags: int | None = None,
        weight_type: WeightType = "auto",
        tol: float = 1e-8,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.df = df
        self.joint = joint
        self.alpha = alpha
        self.shrinkage = shrinkage
        self.structure = structure
        self.n_factors = n_factors
        self.missing = missing
        self.fit_intercept = fit_intercept
        self.parameter_uncertainty = parameter_uncertainty
        self.formula = formula
        self.unseen = unseen
        self.cov_type = cov_type
        self.lags = lags
        self.weight_type = weight_type
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_threads = n_threads

    def fit(
        self,
        X: DataLike | None,
        y: DataLike | None = None,
        sample_weight: DataLike | None = None,
        *,
        clusters: LabelsLike | None = None,
    ) -> Self:
        """Fit the model. A string in an argument after `X` names a column of `X`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the formula has a left side.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row.
        clusters : array_like of shape (rows,) or (rows, dimensions), str or list of str, optional
            Labels for standard errors that are clustered in one to four dimensions.

        Returns
        -------
        self
        """
        previous_fit = self._get_previous_fit()
        data = self._encode_training_data(
            X,
            ObservationData(y=y, sample_weight=sample_weight, clusters=clusters),
            self._select_layout(X, y, sample_weight),
        )
        options = self._get_options("df", "tol", "max_iter")
        is_precision = isinstance(self.weight_type, str) and self.weight_type == "precision"
        supports_levels = self.joint is True and not is_precision
        if supports_levels and isinstance(data.X, Design) and has_dominant_factor(data.X, data.y):
            self._fit_result(fit_student_t_levels, data, **options, **self._get_options(*_LEVELS_OPTIONS))
        else:
            data = self._expand_levels(data)
            options |= self._get_options("joint", *_SHARED_OPTIONS)
            self._fit_result(fit_or_interpolate, data, start=self._select_start(previous_fit), **options)
        return self
