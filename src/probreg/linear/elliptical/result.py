"""The result of a normal or Student t regression."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.design import Design, as_new_design, create_unchecked_design, predict_affine
from probreg._linalg.information import Information
from probreg._linalg.scatter import Scatter
from probreg._runtime.threads import limit_default_threads
from probreg._typing import DataLike, FloatArray
from probreg._validation import as_new_features
from probreg._validation.weight_types import ResolvedWeightType
from probreg.linear.elliptical.prediction import (
    build_distribution,
    build_predictive_scatter,
    compute_fit_correction,
    read_row_precisions,
)
from probreg.linear.elliptical.uncertainty import Correction, count_ridge_coefs
lazy from probreg._data.predictor_variance import compute_predictor_variance
lazy from probreg.distributions.base import Distribution


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EllipticalFit:
    """A fitted regression whose errors are normal or Student t.

    Attributes
    ----------
    coef : ndarray of shape (outputs, features), or (features,) when `y` is 1-D
        The slopes.
    intercept : ndarray of shape (outputs,), or float when `y` is 1-D
        The intercepts.
    scatter_model : Scatter
        The scatter in its own structure. `scatter` and `covariance` give dense matrices.
    df : float
        The degrees of freedom; `inf` is the normal model.
    loglik : float
        The weighted log-likelihood with all constants and no penalty. It is `inf` if the scatter is singular.
    n_iter : int
        The number of iterations.
    converged : bool
        Whether the stopping test was met.
    n_obs : float
        The number of observations: the row count, the sum of the weights, or their effective size.
    weight_sum : float
        The sum of the sample weights.
    fit_intercept : bool
        Whether the model has an intercept.
    feature_names, output_names : tuple of str, or None
        The column names of `X` and `y`, if they had any.
    information : Information or None
        The features' weighted Gram matrix, plus any ridge penalty, with the weights scaled to sum to `n_obs`. The
        covariance of an output's coefficients is its inverse times the output's scatter times
        `(df + outputs + 2) / (df + outputs)`.
    centre : ndarray of shape (features,)
        The point in feature space on which the fit centered the features.
    level : ndarray of shape (outputs,)
        The prediction at `centre`, a point among the data. Centering there avoids cancellation with large offsets.
    alpha : float
        The strength of the ridge penalty.
    shrinkage : float
        The shrinkage intensity that was used.
    df_estimated : bool
        Whether `df` was estimated.
    weight_type : {"frequency", "relative", "precision"}
        The type that was used.
    parameter_uncertainty : bool
        Whether `predict_dist` includes the estimation error of the parameters.
    row_count : float or None
        Under relative weights, the number of rows with positive weight.
    shrinkage_estimated : bool
        Whether the shrinkage and the scatter's scale were chosen on held-out rows.
    target_variances : ndarray of shape (outputs,), or None
        The diagonal matrix that a numeric `shrinkage` adds to the scatter, without the target's factors.
    observed_fractions : ndarray of shape (outputs,), or None
        With missing values in `y`, the fraction of the weight on rows that observe each output.
    design_information : Information or None
        With missing values in `y`, what `information` would be if every row were complete.
    df_method : {"auto", "mle"}
        "mle" if the fit had `df="mle"`.
    minimum_variance : float or None
        With shrinkage or factors, the squared scale of the minimum-variance portfolio's return on held-out rows.
    outcome_sums : ndarray of shape (2, 3), or None
        A checksum of a t fit's outputs, by which a likelihood-ratio test detects different data.
    weight_histogram : ndarray of shape (2, nodes), or None
        Under relative weights, representative values of them, and the number of rows at each.
    """

    coef: FloatArray
    intercept: Any  # a float or an array, by the shape of y: a union would need a check at every use
    scatter_model: Scatter
    df: float
    loglik: float
    n_iter: int
    converged: bool
    n_obs: float
    weight_sum: float
    fit_intercept: bool
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    information: Information | None
    centre: FloatArray
    level: FloatArray
    alpha: float = 0.0
    shrinkage: float = 0.0
    df_estimated: bool = False
    weight_type: ResolvedWeightType = "frequency"
    parameter_uncertainty: bool = False
    row_count: float | None = None
    shrinkage_estimated: bool = False
    target_variances: FloatArray | None = None
    observed_fractions: FloatArray | None = None
    design_information: Information | None = None
    df_method: Literal["auto", "mle"] = "mle"
    minimum_variance: float | None = None
    outcome_sums: FloatArray | None = None
    weight_histogram: FloatArray | None = None

    @property
    def scatter(self) -> FloatArray:
        """The scatter matrix, outputs x outputs. For the normal model it is the residual covariance."""
        return self.scatter_model.to_dense()

    @functools.cached_property
    def covariance(self) -> FloatArray:
        """The errors' covariance, outputs x outputs. For `df <= 2` variances are `inf` and covariances NaN."""
        if self.df == math.inf:
            return self.scatter
        if self.df > 2:
            return self.scatter * (self.df / (self.df - 2))
        return np.where(np.eye(len(self.level), dtype=bool), np.inf, np.nan)

    @dispatch_dask_inputs
    def predict(self, X: DataLike | None = None, *, n_threads: int | None = None) -> FloatArray:
        """Return the outputs' location at each row of `X`: their mean, if `df > 1`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features), or None for a location-only fit
            The features.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows, outputs), or (rows,) when `y` was 1-D
        """
        location = predict_location(X, self.coef, self.centre, self.level, self.feature_names, n_threads)
        return location[:, 0] if self.coef.ndim == 1 else location

    def _get_design_information(self) -> Information:
        information = self.information or self.design_information
        assert information is not None
        return information

    def _count_coefs(self) -> float:
        """Return the effective number of coefficients of one output."""
        information = self._get_design_information()
        if not self.alpha:
            return information.rank
        slope_columns = information.whitening_matrix[:, int(self.fit_intercept) :]
        return float(count_ridge_coefs(information.rank, slope_columns, self.alpha * self.n_obs))

    def _compute_leverage(self, X: DataLike | None, n_threads: int | None) -> FloatArray | float:
        if len(self.centre) == 0:
            return self.fit_intercept / self.n_obs
        design = as_new_design(X, len(self.centre), self.feature_names)
        return compute_predictor_variance(self._get_design_information(), design, n_threads)

    @functools.cached_property
    def _predictive_model(self) -> tuple[Correction, Scatter]:
        if not self.parameter_uncertainty:
            return Correction(self.df), self.scatter_model
        regression = self, self.scatter_model, self._count_coefs(), self.observed_fractions
        return compute_fit_correction(*regression, self.df), build_predictive_scatter(*regression)

    @dispatch_dask_inputs
    def predict_dist(
        self, X: DataLike | None = None, *, sample_weight: DataLike | None = None, n_threads: int | None = None
    ) -> Distribution:
        """Return the distribution of the outputs at each row of `X`.

        It includes the estimation error of the parameters, unless the fit had `parameter_uncertainty=False`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features), or None for a location-only fit
            The features.
        sample_weight : array_like of shape (rows,), optional
            After a fit with precision weights, divides each row's error variance. The default is 1.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        StudentT when `y` was 1-D, and otherwise MultivariateStudentT
            A normal fit gives Normal or MultivariateNormal with `parameter_uncertainty=False` or `shrinkage="auto"`.
        """
        with limit_default_threads(n_threads):
            loc, (correction, scatter) = self.predict(X, n_threads=n_threads), self._predictive_model
        precision = read_row_precisions(sample_weight, self.weight_type, X, len(loc))
        leverage = self._compute_leverage(X, n_threads) if correction.leverage_factor else 0.0
        factors = correction.compute_factors(leverage, precision)
        return build_distribution(loc, correction.df, scatter, factors, self.output_names, correction.df == math.inf)

    def __repr__(self) -> str:
        return (
            f"EllipticalFit(outputs={len(self.level)}, features={len(self.centre)}, df={self.df:.4g}, "
            f"loglik={self.loglik:.8g}, n_iter={self.n_iter}, converged={self.converged})"
        )


def predict_location(
    X: DataLike | None,
    coef: FloatArray,
    centre: FloatArray,
    level: FloatArray,
    names: tuple[str, ...] | None,
    n_threads: int | None,
) -> FloatArray:
    """Return level + (X - centre) coef', rows x outputs."""
    if isinstance(X, Design):
        design = as_new_design(X, len(centre), names)
    else:
        design = create_unchecked_design(as_new_features(X, len(centre), names), names)
    return predict_affine(design, coef.reshape(len(level), len(centre)), level, centre, n_threads)
